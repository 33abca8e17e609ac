"""Lensing by one φ as the fits apply it: from unlensed T and E to the T, E and B that enter the fit."""

import numpy as np

from delensbench.baselines.model import BandLimits, Model
from delensbench.sky.harmonics import resize_alm
from delensbench.sky.lensing import Lensing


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
        return self.adjoint(lensed * np.array([[1], [1], [0]], np.float32))

    def template(self, unlensed: np.ndarray, lmax: int) -> np.ndarray:
        """The B of `apply` alone, up to `lmax`."""
        _, e = self._unlensed.split(unlensed)
        return resize_alm(self._lensing.forward(e, 2, self._fitted.polarization)[1], lmax)
