"""Predictions in any of the forms that people hand in, behind one interface. No form can run code."""

import hashlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.benchmark.method import Prediction
from delensbench.benchmark.plausibility import check_unit, checked_alm
from delensbench.benchmark.predictions import PredictionStore
from delensbench.datasets.skies import split_of
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.formats.maps import Conventions, Maps, maps_from_arrays, name_rows, parse_columns
from delensbench.storage.archive import MANIFEST, Archive
from delensbench.storage.location import Folder, locate

_FILE_NAME = re.compile(r"(train|val|test|ood)[-_](\d{1,3})\.(npy|npz|pkl|pickle|fits?|fits?\.gz)", re.IGNORECASE)
_MAX_VALUES_PER_PIXEL = 8  # four fields, with room for alm beyond the dataset's lmax


class Source(ABC):
    """The predictions of some skies of one dataset."""

    @abstractmethod
    def skies(self) -> list[str]: ...

    @abstractmethod
    def read(self, sky: str, observed: np.ndarray) -> Prediction:
        """Checked alm. An error names the file and the cause."""

    def for_sky(self, sky: str) -> "Source":
        return self


@dataclass
class RunOutput(Source):
    store: PredictionStore

    def __str__(self) -> str:
        return str(self.store)

    def skies(self) -> list[str]:
        return self.store.skies()

    def read(self, sky: str, observed: np.ndarray) -> Prediction:
        return self.store.read(sky)

    def for_sky(self, sky: str) -> Source:
        return RunOutput(self.store.for_sky(sky))


@dataclass
class _Handmade(Source):
    """Written by other software, so its conventions are checked against the observation."""

    root: Path
    nside: int
    stated: Conventions

    def __str__(self) -> str:
        return str(self.root)

    @abstractmethod
    def _name(self, sky: str) -> str: ...

    @abstractmethod
    def _load(self, sky: str) -> Maps: ...

    def read(self, sky: str, observed: np.ndarray) -> Prediction:
        try:
            prediction = checked_alm(self._load(sky), observed, self.nside, self.stated.allow_uncorrelated)
            check_unit(prediction, observed)
        except InputError as error:
            raise InputError(f"{self._name(sky)}: {error}") from None
        return prediction

    def _require_size(self, shape: tuple[int, ...]) -> None:
        if prod(shape) > _MAX_VALUES_PER_PIXEL * 12 * self.nside**2:
            raise InputError(f"its shape {shape} is too large for maps of the dataset's nside, {self.nside}")


