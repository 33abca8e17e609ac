"""Exact rotation of band-limited scalar fields, and the rotation ensemble.

A rotation is (lon, lat) in degrees and acts as `healpy.Rotator(rot=[lon, lat]).rotate_alm` does.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import ducc0
import numpy as np

from delensbench.sky.harmonics import alm_lmax
from delensbench.sky.patches import PATCH_COUNT, alm_to_patches, patches_to_alm
from delensbench.sky.threads import thread_count

Rotation = tuple[float, float]
PatchChoice = Callable[[Rotation], list[int]]

_DISTINCT = [(lon, lat) for lon in (0.0, 60.0, 120.0) for lat in (0.0, 60.0, -30.0, 30.0, -60.0)]
ROTATIONS: tuple[Rotation, ...] = (*_DISTINCT, *((lon - 180, 0.0 - lat) for lon, lat in _DISTINCT))
"""The 30 default rotations, as (lon, lat) in degrees. Rotation k + 15 cuts the same patches as rotation k."""

# Half a turn about the pole moves each HEALPix face two places along its row of four.
_HALF_TURN = np.roll(np.arange(PATCH_COUNT).reshape(3, 4, 16), 2, axis=1).ravel()
# ducc0 shares the cost of a rotation between fields, with no further gain beyond this many.
_BATCH = 3


def _turn(alm: np.ndarray, first: float, tilt: float, last: float) -> np.ndarray:
    alm = np.ascontiguousarray(alm, np.complex64)
    angles = np.radians([first, tilt, last])
    return ducc0.sht.rotate_alm(alm, alm_lmax(alm), *angles, nthreads=thread_count())


def rotate_alm(alm: np.ndarray, rotation: Rotation, inverse: bool = False) -> np.ndarray:
    """Rotate scalar fields exactly, as `healpy.Rotator(rot=[lon, lat]).rotate_alm` does.

    Parameters
    ----------
    alm
        The coefficients ([field,] lm), in any unit.
    rotation
        (lon, lat) in degrees.
    inverse
        Undo that rotation.

    Returns
    -------
    Complex64 alm of the same shape.
    """
    lon, lat = rotation
    return _turn(alm, 0, -lat, lon) if inverse else _turn(alm, -lon, lat, 0)


def rotation_matrix(rotation: Rotation) -> np.ndarray:
    """Where a rotation takes the unit vector of each point."""
    (cos_lon, cos_lat), (sin_lon, sin_lat) = np.cos(np.radians(rotation)), np.sin(np.radians(rotation))
    spin = np.array([[cos_lon, sin_lon, 0], [-sin_lon, cos_lon, 0], [0, 0, 1]])
    tilt = np.array([[cos_lat, 0, sin_lat], [0, 1, 0], [-sin_lat, 0, cos_lat]])
    return tilt @ spin


def tilings(rotations: Sequence[Rotation]) -> list[list[int]]:
    """The indices of `rotations`, grouped by the set of patches that they cut."""
    groups: dict[Rotation, list[int]] = {}
    for k, rotation in enumerate(rotations):
        groups.setdefault(_tiling_of(rotation), []).append(k)
    return list(groups.values())


def distinct(rotations: Sequence[Rotation]) -> list[Rotation]:
    """Without those that cut the same patches as an earlier one."""
    return [rotations[members[0]] for members in tilings(rotations)]


def _is_half_turned(lon: float) -> bool:
    return lon % 360 >= 180


def _tiling_of(rotation: Rotation) -> Rotation:
    lon, lat = rotation
    return lon % 180, -lat if _is_half_turned(lon) else lat


def rotated_patches(alm: np.ndarray, nside: int, rotations: Sequence[Rotation]) -> Iterator[tuple[int, np.ndarray]]:
    """Cut scalar fields into patches at several rotations, sharing the work that they have in common.

    Parameters
    ----------
    alm
        The coefficients ([field,] lm), in any unit.
    nside
        Of the maps that are cut. A patch has nside / 4 pixels a side.
    rotations
        Each is (lon, lat) in degrees.

    Returns
    -------
    An iterator, in any order, of each rotation's index and its patches (192, [field,] y, x).
    """
    by_latitude: dict[float, list[tuple[float, list[int]]]] = {}
    for members in tilings(rotations):
        lon, lat = _tiling_of(rotations[members[0]])
        by_latitude.setdefault(lat, []).append((lon, members))
    step = _BATCH if alm.ndim == 1 else 1
    for lat, turns in by_latitude.items():
        for batch in (turns[start : start + step] for start in range(0, len(turns), step)):
            spun = np.stack([rotate_alm(alm, (lon, 0)) for lon, _ in batch])
            tilted = rotate_alm(spun.reshape(-1, alm.shape[-1]), (0, lat)).reshape(spun.shape)
            for rotated, (_, members) in zip(tilted, batch):
                patches = alm_to_patches(rotated, nside)
                for k in members:
                    yield k, patches[_HALF_TURN] if _is_half_turned(rotations[k][0]) else patches


def rotation_ensemble(
    predict: Callable[[np.ndarray], np.ndarray],
    alm: np.ndarray,
    nside: int,
    rotations: Sequence[Rotation],
    patches: PatchChoice | None = None,
) -> np.ndarray:
    """Rotate, cut, predict, stitch, rotate back and average.

    Parameters
    ----------
    predict
        Maps patches (patch, field, y, x) to as many patches, with any number of fields.
    alm
        Scalar fields (field, lm).
    nside
        Of the maps that are cut. A patch has nside / 4 pixels a side.
    rotations
        Each is (lon, lat) in degrees.
    patches
        Gives the patches to predict at a rotation, as `observation.footprint.touched_patches` does. The others
        count as zero. By default all 192 are predicted.

    Returns
    -------
    The alm (field, lm) of the mean prediction.
    """
    return indexed_ensemble(lambda _, __, images: predict(images), alm, nside, rotations, patches)


def indexed_ensemble(
    predict: Callable[[int, list[int], np.ndarray], np.ndarray],
    alm: np.ndarray,
    nside: int,
    rotations: Sequence[Rotation],
    patches: PatchChoice | None = None,
) -> np.ndarray:
    """`rotation_ensemble` for a function that is also told the rotation's index and the patches' numbers."""

    def predictions() -> Iterator[tuple[int, np.ndarray]]:
        for k, images in rotated_patches(alm, nside, rotations):
            numbers = patches(rotations[k]) if patches else list(range(PATCH_COUNT))
            predicted = np.asarray(predict(k, numbers, images[numbers]))  # a copy, which `predict` may write to
            yield k, patches_to_alm(with_all_patches(predicted, numbers), alm_lmax(alm))

    return mean_over_rotations(predictions(), rotations)


def with_all_patches(some: np.ndarray, numbers: list[int]) -> np.ndarray:
    """All 192 patches: `some` at these numbers, and zero elsewhere."""
    if len(numbers) == PATCH_COUNT:
        return some
    patches = np.zeros((PATCH_COUNT, *some.shape[1:]), np.float32)
    patches[numbers] = some
    return patches


def mean_over_rotations(rotated: Iterable[tuple[int, np.ndarray]], rotations: Sequence[Rotation]) -> np.ndarray:
    """The mean of one set of alm for each rotation's index, once each has been rotated back."""
    total = sum(rotate_alm(alm, rotations[k], inverse=True) for k, alm in rotated)
    return np.asarray(total) / np.float32(len(rotations))
