"""The 192 square patches of a HEALPix map: its nside-4 pixels, each as an image.

Pixel (y, x) of patch p is NESTED pixel p·side² + xyf2pix(side, x, y, 0, nest=True).
"""

from functools import lru_cache
from math import isqrt

import ducc0
import numpy as np

from delensbench.errors import InputError
from delensbench.sky.healpix import analyse_in_order, map_nside, synthesize_in_order
from delensbench.sky.threads import thread_count

PATCH_COUNT = 192


def patch_side(nside: int) -> int:
    return nside // 4


@lru_cache(maxsize=4)
def _nested_in_patch(side: int) -> np.ndarray:
    y, x = np.indices((side, side)).reshape(2, -1)
    return ducc0.healpix.Healpix_Base(side, "NEST").xyf2pix(np.stack([x, y, np.zeros_like(x)], axis=1))


@lru_cache(maxsize=2)
def patch_index(nside: int) -> np.ndarray:
    """The RING number of each pixel, in (patch, y, x) order."""
    base = ducc0.healpix.Healpix_Base(nside, "RING")
    within = _nested_in_patch(patch_side(nside))
    index = np.empty((PATCH_COUNT, len(within)), np.int32)
    for patch, row in enumerate(index):
        row[:] = base.nest2ring(within + patch * len(within), nthreads=thread_count())
    return index.ravel()


def _side_of(patches: np.ndarray) -> int:
    shape = patches.shape
    if len(shape) not in (3, 4) or shape[0] != PATCH_COUNT or shape[-1] != shape[-2]:
        raise InputError(f"patches must have shape (192, [field,] side, side), not {shape}")
    return shape[-1]


def _as_rows(patches: np.ndarray) -> np.ndarray:
    """([field,] pixel) in patch order."""
    by_field = np.moveaxis(patches, 0, -3)
    return by_field.reshape(*by_field.shape[:-3], -1)


def _as_patches(rows: np.ndarray, side: int) -> np.ndarray:
    return np.moveaxis(rows.reshape(*rows.shape[:-1], PATCH_COUNT, side, side), -3, 0)


def as_images(blocks: np.ndarray) -> np.ndarray:
    """Patches (..., y, x) of their pixels (..., side²) in NESTED order."""
    side = isqrt(blocks.shape[-1])
    return blocks.take(_nested_in_patch(side), axis=-1).reshape(*blocks.shape[:-1], side, side)


def cut_patches(maps: np.ndarray) -> np.ndarray:
    """Cut maps into their 192 square images. No pixel is interpolated, lost or repeated.

    Parameters
    ----------
    maps
        NESTED maps (pixel,) or (field, pixel), in any unit.

    Returns
    -------
    Patches (192, y, x) or (192, field, y, x), of nside / 4 pixels a side.
    """
    side = patch_side(map_nside(maps.shape[-1]))
    return np.moveaxis(as_images(maps.reshape(*maps.shape[:-1], PATCH_COUNT, side**2)), -3, 0)


def stitch_patches(patches: np.ndarray) -> np.ndarray:
    """Join patches into maps: the exact inverse of `cut_patches`.

    Parameters
    ----------
    patches
        All of a sky's, (192, y, x) or (192, field, y, x), in any unit.

    Returns
    -------
    NESTED maps (pixel,) or (field, pixel).
    """
    side = _side_of(patches)
    rows = _as_rows(patches)
    blocks = rows.reshape(*rows.shape[:-1], PATCH_COUNT, side**2)
    return blocks.take(np.argsort(_nested_in_patch(side)), axis=-1).reshape(rows.shape)


def alm_to_patches(alm: np.ndarray, nside: int) -> np.ndarray:
    """Make patches of coefficients: `alm_to_maps` and `cut_patches` in one step.

    Parameters
    ----------
    alm
        Coefficients (lm,) or (field, lm).
    nside
        The resolution, a power of two. A patch has nside / 4 pixels a side.

    Returns
    -------
    Patches (192, y, x) or (192, field, y, x), float32, in the unit of `alm`.
    """
    return _as_patches(synthesize_in_order(alm, patch_index(nside)), patch_side(nside))


def patches_to_alm(patches: np.ndarray, lmax: int) -> np.ndarray:
    """Alm ([field,] lm) of patches (192, [field,] y, x)."""
    return analyse_in_order(_as_rows(patches), patch_index(4 * _side_of(patches)), lmax)
