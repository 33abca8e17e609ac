"""Telling a whole exported file from a truncated, an edited or a foreign one.

Each file has a card with its own SHA-256, taken while that card held zeros. FITS's CHECKSUM would not do, since
libraries update it when they save an edit.
"""

import hashlib
import itertools
import warnings
from pathlib import Path
from typing import Any

from delensbench.errors import StoreError
from delensbench.log import log

DIGEST_CARD = "FILESHA"
BLANK_DIGEST = "0" * 64
_IDENTIFYING_CARDS = ("DATASET", "SKY", "CONTENT", "BASIS")
_HEADER_BYTES = 3 * 2880  # the two headers fit in this
_BLOCK_BYTES = 1 << 20


def _digest(path: Path, stated: str) -> str:
    with path.open("rb") as file:
        digest = hashlib.sha256(file.read(_HEADER_BYTES).replace(stated.encode(), BLANK_DIGEST.encode(), 1))
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()


def stamp(path: Path) -> None:
    """Fill in the digest of a file that was written with `BLANK_DIGEST`."""
    digest = _digest(path, BLANK_DIGEST)
    with path.open("r+b") as file:
        file.seek(file.read(_HEADER_BYTES).index(BLANK_DIGEST.encode()))
        file.write(digest.encode())


def is_intact(path: Path, cards: dict[str, Any]) -> bool:
    """Whether a file is there, as `export` wrote it. One that is not this export's is refused.

    Parameters
    ----------
    cards
        The header cards that this export gives the file.
    """
    from astropy.io import fits

    if not path.exists():
        return False
    try:
        with warnings.catch_warnings(action="ignore"):  # astropy warns of truncation
            header = dict(fits.getheader(path, 1))
    except (OSError, IndexError, ValueError, fits.VerifyError):
        header = {}
    if all(header.get(key) == cards[key] for key in _IDENTIFYING_CARDS):
        stated = str(header.get(DIGEST_CARD))
        return _digest(path, stated) == stated
    is_short = path.is_file() and path.stat().st_size < _HEADER_BYTES
    if not header and is_short and b"SIMPLE".startswith(path.read_bytes()[:6]):
        return False  # cut off within its headers
    raise StoreError(f"{path} exists and is not this export's; move it, or choose a new folder")


def make_way(path: Path, replacement: Path) -> None:
    """Rename the file at `path`, unless there is none or all of its bytes are the start of `replacement`."""
    if not path.exists():
        return
    if _is_start_of(path, replacement):
        log.info("%s was truncated, and is written again", path)
        return
    names = (path.with_name(f"{path.name}.changed-{number}") for number in itertools.count(1))
    kept = path.rename(next(name for name in names if not name.exists()))
    log.warning("%s was not as `export` writes it, and is written again. The changed file is now %s", path, kept.name)


def _is_start_of(path: Path, whole: Path) -> bool:
    with path.open("rb") as file, whole.open("rb") as other:
        while block := file.read(_BLOCK_BYTES):
            if block != other.read(len(block)):
                return False
    return True
