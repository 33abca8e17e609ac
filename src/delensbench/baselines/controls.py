"""Methods that remove no lensing. They show what each metric gives for nothing."""

import numpy as np

from delensbench.benchmark.method import Observation
from delensbench.sky.harmonics import filter_alm, safe_divide
from delensbench.sky.spectra import draw_unlensed


def identity(observation: Observation) -> np.ndarray:
    """The observed map."""
    return observation.alm


def wiener(observation: Observation) -> np.ndarray:
    """Each field's isotropic Wiener filter, which counts the power that lensing adds as noise."""
    band = slice(observation.lmax + 1)
    spectra, beam = observation.spectra, observation.beam
    total = (spectra.lensed[:3, band] + observation.foregrounds) * beam**2 + observation.noise
    return filter_alm(observation.alm, safe_divide(spectra.unlensed[:3, band] * beam, total))


def prior_draw(observation: Observation) -> np.ndarray:
    """A random sky of the fiducial spectra."""
    # Seeded by signs alone: each sky gets its own draw, and rounding on another machine does not change it.
    signs = observation.alm[0, 2:33].real > 0
    rng = np.random.default_rng(signs.astype(int).tolist())
    return draw_unlensed(observation.spectra, observation.lmax, rng)[0]
