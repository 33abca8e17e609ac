"""The unlensed fields given φ: the Wiener solver that every physics baseline shares.

It minimises χ² = (d − W L s)† N⁻¹ (d − W L s) + s† C⁻¹ s over the unlensed T and E, s, by conjugate gradients.
L lenses, W weights the sky as the data d were weighted, and C is the covariance of s. The preconditioner is the
curvature for φ = 0 on a full sky. Only C ties T to E, and weakly, so they take turns, and each stops when it is done.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from delensbench.errors import MethodError
from delensbench.sky.couplings import invert
from delensbench.sky.harmonics import inner_product, per_coefficient, safe_divide
from delensbench.solver.model import SPINS, Isotropic, Model, at_limit
from delensbench.solver.operator import LensingOperator, NoLensing
from delensbench.solver.weighting import Weighting, make_weighting

Tolerance = tuple[float, float]  # how far above its minimum each of T's and E's χ² may stay, as a fraction
TOLERANCE = (1e-3, 1e-3)
MAX_STEPS = 200
_EDGE_WIDTH = 0.08  # the fraction by which lensing stretches multipoles across the band limit
_NO_CONVERGENCE = (
    f"the Wiener solver did not converge in {MAX_STEPS} steps: the map may not be a lensed CMB sky with this beam "
    "and noise"
)


@dataclass(frozen=True, eq=False)
class Solution:
    unlensed: np.ndarray  # T and E
    lensed_b: np.ndarray  # the B of L s, at the polarization's band limit
    filtered: np.ndarray  # W† N⁻¹ (d − W L s), which equals the inverse-variance-filtered T, E and B
    chi_squared: float


@dataclass(frozen=True, eq=False)
class _Equations:
    """Those of one field, T or E. The factors are by coefficient, at the field's own band limits."""

    spin: int
    lmax: int
    data: np.ndarray
    inverse_noise: np.ndarray
    own_prior: np.ndarray  # its diagonal element of C⁻¹
    cross_prior: np.ndarray
    preconditioner: np.ndarray
    least_ratio: float  # of one step's gain to the last's, in the long run


class _Search:
    """Conjugate gradients for one field."""

    def __init__(
        self, equations: _Equations, weighting: Weighting, lensing: LensingOperator | NoLensing, start: np.ndarray
    ) -> None:
        self._equations, self._weighting, self._lensing = equations, weighting, lensing
        self.unlensed = start.copy()
        self.lensed = lensing.apply(start, equations.spin).copy()
        self._misfit = equations.data - weighting.apply(self.lensed, equations.spin)
        self._filter()
        self._direction, self._size, self._gain = 0 * start, np.inf, 0.0

    def _filter(self) -> None:
        weighted = self._misfit * self._equations.inverse_noise
        self.filtered = self._weighting.adjoint(weighted, self._equations.spin)
        self._misfit_squared = inner_product(self._misfit, weighted)

    def _prior_pull(self, other: "_Search") -> np.ndarray:
        equations = self._equations
        return equations.own_prior * self.unlensed + equations.cross_prior * at_limit(other.unlensed, equations.lmax)

    def chi_squared(self, other: "_Search") -> float:
        """This field's share."""
        return self._misfit_squared + inner_product(self.unlensed, self._prior_pull(other))

    def step(self, other: "_Search") -> float:
        """Take a step, and return the fraction of χ² that all later ones are expected to remove."""
        equations, spin, pull = self._equations, self._equations.spin, self._prior_pull(other)
        chi_squared = self._misfit_squared + inner_product(self.unlensed, pull)
        # From the fields themselves, so that each step corrects the rounding of those before it.
        downhill = self._lensing.adjoint(self.filtered, spin) - pull
        preconditioned = downhill * equations.preconditioner
        size = inner_product(downhill, preconditioned)
        if size == 0:
            return 0
        if not np.isfinite(size):
            raise MethodError(_NO_CONVERGENCE)
        direction = self._direction = preconditioned + np.float32(size / self._size) * self._direction
        lensed = self._lensing.apply(direction, spin)
        moved = self._weighting.apply(lensed, spin)
        curvature = inner_product(moved, moved * equations.inverse_noise)
        curvature += inner_product(direction, direction * equations.own_prior)
        length = inner_product(downhill, direction) / curvature
        self.unlensed += np.float32(length) * direction
        self.lensed += np.float32(length) * lensed
        self._misfit -= np.float32(length) * moved
        self._filter()
        # The gains fall about geometrically, so the last two tell what the rest would add up to.
        gain = length**2 * curvature
        ratio = float(np.clip(gain / self._gain if self._gain else 0.5, equations.least_ratio, 0.9))
        self._size, self._gain = size, gain
        return gain * ratio / (1 - ratio) / max(chi_squared, gain)


class WienerSolver:
    def __init__(self, model: Model, noise: np.ndarray, estimator: str = "joint", lensed: bool = False) -> None:
        """With `lensed` it solves for the lensed T and E, at the band limits of the fit."""
        self._fitted, self._limits = model.fitted, model.fitted if lensed else model.unlensed
        signal = model.signal(model.spectra.lensed, self._limits) if lensed else model.unlensed_signal
        lmax, solved = max(self._limits), self._limits.without_b()
        inverse_noise, inverse_signal = safe_divide(model.used(estimator), noise), invert(signal, solved)
        self._weighting = weighting = make_weighting(model, noise)
        self.inverse_signal = Isotropic(inverse_signal, lmax)
        felt = weighting.felt(inverse_noise)
        # 1 where the preconditioner is exact, and less where a footprint's edges dominate.
        self.isotropy = safe_divide(inverse_noise, felt)

        self._equations = []
        noise_by_field = np.split(inverse_noise / weighting.beam**2, [1])
        for field, (spin, edge, limit) in enumerate(zip(SPINS, model.fitted, self._limits)):
            seen = gaussian_filter1d(1.0 * (np.arange(lmax + 1) <= edge), _EDGE_WIDTH * edge, mode="nearest")
            spread = np.pad(felt[field, : edge + 1], (0, lmax - edge), mode="edge") * (1 if lensed else seen**2)
            prior = inverse_signal[field, [field, 1 - field]]
            own, cross = per_coefficient(prior, limit)
            preconditioner = per_coefficient(safe_divide(solved[field], prior[0] + spread), limit)
            of_noise = per_coefficient(noise_by_field[field], edge)
            data, ratio = weighting.data[field], weighting.least_ratios[field]
            self._equations.append(_Equations(spin, limit, data, of_noise, own, cross, preconditioner, ratio))

    def solve(
        self,
        lensing: LensingOperator | NoLensing,
        start: np.ndarray,
        tolerance: Tolerance = TOLERANCE,
        enough_steps: int | None = None,
    ) -> Solution:
        """After `enough_steps` it gives the fields as they are, converged or not."""
        starts = zip(self._equations, self._limits.split(start))
        t, e = (_Search(equations, self._weighting, lensing, part) for equations, part in starts)
        moving = [(t, e, tolerance[0]), (e, t, tolerance[1])]
        for _ in range(MAX_STEPS if enough_steps is None else enough_steps):
            moving = [(search, other, allowed) for search, other, allowed in moving if search.step(other) > allowed]
        if moving and enough_steps is None:
            raise MethodError(_NO_CONVERGENCE)
        unlensed, filtered = self._limits.join(t.unlensed, e.unlensed), self._fitted.join(t.filtered, e.filtered)
        return Solution(unlensed, e.lensed[1], filtered, t.chi_squared(e) + e.chi_squared(t))
