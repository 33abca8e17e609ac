"""The posterior of φ: ½ χ²(φ) + ½ ln det Cov(φ) + ½ φ²/C^φφ, to be minimised (Carron & Lewis 2017).

χ² is at its minimum over the unlensed fields. ln det is taken to second order in φ; its first order is the mean
field, which only a cut sky has.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from delensbench.baselines.forecast import iterated_phi_power, known_fields
from delensbench.baselines.quadratic import PhiEstimate, QuadraticEstimator, likelihood_gradients
from delensbench.sky.couplings import log_determinant_curvature, response, scattered_power
from delensbench.sky.grids import as_components
from delensbench.sky.harmonics import alm_lmax, filter_alm, inner_product, safe_divide
from delensbench.sky.observation import Prediction
from delensbench.solver.delensing import as_prediction, fit_given
from delensbench.solver.model import SPINS, Model
from delensbench.solver.operator import LensingOperator
from delensbench.solver.wiener import Solution, Tolerance, WienerSolver

# Below this L, times the sky fraction, φ keeps its first estimate. It shifts the sky almost rigidly there, so its
# gradient is a sum of terms that nearly cancel. Iterated on, their error runs away, on some skies even at lmax 1024.
_LOWEST_FREE_L = 8
_FINAL_TOLERANCE = (2e-3, 2e-3)
_SHEAR_CAP = 4  # times the mean; a Gaussian field passes it in one pixel of 300,000


@dataclass(frozen=True, eq=False)
class State:
    position: np.ndarray  # φ in units of its expected posterior error
    phi: np.ndarray
    solution: Solution
    pull_to_zero: np.ndarray  # the gradient of the prior and of ln det
    objective: float


class Posterior:
    def __init__(self, model: Model) -> None:
        self.model = model
        self._estimator = QuadraticEstimator(model)
        self.local = self._estimator.local
        signal, prior = model.unlensed_signal, model.phi_power
        known = iterated_phi_power(model, prior - self._estimator.error_power)

        # The B that unknown E makes with unknown φ is noise. Fitted instead, it would invent both.
        noise = model.effective_noise(prior)
        noise[2] += scattered_power(signal - known_fields(model), prior - known, model.lmax)[2]
        self._solver = WienerSolver(model, noise)
        self._curvature = log_determinant_curvature(model.inverse(model.without_b, noise), signal, model.phi_lmax)

        # Each step has only the information that is left once the B of the unknown φ counts as noise too.
        noise[2] += scattered_power(signal, prior - known, model.lmax)[2]
        information = response(model.inverse(model.without_b, noise), signal, model.phi_lmax)
        self.variance = prior / (1 + prior * information)
        self._scale = np.sqrt(self.variance)
        self._is_free = np.arange(len(prior)) >= _LOWEST_FREE_L * self.local.sky_fraction
        modes = self.local.sky_fraction * (2 * np.arange(len(known)) + 1)
        self.constrained_modes = max(1.0, float(safe_divide(known, prior) @ modes))

    @cached_property
    def quadratic(self) -> PhiEstimate:
        return self._estimator.estimate()

    @cached_property
    def first_phi(self) -> np.ndarray:
        return self.without_spikes(self.quadratic.wiener)

    def without_spikes(self, phi: np.ndarray) -> np.ndarray:
        """φ, or a step in it, with its shear capped at a few times the mean.

        Most skies have a spot or two where E is so steep that an isotropic estimate overshoots many times over.
        Left in, such a spot costs L-BFGS most of its steps, and under steps of fixed length it grows without bound.
        """
        grid, lmax = self.model.grid, alm_lmax(phi)
        ell = np.arange(lmax + 1.0)
        shear = grid.sample(filter_alm(phi, ell * (ell + 1))[None], 2)
        size = np.abs(shear)
        mean = grid.analyse(size[None], 0, 0)[0, 0].real / np.sqrt(4 * np.pi) / self.local.sky_fraction
        cap = np.float32(_SHEAR_CAP * mean)
        if size.max() <= cap:
            return phi
        excess = shear * (1 - cap / np.maximum(size, cap))
        spikes = grid.analyse(as_components(excess), 2, lmax, gradient_only=True)[0]
        return phi - filter_alm(spikes, safe_divide(1.0, ell * (ell + 1)))

    def position_of(self, phi: np.ndarray) -> np.ndarray:
        return filter_alm(phi, safe_divide(1.0, self._scale))

    def phi_at(self, position: np.ndarray) -> np.ndarray:
        return filter_alm(position, self._scale)

    def evaluate(
        self, position: np.ndarray, fields: np.ndarray | None, tolerance: Tolerance = (0, 0), steps: int | None = None
    ) -> tuple[State, LensingOperator]:
        """The Wiener solver starts from `fields`, if any, and stops at `tolerance` or after `steps`."""
        phi = self.phi_at(position)
        lensing = LensingOperator(self.model, phi)
        start = lensing.undo(self.quadratic.lensed) if fields is None else fields
        solution = self._solver.solve(lensing, start, tolerance, steps)
        pull = filter_alm(phi, safe_divide(1.0, self.model.phi_power))
        pull += self.local.apply(self._curvature, phi)
        objective = (solution.chi_squared + inner_product(phi, pull)) / 2
        return State(position, phi, solution, pull, objective), lensing

    def pulls_of_data(
        self, state: State, lensing: LensingOperator, other_polarizations: Sequence[np.ndarray] = ()
    ) -> list[np.ndarray]:
        """The gradient of −½ χ² in φ, as the fields move along with φ so that the lensed sky stays put.

        At the solver's exact solution it would not matter how they move. Short of it, fields held still would
        give a gradient that is mostly the solver's error at low L, where φ shifts the sky almost rigidly.
        Each other Q + iU on the grid gives one more gradient, with that map in place of the filtered data.
        """
        model, solution = self.model, state.solution
        filtered = model.fitted.split(solution.filtered)
        prior_pulls = model.unlensed.split(self._solver.inverse_signal(solution.unlensed))

        def solved_part(part: int) -> np.ndarray:
            spin = SPINS[part]
            unsolved = lensing.adjoint(filtered[part], spin) - prior_pulls[part]  # zero at the exact solution
            return model.grid.sample(filtered[part], spin) - lensing.area * lensing.sample(unsolved, spin)

        fields, lmax = model.unlensed.split(solution.unlensed), model.phi_lmax
        return likelihood_gradients(solved_part, fields, model.grid, lensing.sample, lmax, other_polarizations)

    def gradient(self, state: State, lensing: LensingOperator) -> np.ndarray:
        """Of the objective, in `position`."""
        (pull,) = self.pulls_of_data(state, lensing)
        gradient = self.local.without_mean_field(state.pull_to_zero - pull, self.variance)
        return filter_alm(gradient, self._scale * self._is_free)


def finish(model: Model, phi: np.ndarray, fields: np.ndarray) -> Prediction:
    """The prediction for the last φ of an iteration. `fields` are the unlensed T and E of the φ before it."""
    return as_prediction(model, fit_given(model, phi, fields, tolerance=_FINAL_TOLERANCE).fields_and_template(), phi)
