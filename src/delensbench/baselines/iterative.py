"""`iterative`: the maximum a posteriori φ and unlensed fields, from T and polarization together.

It minimises ½ χ²(φ) + ½ ln det Cov(φ) + ½ φ²/C^φφ by L-BFGS (Carron & Lewis 2017), starting from the
quadratic estimate. χ² is at its minimum over the unlensed fields; ln det is taken to second order in φ.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from delensbench.baselines.model import Model
from delensbench.baselines.operator import LensingOperator
from delensbench.baselines.quadratic import estimate_phi, likelihood_gradient
from delensbench.baselines.wiener import Solution, WienerSolver, delens_given
from delensbench.benchmark.method import Observation, Prediction
from delensbench.errors import InputError, MethodError
from delensbench.sky.couplings import log_determinant_curvature, response
from delensbench.sky.harmonics import filter_alm, inner_product, safe_divide

TOLERANCE = 2e-3  # the gain in ln posterior still expected, for each mode of φ that the data constrain
MAX_STEPS = 30
_SOLVER_TOLERANCE = 3e-5  # looser, the fields lag behind φ and bias its gradient
# Below this, φ keeps its quadratic estimate. It shifts the sky almost rigidly there, so its gradient is
# mostly the solver's error.
_LOWEST_FREE_L = 16
_MAX_HALVINGS = 4
_MEMORY = 8  # L-BFGS pairs
# These three only set the pace; they were tuned on validation skies.
_FIRST_STEP = 0.35
_LENSING_B_LEFT = 0.3
_EDGE_NOISE = 0.2  # of the signal, near the band limit, where the solver is slowest and φ gains little

History = list[tuple[np.ndarray, np.ndarray]]  # changes of position and of gradient


@dataclass(frozen=True, eq=False)
class State:
    position: np.ndarray  # φ in units of its expected posterior error
    phi: np.ndarray
    solution: Solution
    objective: float


class Posterior:
    def __init__(self, model: Model) -> None:
        self.model = model
        estimate, band = estimate_phi(model), slice(model.lmax + 1)
        noise = model.effective_noise(model.phi_lmax)
        near_edge = np.exp(-((10 * (1 - np.arange(model.lmax + 1) / np.array(model.fitted)[:, None])) ** 2))
        noise[:2] += _EDGE_NOISE * near_edge * model.spectra.lensed[:2, band]
        self._solver = WienerSolver(model, noise)

        signal = model.unlensed_signal
        without_b = model.spectra.unlensed * np.array([[1], [1], [0], [1]])
        prior = safe_divide(1.0, model.phi_power)
        self._precision = prior + log_determinant_curvature(model.inverse(without_b, noise), signal, model.phi_lmax)
        noise[2] += _LENSING_B_LEFT * model.spectra.lensing_bb[band]
        curvature = prior + response(model.inverse(without_b, noise), signal, model.phi_lmax)
        self._scale = np.sqrt(safe_divide(model.phi_power > 0, curvature))
        self._is_free = np.arange(model.phi_lmax + 1) >= _LOWEST_FREE_L
        self.start = filter_alm(estimate.wiener, safe_divide(1.0, self._scale))
        known = safe_divide(model.phi_power - estimate.error_power, model.phi_power)
        self.constrained_modes = max(1.0, float(known @ (2 * np.arange(len(known)) + 1)))

    def evaluate(self, position: np.ndarray, near: State | None) -> tuple[State, LensingOperator]:
        phi = filter_alm(position, self._scale)
        lensing = LensingOperator(self.model, phi)
        solution = self._solver.solve(lensing, near.solution.unlensed if near else None, _SOLVER_TOLERANCE)
        objective = (solution.chi_squared + inner_product(phi, filter_alm(phi, self._precision))) / 2
        return State(position, phi, solution, objective), lensing

    def gradient(self, state: State, lensing: LensingOperator) -> np.ndarray:
        solution, model = state.solution, self.model
        filtered, fields = model.fitted.split(solution.filtered), model.unlensed.split(solution.unlensed)
        pull = likelihood_gradient(filtered, fields, model.grid, lensing.sample, model.phi_lmax)
        return filter_alm(filter_alm(state.phi, self._precision) - pull, self._scale * self._is_free)


def _quasi_newton_step(gradient: np.ndarray, history: History) -> np.ndarray:
    """The L-BFGS two-loop recursion."""
    step, weights = -gradient, []
    for move, change in reversed(history):
        weights.append(inner_product(move, step) / inner_product(move, change))
        step = step - weights[-1] * change
    step = step * (
        inner_product(*history[-1]) / inner_product(history[-1][1], history[-1][1]) if history else _FIRST_STEP
    )
    for (move, change), weight in zip(history, reversed(weights)):
        step = step + (weight - inner_product(change, step) / inner_product(move, change)) * move
    return step


def _take_step(posterior: Posterior, state: State, step: np.ndarray) -> tuple[State, LensingOperator]:
    """Shorten the step until it improves the posterior."""
    for halvings in range(_MAX_HALVINGS + 1):
        trial, lensing = posterior.evaluate(state.position + step / 2**halvings, state)
        if trial.objective < state.objective:
            return trial, lensing
    raise MethodError("iterative did not converge: no step improves the fit. Check the map's beam and noise")


def descend(posterior: Posterior, tolerance: float = TOLERANCE, max_steps: int = MAX_STEPS) -> Iterator[State]:
    """The quadratic estimate, then each better state until converged."""
    state, lensing = posterior.evaluate(posterior.start, None)
    yield state
    gradient = posterior.gradient(state, lensing)
    history: History = []
    for steps in range(max_steps + 1):
        step = _quasi_newton_step(gradient, history)
        expected_gain = -inner_product(gradient, step) / (2 * posterior.constrained_modes)
        if expected_gain < tolerance:
            return
        if steps < max_steps:
            del lensing  # the largest thing in memory
            position, previous = state.position, gradient
            state, lensing = _take_step(posterior, state, step)
            yield state
            gradient = posterior.gradient(state, lensing)
            pair = state.position - position, gradient - previous
            if inner_product(*pair) > 0:
                history = [*history, pair][-_MEMORY:]
    raise MethodError(
        f"iterative did not converge in {max_steps} steps: it still expects to gain {expected_gain:.2g} a mode, "
        f"above the tolerance of {tolerance:g}. Raise max_steps, or check the map's beam and noise"
    )


def iterative(observation: Observation, tolerance: float = TOLERANCE, max_steps: int = MAX_STEPS) -> Prediction:
    if not (isinstance(tolerance, int | float) and tolerance > 0 and isinstance(max_steps, int) and max_steps > 0):
        raise InputError("tolerance must be a positive number, and max_steps a positive whole number")
    model = Model(observation)
    for state in descend(Posterior(model), tolerance, max_steps):
        phi, fields = state.phi, state.solution.unlensed
    return delens_given(model, phi, fields)
