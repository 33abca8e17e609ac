"""Rescaling a prediction to an unbiased spectrum, from the observation alone.

A Wiener solution has too little power wherever the data are noisy. This restores it with a smooth,
positive function of ℓ, which leaves R and A_lens as they are and keeps the sky's own fluctuations.
"""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from delensbench.sky.harmonics import FIELDS, filter_alm, power_spectrum, safe_divide
from delensbench.sky.observation import Observation, Prediction

_SMOOTHING = 15  # σ in ℓ: narrow beside an acoustic peak, wide beside the scatter between multipoles
_PRIOR_WIDTH = 0.05  # how far a band is expected to stray from the fiducial spectrum's shape


def _smooth(values: np.ndarray) -> np.ndarray:
    return gaussian_filter1d(values, _SMOOTHING, mode="constant")


def rescale(prediction: Prediction, observation: Observation) -> Prediction:
    lmax = observation.lmax
    modes = (2 * np.arange(lmax + 1) + 1.0) * (np.arange(lmax + 1) >= 2)
    footprint = observation.footprint
    noise = observation.instrument.deconvolved_noise(lmax) * footprint.tapered_noise + observation.foregrounds
    measured = power_spectrum(observation.alm) / (observation.beam**2 * footprint.tapered_fraction)
    rescaled = dict(prediction)
    for index, field in enumerate(FIELDS):
        if field not in prediction:
            continue
        unlensed = observation.spectra.unlensed[index, : lmax + 1]
        lensed = observation.spectra.lensed[index, : lmax + 1]
        # How the sky's power compares with the fiducial one: overall, then in each band.
        ratio = safe_divide(measured[index] - noise[index], lensed)
        weight = modes / 2 * safe_divide(lensed, lensed + noise[index]) ** 2
        overall = max(np.average(ratio, weights=weight), _PRIOR_WIDTH)
        prior = 1 / (_PRIOR_WIDTH**2 * _SMOOTHING * np.sqrt(2 * np.pi))
        local = (_smooth(weight * ratio) + prior * overall) / (_smooth(weight) + prior)
        target = unlensed * np.maximum(local, _PRIOR_WIDTH)
        rescaled[field] = filter_alm(prediction[field], _gain(footprint.local_power(prediction[field]), target, modes))
    return rescaled


def _gain(power: np.ndarray, target: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """Averaged in the logarithm, since a filtered spectrum can fall by orders of magnitude in one band."""
    usable = (power > 0) & (target > 0)
    log_ratio = np.log(safe_divide(target, power), where=usable, out=np.zeros(len(power)))
    weight = modes * usable
    return np.exp(safe_divide(_smooth(weight * log_ratio), _smooth(weight)) / 2)
