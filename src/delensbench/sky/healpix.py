"""Between alm and HEALPix maps. T, E and B maps are scalar maps of the three sets of alm."""

from functools import lru_cache
from math import isqrt

import ducc0
import numpy as np

from delensbench.errors import InputError
from delensbench.sky.grids import Grid
from delensbench.sky.threads import thread_count, thread_map

_BLOCK = 1 << 18  # pixels per gather: its index, widened to 64 bits, stays in cache


def map_nside(pixel_count: int) -> int:
    nside = isqrt(pixel_count // 12)
    if 12 * nside**2 != pixel_count or nside.bit_count() != 1:
        raise InputError(f"{pixel_count} pixels are not a full HEALPix map (12·nside², nside a power of two)")
    return nside


@lru_cache(maxsize=4)
def healpix_grid(nside: int) -> Grid:
    """The RING-ordered grid."""
    rings = ducc0.healpix.Healpix_Base(nside, "RING").sht_info()
    return Grid(rings, np.full(4 * nside - 1, np.pi / (3 * nside**2)), 2 * nside)


@lru_cache(maxsize=2)
def nested_index(nside: int) -> np.ndarray:
    """The RING number of each NESTED pixel."""
    base = ducc0.healpix.Healpix_Base(nside, "RING")
    index = np.empty((12, nside**2), np.int32)
    for face, row in enumerate(index):
        row[:] = base.nest2ring(np.arange(face * nside**2, (face + 1) * nside**2), nthreads=thread_count())
    return index.ravel()


def gather(values: np.ndarray, index: np.ndarray, out: np.ndarray) -> np.ndarray:
    """out[:] = values[index], on all of the task's threads."""
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(index), _BLOCK)]
    thread_map(lambda block: values.take(index[block], out=out[block], mode="clip"), blocks)
    return out


def scatter(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The inverse of `gather`, as float32."""
    out = np.empty(len(index), np.float32)
    blocks = [slice(start, start + _BLOCK) for start in range(0, len(index), _BLOCK)]
    thread_map(lambda block: out.put(index[block], values[block], mode="clip"), blocks)
    return out


def synthesize_in_order(alm: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Scalar maps (..., pixel) of alm (..., lm), holding the RING pixels that `index` lists."""
    grid = healpix_grid(map_nside(len(index)))
    maps = np.empty((*alm.shape[:-1], len(index)), np.float32)
    ring = np.empty((1, len(index)), np.float32)
    for at in np.ndindex(alm.shape[:-1]):
        grid.synthesize(np.asarray(alm[at], np.complex64)[None], 0, out=ring)
        gather(ring[0], index, maps[at])
    return maps


def analyse_in_order(maps: np.ndarray, index: np.ndarray, lmax: int) -> np.ndarray:
    """The inverse of `synthesize_in_order`."""
    rows = [analyse_ring(scatter(row, index)[None], 0, lmax) for row in maps.reshape(-1, len(index))]
    return np.concatenate(rows).reshape(*maps.shape[:-1], -1)


def analyse_ring(maps: np.ndarray, spin: int, lmax: int) -> np.ndarray:
    """Alm of float32 RING maps: (1, pixel) at spin 0, or Q and U at spin 2."""
    nside = map_nside(maps.shape[-1])
    grid = healpix_grid(nside)
    alm = grid.analyse(maps, spin, lmax)
    # The quadrature is good to 3e-4 rms from nside 1024 up. Coarser maps are cheap to iterate on.
    for _ in range(0 if nside >= 1024 else 1 if nside >= 256 else 3):
        alm += grid.analyse(maps - grid.synthesize(alm, spin), spin, lmax)
    return alm


def alm_to_maps(alm: np.ndarray, nside: int) -> np.ndarray:
    """Make a scalar map of each set of coefficients. So T, E and B alm give T, E and B maps, not T, Q and U.

    Parameters
    ----------
    alm
        Coefficients (..., lm).
    nside
        The maps' resolution, a power of two.

    Returns
    -------
    NESTED float32 maps (..., 12·nside²), in the unit of `alm`.
    """
    return synthesize_in_order(alm, nested_index(nside))


def maps_to_alm(maps: np.ndarray, lmax: int) -> np.ndarray:
    """Analyse scalar maps: the inverse of `alm_to_maps`.

    Parameters
    ----------
    maps
        NESTED maps (..., 12·nside²) of the whole sphere.
    lmax
        The highest multipole, at most 2·nside.

    Returns
    -------
    Coefficients (..., lm), complex64, in the unit of `maps`.
    """
    return analyse_in_order(maps, nested_index(map_nside(maps.shape[-1])), lmax)


def alm_to_tqu(alm: np.ndarray, nside: int) -> np.ndarray:
    """NESTED T, Q and U maps of T, E and B alm."""
    polarization = healpix_grid(nside).synthesize(alm[1:], 2)
    return np.concatenate([alm_to_maps(alm[:1], nside), polarization[:, nested_index(nside)]])
