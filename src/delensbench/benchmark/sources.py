"""Predictions in any of the forms that people hand in, behind one interface. No form can run code."""

import hashlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from delensbench.benchmark.method import Prediction
from delensbench.benchmark.plausibility import check_unit, checked_alm
from delensbench.benchmark.predictions import PredictionStore
from delensbench.datasets.skies import split_of
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.formats.conventions import (
    Conventions,
    parse_columns,
)
from delensbench.formats.foreign_zarr import open_group, read_zarr, sky_names
from delensbench.formats.maps import Maps, maps_from_arrays, name_rows
from delensbench.formats.npy import load_npy
from delensbench.storage.archive import MANIFEST, Archive
from delensbench.storage.location import Folder, locate

_FILE_NAME = re.compile(r"(train|val|test|ood)[-_](\d{1,3})\.(npy|npz|pkl|pickle|fits?|fits?\.gz)", re.IGNORECASE)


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
        return maps_from_arrays(name_rows(load_npy(path, self.nside), self.stated.columns), self.stated)


class PlainZarr(_Handmade):
    """One variable with a `sky` coordinate of names, as xarray writes it: at the root, or in a group per split."""

    def _group(self, split: str) -> Path:
        return self.root / split if (self.root / split).is_dir() else self.root

    def skies(self) -> list[str]:
        groups = {self._group(split) for split in ("train", "val", "test", "ood")}
        return sorted(name for group in groups for name in sky_names(open_group(group)))

    def _name(self, sky: str) -> str:
        return f"{self._group(split_of(sky))} ({sky})"

    def _load(self, sky: str) -> Maps:
        return read_zarr(self._group(split_of(sky)), sky, self.stated, self.nside)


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
