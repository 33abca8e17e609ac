"""Lensing by one φ as the fits apply it: from unlensed T and E to the T, E and B that enter the fit."""

from functools import cached_property, partial

import numpy as np

from delensbench.sky.lensing import Lensing, area_ratio
from delensbench.solver.model import SPINS, Model

# Asked of the interpolation at its band limit. The CMB has little power there, and comes out 30 times better.
_ACCURACY = 1e-3


class LensingOperator:
    def __init__(self, model: Model, phi: np.ndarray) -> None:
        self._phi, self._lensing = phi, Lensing(phi, model.grid, _ACCURACY)
        self._fitted, self._unlensed = model.fitted, model.unlensed
        self.sample = self._lensing.sample

    @cached_property
    def area(self) -> np.ndarray:
        """The unlensed area that each pixel of the grid shows, over its own."""
        return area_ratio(self._phi, self._lensing.grid)

    def apply(self, unlensed: np.ndarray, spin: int) -> np.ndarray:
        """T of T at spin 0, and E and B of E at spin 2."""
        return self._lensing.forward(unlensed, spin, self._fitted.of(spin))

    def adjoint(self, lensed: np.ndarray, spin: int, with_b: bool = False) -> np.ndarray:
        return self._lensing.adjoint(lensed, spin, self._unlensed.of(spin), gradient_only=not with_b)

    def undo(self, lensed: np.ndarray) -> np.ndarray:
        """The unlensed T and E of a lensed T and E, (2, lm): weighted by area, the adjoint is the inverse."""
        inverse = partial(self._lensing.adjoint, gradient_only=True, weight=self.area)
        return self._unlensed.join(*map(inverse, self._fitted.split(lensed[:2]), SPINS, self._unlensed))

    def template(self, e: np.ndarray, lensed_b: np.ndarray) -> np.ndarray:
        """The B that lensing makes of an unlensed E (1, lm), from the B that `apply` made of it."""
        grid = self._lensing.grid
        if grid.is_whole:
            return lensed_b
        # E has no B, until the grid's edge cuts it.
        return lensed_b - grid.analyse(grid.synthesize(e, 2), 2, self._fitted.polarization)[1]


class NoLensing:
    """The operator for φ = 0, at the band limits of the fit."""

    def apply(self, unlensed: np.ndarray, spin: int) -> np.ndarray:
        return np.pad(unlensed, ((0, 1), (0, 0))) if spin else unlensed

    def adjoint(self, lensed: np.ndarray, spin: int) -> np.ndarray:
        return lensed[:1]
