"""The shape and orientation of each pixel of a patch, and Q and U in the patch's own frame.

HEALPix pixels have equal areas but are sheared. A pixel's frame is the orthonormal one nearest to its x and y
axes: both turn by the same angle, in opposite senses. Seen from outside the sphere, x turns anticlockwise into y.
"""

from functools import lru_cache
from typing import NamedTuple

import ducc0
import numpy as np

from delensbench.sky.grids import as_components
from delensbench.sky.healpix import healpix_grid
from delensbench.sky.patches import PATCH_COUNT, patch_index, patch_side

# The four faces of a row are the same shape, so 48 patches stand for all.
_DISTINCT = np.arange(PATCH_COUNT).reshape(3, 4, 16)[:, 0].ravel()
_SHAPE_OF = np.repeat(np.arange(48).reshape(3, 1, 16), 4, axis=1).ravel()

PatchNumbers = list[int] | np.ndarray


class _Frames(NamedTuple):
    metric: np.ndarray  # (48, 3, y, x)
    spin_turn: np.ndarray  # (48, y, x): e^(−2iα), where α is the angle from south to the frame's x axis


def pixel_directions(nside: int, patch: int) -> np.ndarray:
    """The unit vector (y, x, 3) of each pixel of a patch."""
    side = patch_side(nside)
    pixels = patch_index(nside).reshape(PATCH_COUNT, side, side)[patch]
    return ducc0.healpix.Healpix_Base(nside, "RING").pix2vec(pixels.astype(np.int64))


@lru_cache(maxsize=1)
def _frames(nside: int) -> _Frames:
    side, pixel_size = patch_side(nside), np.sqrt(np.pi / 3) / nside
    frames = _Frames(np.empty((48, 3, side, side), np.float32), np.empty((48, side, side), np.complex64))
    for shape, patch in enumerate(_DISTINCT.tolist()):
        outwards = pixel_directions(nside, patch)
        along_y, along_x = np.gradient(outwards / pixel_size, axis=(0, 1))
        frames.metric[shape] = np.vecdot(along_x, along_x), np.vecdot(along_x, along_y), np.vecdot(along_y, along_y)
        east = np.cross([0, 0, 1], outwards)
        south = np.cross(east, outwards)
        # Each axis as a complex number. A quarter turn back takes y to where x should be.
        x_axis, y_axis = (np.vecdot(axis, south) + 1j * np.vecdot(axis, east) for axis in (along_x, along_y))
        frames.spin_turn[shape] = np.exp(-2j * np.angle(x_axis - 1j * y_axis))
    return frames


def pixel_metric(nside: int, patches: PatchNumbers) -> np.ndarray:
    """The xx, xy and yy of the metric (patch, 3, y, x). A square pixel would have 1, 0 and 1."""
    return _frames(nside).metric[_SHAPE_OF[patches]]


def stokes_patches(alm: np.ndarray, nside: int, patches: PatchNumbers) -> np.ndarray:
    """Q + iU (patch, y, x) of E and B alm (2, lm). Q > 0 lies along x, and U > 0 along the diagonal x = y."""
    side = patch_side(nside)
    pixels = patch_index(nside).reshape(PATCH_COUNT, side, side)[patches]
    return healpix_grid(nside).sample(alm, 2).take(pixels) * _frames(nside).spin_turn[_SHAPE_OF[patches]]


def stokes_to_rings(stokes: np.ndarray) -> np.ndarray:
    """The RING maps of Q and U (2, pixel) that Q + iU (192, y, x) in the patches' frames are cut from."""
    nside = 4 * stokes.shape[-1]
    rings = np.empty(12 * nside**2, np.complex64)
    rings[patch_index(nside)] = (stokes * _frames(nside).spin_turn[_SHAPE_OF].conj()).ravel()
    return as_components(rings)
