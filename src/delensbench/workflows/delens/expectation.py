"""The share of the lensing B that a baseline's template should leave in a user's map."""

from dataclasses import dataclass

import numpy as np

from delensbench.baselines.forecast import iterated_phi_power, template_power
from delensbench.benchmark.b_metrics import CUT_SKY_EDGES
from delensbench.benchmark.method import Method
from delensbench.sky.couplings import response
from delensbench.sky.harmonics import safe_divide
from delensbench.sky.observation import Observation
from delensbench.solver.model import Model


@dataclass(frozen=True, eq=False)
class Expectation:
    """For the fiducial cosmology, at the mean hits, and away from edges."""

    by_ell: np.ndarray  # A_lens (ℓ,)
    band: tuple[int, int]  # the lowest and highest ℓ of `a_lens`
    a_lens: float


def _is_physics_baseline(method: Method) -> bool:
    return method.name in ("qe", "iterative") and method.is_self_contained


def expected_a_lens(observation: Observation, method: Method) -> Expectation | None:
    """None for a method that has no forecast."""
    if not _is_physics_baseline(method):
        return None
    model = Model(observation)
    inverse = model.inverse(model.spectra.lensed, model.noise, method.settings.get("estimator", "joint"))
    signal = model.signal(model.spectra.lensed, model.fitted)
    signal_to_noise = model.phi_power * response(inverse, signal, model.phi_lmax)
    known = model.phi_power * signal_to_noise / (1 + signal_to_noise)
    if method.name == "iterative":
        known = iterated_phi_power(model, known)

    top = model.fitted.polarization
    lensing = model.spectra.lensing_bb[: top + 1]
    by_ell = 1 - safe_divide(template_power(model, known)[: top + 1], lensing)
    ell = np.arange(CUT_SKY_EDGES[0], min(CUT_SKY_EDGES[-1], top + 1))
    return Expectation(by_ell, (int(ell[0]), int(ell[-1])), float(np.average(by_ell[ell], weights=2 * ell + 1)))
