"""Reading HEALPix maps and alm from FITS files. Headers are checked before any data are read."""

import gzip
import io
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.io import fits

from delensbench.errors import InputError
from delensbench.formats.conventions import (
    MICROKELVIN_PER,
    Conventions,
    parse_columns,
    parse_ordering,
    parse_polarization,
    parse_unit,
)
from delensbench.formats.maps import Maps, clean_column
from delensbench.sky.harmonics import alm_size
from delensbench.sky.healpix import map_nside

_BLOCK = 2880
_MAX_HEADER_BLOCKS = 300
_MAX_BYTES_PER_PIXEL = 96  # twelve double-precision columns
_READ_STEP = 1 << 24

_DECORATION = re.compile(r"STOKES|POLARI[SZ]ATION|POL|MODES?|MAP|CMB|DELENSED|[^A-Z0-9]")
_NAMES = {name: name for name in "TEBQU"} | dict.fromkeys(("I", "TEMP", "TEMPERATURE", "INTENSITY"), "T")
_NAMES |= {"PHI": "phi"}


def read_fits(path: Path, stated: Conventions, max_nside: int, default_unit: str | None = None) -> Maps:
    """A file of up to `max_nside`. With no `default_unit`, the file or the user must give one."""
    try:
        with (
            (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as stream,
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore", fits.verify.VerifyWarning)
            tables = _tables(stream, max_nside)
            first = next(tables)
            if [name.upper() for name in first.columns.names[:3]] == ["INDEX", "REAL", "IMAG"]:
                maps = _read_alm([first, *tables], stated, max_nside, default_unit)
            else:
                maps = _read_maps(first, stated, default_unit)
            stream.read(_READ_STEP)  # gzip checks its CRC only at the end
            return maps
    except InputError:
        raise
    except EOFError:
        raise InputError("the file is truncated") from None
    except (OSError, zlib.error, fits.VerifyError, ValueError, TypeError, KeyError) as error:
        raise InputError(f"it cannot be read as FITS: {getattr(error, 'strerror', None) or error}") from None


def _read_header(stream: IO[bytes], first_card: bytes) -> bytes | None:
    blocks: list[bytes] = []
    for _ in range(_MAX_HEADER_BLOCKS):
        block = stream.read(_BLOCK)
        if not blocks and not block.startswith(first_card):
            return None
        if len(block) < _BLOCK:
            raise EOFError
        blocks.append(block)
        if any(block[start : start + 8] == b"END     " for start in range(0, _BLOCK, 80)):
            return b"".join(blocks)
    raise InputError("its header does not end")


def _tables(stream: Any, max_nside: int) -> Iterator[fits.BinTableHDU]:
    primary = _read_header(stream, b"SIMPLE")
    if primary is None:
        raise InputError("it is not a FITS file (a gzipped one must end in .gz)")
    if fits.Header.fromstring(primary).get("NAXIS"):
        raise InputError("it holds an image, not a HEALPix table")
    for count in range(4):
        text = _read_header(stream, b"XTENSION= 'BINTABLE")
        if text is None:
            if count:
                return
            raise InputError("it has no HEALPix table; it may be truncated")
        header = fits.Header.fromstring(text)
        size = int(header["NAXIS1"]) * int(header["NAXIS2"])
        if int(header.get("NSIDE", 0)) > max_nside:
            raise InputError(f"its nside is {header['NSIDE']}, above the {max_nside} that can be used here")
        if not 0 < size <= 12 * max_nside**2 * _MAX_BYTES_PER_PIXEL or header.get("PCOUNT"):
            raise InputError(f"its header claims {size:,} bytes, which no map of nside {max_nside} or less takes")
        # In steps, so that memory follows what the file holds and not what it claims.
        content = io.BytesIO()
        content.write(text)
        for start in range(0, size, _READ_STEP):
            step = min(_READ_STEP, size - start)
            if content.write(stream.read(step)) < step:
                raise EOFError
        content.write(stream.read(-size % _BLOCK))
        yield fits.BinTableHDU.fromstring(content.getvalue())


def _scale(unit: str | None, stated: Conventions, default_unit: str | None) -> float:
    written = None if str(unit or "").strip().lower() in ("", "unknown", "none") else unit
    chosen = stated.unit or written or default_unit
    if chosen is None:
        raise InputError("it does not state its unit; give --unit K, mK or uK")
    return MICROKELVIN_PER[parse_unit(chosen)]


def _column_names(table: fits.BinTableHDU, stated: Conventions) -> dict[str, fits.Column]:
    columns = [column for column in table.columns if column.name.upper() != "PIXEL"]
    if stated.columns:
        names = parse_columns(stated.columns)
        if len(names) > len(columns):
            raise InputError(f"--columns names {len(names)} columns and the file has {len(columns)}")
        return dict(zip(names, columns))
    known = [(_NAMES.get(_DECORATION.sub("", column.name.upper())), column) for column in columns]
    named = {name: column for name, column in known if name}
    if not named or len(named) < sum(name is not None for name, _ in known):
        found = ", ".join(column.name for column in columns)
        raise InputError(f"its columns ({found}) are not clearly T/E/B or T/Q/U; name them with --columns")
    return named


def _read_maps(table: fits.BinTableHDU, stated: Conventions, default_unit: str | None) -> Maps:
    header = table.header
    ordering = stated.ordering or header.get("ORDERING")
    if not ordering:
        raise InputError("it does not state its ordering; give --ordering RING or NESTED")
    order: Any = slice(None)
    if "PIXEL" in map(str.upper, table.columns.names):
        pixels = table.data["PIXEL"].ravel()
        order = np.argsort(pixels)
        missing = 12 * int(header["NSIDE"]) ** 2 - len(pixels)
        if missing or not np.array_equal(pixels[order], np.arange(len(pixels))):
            raise InputError(f"it is a partial map, with {missing:,} pixels missing; only the full sky can be used")
    columns = {}
    for name, column in _column_names(table, stated).items():
        values = table.data[column.name].ravel()[order]
        if header.get("NSIDE", map_nside(len(values))) != map_nside(len(values)):
            raise InputError(f"its header says nside {header['NSIDE']}, but {name} has {len(values):,} pixels")
        columns[name] = clean_column(name, values)
        if name != "phi":
            columns[name] *= np.float32(_scale(column.unit or header.get("BUNIT"), stated, default_unit))
    polarization = stated.polarization or header.get("POLCCONV") or header.get("POLCONV") or "COSMO"
    return Maps(columns, parse_ordering(str(ordering)), parse_polarization(str(polarization)))


def _read_alm(tables: list[fits.BinTableHDU], stated: Conventions, max_nside: int, default_unit: str | None) -> Maps:
    """healpy's `write_alm` form: a table for each field, indexed by ℓ² + ℓ + m + 1."""
    names = parse_columns(stated.columns or "T,E,B")
    if len(names) != len(tables):
        raise InputError(f"it has {len(tables)} sets of alm, not {', '.join(names)}; name them with --columns")
    columns = {}
    for name, table in zip(names, tables):
        index = table.data.field(0).astype(np.int64) - 1
        if index.min() < 0 or index.max() >= (4 * max_nside) ** 2:
            raise InputError(f"the alm indices of {name} are out of range")
        ell = np.sqrt(index).astype(np.int64)
        m, lmax = index - ell * (ell + 1), int(ell.max())
        if m.min() < 0 or len(np.unique(index)) != alm_size(lmax):
            raise InputError(f"the alm of {name} do not cover 0 ≤ m ≤ ℓ ≤ {lmax} once each")
        alm = np.zeros(alm_size(lmax), np.complex64)
        alm[m * (2 * lmax + 1 - m) // 2 + ell] = table.data.field(1) + 1j * table.data.field(2)
        columns[name] = clean_column(name, alm, _scale(table.columns[1].unit, stated, default_unit))
    return Maps(columns)
