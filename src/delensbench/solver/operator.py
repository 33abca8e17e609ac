"""Lensing by one φ as the fits apply it: from unlensed T and E to the T, E and B that enter the fit."""

import numpy as np

from delensbench.sky.grids import as_components
from delensbench.sky.harmonics import resize_alm
from delensbench.sky.lensing import Lensing
from delensbench.solver.model import BandLimits, Model


class LensingOperator:
    def __init__(self, model: Model, phi: np.ndarray, unlensed: BandLimits | None = None) -> None:
        self._lensing = Lensing(phi, model.grid, accuracy=1e-4)
        self._fitted, self._unlensed = model.fitted, unlensed or model.unlensed
        self.sample = self._lensing.sample

    def apply(self, unlensed: np.ndarray) -> np.ndarray:
        t, e = self._unlensed.split(unlensed)
        fitted, forward = self._fitted, self._lensing.forward
        return fitted.join(forward(t, 0, fitted.temperature), forward(e, 2, fitted.polarization))

    def adjoint(self, lensed: np.ndarray, with_b: bool = False) -> np.ndarray:
        t, polarization = self._fitted.split(lensed)
        unlensed, adjoint = self._unlensed, self._lensing.adjoint
        return unlensed.join(
            adjoint(t, 0, unlensed.temperature),
            adjoint(polarization, 2, unlensed.polarization, gradient_only=not with_b),
        )

    def undo(self, lensed: np.ndarray) -> np.ndarray:
        """Nearly the unlensed T and E of a filtered sky, since lensing is nearly orthogonal. B is too noisy to help."""
        return self.adjoint(np.pad(lensed[:2], ((0, 1), (0, 0))))

    def template(self, unlensed: np.ndarray, lmax: int) -> np.ndarray:
        """The B that lensing makes of E, up to `lmax`."""
        _, e = self._unlensed.split(unlensed)
        grid = self._lensing.grid
        lensed = self.sample(e, 2)
        if not grid.is_whole:
            lensed -= grid.sample(e, 2)  # E has no B, until the grid's edge cuts it
        return resize_alm(grid.analyse(as_components(lensed), 2, self._fitted.polarization)[1], lmax)


class NoLensing:
    """The operator for φ = 0, at the band limits of the fit."""

    def apply(self, unlensed: np.ndarray) -> np.ndarray:
        return np.pad(unlensed, ((0, 1), (0, 0)))

    def adjoint(self, lensed: np.ndarray) -> np.ndarray:
        return lensed[:2]
