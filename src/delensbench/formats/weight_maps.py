"""Reading maps that weight the sky, such as hits and masks, from FITS files."""

from pathlib import Path
from typing import Literal

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.healpix import map_nside

_MAX_NSIDE = 8192
_RINGING = 0.05  # how far below 0 harmonic smoothing may take a mask, as a fraction of its peak
_FRAMES = {"G": "Galactic", "C": "equatorial", "Q": "equatorial", "EQ": "equatorial", "E": "ecliptic"}


def read_hits(path: Path, nside: int) -> np.ndarray:
    """A NESTED hits map (pixel,) whose greatest value is 1. It is 0 where the file is UNSEEN or lists no pixel."""
    from delensbench.formats.fits import read_weights  # astropy is slow to import

    try:
        hits = read_weights(path, nside)
        if map_nside(len(hits)) != nside:
            raise InputError(f"its nside is {map_nside(len(hits))}, and must be {nside}")
        for count, fault in ((np.isnan(hits).sum(), "NaN"), ((hits < 0).sum(), "negative")):
            if count:
                raise InputError(f"{count:,} of its pixels are {fault}; give 0 or UNSEEN where nothing was observed")
        if not hits.any():
            raise InputError("the footprint is empty: no pixel has any hits")
    except InputError as error:
        raise InputError(f"the hits map {path}: {error}") from None
    return hits / hits.max()


def read_weight_map(path: Path, kind: Literal["mask", "hits map"], nside: int, frame: str | None) -> np.ndarray:
    """Read the mask or the hits that go with a user's map.

    Parameters
    ----------
    path
        A HEALPix FITS file of any nside and any scale.
    kind
        Where the file has finer pixels than the map, a mask takes their least value, and hits their mean.
    nside, frame
        The map's, and its COORDSYS card. A file in other coordinates is refused.

    Returns
    -------
    A NESTED map (pixel,) whose greatest value is 1. It is 0 where the file is UNSEEN or NaN, or lists no pixel.
    """
    from astropy.io import fits

    from delensbench.formats.fits import read_weights

    try:
        weights = np.nan_to_num(read_weights(path, _MAX_NSIDE), copy=False)
        own, wanted = _frame_name(fits.getheader(path, 1).get("COORDSYS")), _frame_name(frame)
        if own and wanted and own != wanted:
            raise InputError(f"it is in {own} coordinates, and the map in {wanted}; rotate one of them")
        if negative := np.count_nonzero(weights < -_RINGING * weights.max() * (kind == "mask")):
            raise InputError(f"{negative:,} of its pixels are negative; give 0 or UNSEEN for those to leave out")
        if map_nside(len(weights)) <= nside:
            weights = np.repeat(weights, 12 * nside**2 // len(weights))
        else:
            within = weights.reshape(12 * nside**2, -1)
            weights = within.min(axis=1) if kind == "mask" else within.mean(axis=1)
        if weights.max() <= 0:
            raise InputError("it leaves no pixel")
    except InputError as error:
        raise InputError(f"the {kind} {path}: {error}") from None
    return np.maximum(weights / weights.max(), 0)


def _frame_name(card: object) -> str | None:
    text = str(card or "").strip().upper()
    return _FRAMES.get(text[:2]) or _FRAMES.get(text[:1])
