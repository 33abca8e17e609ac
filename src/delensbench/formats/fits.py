"""Reading HEALPix maps and alm from FITS files."""

import gzip
import re
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions, microkelvin_per_unit, parse_ordering, parse_polarization
from delensbench.formats.fields import FIELD_TABLE, Column, field_named, is_ancillary, read_columns
from delensbench.formats.fits_tables import Extension, read_extensions
from delensbench.formats.maps import Maps
from delensbench.formats.values import UNSEEN, clean_column, spread_over_sky
from delensbench.sky.harmonics import FIELDS, alm_index, alm_size
from delensbench.sky.healpix import map_nside, nested_index

_WEIGHT_COLUMN = re.compile("HIT|N_?OBS|MASK|WEIGHT", re.IGNORECASE)


def read_fits(path: Path, stated: Conventions, max_nside: int, default_unit: str | None = None) -> Maps:
    """Read the maps or alm in all the tables of a file.

    Parameters
    ----------
    path
        A FITS file, gzipped if its name ends in .gz.
    stated
        What the user says of it, which overrides its headers.
    max_nside
        A larger file is refused before it is read.
    default_unit
        With None, the file or the user must give a unit.

    Returns
    -------
    Its fields in μK, with NaN for missing pixels.
    """
    with _extensions_of(path, max_nside) as extensions:
        return _Reader(stated, max_nside, default_unit).read(extensions)


def read_weights(path: Path, max_nside: int) -> np.ndarray:
    """The one map of a file of hits or a mask, NESTED, with 0 for UNSEEN or absent pixels. NaN stays NaN."""
    with _extensions_of(path, max_nside) as extensions:
        tables = filter(_holds_maps, extensions)
        found = [(table, name) for table in tables for name in _column_names(table) if name != _pixel_column(table)]
        named = [(table, name) for table, name in found if _WEIGHT_COLUMN.search(name)]
        if len(found) != 1 and len(named) != 1:
            labels = ", ".join(name for _, name in found) or "none"
            raise InputError(f"it must have one map, or one named as hits or a mask, and its columns are {labels}")
        extension, name = (named or found)[0]
        assert extension.table is not None
        values = extension.table.data[name].ravel().astype(np.float32)
        for mark in (UNSEEN, extension.number_in("BAD_DATA") or UNSEEN):
            values[np.isclose(values, mark, rtol=1e-5)] = 0
        if np.isinf(values).any():
            raise InputError("it has infinite values")
        if pixel_column := _pixel_column(extension):
            pixels = extension.table.data[pixel_column].ravel()
            values = spread_over_sky(values, pixels, int(extension.number_in("NSIDE") or 0), absent=0)
        if not (ordering := extension.text("ORDERING")):
            raise InputError("it does not state its ordering; add an ORDERING card")
        return values[nested_index(map_nside(len(values)))] if parse_ordering(ordering) == "RING" else values


