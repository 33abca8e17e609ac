"""Reading maps that weight the sky, such as hits and masks, from FITS files."""

from pathlib import Path

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.healpix import map_nside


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
