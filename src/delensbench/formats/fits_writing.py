"""Writing HEALPix maps as FITS files."""

from pathlib import Path
from typing import Any

import numpy as np

from delensbench.sky.healpix import nested_index, scatter
from delensbench.storage.location import Folder

_COLUMN_NAMES = {
    "T": "TEMPERATURE",
    "Q": "Q_POLARISATION",
    "U": "U_POLARISATION",
    "E": "E_MODE",
    "B": "B_MODE",
    "template_Q": "Q_TEMPLATE",
    "template_U": "U_TEMPLATE",
}


def write_fits(path: Path, maps: dict[str, np.ndarray], ordering: str, cards: dict[str, Any]) -> None:
    """Write NESTED maps in μK, with every convention stated in the header. The file appears whole or not at all."""
    import healpy

    values = list(maps.values())
    if ordering == "RING":
        values = [scatter(row, nested_index(healpy.npix2nside(len(row)))) for row in values]
    header = []
    for key, value in ({"POLCCONV": "COSMO"} | cards).items():
        header.append((key, *value) if isinstance(value, tuple) else (key, value))  # a tuple has a comment too
    with Folder(path.parent).replacing(path.name, path.suffix) as partial_file:
        healpy.write_map(
            partial_file,
            values,
            nest=ordering == "NESTED",
            dtype=np.float32,
            column_names=[_COLUMN_NAMES.get(name, name.upper()) for name in maps],
            column_units=["rad2" if name == "phi" else "uK_CMB" for name in maps],
            extra_header=header,
            overwrite=True,
        )
