"""`qe` and `oracle`: the unlensed fields given the quadratic estimate of φ, or given the true φ."""

import numpy as np

from delensbench.baselines.controls import wiener
from delensbench.baselines.model import Model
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
    """T, E and the lensing B template, without the solver: lensing is nearly orthogonal, so its adjoint
    nearly undoes it."""
    lmax, lensing = model.observation.lmax, model.lensing(phi)
    filtered = resize_alm(wiener(model.observation), model.lmax)
    filtered[2] = 0
    t = lensing.adjoint(filtered[:1], 0, lmax)
    e = lensing.adjoint(filtered[1:], 2, lmax, gradient_only=True)
    return np.concatenate([t, e, lensing.forward(e, 2, lmax)[1:]])