class FileFolder(_Handmade):
    def _files(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for path in sorted(self.root.iterdir()):
            if match := _FILE_NAME.fullmatch(path.name):
                files.setdefault(f"{match[1].lower()}-{int(match[2]):03d}", []).append(path)
        return files

    def skies(self) -> list[str]:
        return list(self._files())

    def _name(self, sky: str) -> str:
        return " and ".join(map(str, self._files()[sky]))

    def _load(self, sky: str) -> Maps:
        path, *others = self._files()[sky]
        if others:
            raise InputError(f"each is a prediction of {sky}; keep one")
        if ".fit" in path.name.lower():
            from delensbench.formats.fits import read_fits  # astropy is slow to import

            return read_fits(path, self.stated, self.nside, default_unit="uK")
        return maps_from_arrays(name_rows(self._load_npy(path), self.stated.columns), self.stated)

    def _load_npy(self, path: Path) -> np.ndarray:
        try:
            with path.open("rb") as file:
                start = file.read(6)
                if start != np.lib.format.MAGIC_PREFIX:
                    kind = "a pickle, which is never loaded" if start[:1] == b"\x80" else "not a .npy file"
                    raise InputError(f"it is {kind}; save one plain array with numpy.save")
                file.seek(0)
                version = np.lib.format.read_magic(file)
                read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
                shape, _, dtype = read(file)
                if dtype.hasobject:
                    raise InputError("it holds a pickle, which is never loaded; save one plain array with numpy.save")
                self._require_size(shape)
                if path.stat().st_size < file.tell() + prod(shape) * dtype.itemsize:
                    raise InputError("the file is truncated")
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except InputError:
            raise
        except (OSError, ValueError) as error:
            raise InputError(f"it cannot be read as .npy; it may be truncated ({error})") from None


class PlainZarr(_Handmade):
    """One variable with a `sky` coordinate of names, as xarray writes it: at the root, or in a group per split."""

    def _group(self, split: str) -> Path:
        return self.root / split if (self.root / split).is_dir() else self.root

    def _open(self, group: Path) -> Any:
        import xarray as xr

        if any(b"pickle" in path.read_bytes() for path in group.glob("*/.zarray")):
            raise InputError(f"{group} holds a pickle, which is never loaded")
        try:
            return xr.open_zarr(group, consolidated=False, chunks=None, create_default_indexes=False)
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"{group} cannot be read as an xarray Zarr store: {error}") from None

    def _sky_names(self, dataset: Any) -> list[str]:
        return list(map(str, dataset["sky"].values)) if "sky" in dataset and dataset["sky"].size < 10_000 else []

    def skies(self) -> list[str]:
        groups = {self._group(split) for split in ("train", "val", "test", "ood")}
        return sorted(name for group in groups for name in self._sky_names(self._open(group)))

    def _name(self, sky: str) -> str:
        return f"{self._group(split_of(sky))} ({sky})"

    def _load(self, sky: str) -> Maps:
        import zarr

        group = self._group(split_of(sky))
        dataset = self._open(group)
        candidates = [name for name, array in dataset.data_vars.items() if "sky" in array.dims and array.ndim > 1]
        by_field = set(candidates) <= {"T", "E", "B", "Q", "U", "phi"}
        if not candidates or (len(candidates) > 1 and not by_field):
            raise InputError(f"it must have one variable, or one named for each field, but has {candidates}")
        columns: dict[str, np.ndarray] = {}
        for name in candidates:
            array = dataset[name].isel(sky=self._sky_names(dataset).index(sky))
            stored = zarr.open_array(group / name, mode="r")
            self._require_size(array.shape)
            self._require_size(tuple(size for size, dim in zip(stored.chunks, dataset[name].dims) if dim != "sky"))
            if not np.isnan(stored.fill_value or 0) and stored.nchunks_initialized < stored.nchunks:
                raise InputError(f"chunks of {name} are missing; write it with write_empty_chunks=True")
            labelled = ",".join(map(str, array["field"].values)) if "field" in array.coords else None
            fields = name if by_field else self.stated.columns or labelled
            try:
                columns |= name_rows(array.values, fields)
            except (RuntimeError, OSError) as error:
                raise InputError(f"{name} is damaged: {error}") from None
        return maps_from_arrays(columns, replace(self.stated, unit=self.stated.unit or array.attrs.get("units")))


def open_predictions(predictions: StorePath, store: Store, stated: Conventions) -> Source:
    """A store written by `run`, a folder of FITS or .npy files, or a plain Zarr store."""
    location = locate(predictions)
    if stated.columns:
        parse_columns(stated.columns)
    if isinstance(location, Folder) and not (location.root / MANIFEST).exists():
        root = location.root
        if not root.is_dir():
            raise InputError(f"{root} is not a folder of predictions")
        is_zarr = (root / "zarr.json").exists() or (root / ".zgroup").exists()
        return (PlainZarr if is_zarr else FileFolder)(root, store.recipe.nside, stated)
    archive = Archive.open(location, "predictions")
    archive.require_complete()
    found = PredictionStore(archive)
    if found.record.identity != store.identity:
        raise InputError(
            f"{found} was made for another dataset: {found.record.recipe.name} ({found.record.identity}), "
            f"not {store.recipe.name} ({store.identity})"
        )
    return RunOutput(found)


def checksum(prediction: Prediction) -> str:
    """SHA-256 of the alm that were scored."""
    digest = hashlib.sha256()
    for field, alm in prediction.items():
        digest.update(field.encode())
        digest.update(np.ascontiguousarray(alm, "<c8").data)
    return digest.hexdigest()
