"""The unlensed fields given φ: the Wiener solver that every physics baseline shares.

It minimises χ² = (d − W L s)† N⁻¹ (d − W L s) + s† C⁻¹ s over the unlensed T and E, s, by conjugate gradients.
L lenses, W weights the sky as the data d were weighted, and C is the covariance of s. The preconditioner is the
exact solution for φ = 0 on a full sky.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from delensbench.errors import MethodError
from delensbench.sky.couplings import invert
from delensbench.sky.harmonics import (
    inner_product,
    per_coefficient,
    safe_divide,
)
from delensbench.solver.model import Isotropic, Model
from delensbench.solver.operator import LensingOperator, NoLensing
from delensbench.solver.weighting import make_weighting

TOLERANCE = 1e-3  # how far above its minimum χ² may stay, as a fraction
MAX_STEPS = 200
_EDGE_WIDTH = 0.08  # the fraction by which lensing stretches multipoles across the band limit


@dataclass(frozen=True, eq=False)
class Solution:
    unlensed: np.ndarray  # T and E
    filtered: np.ndarray  # W† N⁻¹ (d − W L s), which equals the inverse-variance-filtered data
    chi_squared: float
    steps: int


class WienerSolver:
    def __init__(self, model: Model, noise: np.ndarray, estimator: str = "joint", lensed: bool = False) -> None:
        """With `lensed` it solves for the lensed T and E, at the band limits of the fit."""
        limits = model.fitted if lensed else model.unlensed
        signal = model.signal(model.spectra.lensed, limits) if lensed else model.unlensed_signal
        lmax, t_and_e = max(limits), limits.without_b()
        inverse_noise, inverse_signal = safe_divide(model.used(estimator), noise), invert(signal, t_and_e)
        self._weighting = make_weighting(model, noise)
        self._inverse_noise = per_coefficient(inverse_noise, model.lmax)
        self.inverse_signal = Isotropic(inverse_signal, lmax)

        felt, spread = self._weighting.felt(inverse_noise), np.zeros((3, lmax + 1))
        for field, edge in enumerate(model.fitted):
            seen = gaussian_filter1d(1.0 * (np.arange(lmax + 1) <= edge), _EDGE_WIDTH * edge, mode="nearest")
            spread[field] = np.pad(felt[field, : edge + 1], (0, lmax - edge), mode="edge") * (1 if lensed else seen**2)
        # 1 where the preconditioner is exact, and less where a footprint's edges dominate.
        self.isotropy = safe_divide(inverse_noise, felt)
        self._precondition = Isotropic(invert(inverse_signal + np.eye(3)[:, :, None] * spread, t_and_e), lmax)

    def solve(
        self,
        lensing: LensingOperator | NoLensing,
        start: np.ndarray,
        tolerance: float = TOLERANCE,
        enough_steps: int | None = None,
    ) -> Solution:
        """After `enough_steps` it gives the fields as they are, converged or not."""
        weighting, unlensed = self._weighting, start.copy()
        misfit = weighting.data - weighting.apply(lensing.apply(unlensed))
        filtered = weighting.adjoint(misfit * self._inverse_noise)
        if enough_steps == 0:
            return Solution(unlensed, filtered, self._chi_squared(misfit, unlensed), 0)
        direction, previous_size, previous_gain = 0 * unlensed, 1.0, 0.0
        for steps in range(1, MAX_STEPS + 1):
            # From the fields themselves, so that each step corrects the rounding of those before it.
            downhill = self.downhill(lensing, unlensed, filtered)
            preconditioned = self._precondition(downhill)
            size = inner_product(downhill, preconditioned)
            if size == 0:
                return Solution(unlensed, filtered, self._chi_squared(misfit, unlensed), steps)
            if not np.isfinite(size):
                break
            direction = preconditioned + np.float32(size / previous_size) * direction
            moved = weighting.apply(lensing.apply(direction))
            curvature = self._chi_squared(moved, direction)
            length = np.float32(inner_product(downhill, direction) / curvature)
            unlensed += length * direction
            misfit -= length * moved
            filtered = weighting.adjoint(misfit * self._inverse_noise)
            chi_squared = self._chi_squared(misfit, unlensed)
            # The gains fall about geometrically, so the last two tell what the rest would add up to.
            gain = float(length) ** 2 * curvature
            left = gain**2 / (previous_gain - gain) if gain < 0.9 * previous_gain else 10 * gain
            if left < tolerance * chi_squared or steps == enough_steps:
                return Solution(unlensed, filtered, chi_squared, steps)
            previous_size, previous_gain = size, gain
        raise MethodError(
            f"the Wiener solver did not converge in {MAX_STEPS} steps: the map may not be a lensed CMB sky "
            "with this beam and noise"
        )

    def downhill(self, lensing: LensingOperator | NoLensing, unlensed: np.ndarray, filtered: np.ndarray) -> np.ndarray:
        """Half the gradient of −χ² in the fields. It is zero at the solution."""
        return lensing.adjoint(filtered) - self.inverse_signal(unlensed)

    def _chi_squared(self, misfit: np.ndarray, unlensed: np.ndarray) -> float:
        of_data = inner_product(misfit, misfit * self._inverse_noise)
        return of_data + inner_product(unlensed, self.inverse_signal(unlensed))
