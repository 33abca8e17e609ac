"""Methods that remove no lensing. They show what each metric gives for nothing."""

import numpy as np

from delensbench.sky.observation import Observation, plain_wiener
from delensbench.sky.spectra import draw_unlensed


def identity(observation: Observation) -> np.ndarray:
    """The observed map."""
    return observation.alm


def wiener(observation: Observation) -> np.ndarray:
    """Each field's isotropic Wiener filter."""
    return plain_wiener(observation)


def prior_draw(observation: Observation) -> np.ndarray:
    """A random sky of the fiducial spectra."""
    # Seeded by signs alone: each sky gets its own draw, and rounding on another machine does not change it.
    signs = observation.alm[0, 2:33].real > 0
    rng = np.random.default_rng(signs.astype(int).tolist())
    return draw_unlensed(observation.spectra, observation.lmax, rng)[0]
