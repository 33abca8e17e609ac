"""Turning the numbers that someone handed in into one clean map or set of alm."""

from math import prod

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.fields import FIELD_TABLE
from delensbench.sky.patches import stitch_patches

UNSEEN = -1.6375e30  # HEALPix's mark for a missing pixel
_LARGEST_VALUE = 1e15  # squares and sums must fit in float32
_MAX_VALUES_PER_PIXEL = 10  # six fields, with room for alm beyond the dataset's lmax
# The 2.7 K monopole is over 1000 times the anisotropies, dipole included. A method's bias is far less.
_MONOPOLE_OVER_SPREAD = 100
_SAMPLE_SIZE = 50_000


def clean_column(name: str, values: np.ndarray, scale: float = 1.0, bad_value: float | None = None) -> np.ndarray:
    """One field in the form that the rest of the package expects.

    Parameters
    ----------
    name
        The field.
    values
        A map (pixel,), alm (lm,) or patches (192, y, x), of any numeric type, and perhaps masked.
    scale
        The factor to μK. It is not applied to φ.
    bad_value
        The file's own mark for a missing pixel, if it has one besides UNSEEN.

    Returns
    -------
    A new float32 map or complex64 alm. Missing values are NaN, and T has lost any 2.7 K monopole.
    """
    values = np.ma.asanyarray(values)
    if values.dtype.kind not in "fciu":
        raise InputError(f"{name} holds {values.dtype}, not numbers")
    if values.ndim not in (1, 3) or not values.size:
        raise InputError(f"{name} has shape {values.shape}: it is not a map, alm or patches (192, side, side)")
    # Double precision is kept until the monopole is gone, since float32 holds 2.7 K only to 0.2 μK.
    precise = np.array(values.data, np.result_type(values.dtype, np.float32).newbyteorder("="), order="C")
    if np.ma.is_masked(values):
        precise[values.mask] = np.nan
    if precise.ndim == 3:
        precise = stitch_patches(precise)
    for mark in (UNSEEN,) if bad_value is None else (UNSEEN, bad_value):
        # Within the rounding of a header card.
        precise[np.abs(precise - mark) <= 1e-5 * abs(mark)] = np.nan
    if too_large := np.count_nonzero(np.abs(precise) >= _LARGEST_VALUE):
        raise InputError(f"{name} has {too_large:,} values that are infinite or above {_LARGEST_VALUE:g}")
    if name == "T":
        _remove_cmb_monopole(precise)
    clean = precise.astype(np.complex64 if precise.dtype.kind == "c" else np.float32, copy=False)
    if scale != 1 and FIELD_TABLE[name].in_microkelvin:
        clean *= np.float32(scale)
    return clean


def _remove_cmb_monopole(values: np.ndarray) -> None:
    if np.iscomplexobj(values):
        if 0 < _MONOPOLE_OVER_SPREAD * np.abs(values[1:]).max(initial=0) < abs(values[0]):
            values[0] = 0
        return
    present = np.isfinite(values) & (values != 0)  # zeros may be a mask, which must stay in sight
    sample = sample_of(values)[sample_of(present)].astype(np.float64)
    if sample.size and 0 < _MONOPOLE_OVER_SPREAD * sample.std() < abs(sample.mean()):
        np.subtract(values, values.mean(where=present, dtype=np.float64), out=values, where=present)


def sample_of(values: np.ndarray) -> np.ndarray:
    """Evenly spaced pixels, enough for rough statistics."""
    return values[:: len(values) // _SAMPLE_SIZE + 1]


def spread_over_sky(values: np.ndarray, pixels: np.ndarray, nside: int, absent: float = np.nan) -> np.ndarray:
    """The full map of values that are listed with their pixel numbers."""
    listed = np.zeros(12 * nside**2, bool)
    if pixels.dtype.kind == "f" and np.array_equal(pixels, np.rint(pixels)):
        pixels = pixels.astype(np.int64)
    if pixels.dtype.kind not in "iu" or pixels.shape != values.shape:
        raise InputError("it does not have one whole pixel number for each value")
    if pixels.min() < 0 or pixels.max() >= len(listed):
        raise InputError(f"its pixel numbers, {pixels.min():,} to {pixels.max():,}, are not those of nside {nside}")
    listed[pixels] = True
    if repeats := len(pixels) - np.count_nonzero(listed):
        raise InputError(f"{repeats:,} of its pixel numbers are repeats")
    full = np.full(len(listed), absent, values.dtype)
    full[pixels] = values
    return full


def require_size(shape: tuple[int, ...], nside: int) -> None:
    """Refuse, before it is read, an array that no prediction at this nside needs."""
    if prod(shape) > _MAX_VALUES_PER_PIXEL * 12 * nside**2:
        raise InputError(f"its shape {shape} is too large for maps of the dataset's nside, {nside}")
