"""The unrolled stages, which training and running share."""

from typing import NamedTuple

import numpy as np

from delensbench.baselines.learned.config import LearnedConfig, Stage
from delensbench.baselines.learned.terms import make_terms
from delensbench.baselines.posterior import Posterior
from delensbench.sky.harmonics import alm_lmax, filter_alm


class Unrolled(NamedTuple):
    """One sky after some stages."""

    terms: np.ndarray  # (term, lm): the quadratic estimate of φ, then the terms of each stage
    fields: np.ndarray  # the unlensed T and E so far


def knot_functions(knots: tuple[int, ...], lmax: int) -> np.ndarray:
    """Functions (knot, L) that are 1 at their own knot and 0 at the others. They add up to 1."""
    log_l = np.log(np.maximum(np.arange(lmax + 1), 1))
    return np.array([np.interp(log_l, np.log(knots), row) for row in np.eye(len(knots))])


def weighted_sum(terms: np.ndarray, config: LearnedConfig, stage: Stage) -> np.ndarray:
    """φ after a stage."""
    by_l = np.array(stage.weights) @ knot_functions(config.knots, alm_lmax(terms))
    return np.asarray(sum(map(filter_alm, terms, by_l)))


def advance(posterior: Posterior, sky: Unrolled | None, config: LearnedConfig, done: list[Stage]) -> Unrolled:
    """Take the stage after those `done`: solve briefly for the fields given φ, and add that φ's terms."""
    if sky is None:
        phi = posterior.first_phi
        terms, fields = phi[None], None
    else:
        phi, (terms, fields) = weighted_sum(sky.terms, config, done[-1]), sky
    state, lensing = posterior.evaluate(posterior.position_of(phi), fields, steps=config.solver_steps[len(done)])
    new_terms = make_terms(config.terms, posterior, state, lensing)
    return Unrolled(np.concatenate([terms, new_terms]), state.solution.unlensed)
