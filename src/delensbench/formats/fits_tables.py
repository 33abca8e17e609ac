"""The tables of a FITS file. Each header is checked before any of its data are read."""

import io
from dataclasses import dataclass
from math import prod
from typing import IO, Any

from astropy.io import fits

from delensbench.errors import InputError

_BLOCK = 2880
_MAX_HEADER_BLOCKS = 300
_MAX_EXTENSIONS = 32
_MAX_BYTES_PER_PIXEL = 192  # in the whole file: 24 double-precision columns
_READ_STEP = 1 << 24


@dataclass(frozen=True)
class Extension:
    """An HDU after the primary one."""

    number: int
    header: fits.Header
    primary: fits.Header
    table: fits.BinTableHDU | None  # None for an image or a text table

    @property
    def name(self) -> str:
        return str(self.header.get("EXTNAME") or "").strip()

    def text(self, *keys: str) -> str | None:
        """The first of these cards that has a value, here or else in the primary header."""
        for header in (self.header, self.primary):
            for key in keys:
                if header.get(key) is not None and (text := str(header[key]).strip()):
                    return text
        return None

    def number_in(self, key: str) -> float | None:
        """A numeric card, which some writers give as text."""
        text = self.text(key)
        try:
            return None if text is None else float(text.upper().replace("D", "E"))
        except ValueError:
            raise InputError(f"its {key} card is {text!r}, not a number") from None


def read_extensions(stream: Any, max_nside: int) -> list[Extension]:
    """Every extension in an open binary file, if they are no larger than maps of `max_nside` need."""
    text = _read_header(stream, b"SIMPLE")
    if text is None:
        raise InputError("it is not a FITS file (a gzipped one must end in .gz)")
    primary = fits.Header.fromstring(text)
    if _data_size(primary):
        raise InputError("it holds an image, not a HEALPix table")
    extensions: list[Extension] = []
    allowance = 12 * max_nside**2 * _MAX_BYTES_PER_PIXEL
    while (text := _read_header(stream, b"XTENSION")) is not None:
        if len(extensions) == _MAX_EXTENSIONS:
            raise InputError(f"it has more than {_MAX_EXTENSIONS} extensions")
        header = fits.Header.fromstring(text)
        size, nside = _data_size(header), Extension(0, header, primary, None).number_in("NSIDE")
        if nside and nside > max_nside:
            raise InputError(f"its nside is {nside:g}, above the {max_nside} that can be used here")
        if not 0 <= size <= allowance:
            raise InputError(f"its header claims {size:,} bytes, which no map of nside {max_nside} or less takes")
        allowance -= size
        content = _read_data(stream, text, size)
        is_table = size and header["XTENSION"].strip() == "BINTABLE"
        table = fits.BinTableHDU.fromstring(content) if is_table else None
        extensions.append(Extension(len(extensions) + 1, header, primary, table))
    return extensions


def _data_size(header: fits.Header) -> int:
    lengths = [int(header[f"NAXIS{axis + 1}"]) for axis in range(int(header.get("NAXIS", 0)))]
    return (prod(lengths) + int(header.get("PCOUNT", 0))) * abs(int(header["BITPIX"])) // 8 if lengths else 0


def _read_header(stream: IO[bytes], first_card: bytes) -> bytes | None:
    """None at the end of the file. Reading that far also has gzip check its CRC."""
    blocks = [stream.read(_BLOCK)]
    if not blocks[0].strip(b"\0 \r\n"):
        return None
    if not blocks[0].startswith(first_card):
        if first_card == b"SIMPLE":
            return None
        raise InputError("it is damaged or truncated: what follows an HDU is not another")
    while len(blocks) < _MAX_HEADER_BLOCKS:
        if len(blocks[-1]) < _BLOCK:
            raise EOFError
        if any(blocks[-1][start : start + 8] == b"END     " for start in range(0, _BLOCK, 80)):
            return b"".join(blocks)
        blocks.append(stream.read(_BLOCK))
    raise InputError("its header does not end")


def _read_data(stream: IO[bytes], header: bytes, size: int) -> bytes:
    # In steps, so that memory follows what the file holds and not what it claims.
    content = io.BytesIO()
    content.write(header)
    for start in range(0, size, _READ_STEP):
        step = min(_READ_STEP, size - start)
        if content.write(stream.read(step)) < step:
            raise EOFError
    content.write(stream.read(-size % _BLOCK))
    return content.getvalue()
