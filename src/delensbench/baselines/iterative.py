"""`iterative`: the maximum a posteriori φ and unlensed fields, from T and polarization together.

It descends the posterior by L-BFGS, starting from the quadratic estimate.
"""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from delensbench.baselines.posterior import Posterior, State, finish
from delensbench.errors import InputError, MethodError
from delensbench.sky.harmonics import inner_product
from delensbench.sky.observation import Observation, Prediction
from delensbench.solver.model import Model
from delensbench.solver.operator import LensingOperator

TOLERANCE = 2e-3  # the gain in ln posterior still expected, for each mode of φ that the data constrain
MAX_STEPS = 50
_MAX_HALVINGS = 4
_MEMORY = 8  # L-BFGS pairs
# These only set the pace; they were tuned on validation skies.
_FIRST_STEP = 0.4
_FIRST_SOLVER_TOLERANCE, _TIGHTENING = 0.03, 0.8  # each step solves for the fields a little more exactly
_LOOSER_FOR_T = 10

History = list[tuple[np.ndarray, np.ndarray]]  # changes of position and of gradient
Point = tuple[State, LensingOperator]


class Estimate(NamedTuple):
    phi: np.ndarray
    fields: np.ndarray  # the unlensed T and E, given the φ of the step before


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


def _evaluate(posterior: Posterior, position: np.ndarray, fields: np.ndarray | None, tolerance: float) -> Point:
    return posterior.evaluate(position, fields, (_LOOSER_FOR_T * tolerance, tolerance))


def _take_step(posterior: Posterior, state: State, step: np.ndarray, solver_tolerance: float) -> Point:
    """Shorten the step until the posterior is no worse, as far as the solver can tell."""
    for halvings in range(_MAX_HALVINGS + 1):
        position = state.position + step / 2**halvings
        trial, lensing = _evaluate(posterior, position, state.solution.unlensed, solver_tolerance)
        if trial.objective < state.objective * (1 + solver_tolerance):
            return trial, lensing
    raise MethodError("iterative did not converge: no step improves the fit. Check the map's beam and noise")


def descend(posterior: Posterior, tolerance: float = TOLERANCE, max_steps: int = MAX_STEPS) -> Iterator[Estimate]:
    """The φ that each step leads to. The last step is expected to gain so little that it needs no check."""
    solver_tolerance = _FIRST_SOLVER_TOLERANCE
    state, lensing = _evaluate(posterior, posterior.position_of(posterior.first_phi), None, solver_tolerance)
    gradient = posterior.gradient(state, lensing)
    history: History = []
    for steps in range(max_steps + 1):
        del lensing  # the largest thing in memory
        step = _quasi_newton_step(gradient, history)
        expected_gain = -inner_product(gradient, step) / (2 * posterior.constrained_modes)
        yield Estimate(posterior.phi_at(state.position + step), state.solution.unlensed)
        if expected_gain < tolerance:
            return
        if steps < max_steps:
            position, previous = state.position, gradient
            solver_tolerance *= _TIGHTENING
            state, lensing = _take_step(posterior, state, step, solver_tolerance)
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
    phi, fields = deque(descend(Posterior(model), tolerance, max_steps), maxlen=1).pop()
    return finish(model, phi, fields)
