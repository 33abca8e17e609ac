"""Continuing a smooth field beyond the footprint in which it is known."""

import numpy as np

from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import filter_alm
from delensbench.sky.healpix import healpix_grid

_LMAX = 300
_WEIGHTS = {5: 1, 20: 1e-2, 80: 1e-3}  # of Gaussians, by their σ times the band limit
_FAR_AWAY = 1e-5


def smoothly_extended(footprint: Footprint, values: np.ndarray) -> np.ndarray:
    """A whole RING map that equals values (cell,) away from the edge, and beyond it is the mean of those nearest.

    Cells that are NaN or exactly zero count as unknown, and are filled too.
    """
    lmax, sphere = min(_LMAX, 2 * footprint.nside), healpix_grid(footprint.nside)
    ell = np.arange(lmax + 1)
    kernel = np.sum([weight * np.exp(-((ell * width / lmax) ** 2) / 2) for width, weight in _WEIGHTS.items()], axis=0)
    values = np.nan_to_num(values)
    is_known = values != 0

    def smoothed(at_cells: np.ndarray) -> np.ndarray:
        return sphere.synthesize(filter_alm(footprint.analyse(at_cells[None], 0, lmax), kernel), 0)[0]

    extended = smoothed(values) / (np.abs(smoothed(is_known)) + _FAR_AWAY)
    blend = np.where(footprint.window > 0, 1, footprint.taper) * is_known
    extended[footprint.ring_numbers] += blend * (values - extended[footprint.ring_numbers])
    return extended
