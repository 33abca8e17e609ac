"""Reading Zarr stores that other software wrote."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.conventions import (
    Conventions,
)
from delensbench.formats.maps import Maps, maps_from_arrays, name_rows, require_size


def open_group(group: Path) -> Any:
    import xarray as xr

    if any(b"pickle" in path.read_bytes() for path in group.glob("*/.zarray")):
        raise InputError(f"{group} holds a pickle, which is never loaded")
    try:
        return xr.open_zarr(group, consolidated=False, chunks=None, create_default_indexes=False)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{group} cannot be read as an xarray Zarr store: {error}") from None


def sky_names(dataset: Any) -> list[str]:
    return list(map(str, dataset["sky"].values)) if "sky" in dataset and dataset["sky"].size < 10_000 else []


def read_zarr(group: Path, sky: str, stated: Conventions, nside: int) -> Maps:
    import zarr

    dataset = open_group(group)
    candidates = [name for name, array in dataset.data_vars.items() if "sky" in array.dims and array.ndim > 1]
    by_field = set(candidates) <= {"T", "E", "B", "Q", "U", "phi"}
    if not candidates or (len(candidates) > 1 and not by_field):
        raise InputError(f"it must have one variable, or one named for each field, but has {candidates}")
    columns: dict[str, np.ndarray] = {}
    for name in candidates:
        array = dataset[name].isel(sky=sky_names(dataset).index(sky))
        stored = zarr.open_array(group / name, mode="r")
        require_size(array.shape, nside)
        require_size(tuple(size for size, dim in zip(stored.chunks, dataset[name].dims) if dim != "sky"), nside)
        if not np.isnan(stored.fill_value or 0) and stored.nchunks_initialized < stored.nchunks:
            raise InputError(f"chunks of {name} are missing; write it with write_empty_chunks=True")
        labelled = ",".join(map(str, array["field"].values)) if "field" in array.coords else None
        fields = name if by_field else stated.columns or labelled
        try:
            columns |= name_rows(array.values, fields)
        except (RuntimeError, OSError) as error:
            raise InputError(f"{name} is damaged: {error}") from None
    return maps_from_arrays(columns, replace(stated, unit=stated.unit or array.attrs.get("units")))
