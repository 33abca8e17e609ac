"""`qe` and `oracle`: the unlensed fields given the quadratic estimate of φ, or given the true φ."""

import numpy as np

from delensbench.baselines.model import Model
from delensbench.baselines.operator import LensingOperator
from delensbench.baselines.quadratic import estimate_phi
from delensbench.baselines.wiener import delens_given
from delensbench.benchmark.method import Observation, Prediction
from delensbench.sky.harmonics import resize_alm


def qe(observation: Observation, estimator: str = "joint") -> Prediction:
    """`estimator` is joint, temperature or polarization."""
    model = Model(observation)
    return delens_given(model, estimate_phi(model, estimator).wiener)


def oracle(observation: Observation, phi: np.ndarray) -> Prediction:
    """The ceiling for R and A_lens."""
    return delens_given(Model(observation), phi)


def delens_once(model: Model, phi: np.ndarray) -> np.ndarray:
    """T, E and the lensing B template from the solver's first guess alone."""
    lmax, lensing = model.observation.lmax, LensingOperator(model, phi, model.fitted)
    unlensed = lensing.undo(model.plain_wiener)
    return np.concatenate([resize_alm(unlensed, lmax), [lensing.template(unlensed, lmax)]])
