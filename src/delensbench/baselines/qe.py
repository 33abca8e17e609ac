"""`qe` and `oracle`: the unlensed fields given the quadratic estimate of φ, or given the true φ."""

import numpy as np

from delensbench.baselines.model import Model
from delensbench.baselines.operator import LensingOperator
from delensbench.baselines.quadratic import estimate_phi
from delensbench.baselines.wiener import delens_given, subtract_template
from delensbench.benchmark.method import Observation, Prediction
from delensbench.errors import InputError
from delensbench.sky.harmonics import resize_alm


def qe(observation: Observation, estimator: str = "joint", solve: bool = True) -> Prediction:
    """`estimator` is joint, temperature or polarization. Without `solve` it gives just φ and B, and is much quicker."""
    if not isinstance(solve, bool):
        raise InputError(f"solve must be true or false, not {solve!r}")
    model, lmax = Model(observation), observation.lmax
    phi = estimate_phi(model, estimator).wiener
    if solve:
        return delens_given(model, phi)
    lensing = LensingOperator(model, phi, model.fitted)
    template = lensing.template(lensing.undo(model.plain_wiener), lmax)
    return {"B": subtract_template(model, template), "phi": resize_alm(phi, lmax)}


def oracle(observation: Observation, phi: np.ndarray) -> Prediction:
    """The ceiling for R and A_lens."""
    return delens_given(Model(observation), phi)
