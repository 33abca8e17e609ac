"""Reading a dataset store. Missing or damaged data is an error on every path."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from delensbench.datasets.layout import (
    FIDUCIAL_UNIT,
    FOOTPRINT_UNIT,
    PUBLIC_VARIABLES,
    SOURCES,
    Layout,
    labels,
    unit_name,
    unit_parts,
)
from delensbench.datasets.recipe import SPLITS, Recipe
from delensbench.datasets.skies import index_of, select_skies, split_of
from delensbench.errors import StoreError
from delensbench.settings import validate
from delensbench.sky.footprint import FULL_SKY, Coverage, Footprint
from delensbench.sky.healpix import alm_to_maps
from delensbench.sky.instrument import Instrument
from delensbench.sky.observation import Observation
from delensbench.sky.rotations import rotated_patches
from delensbench.sky.simulation import ALM_NAMES, Sky, SurveySky
from delensbench.sky.spectra import SPECTRUM_NAMES, Spectra
from delensbench.storage.archive import FORMAT_VERSION, Archive
from delensbench.storage.location import Location, locate
from delensbench.storage.zarr_metadata import Group

StorePath = str | Path | Location

_last_footprint: dict[str, Footprint] = {}  # by the checksums of its files


class Store:
    def __init__(self, archive: Archive, layout: Layout | None = None) -> None:
        self.archive = archive
        self.layout = layout or validate(Layout, archive.manifest.header, archive.location)
        if layout is None and (
            self.recipe.identity != self.identity or [*self.layout.skies] != self.recipe.all_skies()
        ):
            raise StoreError(f"the recipe in {self} does not match its identity: its manifest has been altered")

    @classmethod
    def open(cls, store: StorePath, allow_unfinished: bool = False) -> "Store":
        archive = Archive.open(locate(store), "dataset")
        if not allow_unfinished:
            archive.require_complete()
        return cls(archive)

    def __str__(self) -> str:
        return str(self.archive.location)

    @property
    def recipe(self) -> Recipe:
        return self.layout.recipe

    @property
    def identity(self) -> str:
        return self.layout.identity

    def holds(self, sky: str, layer: str = "alm", rotation: int = 0) -> bool:
        return unit_name(sky, layer, rotation) in self.archive.manifest.units

    def skies(
        self, splits: str | Iterable[str] | None = None, skies: int | str | Iterable[str] | None = None
    ) -> list[str]:
        """The names of the skies held: all, the first N of each split, or those named."""
        return select_skies(filter(self.holds, self.layout.skies), splits, skies)

    def for_sky(self, sky: str) -> "Store":
        """A view of one sky's alm, small enough to send with a task."""
        layout = self.layout.model_copy(update={"skies": {sky: self.layout.skies[sky]}})
        archive = self.archive.only([FIDUCIAL_UNIT, FOOTPRINT_UNIT, unit_name(sky, "alm")])
        archive.manifest.header = {}
        return Store(archive, layout)

    def require_truth(self, skies: Iterable[str]) -> None:
        for sky in skies:
            if self.layout.is_sealed(split_of(sky)):
                raise StoreError(
                    f"{sky} of {self} is sealed: it has no truth, and only its organiser can score it. "
                    "`delensbench evaluate --check` checks your predictions"
                )

    def alm(self, sky: str, name: str, fields: Sequence[int] = (0, 1, 2)) -> np.ndarray:
        """`observed_alm`, `lensed_alm` or `unlensed_alm` as (field, lm); `phi_alm` as (lm)."""
        if name == "phi_alm":
            return self._read(sky, name).copy()
        if name == "observed_alm" and self.layout.footprint:
            return self.survey_footprint.tapered_alm(self.pixels(sky), self.recipe.lmax)[list(fields)]
        return np.stack([self._read(sky, name, field=field) for field in fields])

    @property
    def footprint(self) -> Coverage:
        return self.survey_footprint if self.layout.footprint else FULL_SKY

    @property
    def survey_footprint(self) -> Footprint:
        # Each task has its own view of the store, and a footprint's pixel tables are slow to make.
        unit = self.archive.manifest.units.get(FOOTPRINT_UNIT)
        key = str(unit and unit.files)
        if (found := _last_footprint.get(key)) is None:
            variables = self.layout.footprint_variables
            arrays = {name: self.archive.read(FOOTPRINT_UNIT, variable) for name, variable in variables.items()}
            found = Footprint(self.recipe.nside, **arrays | {"cells": arrays["cells"].astype(np.int64)})
            _last_footprint.clear()
            _last_footprint[key] = found
        return found

    def pixels(self, sky: str) -> np.ndarray:
        """A survey's T, Q and U at the cells of its footprint."""
        return self._read(sky, "observed_tqu").copy()

    def sky(self, name: str) -> Sky:
        observed, lensed, unlensed, phi = (self.alm(name, variable) for variable in ALM_NAMES)
        if self.layout.footprint:
            return SurveySky(observed, lensed, unlensed, phi, self.survey_footprint, self.pixels(name))
        return Sky(observed, lensed, unlensed, phi)

    def observation(self, sky: str) -> Observation:
        """All that a method may know of a sky."""
        instrument = self.layout.skies[sky].instrument
        if self.recipe.survey is None:
            return self.as_observation(instrument, self.alm(sky, "observed_alm"))
        pixels = self.pixels(sky)
        return self.as_observation(instrument, self.survey_footprint.tapered_alm(pixels, self.recipe.lmax), pixels)

    def as_observation(self, instrument: Instrument, alm: np.ndarray, pixels: np.ndarray | None = None) -> Observation:
        """Observed data, with what is known of every sky of this dataset."""
        recipe = self.recipe
        known = recipe.nside, instrument, self.fiducial_spectra(), recipe.rotations, self.footprint
        return Observation(alm, *known, pixels, recipe.survey.foregrounds if recipe.survey else None)

    def spectra(self, sky: str) -> Spectra:
        """The theory spectra that a sky was drawn from."""
        return Spectra.from_table(self._read(sky, "spectra").copy())

    def fiducial_spectra(self) -> Spectra:
        return Spectra.from_table(self.archive.read(FIDUCIAL_UNIT, self.layout.fiducial).copy())

    def _read(self, sky: str, name: str, **position: int) -> np.ndarray:
        if name not in PUBLIC_VARIABLES:
            self.require_truth([sky])
        variable = self.layout.variable(split_of(sky), name)
        return self.archive.read(unit_name(sky, "alm"), variable, sky=index_of(sky), **position)

    def chunks(self, sky: str, name: str, field: int, chunks: np.ndarray, rotation: int = 0) -> np.ndarray:
        """Some of the 192 parts of a map or a set of patches: read if stored, otherwise computed."""
        source, _, layer = name.partition("_")
        variable = self.layout.variable(split_of(sky), name, rotation=rotation)
        if self.holds(sky, layer or "maps", rotation) and np.isin(chunks, variable.held_chunks).all():
            unit = unit_name(sky, layer or "maps", rotation)
            position = {"sky": index_of(sky), "field": field, "rotation": rotation}
            places = np.searchsorted(variable.held_chunks, chunks)
            runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
            spans = [range(run[0], run[-1] + 1) for run in runs]
            return np.concatenate([self.archive.read_chunks(unit, variable, span, **position) for span in spans])
        alm = self.alm(sky, f"{source}_alm", [field])[0]
        if layer:
            _, values = next(rotated_patches(alm, self.recipe.nside, [self.recipe.rotations[rotation]]))
        else:
            values = alm_to_maps(alm, self.recipe.nside)
        return values.reshape(-1, *variable.chunk_shape)[chunks]

    @cached_property
    def training_statistics(self) -> dict[str, list[float]] | None:
        """The rms of T, E and B over the training skies held, in μK, within any footprint."""
        units = self.archive.manifest.units
        notes = [units[unit_name(sky, "alm")].notes for sky in self.recipe.sky_names("train") if self.holds(sky)]
        if not notes:
            return None
        return {
            source: np.sqrt(np.mean([note["variance"][source] for note in notes], axis=0)).tolist()
            for source in SOURCES
        }

    def zarr_groups(self) -> dict[str, Group]:
        """The Zarr view of what is held."""
        layout = self.layout
        spectrum_labels = labels("spectrum", SPECTRUM_NAMES)
        attributes = {
            "format_version": FORMAT_VERSION,
            "identity": self.identity,
            "recipe": self.recipe.model_dump(mode="json", exclude_none=True),
            "libraries": layout.libraries,
            "training_rms": self.training_statistics,
            "polarization_convention": "COSMO",
            "license": "CC-BY-4.0",
        }
        groups = {"": Group([layout.fiducial, *layout.footprint_variables.values()], spectrum_labels, attributes)}
        held = [unit_parts(unit) for unit in self.archive.manifest.units]
        for split in SPLITS:
            rotations: dict[str, int] = {}
            for sky, layer, rotation in held:
                if sky and split_of(sky) == split:
                    rotations[layer] = max(rotations.get(layer, 0), rotation + 1)
            if not rotations:
                continue
            coordinates = layout.sky_coordinates(self.recipe.sky_names(split))
            if not layout.is_sealed(split):
                coordinates |= spectrum_labels
            if "maps" in rotations:
                coordinates |= layout.healpix_coordinates(np.arange(12 * self.recipe.nside**2, dtype=np.uint32))
            if "patches" in rotations:
                coordinates |= layout.rotation_coordinates(rotations["patches"])
            variables = [
                layout.variable(split, name, count)
                for layer, count in sorted(rotations.items())
                for name in layout.names(split, layer)
            ]
            groups[split] = Group(variables, coordinates, {"identity": self.identity})
        return groups
