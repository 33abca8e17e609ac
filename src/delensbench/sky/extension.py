"""The alm of a map that is known only within a footprint.

Set to zero outside, it would have an edge, which a band limit turns into ripples all over the footprint. So the
map is faded out between the score window and the edge, and what the alm still miss inside is added in turn.
"""

import numpy as np

from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import alm_lmax, filter_alm, inner_product, resize_alm
from delensbench.sky.healpix import healpix_grid

_ROUNDS = 12
_TOLERANCE = 1e-7  # about the rounding of single precision
_SMOOTH_LMAX = 300
_WEIGHTS = {5: 1, 20: 1e-2, 80: 1e-3}  # of Gaussians, by their σ times the band limit
_FAR_AWAY = 1e-5


def alm_within(footprint: Footprint, values: np.ndarray, spin: int, lmax: int) -> np.ndarray:
    """Alm (1 or 2, lm) of a field with these values (1 or 2, cell), which fades to zero outside. NaN counts as 0."""
    values = np.nan_to_num(values)
    fade = np.where(footprint.window > 0, 1, footprint.taper)
    return _refined(footprint, values, fade, footprint.analyse(fade * values, spin, lmax), spin)


def potential_within(footprint: Footprint, values: np.ndarray, lmax: int) -> np.ndarray:
    """Alm (lm) of φ with these values (cell). Its gradient is the deflection, so outside it must stay level.

    Cells that are NaN or exactly zero count as unknown.
    """
    values = np.nan_to_num(values)
    is_known, smooth_lmax = values != 0, min(_SMOOTH_LMAX, lmax)
    sphere, ell = healpix_grid(footprint.nside), np.arange(smooth_lmax + 1)
    kernel = np.sum([weight * np.exp(-((ell * width / smooth_lmax) ** 2) / 2) for width, weight in _WEIGHTS.items()], 0)

    def smoothed(at_cells: np.ndarray) -> np.ndarray:
        return sphere.synthesize(filter_alm(footprint.analyse(at_cells[None], 0, smooth_lmax), kernel), 0)

    mean_of_nearest = smoothed(values) / (np.abs(smoothed(is_known)) + _FAR_AWAY)
    gentle = np.exp(-((3 * ell / smooth_lmax) ** 2))
    start = resize_alm(filter_alm(sphere.analyse(mean_of_nearest, 0, smooth_lmax), gentle), lmax)
    fade = np.where(footprint.window > 0, 1, footprint.taper) * is_known
    return _refined(footprint, values[None], fade, start, 0)[0]


def _refined(footprint: Footprint, values: np.ndarray, fade: np.ndarray, alm: np.ndarray, spin: int) -> np.ndarray:
    """Lower the misfit Σ fade · (values − field)² by conjugate gradients, which first mend the footprint's inside."""
    misfit = values - footprint.synthesize(alm, spin)
    direction, previous_size = 0 * alm, np.inf
    for _ in range(_ROUNDS):
        downhill = footprint.analyse(fade * misfit, spin, alm_lmax(alm))
        size = inner_product(downhill, downhill)
        if size <= _TOLERANCE**2 * inner_product(alm, alm):
            break
        direction = downhill + np.float32(size / previous_size) * direction
        moved = footprint.synthesize(direction, spin)
        length = np.float32(size / (4 * np.pi * footprint.sky_mean(fade * np.square(moved, dtype=np.float64))))
        alm, misfit, previous_size = alm + length * direction, misfit - length * moved, size
    return alm
