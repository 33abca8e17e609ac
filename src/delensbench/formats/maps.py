"""Named maps or alm as someone handed them in, and their conversion to clean alm."""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.conventions import (
    COLUMNS,
    MICROKELVIN_PER,
    Conventions,
    parse_columns,
    parse_ordering,
    parse_polarization,
    parse_unit,
)
from delensbench.sky.harmonics import alm_lmax, resize_alm
from delensbench.sky.healpix import analyse_ring, map_nside, nested_index, scatter
from delensbench.sky.patches import PATCH_COUNT, stitch_patches

UNSEEN = -1.6375e30
_MAX_VALUES_PER_PIXEL = 8  # four fields, with room for alm beyond the dataset's lmax
_LARGEST_VALUE = 1e15  # squares and sums must fit in float32


@dataclass(frozen=True, eq=False)
class Maps:
    columns: dict[str, np.ndarray]  # each a full map or a set of alm; μK, except for φ
    ordering: str = "NESTED"
    polarization: str = "COSMO"

    def __post_init__(self) -> None:
        names = set(self.columns)
        if unknown := names - set(COLUMNS):
            raise InputError(f"unknown field {unknown.pop()!r}: the fields are {', '.join(COLUMNS)}")
        if not names - {"phi"}:
            raise InputError("it has none of T, E, B, Q and U")
        if len(names & {"Q", "U"}) == 1 or (names >= {"Q", "U"} and names & {"E", "B"}):
            raise InputError(f"it has {', '.join(self.columns)}: polarization must be both Q and U, or E and B")
        if "Q" in names and np.iscomplexobj(self.columns["Q"]):
            raise InputError("Q and U must be maps; polarization alm are E and B")

    @property
    def nside(self) -> int | None:
        """None if there are only alm."""
        sizes = {len(values) for values in self.columns.values() if not np.iscomplexobj(values)}
        if len(sizes) > 1:
            raise InputError(f"its maps differ in size: {sorted(sizes)} pixels")
        return map_nside(sizes.pop()) if sizes else None

    def to_alm(self, lmax: int) -> dict[str, np.ndarray]:
        alm = {}
        for name, values in self.columns.items():
            if np.iscomplexobj(values):
                alm[name] = values if alm_lmax(values) == lmax else resize_alm(values, lmax)
            elif name not in "QU":
                alm[name] = analyse_ring(self._ring(name)[None], 0, lmax)[0]
        if "Q" in self.columns:
            qu = np.stack([self._ring("Q"), self._ring("U")])
            qu[1] *= -1 if self.polarization == "IAU" else 1
            alm["E"], alm["B"] = analyse_ring(qu, 2, lmax)
        return {name: alm[name] for name in COLUMNS if name in alm}

    def _ring(self, name: str) -> np.ndarray:
        values = self.columns[name]
        return values if self.ordering == "RING" else scatter(values, nested_index(map_nside(len(values))))

    def misreadings(self) -> dict[str, "Maps"]:
        """The same numbers under each convention that their author may have meant instead."""
        if self.nside is None:
            return {}
        other = "RING" if self.ordering == "NESTED" else "NESTED"
        readings = {f"in {other} order, not {self.ordering} (--ordering {other})": replace(self, ordering=other)}
        if "Q" in self.columns:
            other = "IAU" if self.polarization == "COSMO" else "COSMO"
            cause = f"in the {other} convention, not {self.polarization} (--polarization {other})"
            readings[cause] = replace(self, polarization=other)
        for old, new in (("QU", "EB"), ("EB", "QU")):
            if all(name in self.columns and not np.iscomplexobj(self.columns[name]) for name in old):
                renamed = {dict(zip(old, new)).get(name, name): v for name, v in self.columns.items()}
                cause = f"{' and '.join(new)}, not {' and '.join(old)} (--columns {','.join(renamed)})"
                readings[cause] = replace(self, columns=renamed)
        return readings


def clean_column(name: str, values: np.ndarray, scale: float = 1.0) -> np.ndarray:
    """Native single precision, in μK. Anything but a whole, finite sky is refused."""
    if np.ma.is_masked(values):
        raise InputError(f"{name} has {np.ma.count_masked(values):,} masked pixels; only the full sky can be used")
    values = np.asarray(values)
    if values.dtype.kind not in "fciu":
        raise InputError(f"{name} holds {values.dtype}, not numbers")
    if values.ndim == 3:
        values = stitch_patches(values)
    if values.ndim != 1 or not values.size:
        raise InputError(f"{name} has shape {values.shape}: it is not a map, alm or patches (192, side, side)")
    with np.errstate(over="ignore"):
        values = np.array(values, np.complex64 if values.dtype.kind == "c" else np.float32)
    parts = values.view(np.float32)
    if not max(parts.max(), -parts.min()) < _LARGEST_VALUE:
        unseen = np.count_nonzero(np.isclose(parts, UNSEEN, rtol=1e-4))
        if unseen:
            raise InputError(f"{name} has {unseen:,} missing (UNSEEN) pixels; only the full sky can be used")
        bad = np.count_nonzero(~(np.abs(values) < _LARGEST_VALUE))
        raise InputError(f"{name} has {bad:,} values that are NaN, infinite or above {_LARGEST_VALUE:g}")
    if scale != 1 and name != "phi":
        parts *= np.float32(scale)
    return values


def name_rows(array: np.ndarray, columns: str | None) -> dict[str, np.ndarray]:
    """The fields of an array of maps, alm or patches, wherever its field axis is."""
    names = parse_columns(columns or "T,E,B")
    if array.ndim in (1, 3):
        array = array[None]
    elif array.ndim == 4 and len(array) == PATCH_COUNT:
        array = np.moveaxis(array, 1 if array.shape[2] == array.shape[3] else 3, 0)
    elif array.ndim == 2 and len(array) > array.shape[1]:
        array = array.T
    if array.ndim == 0 or len(array) != len(names):
        raise InputError(
            f"an array of shape {array.shape} does not hold the fields {', '.join(names)}; "
            "name its fields with --columns, or return a dict from a method"
        )
    return dict(zip(names, array))


def maps_from_arrays(columns: dict[str, np.ndarray], stated: Conventions) -> Maps:
    """From arrays with no header, which are NESTED, μK and COSMO unless stated otherwise."""
    scale = MICROKELVIN_PER[parse_unit(stated.unit or "uK")]
    are_patches = any(np.ndim(values) == 3 for values in columns.values())
    return Maps(
        {name: clean_column(name, values, scale) for name, values in columns.items()},
        "NESTED" if are_patches else parse_ordering(stated.ordering or "NESTED"),
        parse_polarization(stated.polarization or "COSMO"),
    )


def require_size(shape: tuple[int, ...], nside: int) -> None:
    if prod(shape) > _MAX_VALUES_PER_PIXEL * 12 * nside**2:
        raise InputError(f"its shape {shape} is too large for maps of the dataset's nside, {nside}")
