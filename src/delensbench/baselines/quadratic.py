"""The curved-sky minimum-variance quadratic estimator of φ (Okamoto & Hu 2003; Maniyar et al. 2021)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from delensbench.baselines.model import Isotropic, Model
from delensbench.sky.couplings import response
from delensbench.sky.grids import Grid, as_components, gauss_grid
from delensbench.sky.harmonics import alm_lmax, filter_alm
from delensbench.sky.lensing import deflection_alm


def likelihood_gradient(
    filtered: tuple[np.ndarray, np.ndarray],
    fields: tuple[np.ndarray, np.ndarray],
    grid: Grid,
    sample: Callable[[np.ndarray, int], np.ndarray],
    lmax: int,
) -> np.ndarray:
    """The derivative in φ of ∫ filtered · lensed fields.

    `filtered` are inverse-variance-filtered T and (E, B); `fields` are Wiener-filtered T and E. `sample`
    evaluates a field on the grid: in place for the quadratic estimator, deflected when iterating.
    """
    ell = np.arange(max(map(alm_lmax, fields)) + 1)

    def derivative(field: int, spin: int, squared_factor: np.ndarray) -> np.ndarray:
        return sample(filter_alm(fields[field], np.sqrt(np.maximum(squared_factor, 0))), spin)

    total = np.zeros(grid.size, np.complex64)
    if filtered[0].any():
        total += derivative(0, 1, ell * (ell + 1)) * grid.sample(filtered[0], 0)
    if filtered[1].any():
        polarization = grid.sample(filtered[1] / 2, 2)
        total += derivative(1, 1, (ell + 2) * (ell - 1)).conj() * polarization
        total -= derivative(1, 3, (ell - 2) * (ell + 3)) * polarization.conj()
    return deflection_alm(grid.analyse(as_components(total), 1, lmax, gradient_only=True)[0])


@dataclass(frozen=True, eq=False)
class PhiEstimate:
    gradient: np.ndarray  # its mean is response × φ
    response: np.ndarray  # by L; the inverse of the noise N⁰
    prior: np.ndarray  # C_L^φφ

    @property
    def error_power(self) -> np.ndarray:
        """The spectrum of the true φ minus `wiener`."""
        return self.prior / (1 + self.prior * self.response)

    @property
    def wiener(self) -> np.ndarray:
        return filter_alm(self.gradient, self.error_power)


def estimate_phi(model: Model, estimator: str = "joint") -> PhiEstimate:
    """T, E and B are filtered jointly, so the result is the minimum-variance combination."""
    inverse = model.inverse(model.spectra.lensed, model.noise, estimator)
    signal = model.signal(model.spectra.lensed, model.fitted)
    filtered = Isotropic(inverse, model.lmax)(model.data)
    fields = Isotropic(signal, model.lmax)(filtered[:2])
    grid, split = gauss_grid(model.lmax + model.phi_lmax // 2 + 2), model.fitted.split
    gradient = likelihood_gradient(split(filtered), split(fields), grid, grid.sample, model.phi_lmax)
    return PhiEstimate(gradient, response(inverse, signal, model.phi_lmax), model.phi_power)
