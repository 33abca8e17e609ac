"""The curved-sky minimum-variance quadratic estimator of φ (Okamoto & Hu 2003; Maniyar et al. 2021)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from delensbench.baselines.local_response import make_response
from delensbench.sky.couplings import response
from delensbench.sky.footprint import Footprint
from delensbench.sky.grids import Grid, as_components, gauss_grid
from delensbench.sky.harmonics import alm_lmax, filter_alm, resize_alm
from delensbench.sky.lensing import deflection_alm
from delensbench.solver.model import NOISE_FLOOR, SPINS, Isotropic, Model
from delensbench.solver.operator import NoLensing
from delensbench.solver.wiener import WienerSolver

Sampler = Callable[[np.ndarray, int], np.ndarray]  # of alm and a spin
# T too must fill its holes: at arcminute scales, what is left at their rims would pass for strong lensing.
_SOLVER_TOLERANCE = (0.02, 0.02)


def _slope(e: np.ndarray, spin: int, sample: Sampler) -> np.ndarray:
    """Half a derivative of the Q + iU of E (1, lm): that which lowers its spin to 1, or raises it to 3."""
    ell = np.arange(alm_lmax(e) + 1)
    squared = (ell + 2) * (ell - 1) if spin == 1 else (ell - 2) * (ell + 3)
    return sample(filter_alm(e, np.sqrt(np.maximum(squared, 0)) / 2), spin)


def first_order_template(model: Model, phi: np.ndarray, lensed: np.ndarray) -> np.ndarray:
    """The B of ∇φ·∇E. With the lensed E its higher orders nearly cancel (Baleato Lizancos et al. 2021)."""
    grid, (_, e) = model.grid, model.fitted.split(lensed[:2])
    deflection = grid.sample(deflection_alm(phi)[None], 1)
    change = _slope(e, 1, grid.sample) * deflection - _slope(e, 3, grid.sample) * deflection.conj()
    return resize_alm(grid.analyse(as_components(change), 2, model.fitted.polarization)[1], model.observation.lmax)


def likelihood_gradients(
    filtered: Callable[[int], np.ndarray],
    fields: tuple[np.ndarray, np.ndarray],
    grid: Grid,
    sample: Sampler,
    lmax: int,
    other_polarizations: Sequence[np.ndarray] = (),
) -> list[np.ndarray]:
    """The derivative in φ of ∫ filtered · lensed fields, and then that of ∫ each other Q + iU · lensed E.

    `filtered` gives the inverse-variance-filtered T (for 0) or Q + iU (for 1) on the grid. `fields` are the
    Wiener-filtered T and E. `sample` evaluates a field on the grid: in place for the quadratic estimator, and
    deflected when iterating.
    """
    t, e = fields
    totals = np.zeros((1 + len(other_polarizations), grid.size), np.complex64)
    if t.any():
        totals[0] += sample(deflection_alm(t), 1) * filtered(0)
    if e.any():
        polarizations = [filtered(1), *other_polarizations]
        lowered = _slope(e, 1, sample).conj()
        for total, polarization in zip(totals, polarizations):
            total += lowered * polarization
        del lowered  # one map at a time
        raised = _slope(e, 3, sample)
        for total, polarization in zip(totals, polarizations):
            total -= raised * polarization.conj()
    return [deflection_alm(grid.analyse(as_components(total), 1, lmax, gradient_only=True)[0]) for total in totals]


@dataclass(frozen=True, eq=False)
class PhiEstimate:
    wiener: np.ndarray  # φ, Wiener-filtered
    gradient: np.ndarray  # on a full sky, its mean is response × φ
    lensed: np.ndarray  # the Wiener-filtered T and E that it was made from


class QuadraticEstimator:
    """T, E and B are filtered jointly, so the result is the minimum-variance combination."""

    def __init__(self, model: Model, estimator: str = "joint") -> None:
        self._model, self._estimator = model, estimator
        self._inverse = model.inverse(model.spectra.lensed, model.noise, estimator)
        self._signal = model.signal(model.spectra.lensed, model.fitted)
        # By L, at the typical depth; it is the inverse of the noise N⁰.
        self.response = response(self._inverse, self._signal, model.phi_lmax)
        self.local = make_response(model, estimator)  # how the response varies over the sky

    @property
    def error_power(self) -> np.ndarray:
        """The spectrum of the true φ minus its Wiener estimate, at the typical depth."""
        prior = self._model.phi_power
        return prior / (1 + prior * self.response)

    def estimate(self) -> PhiEstimate:
        model = self._model
        filtered = Isotropic(self._inverse, model.lmax)(model.deconvolved)
        fields = Isotropic(self._signal, model.lmax)(filtered[:2])
        if isinstance(model.observation.footprint, Footprint):
            filtered, fields = _filter_cut_sky(model, self._estimator, fields)
        grid = model.covering(gauss_grid(model.lmax + model.phi_lmax // 2 + 2))
        parts, legs = model.fitted.split(filtered), model.fitted.split(fields)
        (gradient,) = likelihood_gradients(
            lambda part: grid.sample(parts[part], SPINS[part]), legs, grid, grid.sample, model.phi_lmax
        )
        return PhiEstimate(self.local.wiener(gradient, self.response, model.phi_power), gradient, fields)


def _filter_cut_sky(model: Model, estimator: str, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse-variance-filtered T, E and B, and the Wiener-filtered T and E, with the holes filled."""
    lensed = model.spectra.lensed[:3, : model.lmax + 1]
    noise = model.noise + lensed * np.array([[NOISE_FLOOR], [NOISE_FLOOR], [1]])
    solver = WienerSolver(model, noise, estimator, lensed=True)
    solution = solver.solve(NoLensing(), start, _SOLVER_TOLERANCE)
    # At the solution C⁻¹ s equals the filtered T and E. It gets there in a few steps, and they do not.
    filtered = np.concatenate([solver.inverse_signal(solution.unlensed), solution.filtered[2:]])
    return filtered, solution.unlensed
