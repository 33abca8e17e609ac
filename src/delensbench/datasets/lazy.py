"""`open_dataset`: a split as a lazy xarray Dataset, read where stored and computed where not."""

import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from delensbench.datasets.layout import LAYER_VARIABLES, labels
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.sky.spectra import SPECTRUM_NAMES
from delensbench.storage.variable import Variable


def open_dataset(store: StorePath, split: str, chunks: dict[str, int] | None = None) -> xr.Dataset:
    """The skies of a split that a store holds, with every map and rotation: read where stored, computed where not.

    Parameters
    ----------
    store
        The dataset: a folder or a URL.
    split
        "train", "val", "test" or "ood".
    chunks
        As in `xarray.open_dataset`, `{}` gives dask arrays, here with one chunk per map.

    Returns
    -------
    A lazy Dataset, of which a selection reads only the chunks that it touches. Its fields are T, E and B, in μK.

    - `observed` and `unlensed` are NESTED maps (sky, field, cells).
    - `observed_patches` and `unlensed_patches` are (sky, rotation, patch, field, y, x).
    - `observed_alm`, `lensed_alm` and `unlensed_alm` are (sky, field, lm), and `phi_alm` is (sky, lm), in rad².
    - `spectra` are each sky's theory C_ℓ, (sky, spectrum, ell).
    - A survey also has `observed_tqu` (sky, stokes, cells), and `hits` and `score_window` (cells).

    The sealed splits of a challenge have only what was observed.
    """
    source = Store.open(store)
    if "," in split:
        raise InputError(f"open one split at a time, not {split!r}")
    skies = source.skies(split)
    layout, recipe = source.layout, source.recipe
    variables = {}
    stored = [name for layer in LAYER_VARIABLES for name in layout.names(split, layer)]
    for name in dict.fromkeys(["observed_alm", *stored]):
        variable = layout.variable(split, name)
        if name == "observed_tqu":  # stored for the footprint alone, and shown as whole maps
            sizes = {"sky": len(skies), "stokes": 3, "cells": 12 * recipe.nside**2}
            variable = replace(layout.variable(split, "observed"), name=name, sizes=sizes, chunks_per_file=1)
        array = _LazyArray(variable, len(skies), partial(_read, source, skies, variable))
        variables[name] = (tuple(variable.sizes), indexing.LazilyIndexedArray(array), variable.attributes)
    for key, name in (("hits", "hits"), ("window", "score_window")) if layout.footprint else ():
        variable = Variable(split, name, {"cells": 12 * recipe.nside**2}, "float32", ("cells",))
        array = _LazyArray(variable, len(skies), partial(_read_footprint, source, key))
        variables[name] = (("cells",), indexing.LazilyIndexedArray(array), {"grid_mapping": "crs"})
    cell_ids: Any = indexing.LazilyIndexedArray(_CellIds(12 * recipe.nside**2))
    coordinates = layout.sky_coordinates(skies) | layout.healpix_coordinates(cell_ids)
    coordinates |= layout.rotation_coordinates(len(recipe.rotations))
    if "spectra" in variables:
        coordinates |= labels("spectrum", SPECTRUM_NAMES)
    attributes = {
        "name": recipe.name,
        "identity": source.identity,
        "nside": recipe.nside,
        "lmax": recipe.lmax,
    }
    dataset = xr.Dataset(variables, coordinates, attributes)
    if chunks is None:
        return dataset
    one_map = {dim: 1 for dim in ("sky", "rotation", "field", "stokes") if dim in dataset.dims}
    return dataset.chunk(one_map | chunks, token=uuid.uuid4().hex)


def _read(
    store: Store,
    skies: list[str],
    variable: Variable,
    chunks: np.ndarray,
    sky: int,
    field: int = 0,
    rotation: int = 0,
    stokes: int = 0,
) -> np.ndarray:
    if variable.name == "observed_tqu":
        return store.survey_footprint.as_maps(store.pixels(skies[sky])[stokes])
    if variable.name == "spectra":
        return store.spectra(skies[sky]).as_table()
    if variable.name in LAYER_VARIABLES["alm"]:
        return store.alm(skies[sky], variable.name, [field])
    return store.chunks(skies[sky], variable.name, field, chunks, rotation)


def _read_footprint(store: Store, key: str, chunks: np.ndarray) -> np.ndarray:
    footprint = store.survey_footprint
    return footprint.as_maps(getattr(footprint, key))


class _CellIds(xr.backends.BackendArray):
    def __init__(self, count: int) -> None:
        self.shape, self.dtype = (count,), np.dtype(np.uint32)

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.asarray(np.arange(self.shape[0], dtype=self.dtype)[key.tuple])


class _LazyArray(xr.backends.BackendArray):
    def __init__(self, variable: Variable, sky_count: int, read: Callable[..., np.ndarray]) -> None:
        self.variable = variable
        self.shape = tuple(sky_count if dim == "sky" else size for dim, size in variable.sizes.items())
        self.dtype = np.dtype(variable.dtype)
        self._read = read

    def __getitem__(self, key: Any) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._select)

    def _select(self, key: tuple[Any, ...]) -> np.ndarray:
        """`key` has an integer, a slice or sorted indices for each dimension."""
        picked = {
            dim: np.atleast_1d(np.arange(*part.indices(size)) if isinstance(part, slice) else part % size)
            for dim, size, part in zip(self.variable.sizes, self.shape, key)
        }
        out = np.empty([len(indices) for indices in picked.values()], self.dtype)
        if out.size:
            self._fill(out, picked)
        return out[tuple(0 if np.isscalar(part) else slice(None) for part in key)]

    def _fill(self, out: np.ndarray, picked: dict[str, np.ndarray]) -> None:
        """Read the picked indices file by file. Outer dimensions, such as sky and field, choose the file."""
        variable = self.variable
        rows, *inner_indices = (picked[dim] for dim in variable.file_dims)
        chunks, rows_in_chunks = self._chunks_holding(rows)
        outer = {dim: indices for dim, indices in picked.items() if dim not in variable.file_dims}
        for places in np.ndindex(*map(len, outer.values())):
            place_in_out = dict(zip(outer, places))
            file_position = {dim: int(outer[dim][place]) for dim, place in place_in_out.items()}
            values = self._read(chunks, **file_position)
            values = values.reshape(-1, *variable.file_shape[1:])[rows_in_chunks]
            for axis, indices in enumerate(inner_indices, 1):
                values = values.take(indices, axis)
            out[tuple(place_in_out.get(dim, slice(None)) for dim in picked)] = values

    def _chunks_holding(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
        """The chunks that hold these rows of a file's first axis, and where the rows are once those are joined."""
        variable = self.variable
        is_whole_file = len(rows) == variable.file_shape[0] and (np.diff(rows) == 1).all()
        if is_whole_file:
            return np.arange(variable.chunks_per_file), slice(None)
        rows_per_chunk = variable.chunk_shape[0]
        chunks, place_of_chunk = np.unique(rows // rows_per_chunk, return_inverse=True)
        return chunks, place_of_chunk * rows_per_chunk + rows % rows_per_chunk
