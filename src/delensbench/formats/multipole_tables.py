"""Reading functions of ℓ, a beam or noise spectra, from text or FITS files."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from delensbench.errors import InputError
from delensbench.log import log
from delensbench.settings import read_limited

_MAX_BYTES = 16 << 20
_MAX_ELL = 200_000
_MIN_ROWS = 4
_LATEST_START = 100  # below a table's first ℓ, its first value is used
_BEAM_PEAK = 0.5, 1.1
_SAME_BEAM = 0.02
_NUMBER = re.compile(r"[-+−]?\.?\d|nan$|inf$", re.IGNORECASE)
_LAST_VALUE = re.compile(r"\d\.\d{3,}([eE][-+]?\d+)?")  # ends a damaged first row, and seldom a title
_FIELD_NAME = re.compile(r"(?:[NBCW]_?(?:L|ELL)?_?)??(T|E|B|P)\1?")


def read_beam(path: Path) -> np.ndarray:
    """Read a beam's transfer function.

    Parameters
    ----------
    path
        Text or FITS, with a column of b_ℓ from ℓ = 0, or with ℓ before it. Of the beams of T, E and B, E's is taken.

    Returns
    -------
    b_ℓ (ℓ,) from ℓ = 0 to the file's last.
    """
    try:
        _, beams = _read_table(path)
        peak = np.abs(beams[:3]).max(axis=1)
        if not np.all((_BEAM_PEAK[0] < peak) & (peak < _BEAM_PEAK[1])):
            found = " and ".join(f"{value:.4g}" for value in peak)
            raise InputError(f"b_ℓ must be about 1 at its greatest, not {found}")
    except InputError as error:
        raise InputError(f"the beam file {path}: {error}") from None
    beam = beams[min(1, len(beams) - 1)]
    if (difference := np.abs(beams[0] - beam)[2:].max()) > _SAME_BEAM:
        log.warning("%s: using the beam of polarization for T too, whose own differs by up to %.2g", path, difference)
    return beam


def read_noise(path: Path) -> np.ndarray:
    """Read noise spectra.

    Parameters
    ----------
    path
        Text or FITS. After ℓ come N_ℓ of T, E and B; of T and polarization; or of T alone, and then polarization
        has twice as much. A lone column named EE or BB is polarization's. Without ℓ, rows start at ℓ = 0.

    Returns
    -------
    N_ℓ of T, E and B (3, ℓ), from ℓ = 0 to the file's last.
    """
    try:
        fields, spectra = _read_table(path)
        if len(spectra) > 3:
            raise InputError(f"it has {len(spectra)} spectra; give only those of T, E and B, with ℓ before them")
        if spectra.min() < 0:
            raise InputError(f"N_ℓ is negative at ℓ = {np.argmax(spectra.min(axis=0) < 0)}")
    except InputError as error:
        raise InputError(f"the noise file {path}: {error}") from None
    if len(spectra) > 1:
        return spectra[[0, 1, -1]]
    return spectra * [[1], [2], [2]] / (2 if fields in ("E", "B", "P") else 1)


def _read_table(path: Path) -> tuple[str, np.ndarray]:
    """The fields that its header names, such as "TE", and each column but ℓ at every ℓ from 0: (column, ℓ)."""
    content = read_limited(path, _MAX_BYTES)
    names, columns = _from_fits(content) if content.startswith(b"SIMPLE") else _from_text(content)
    if columns.shape[1] < _MIN_ROWS:
        raise InputError(f"it must have a row of numbers for each ℓ, and has {columns.shape[1]} rows")
    if not np.isfinite(columns).all():
        raise InputError(f"row {np.argmin(np.isfinite(columns).all(axis=0)) + 1} of its numbers is NaN or infinite")
    # No beam or noise climbs by about one or more from each row to the next, as ℓ does.
    is_ell = np.median(np.abs(np.diff(columns)), axis=1) > 0.9
    has_decimal_comma = len(columns) == 2 and not is_ell[0] and np.array_equal(columns[0], np.rint(columns[0]))
    if is_ell[1:].any() or is_ell.all() or has_decimal_comma:
        raise InputError("it must have ℓ in its first column or in none, then values with a decimal point")
    fields = "".join(match[1] for name in names if (match := _FIELD_NAME.fullmatch(name.upper())))
    if len(fields) > np.count_nonzero(~is_ell):
        raise InputError(f"its header names {', '.join(names)}, but it has only {len(columns)} columns of numbers")
    if len(fields) > 1 and fields[:3] not in ("TP", "TE", "TEB"):
        raise InputError(f"its columns are {', '.join(names)}, and must be in the order T, E, B")
    if not is_ell[0]:
        return fields, columns

    ell, *values = columns[:, np.argsort(columns[0])]
    if (repeated := ell[1:][np.diff(ell) == 0]).size:
        raise InputError(f"it has ℓ = {repeated[0]:g} more than once")
    if not (0 <= ell[0] <= _LATEST_START and ell[-1] <= _MAX_ELL):
        raise InputError(
            f"its ℓ runs from {ell[0]:g} to {ell[-1]:g}; it must start by {_LATEST_START} and end by {_MAX_ELL}"
        )
    return fields, np.array([np.interp(np.arange(int(ell[-1]) + 1), ell, column) for column in values])


def _from_text(content: bytes) -> tuple[list[str], np.ndarray]:
    """The names in the last line above the numbers, and the columns."""
    names: list[str] = []
    rows: list[list[float]] = []
    if b"\0" in content:
        raise InputError("it is neither UTF-8 text nor plain FITS")
    for number, line in enumerate(content.decode("utf-8-sig", "replace").splitlines(), 1):
        cells = _cells(line.partition("#")[0])
        is_header = not rows and cells and not _NUMBER.match(cells[0]) and not _LAST_VALUE.fullmatch(cells[-1])
        if is_header or not cells:
            names = names if rows else _cells(line.lstrip("# ")) or names
            continue
        try:
            rows.append([float(re.sub("[dD]", "e", cell)) for cell in cells])  # Fortran writes 1.0D-03
        except ValueError:
            raise InputError(f"line {number} is not numbers with a decimal point: {line.strip()[:60]!r}") from None
        if len(cells) != len(rows[0]):
            raise InputError(f"line {number} has {len(cells)} values, and the first row has {len(rows[0])}")
    return names, np.array(rows, ndmin=2).T if rows else np.zeros((1, 0))


def _cells(line: str) -> list[str]:
    """A comma parts cells only where nothing else does, so that a decimal comma is not taken for two numbers."""
    line = line.replace('"', "").strip().strip(",;")
    cells = re.split(r"\s*[;|]\s*|\s*,\s+|\s+", line) if line else []
    return line.split(",") if len(cells) == 1 else cells


def _from_fits(content: bytes) -> tuple[list[str], np.ndarray]:
    """The first table or array, as healpy's `write_cl` and the HEALPix tools write them."""
    try:
        with fits.open(io.BytesIO(content)) as hdus:
            data: Any = next((hdu.data for hdu in hdus if hdu.data is not None), np.zeros(0))
            if data.dtype.names:
                return list(data.dtype.names), np.array([data[name].ravel() for name in data.dtype.names], float)
            array = np.atleast_2d(np.squeeze(data)).astype(float)
            height, width = array.shape
            return [], array if height < width else array.T
    except (OSError, ValueError, TypeError, KeyError, fits.VerifyError) as error:
        raise InputError(f"it cannot be read as a FITS table: {error}") from None
