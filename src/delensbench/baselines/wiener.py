"""The unlensed fields given φ: the Wiener solver that every physics baseline shares.

It minimises χ² = (d − L s)† N⁻¹ (d − L s) + s† C⁻¹ s over the unlensed T and E, s, by conjugate gradients.
L lenses, and C is their covariance. The preconditioner is the exact solution for φ = 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from delensbench.baselines.model import B_LMIN, Isotropic, Model
from delensbench.baselines.operator import LensingOperator
from delensbench.benchmark.method import Prediction
from delensbench.errors import MethodError
from delensbench.sky.couplings import invert, scattered_power
from delensbench.sky.harmonics import (
    alm_lmax,
    filter_alm,
    inner_product,
    per_coefficient,
    power_spectrum,
    resize_alm,
    safe_divide,
)

TOLERANCE = 3e-4  # how far above its minimum χ² may stay, as a fraction
MAX_STEPS = 200
_EDGE_WIDTH = 0.08  # the fraction by which lensing stretches multipoles across the band limit


@dataclass(frozen=True, eq=False)
class Solution:
    unlensed: np.ndarray  # T and E
    lensed: np.ndarray  # T, E and B: `unlensed`, lensed again
    filtered: np.ndarray  # N⁻¹ (d − L s), which equals the inverse-variance-filtered data
    chi_squared: float


class WienerSolver:
    def __init__(self, model: Model, noise: np.ndarray) -> None:
        self.model = model
        lmax = model.unlensed_lmax
        weight = safe_divide(model.used(), noise)
        self._weight = per_coefficient(weight, model.lmax)
        t_and_e = model.unlensed.mask() & np.array([[True], [True], [False]])
        prior = invert(model.unlensed_signal, t_and_e)
        self._prior = Isotropic(prior, lmax)
        spread = np.zeros((3, lmax + 1))
        for field, edge in enumerate(model.fitted):
            seen = gaussian_filter1d(1.0 * (np.arange(lmax + 1) <= edge), _EDGE_WIDTH * edge, mode="nearest")
            spread[field] = np.pad(weight[field, : edge + 1], (0, lmax - edge), mode="edge") * seen**2
        self._precondition = Isotropic(invert(prior + np.eye(3)[:, :, None] * spread, t_and_e), lmax)

    def solve(
        self, lensing: LensingOperator, start: np.ndarray | None = None, tolerance: float = TOLERANCE
    ) -> Solution:
        model = self.model
        # From zero, the first step would fill the modes that lensing moves past the band limit, and they empty slowly.
        unlensed = lensing.undo(model.plain_wiener) if start is None else start.copy()
        lensed = lensing.apply(unlensed)
        filtered = (model.data - lensed) * self._weight
        direction, previous_size, previous_gain = 0 * unlensed, 1.0, 0.0
        for _ in range(MAX_STEPS):
            # From the fields themselves, so that each step corrects the rounding of those before it.
            residual = lensing.adjoint(filtered) - self._prior(unlensed)
            preconditioned = self._precondition(residual)
            size = inner_product(residual, preconditioned)
            if size == 0:
                return Solution(unlensed, lensed, filtered, 0.0)
            if not np.isfinite(size):
                break
            direction = preconditioned + np.float32(size / previous_size) * direction
            moved = lensing.apply(direction)
            curvature = inner_product(moved, moved * self._weight) + inner_product(direction, self._prior(direction))
            length = np.float32(inner_product(residual, direction) / curvature)
            unlensed += length * direction
            lensed += length * moved
            filtered = (model.data - lensed) * self._weight
            chi_squared = inner_product(filtered, model.data - lensed) + inner_product(unlensed, self._prior(unlensed))
            # The gains fall about geometrically, so the last two tell what the rest would add up to.
            gain = float(length) ** 2 * curvature
            left = gain**2 / (previous_gain - gain) if gain < 0.9 * previous_gain else 10 * gain
            if left < tolerance * chi_squared:
                return Solution(unlensed, lensed, filtered, chi_squared)
            previous_size, previous_gain = size, gain
        raise MethodError(
            f"the Wiener solver did not converge in {MAX_STEPS} steps: the map may not be a lensed CMB sky "
            "with this beam and noise"
        )


def solve_given(model: Model, phi: np.ndarray, start: np.ndarray | None = None) -> tuple[Solution, LensingOperator]:
    """The fields given the true φ, or a Wiener estimate of it. `start` is a guess at T and E."""
    phi_lmax = alm_lmax(phi)
    # A Wiener estimate lacks the power that it could not find, and the B that this power makes is noise.
    missing = model.spectra.potential[0, : phi_lmax + 1] - power_spectrum(phi)
    noise = model.effective_noise(phi_lmax)
    noise[2] += scattered_power(model.unlensed_signal, missing, model.lmax)[2]
    # Multipoles of φ that the fit's grid cannot hold move nothing that it uses.
    lensing = LensingOperator(model, resize_alm(phi, min(phi_lmax, model.unlensed_lmax)))
    return WienerSolver(model, noise).solve(lensing, start), lensing


def fields_and_template(model: Model, solution: Solution) -> np.ndarray:
    """Unlensed T and E, and the lensing part of B, at the observation's band limit."""
    lmax = model.observation.lmax
    # Multipoles too noisy to enter the fit keep their plain Wiener filter.
    beyond = filter_alm(model.plain_wiener[:2], np.arange(lmax + 1) > np.array(model.fitted)[:, None])
    return np.concatenate([model.without_floor(solution.unlensed) + beyond, resize_alm(solution.lensed[2:], lmax)])


def delens_given(model: Model, phi: np.ndarray, start: np.ndarray | None = None) -> Prediction:
    """T, E and B from `solve_given`."""
    t, e, template = fields_and_template(model, solve_given(model, phi, start)[0])
    return {"T": t, "E": e, "B": subtract_template(model, template), "phi": resize_alm(phi, model.observation.lmax)}


def subtract_template(model: Model, template: np.ndarray) -> np.ndarray:
    """Primordial B: the observed B less a template of its lensing, then Wiener-filtered."""
    observation = model.observation
    lmax = observation.lmax
    delensed = filter_alm(observation.alm[2], 1 / observation.beam) - resize_alm(template, lmax)
    tensor, lensing = model.spectra.unlensed[2, : lmax + 1], model.spectra.lensing_bb[: lmax + 1]
    noise = observation.instrument.deconvolved_noise(lmax)[2]
    band = slice(B_LMIN // 10, B_LMIN)
    left = np.clip((power_spectrum(delensed) - noise - tensor)[band].sum() / lensing[band].sum(), 0, 1)
    return filter_alm(delensed, safe_divide(tensor, tensor + left * lensing + noise))
