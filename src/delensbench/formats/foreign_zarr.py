"""Reading one sky from a Zarr store that other software wrote."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions, microkelvin_per_unit, parse_ordering, parse_polarization
from delensbench.formats.fields import FIELD_TABLE, Column, field_named, is_ancillary, read_columns, split_rows
from delensbench.formats.maps import Maps
from delensbench.formats.values import clean_column, require_size, spread_over_sky
from delensbench.formats.zarr_groups import labels_of, one_line_errors, open_group, subfolders
from delensbench.sky.harmonics import FIELDS


def read_zarr(group: Path, index: int, stated: Conventions, nside: int) -> Maps:
    """Read one sky from all the variables of a group.

    Parameters
    ----------
    group
        A group with a `sky` coordinate. Each variable holds one field, or several along an axis.
    index
        The sky's place in that coordinate.
    stated
        What the user says of the store, which overrides its attributes.
    nside
        The dataset's, which limits the variables' size.

    Returns
    -------
    Its fields in μK, with NaN for missing pixels.
    """
    dataset = open_group(group)
    others = [f"the group {folder.name}" for folder in subfolders(group) if folder.name not in dataset.variables]
    variables: list[_Variable] = []
    for name in sorted(dataset.data_vars, key=_table_order):
        array = dataset[name]
        is_per_sky = set(dataset["sky"].dims) <= set(array.dims) and array.ndim > dataset["sky"].ndim
        if is_per_sky and not is_ancillary(name):
            with one_line_errors(f"{name} is damaged"):
                variables.append(_Variable(group, dataset, name, index, stated, nside))
        elif field_named(name):
            raise InputError(f"{name} has dimensions {array.dims}, and needs `sky` and those of a map")
        elif name != "sky":
            others.append(name)
    columns = [column for variable in variables for column in variable.columns()]
    values, left_out = read_columns(columns, stated.columns)

    used = [variable for variable in variables if variable.is_used]
    orderings = {variable.ordering() for variable in used if not np.iscomplexobj(variable.values)}
    if len(orderings) > 1:
        raise InputError("its variables differ in ordering")
    written = next((text for variable in used if (text := variable.attribute("polcconv", "polconv"))), None)
    polarization = parse_polarization(stated.polarization or written or "COSMO")
    return Maps(values, orderings.pop() if orderings else "NESTED", polarization, left_out=left_out + others)


def _table_order(name: str) -> tuple[int, str]:
    """A store's variables have no order, and --columns needs one."""
    return [*FIELD_TABLE, None].index(field_named(name)), name


class _Variable:
    """One sky of one variable."""

    def __init__(self, group: Path, dataset: Any, name: str, index: int, stated: Conventions, nside: int) -> None:
        self.name, self.stated, self.nside, self.is_used = name, stated, nside, False
        array = dataset[name]
        sky_dims = dataset["sky"].dims  # none, if the store has a single sky as a scalar
        selection = tuple(index if dim in sky_dims else slice(None) for dim in array.dims)
        one_sky = array[selection]
        require_size(one_sky.shape, nside)
        self.values = _unpack(_read_written(group / name, selection, nside), array.attrs)

        self.labels: list[str] | None = None  # of the field axis, which then comes first
        for coordinate in one_sky.coords.values():
            if coordinate.ndim == 1 and coordinate.dtype.kind in "OSTU" and self.labels is None:
                self.labels = labels_of(coordinate)
                self.values = np.moveaxis(self.values, one_sky.dims.index(coordinate.dims[0]), 0)
        if self.labels is None:
            self.values = split_rows(self.values.squeeze())

        # xdggs gives each cell's pixel number, and the ordering, in `cell_ids`.
        cells = one_sky.coords.get("cell_ids")
        self.pixels = None if cells is None else cells.values
        sources = (dataset.attrs, {} if cells is None else cells.attrs, array.attrs)
        self.attributes = {key.lower(): value for attrs in sources for key, value in attrs.items()}

    def attribute(self, *keys: str) -> str | None:
        return next((str(self.attributes[key]) for key in keys if self.attributes.get(key)), None)

    def ordering(self) -> str:
        if self.values[0].squeeze().ndim == 3:
            return "NESTED"  # as patches are, once stitched
        return parse_ordering(self.stated.ordering or self.attribute("ordering", "indexing_scheme") or "NESTED")

    def columns(self) -> list[Column]:
        count = len(self.values)
        if count > 2 * len(FIELD_TABLE):
            raise InputError(f"{self.name} has shape {self.values.shape}: it is not maps, alm or patches")
        if self.labels is None and count == 1:
            return [Column(self.name, field_named(self.name), partial(self._row, 0))]
        labels = self.labels or (FIELDS if count == len(FIELDS) else map(str, range(count)))
        return [
            Column(f"{self.name}[{label}]", field_named(label), partial(self._row, row))
            for row, label in enumerate(labels)
        ]

    def _row(self, row: int, field: str) -> np.ndarray:
        self.is_used = True
        unit = self.attribute("units", "unit") if FIELD_TABLE[field].in_microkelvin else None
        values = clean_column(field, self.values[row].squeeze(), microkelvin_per_unit(unit, self.stated, "uK"))
        if self.pixels is None:
            return values
        level = self.attribute("level")
        if level and float(level) != np.log2(self.nside):
            raise InputError(f"its cells are of level {level}, and the dataset's nside is {self.nside}")
        return spread_over_sky(values, self.pixels, self.nside)


def _read_written(path: Path, selection: tuple[Any, ...], nside: int) -> np.ndarray:
    """The stored numbers, masked wherever no chunk was written."""
    import zarr

    stored: Any = zarr.open_array(path, mode="r")
    require_size(tuple(size for size, part in zip(stored.chunks, selection) if isinstance(part, slice)), nside)
    values, fill = stored[selection], stored.fill_value or 0
    if values.dtype.kind not in "fciu" or not (values == fill).any():
        return np.ma.asanyarray(values)
    # zarr gives the fill value for an absent chunk, in a shard or not, and does not say so. Whatever changes
    # with the fill value was never written.
    other_fill = values.dtype.type(0 if fill == 1 else 1)
    refilled: Any = zarr.Array(zarr.AsyncArray(replace(stored.metadata, fill_value=other_fill), stored.store_path))
    absent = (values == fill) & (refilled[selection] == other_fill)
    if absent.any() and fill == 0:
        raise InputError(
            f"chunks of {path.name} are missing, with {np.count_nonzero(absent):,} values. "
            "If those are meant to be zero, write it with write_empty_chunks=True"
        )
    return np.ma.masked_array(values, absent)


def _unpack(values: np.ndarray, attributes: dict[str, Any]) -> np.ndarray:
    """Undo xarray's masking and packing."""
    is_packed = "scale_factor" in attributes or "add_offset" in attributes
    for key in ("_FillValue", "missing_value"):
        # Format 2 makes zarr's default fill value, 0, the _FillValue. xarray would mask every true zero.
        if attributes.get(key) is not None and (is_packed or attributes[key] != 0):
            values = np.ma.masked_where(values.data == attributes[key], values)
    if is_packed:
        return values * np.float64(attributes.get("scale_factor", 1)) + attributes.get("add_offset", 0)
    return values
