"""How much of φ, and of the lensing B, an estimator should find at the typical depth (Smith et al. 2012)."""

import numpy as np

from delensbench.sky.couplings import multiply, response, scattered_power
from delensbench.solver.model import Model

_ROUNDS = 4


def iterated_phi_power(model: Model, known: np.ndarray) -> np.ndarray:
    """The spectrum of a Wiener φ, when each round takes out the B that the last explained. `known` starts it."""
    prior = model.phi_power
    for _ in range(_ROUNDS):
        inverse = model.inverse(model.without_b, model.effective_noise(known))
        signal_to_noise = prior * response(inverse, model.unlensed_signal, model.phi_lmax)
        known = prior * signal_to_noise / (1 + signal_to_noise)
    return known


def known_fields(model: Model) -> np.ndarray:
    """The (3, 3, ℓ) covariance of the Wiener-filtered T and E, up to the unlensed band limit."""
    signal = model.unlensed_signal
    known = multiply(signal, model.inverse(model.without_b, model.noise), signal)
    return np.pad(known, ((0, 0), (0, 0), (0, model.unlensed_lmax - model.lmax)))


def template_power(model: Model, known_phi: np.ndarray) -> np.ndarray:
    """The lensing BB that a template from a Wiener φ of this spectrum should remove."""
    return scattered_power(known_fields(model), known_phi, model.lmax)[2]
