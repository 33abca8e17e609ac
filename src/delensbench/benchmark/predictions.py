"""The predictions store that `run` writes."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from delensbench.benchmark.method import Role
from delensbench.datasets.layout import alm_variable, labels
from delensbench.datasets.recipe import StoredRecipe
from delensbench.datasets.skies import index_of, split_of
from delensbench.settings import validate
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.observation import Prediction
from delensbench.storage.archive import FORMAT_VERSION, Archive, FileRecord, Unit, write_file
from delensbench.storage.variable import Variable
from delensbench.storage.zarr_metadata import Group


class MethodRecord(BaseModel):
    name: str
    role: Role
    settings: dict[str, Any]  # without passwords or private paths
    # SHA-256 digests, which predictions made by delensbench 0.1 lack.
    code_digest: str | None = None
    settings_digest: str | None = None


class RunRecord(BaseModel):
    """A predictions manifest's header."""

    identity: str
    recipe: StoredRecipe
    method: MethodRecord


class SkyRun(BaseModel):
    """A unit's notes."""

    fields: list[str]
    seconds: float
    threads: int
    hardware: str
    completed_by: str | None = None  # if the method gave φ alone, the digest of the solver that did the rest


def _array_name(field: str) -> str:
    return "alm" if field in FIELDS else f"{field}_alm"


class PredictionStore:
    def __init__(self, archive: Archive) -> None:
        self.archive = archive
        self.record = validate(RunRecord, archive.manifest.header, archive.location)

    def __str__(self) -> str:
        return str(self.archive.location)

    def skies(self) -> list[str]:
        return [name for name in self.record.recipe.all_skies() if name in self.archive.manifest.units]

    def for_sky(self, sky: str) -> "PredictionStore":
        return PredictionStore(self.archive.only([sky]))

    def sky_run(self, sky: str) -> SkyRun:
        return validate(SkyRun, self.archive.manifest.units[sky].notes, f"{self}: {sky}")

    def _place(self, sky: str, field: str) -> tuple[Variable, dict[str, int]]:
        variable = alm_variable(self.record.recipe, split_of(sky), _array_name(field))
        return variable, {"sky": index_of(sky), "field": FIELDS.index(field) if field in FIELDS else 0}

    def read(self, sky: str) -> Prediction:
        places = {field: self._place(sky, field) for field in self.sky_run(sky).fields}
        return {field: np.array(self.archive.read(sky, variable, **at)) for field, (variable, at) in places.items()}

    def write(self, sky: str, prediction: Prediction, run: SkyRun) -> dict[str, Unit]:
        files: dict[str, FileRecord] = {}
        for field, alm in prediction.items():
            variable, position = self._place(sky, field)
            files |= write_file(self.archive.location, variable.file(**position), variable.encode(alm))
        return {sky: Unit(files=files, notes=run.model_dump())}

    def zarr_groups(self) -> dict[str, Group]:
        recipe = self.record.recipe
        attributes = {"format_version": FORMAT_VERSION} | self.record.model_dump(mode="json", exclude={"recipe"})
        groups = {"": Group([], {}, attributes)}
        for sky in self.skies():
            split = split_of(sky)
            names = dict.fromkeys(["alm", *map(_array_name, self.sky_run(sky).fields)])
            coordinates = labels("sky", recipe.sky_names(split)) | labels("field", FIELDS)
            groups[split] = Group([alm_variable(recipe, split, name) for name in names], coordinates)
        return groups
