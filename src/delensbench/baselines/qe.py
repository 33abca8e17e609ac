"""`qe` and `oracle`: the unlensed fields given the quadratic estimate of φ, or given the true φ."""

import numpy as np

from delensbench.baselines.quadratic import QuadraticEstimator, first_order_template
from delensbench.errors import InputError
from delensbench.sky.harmonics import resize_alm
from delensbench.sky.observation import Observation, Prediction
from delensbench.solver.delensing import (
    as_prediction,
    delens_given,
    fit_given,
    template_prediction,
    tolerance_for_estimates,
)
from delensbench.solver.model import Model


def qe(observation: Observation, estimator: str = "joint", solve: bool = True) -> Prediction:
    """`estimator` is joint, temperature or polarization. Without `solve` it gives no T or E, and is much quicker."""
    if not isinstance(solve, bool):
        raise InputError(f"solve must be true or false, not {solve!r}")
    model, lmax = Model(observation), observation.lmax
    estimate = QuadraticEstimator(model, estimator).estimate()
    phi = estimate.wiener
    # An estimator of some fields has not filtered the others.
    lensed = estimate.lensed if estimator == "joint" else model.plain_wiener
    if not solve:
        return template_prediction(model, first_order_template(model, phi, lensed)) | {"phi": resize_alm(phi, lmax)}
    fit = fit_given(model, phi, lensed, is_lensed=True, tolerance=tolerance_for_estimates(model))
    return as_prediction(model, fit.fields_and_template(), phi)


def oracle(observation: Observation, phi: np.ndarray) -> Prediction:
    """The ceiling for R and A_lens."""
    return delens_given(observation, phi)
