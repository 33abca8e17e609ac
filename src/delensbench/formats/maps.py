"""Named maps or alm as someone handed them in, and their conversion to alm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions, microkelvin_per_unit, parse_ordering, parse_polarization
from delensbench.formats.fields import FIELD_TABLE
from delensbench.formats.values import clean_column
from delensbench.log import log
from delensbench.sky.harmonics import alm_lmax, resize_alm
from delensbench.sky.healpix import analyse_ring, map_nside, nested_index, scatter


@dataclass(frozen=True, eq=False)
class Maps:
    """What every reader gives."""

    columns: dict[str, np.ndarray]  # by field, a full map or a set of alm; μK, except for φ; NaN where missing
    ordering: str = "NESTED"
    polarization: str = "COSMO"
    frame: str | None = None  # the COORDSYS card
    left_out: Sequence[str] = ()  # whatever else the file holds

    def __post_init__(self) -> None:
        names = set(self.columns)
        if not names - {"phi"}:
            raise InputError("it has none of T, E, B, Q and U")
        if len(names & {"Q", "U"}) == 1 or (names >= {"Q", "U"} and names & {"E", "B"}):
            raise InputError(f"it has {', '.join(self.columns)}: polarization must be both Q and U, or E and B")
        if "Q" in names and not (self.is_map("Q") and self.is_map("U")):
            raise InputError("Q and U must be maps; polarization alm are E and B")

    def is_map(self, name: str) -> bool:
        """False if the field is absent, or is given as alm."""
        return name in self.columns and not np.iscomplexobj(self.columns[name])

    @property
    def nside(self) -> int | None:
        """None if there are only alm."""
        sizes = {len(values) for name, values in self.columns.items() if self.is_map(name)}
        if len(sizes) > 1:
            raise InputError(f"its maps differ in size: {sorted(sizes)} pixels")
        return map_nside(sizes.pop()) if sizes else None

    def to_alm(self, lmax: int) -> dict[str, np.ndarray]:
        """Each field's alm (lm,), with E and B in place of Q and U. No pixel may be missing."""
        alm = {}
        for name, values in self.columns.items():
            if not self.is_map(name):
                alm[name] = values if alm_lmax(values) == lmax else resize_alm(values, lmax)
            elif name not in ("Q", "U"):
                alm[name] = analyse_ring(self._ring(name)[None], 0, lmax)[0]
        if "Q" in self.columns:
            qu = np.stack([self._ring("Q"), self._ring("U")])
            qu[1] *= -1 if self.polarization == "IAU" else 1
            alm["E"], alm["B"] = analyse_ring(qu, 2, lmax)
        return {name: alm[name] for name in FIELD_TABLE if name in alm}

    def _ring(self, name: str) -> np.ndarray:
        values = self.columns[name]
        return values if self.ordering == "RING" else scatter(values, nested_index(map_nside(len(values))))

    def report_left_out(self, source: object) -> None:
        """Tell the user what in `source` is not used."""
        if self.left_out:
            log.warning("%s: using %s, and leaving out %s", source, ", ".join(self.columns), ", ".join(self.left_out))


def maps_from_arrays(columns: Mapping[str, np.ndarray], stated: Conventions, left_out: Sequence[str] = ()) -> Maps:
    """Read arrays that have no header.

    Parameters
    ----------
    columns
        By field, a map (pixel,), alm (lm,) or patches (192, y, x).
    stated
        What the user says of them. The defaults are NESTED, μK and COSMO.
    left_out
        The labels of anything that came with them and is not used.

    Returns
    -------
    Copies in μK, with NaN for missing pixels.
    """
    for name in columns:
        if name not in FIELD_TABLE:
            raise InputError(f"unknown field {name!r}: the fields are {', '.join(FIELD_TABLE)}")
    scale = microkelvin_per_unit(None, stated, "uK")
    are_patches = any(np.ndim(values) == 3 for values in columns.values())
    return Maps(
        {name: clean_column(name, values, scale) for name, values in columns.items()},
        "NESTED" if are_patches else parse_ordering(stated.ordering or "NESTED"),
        parse_polarization(stated.polarization or "COSMO"),
        left_out=left_out,
    )
