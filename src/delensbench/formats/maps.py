"""Named maps or alm as someone handed them in, and their conversion to alm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions, microkelvin_per_unit, parse_ordering, parse_polarization
from delensbench.formats.fields import FIELD_TABLE
from delensbench.formats.values import clean_column
from delensbench.log import log
from delensbench.sky.extension import alm_within, potential_within
from delensbench.sky.footprint import FULL_SKY, Coverage, Footprint
from delensbench.sky.harmonics import alm_lmax, filter_alm, resize_alm, safe_divide
from delensbench.sky.healpix import analyse_ring, map_nside, nested_index, scatter
from delensbench.sky.lensing import phi_to_kappa

# Each pair of Stokes maps, and the fields that its E and B are. A template has no E.
_STOKES_PAIRS = {("Q", "U"): ("E", "B"), ("template_Q", "template_U"): ("", "template")}


@dataclass(frozen=True, eq=False)
class Maps:
    """What every reader gives."""

    columns: dict[str, np.ndarray]  # by field, a full map or a set of alm; μK, except for φ; NaN where missing
    ordering: str = "NESTED"
    polarization: str = "COSMO"
    frame: str | None = None  # the COORDSYS card
    left_out: Sequence[str] = ()  # whatever else the file holds
    footprint: Coverage = FULL_SKY  # what lies outside it is not used

    def __post_init__(self) -> None:
        names = set(self.columns)
        if not names:
            raise InputError("it has none of T, E, B, Q, U, template and phi")
        for pair, scalars in _STOKES_PAIRS.items():
            given = names & set(pair)
            if len(given) == 1 or (given and names & set(scalars)):
                what = "the template" if "template" in scalars else "polarization"
                forms = f"both {' and '.join(pair)}, or {' and '.join(filter(None, scalars))}"
                raise InputError(f"it has {', '.join(self.columns)}: {what} must be {forms}")
            if not all(map(self.is_map, given)):
                raise InputError("Q and U must be maps; polarization alm are E and B")
        if names >= {"phi", "kappa"}:
            raise InputError("it has both phi and kappa; keep one")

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
        """Each field's alm (lm,), with E and B in place of Q and U, and φ in place of κ."""
        alm = {}
        for name, values in self.columns.items():
            if not self.is_map(name):
                alm[name] = values if alm_lmax(values) == lmax else resize_alm(values, lmax)
            elif not any(name in pair for pair in _STOKES_PAIRS):
                alm[name] = self._analyse([name], lmax)[0]
        for pair, scalars in _STOKES_PAIRS.items():
            if pair[0] in self.columns:
                alm |= dict(zip(scalars, self._analyse(pair, lmax)))
        if "kappa" in alm:
            alm["phi"] = filter_alm(alm.pop("kappa"), safe_divide(np.arange(lmax + 1) >= 2, phi_to_kappa(lmax)))
        return {name: alm[name] for name in FIELD_TABLE if name in alm}

    def at_cells(self, name: str, footprint: Footprint) -> np.ndarray:
        return self.columns[name][footprint.ring_numbers if self.ordering == "RING" else footprint.cells]

    def _analyse(self, names: Sequence[str], lmax: int) -> np.ndarray:
        """The alm (1 or 2, lm) of one scalar map, or of Q and U."""
        footprint, spin = self.footprint, 2 * (len(names) - 1)
        rows = (
            self.at_cells(name, footprint) if isinstance(footprint, Footprint) else self._ring(name) for name in names
        )
        values = np.stack(list(rows))
        if spin and self.polarization == "IAU":
            values[1] *= -1
        if not isinstance(footprint, Footprint):
            return analyse_ring(values, spin, lmax)
        if names[0] == "phi":
            return potential_within(footprint, values[0], lmax)[None]
        return alm_within(footprint, values, spin, lmax)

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
    if np.ndim(columns.get("template", 0)) == 2 and len(columns["template"]) == 2:
        stokes = dict(zip(("template_Q", "template_U"), columns["template"]))
        columns = {name: values for name, values in columns.items() if name != "template"} | stokes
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