@contextmanager
def _extensions_of(path: Path, max_nside: int) -> Iterator[list[Extension]]:
    """Whatever goes wrong in reading them, here or in the block, becomes one line."""
    try:
        with (
            (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", fits.verify.VerifyWarning)
            yield read_extensions(stream, max_nside)
    except InputError:
        raise
    except EOFError:
        raise InputError("the file is truncated") from None
    except (OSError, zlib.error, fits.VerifyError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"it cannot be read as FITS: {getattr(error, 'strerror', None) or error}") from None


class _Reader:
    def __init__(self, stated: Conventions, max_nside: int, default_unit: str | None) -> None:
        self.stated, self.max_nside, self.default_unit = stated, max_nside, default_unit
        self.homes: dict[str, Extension] = {}  # where each map that has been read was

    def read(self, extensions: list[Extension]) -> Maps:
        columns: list[Column] = []
        others: list[str] = []
        for extension in extensions:
            place = f"HDU {extension.number}" + (f" ({extension.name})" if extension.name else "")
            if _holds_alm(extension):
                read = partial(self._alm, extension, extension.table)
                columns.append(Column(f"the alm in {place}", field_named(extension.name), read))
                others += [f"{name} in {place}" for name in _column_names(extension)[3:]]
            elif _holds_maps(extension):
                found = self._map_columns(extension)
                columns += [replace(c, label=f"{c.label} in {place}") for c in found] if extensions[1:] else found
            elif field_named(extension.name):
                raise InputError(f"{place} is not a HEALPix table")
            else:
                others.append(place)
        if not columns:
            raise InputError("it has no HEALPix table; it may be truncated")
        if len(columns) == len(FIELDS) == sum(map(_holds_alm, extensions)) and not any(c.field for c in columns):
            columns = [replace(column, field=name) for column, name in zip(columns, FIELDS)]  # as healpy writes them
        values, left_out = read_columns(columns, self.stated.columns)
        return Maps(values, self._ordering(), self._polarization(), self._card("COORDSYS"), left_out + others)

    def _map_columns(self, extension: Extension) -> list[Column]:
        names = [name for name in _column_names(extension) if name != _pixel_column(extension)]
        fields = {name: field_named(name) for name in names}
        # With a table for each field, the table's name tells which. healpy calls any lone column T.
        signals = [name for name in names if not is_ancillary(name)]
        if len(signals) == 1 and fields[signals[0]] in (None, "T"):
            fields[signals[0]] = field_named(extension.name) or fields[signals[0]]
        return [Column(name, fields[name], partial(self._map, extension, extension.table, name)) for name in names]

    def _scale(self, extension: Extension, column: fits.Column, field: str) -> float:
        if not FIELD_TABLE[field].in_microkelvin:
            return 1
        return microkelvin_per_unit(column.unit or extension.text("BUNIT"), self.stated, self.default_unit)

    def _map(self, extension: Extension, table: Any, name: str, field: str) -> np.ndarray:
        self.homes[field] = extension
        column, values = table.columns[name], table.data[name].ravel()
        if column.null is not None:
            values = np.ma.masked_equal(values, column.null * (column.bscale or 1) + (column.bzero or 0))
        values = clean_column(field, values, self._scale(extension, column, field), extension.number_in("BAD_DATA"))
        nside = extension.number_in("NSIDE")
        if pixel_column := _pixel_column(extension):
            if not nside:
                raise InputError("it lists its pixels, but has no NSIDE card")
            return spread_over_sky(values, table.data[pixel_column].ravel(), int(nside))
        if len(values) != 12 * (nside or map_nside(len(values))) ** 2:
            raise InputError(f"its header says nside {nside:g}, but {field} has {len(values):,} pixels")
        return values

    def _alm(self, extension: Extension, table: Any, field: str) -> np.ndarray:
        """healpy's `write_alm` form, indexed by ℓ² + ℓ + m + 1."""
        index = table.data.field(0).astype(np.int64) - 1
        if index.min() < 0 or index.max() >= (4 * self.max_nside) ** 2:
            raise InputError(f"the alm indices of {field} are out of range")
        ell = np.sqrt(index).astype(np.int64)
        m, lmax = index - ell * (ell + 1), int(ell.max())
        if m.min() < 0 or not len(np.unique(index)) == len(index) == alm_size(lmax):
            raise InputError(f"the alm of {field} do not cover 0 ≤ m ≤ ℓ ≤ {lmax} once each")
        alm = np.zeros(alm_size(lmax), np.complex64)
        alm[alm_index(lmax, ell, m)] = table.data.field(1) + 1j * table.data.field(2)
        return clean_column(field, alm, self._scale(extension, table.columns[1], field))

    def _card(self, *keys: str, parse: Any = str) -> str | None:
        """What the tables that were read agree on."""
        found = {parse(text) for extension in self.homes.values() if (text := extension.text(*keys))}
        if len(found) > 1:
            raise InputError(f"its tables differ in {keys[0]}: {' and '.join(sorted(found))}")
        return found.pop() if found else None

    def _ordering(self) -> str:
        ordering = self.stated.ordering or self._card("ORDERING", parse=parse_ordering)
        if self.homes and not ordering:
            raise InputError("it does not state its ordering; give --ordering RING or NESTED")
        return parse_ordering(ordering or "NESTED")

    def _polarization(self) -> str:
        home = self.homes.get("U") or self.homes.get("template_U")
        written = home.text("POLCCONV", "POLCONV") if home else None
        return parse_polarization(self.stated.polarization or written or "COSMO")


def _column_names(extension: Extension) -> list[str]:
    return [] if extension.table is None else extension.table.columns.names


def _holds_alm(extension: Extension) -> bool:
    return [name.upper() for name in _column_names(extension)[:3]] == ["INDEX", "REAL", "IMAG"]


def _holds_maps(extension: Extension) -> bool:
    """False for an image, or for a table of something else, such as a beam."""
    if extension.table is None:
        return False
    if "NSIDE" in extension.header or _pixel_column(extension):
        return True
    size = extension.table.data.field(0).size
    return size == 12 * 4 ** (((size // 12).bit_length() - 1) // 2)


def _pixel_column(extension: Extension) -> str | None:
    """The column of pixel numbers, which a partial map has."""
    names = _column_names(extension)
    for name in names:
        if name.upper() == "PIXEL":
            return name
    is_explicit = (extension.text("INDXSCHM") or "").upper() == "EXPLICIT"
    return names[0] if is_explicit and field_named(names[0]) is None else None
