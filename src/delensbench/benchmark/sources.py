"""Predictions in any of the forms that people hand in, behind one interface. No form can run code."""

import hashlib
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from delensbench.benchmark.plausibility import checked_alm
from delensbench.benchmark.predictions import PredictionStore
from delensbench.datasets.recipe import SPLITS
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions
from delensbench.formats.fields import parse_columns
from delensbench.formats.foreign_zarr import read_zarr
from delensbench.formats.maps import Maps
from delensbench.formats.npy import read_npy
from delensbench.formats.zarr_groups import is_zarr, sky_labels
from delensbench.sky.observation import Observation, Prediction
from delensbench.storage.archive import MANIFEST, Archive
from delensbench.storage.location import Folder, locate

_SKY_NAME = re.compile(rf"({'|'.join(SPLITS)})[-_](\d{{1,3}})", re.IGNORECASE)
_SUFFIXES = ("npy", "npz", "pkl", "pickle", "fit", "fits", "fit.gz", "fits.gz")  # some only to say why they are refused


class Source(ABC):
    """The predictions of some skies of one dataset."""

    @abstractmethod
    def skies(self) -> list[str]: ...

    @abstractmethod
    def read(self, sky: str, observation: Observation) -> Prediction:
        """Checked alm. An error names the file and the cause."""

    def for_sky(self, sky: str) -> "Source":
        return self

    def was_completed(self, sky: str) -> bool:
        """Whether the reference solver has already supplied all but φ."""
        return False


@dataclass
class RunOutput(Source):
    store: PredictionStore

    def __str__(self) -> str:
        return str(self.store)

    def skies(self) -> list[str]:
        return self.store.skies()

    def read(self, sky: str, observation: Observation) -> Prediction:
        return self.store.read(sky)

    def was_completed(self, sky: str) -> bool:
        return self.store.sky_run(sky).completed_by is not None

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

    def read(self, sky: str, observation: Observation) -> Prediction:
        try:
            maps = self._load(sky)
            prediction, doubt = checked_alm(maps, observation)
            if doubt and not self.stated.allow_uncorrelated:
                raise InputError(f"{doubt}. If that is meant, pass --allow-uncorrelated")
        except InputError as error:
            raise InputError(f"{self._name(sky)}: {error}") from None
        maps.report_left_out(self._name(sky))
        return prediction


class FileFolder(_Handmade):
    """A FITS or .npy file for each sky, named after it."""

    def _files(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for path in sorted(self.root.iterdir()):
            stem, _, suffix = path.name.partition(".")
            if (sky := _sky_named(stem)) and suffix.lower() in _SUFFIXES:
                files.setdefault(sky, []).append(path)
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

            maps = read_fits(path, self.stated, self.nside, default_unit="uK")
        else:
            maps = read_npy(path, self.stated, self.nside)
        # Such as test-000_phi.fits, which its author may expect to be scored too.
        beside = sorted(self.root.glob(f"{path.name.partition('.')[0]}[!0-9]*"))
        return replace(maps, left_out=[*maps.left_out, *(f"the file {file.name}" for file in beside if file != path)])


class ForeignZarr(_Handmade):
    """A store with a `sky` coordinate of names, as xarray writes it: at the root, or in a group per split."""

    @cached_property
    def _places(self) -> dict[str, tuple[Path, int]]:
        """Each sky's group, and its index there."""
        places: dict[str, tuple[Path, int]] = {}
        for group, labels in sky_labels(self.root, SPLITS).items():
            for index, label in enumerate(labels):
                sky = _sky_named(label)
                if sky is None:
                    raise InputError(f"{group}: its sky coordinate holds {label!r}, not a name such as test-000")
                if sky in places:
                    raise InputError(f"{self.root} holds {sky} more than once; keep one")
                places[sky] = group, index
        return places

    def skies(self) -> list[str]:
        return sorted(self._places)

    def _name(self, sky: str) -> str:
        return f"{self._places[sky][0]} ({sky})"

    def _load(self, sky: str) -> Maps:
        return read_zarr(*self._places[sky], self.stated, self.nside)


def _sky_named(text: str) -> str | None:
    match = _SKY_NAME.fullmatch(text)
    return f"{match[1].lower()}-{int(match[2]):03d}" if match else None


def open_predictions(predictions: StorePath, store: Store, stated: Conventions) -> Source:
    """Open predictions in any form.

    Parameters
    ----------
    predictions
        A store written by `run`, a folder of FITS or .npy files, or a Zarr store written by xarray.
    store
        The dataset that they are for.
    stated
        What the user says of the files' conventions.

    Returns
    -------
    A source, which reads and checks each sky when asked for it.
    """
    location = locate(predictions)
    if stated.columns:
        parse_columns(stated.columns)
    if isinstance(location, Folder) and not (location.root / MANIFEST).exists():
        root = location.root
        if not root.is_dir():
            raise InputError(f"{root} is not a folder of predictions")
        form = ForeignZarr if is_zarr(root) else FileFolder
        return form(root, store.recipe.nside, stated)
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
