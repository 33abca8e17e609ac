"""The variables, coordinates and units of a dataset store."""

from dataclasses import fields
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field

from delensbench.datasets.recipe import Recipe, StoredRecipe
from delensbench.datasets.skies import SEALED_SPLITS, SkyInfo, index_of, split_of
from delensbench.sky.harmonics import FIELDS, alm_size
from delensbench.sky.patches import PATCH_COUNT, patch_side
from delensbench.sky.spectra import SPECTRUM_NAMES, Cosmology
from delensbench.storage.variable import Variable
from delensbench.storage.zarr_metadata import Coordinates

FIDUCIAL_UNIT = "fiducial"
FOOTPRINT_UNIT = "footprint"
SOURCES = ("observed", "unlensed")  # the two skies that have maps and patches
LAYER_VARIABLES = {
    "alm": ("observed_alm", "lensed_alm", "unlensed_alm", "phi_alm", "spectra"),
    "maps": SOURCES,
    "patches": ("observed_patches", "unlensed_patches"),
}
# All that a sealed release has of its test and ood skies.
PUBLIC_VARIABLES = ("observed_alm", "observed_tqu", "observed", "observed_patches")
# A survey's root arrays, by the name that each has in a `Footprint`.
FOOTPRINT_VARIABLES = {"cells": "footprint_cells", "hits": "hits", "window": "score_window", "taper": "taper"}
STOKES = ("T", "Q", "U")
_EVERY_PATCH = list(range(PATCH_COUNT))
_MICROKELVIN = {"units": "uK"}


def unit_name(sky: str, layer: str, rotation: int = 0) -> str:
    return f"{sky}/patches/{rotation}" if layer == "patches" else f"{sky}/{layer}"


def unit_parts(unit: str) -> tuple[str, str, int]:
    """Sky, layer and rotation. The sky is empty for a unit that belongs to the whole store."""
    if "/" not in unit:
        return "", unit, 0
    sky, layer, *rotation = unit.split("/")
    return sky, layer, int(rotation[0]) if rotation else 0


def labels(dim: str, values: "tuple[str, ...] | list[str]") -> Coordinates:
    return {dim: ((dim,), np.array(values, object), {})}


def alm_variable(recipe: Recipe, split: str, name: str) -> Variable:
    is_phi = name == "phi_alm"
    sizes = {
        "sky": len(recipe.sky_names(split)),
        **({} if is_phi or name == "template_alm" else {"field": 3}),
        "lm": alm_size(recipe.lmax),
    }
    attributes = {"units": "rad2" if is_phi else "uK", "lmax": recipe.lmax, "order": "healpy"}
    return Variable(split, name, sizes, "complex64", ("lm",), attributes=attributes)


class FootprintLayout(BaseModel):
    """What the sizes of a survey's files depend on."""

    cells: int = Field(ge=1)
    patches: list[list[Annotated[int, Field(ge=0, lt=PATCH_COUNT)]]]  # those that it touches, at each rotation


class Layout(BaseModel):
    """A dataset manifest's header. Arrays span all of the recipe's skies, held or not, so that a file
    has the same path in every copy."""

    identity: str
    recipe: StoredRecipe
    libraries: dict[str, str]
    skies: dict[str, SkyInfo]
    footprint: FootprintLayout | None = None

    def is_sealed(self, split: str) -> bool:
        """Whether this copy is without the split's truth."""
        return split in SEALED_SPLITS and any(
            info.cosmology is None for name, info in self.skies.items() if name.startswith(split)
        )

    def names(self, split: str, layer: str) -> list[str]:
        """The variables that a layer stores. A survey's data are its pixels, from which their alm are computed."""
        names = list(LAYER_VARIABLES[layer])
        if self.footprint and layer == "alm":
            names[0] = "observed_tqu"
        return [name for name in names if name in PUBLIC_VARIABLES] if self.is_sealed(split) else names

    def patches(self, rotation: int) -> list[int]:
        """Those that touch the footprint. Only they are stored."""
        return self.footprint.patches[rotation] if self.footprint else _EVERY_PATCH

    def variable(self, split: str, name: str, rotations: int | None = None, rotation: int = 0) -> Variable:
        """`rotations` is how many the array spans, and `rotation` is the one whose file is to be used."""
        recipe = self.recipe
        skies = {"sky": len(recipe.sky_names(split))}
        if name == "spectra":
            return Variable(split, name, skies | self.fiducial.sizes, "float64", self.fiducial.file_dims)
        if name == "observed_tqu" and self.footprint:
            sizes = skies | {"stokes": 3, "footprint": self.footprint.cells}
            return Variable(split, name, sizes, "float32", ("stokes", "footprint"), attributes=_MICROKELVIN)
        if name in LAYER_VARIABLES["alm"]:
            return alm_variable(recipe, split, name)
        if name in LAYER_VARIABLES["maps"]:
            sizes = skies | {"field": 3, "cells": 12 * recipe.nside**2}
            attributes = _MICROKELVIN | {"grid_mapping": "crs"}
            return Variable(split, name, sizes, "float32", ("cells",), PATCH_COUNT, attributes, self.patches(0))
        side = patch_side(recipe.nside)
        sizes = skies | {"rotation": rotations or len(recipe.rotations), "patch": PATCH_COUNT}
        sizes |= {"field": 3, "y": side, "x": side}
        held = self.patches(rotation)
        return Variable(split, name, sizes, "float32", ("patch", "y", "x"), PATCH_COUNT, _MICROKELVIN, held)

    @cached_property
    def fiducial(self) -> Variable:
        sizes = {"spectrum": len(SPECTRUM_NAMES), "ell": self.recipe.lmax_drawn + 1}
        return Variable("", "fiducial_spectra", sizes, "float64", ("spectrum", "ell"))

    @property
    def footprint_variables(self) -> dict[str, Variable]:
        if self.footprint is None:
            return {}
        sizes = {"footprint": self.footprint.cells}
        return {
            key: Variable("", name, sizes, "int32" if key == "cells" else "float32", ("footprint",))
            for key, name in FOOTPRINT_VARIABLES.items()
        }

    def unit_files(self, unit: str) -> dict[str, int]:
        """The path and size of each of a unit's files."""
        sky, layer, rotation = unit_parts(unit)
        if not sky:
            shared = self.footprint_variables.values() if unit == FOOTPRINT_UNIT else [self.fiducial]
            return {variable.file(): variable.file_bytes for variable in shared}
        split = split_of(sky)
        variables = [self.variable(split, name, rotation=rotation) for name in self.names(split, layer)]
        return {
            variable.file(sky=index_of(sky), rotation=rotation, field=field): variable.file_bytes
            for variable in variables
            for field in range(variable.sizes.get("field", 1))
        }

    def unit_bytes(self, unit: str) -> int:
        return sum(self.unit_files(unit).values())

    def without_truth(self) -> "Layout":
        """The layout of a sealed release."""
        hidden = {name: info.public() for name, info in self.skies.items() if split_of(name) in SEALED_SPLITS}
        return self.model_copy(update={"skies": self.skies | hidden})

    def sky_coordinates(self, skies: list[str]) -> Coordinates:
        """Names, parameters and instrument of some skies of one split."""
        infos = [self.skies[name] for name in skies]
        columns: dict[str, list] = {"shift_name": [info.shift for info in infos]} if infos[0].shift else {}
        for key in vars(infos[0].instrument):
            columns[key] = [getattr(info.instrument, key) for info in infos]
        for parameter in fields(Cosmology) if infos[0].cosmology else ():
            columns[parameter.name] = [getattr(info.cosmology, parameter.name) for info in infos]
        for key in vars(infos[0].foregrounds) if infos[0].foregrounds else ():
            columns[key] = [getattr(info.foregrounds, key) for info in infos]
        coordinates = labels("sky", skies) | labels("field", FIELDS)
        if self.footprint:
            coordinates |= labels("stokes", STOKES)
        for key, values in columns.items():
            coordinates[key] = (("sky",), np.array(values, object if key == "shift_name" else float), {})
        return coordinates

    def rotation_coordinates(self, count: int) -> Coordinates:
        lon, lat = np.array(self.recipe.rotations[:count], float).T
        return {
            "rotation": (("rotation",), np.arange(count), {}),
            "rotation_lon": (("rotation",), lon, {"units": "degrees"}),
            "rotation_lat": (("rotation",), lat, {"units": "degrees"}),
        }

    def healpix_coordinates(self, cell_ids: np.ndarray) -> Coordinates:
        """`crs` follows CF 1.13; the attributes of `cell_ids` are those that xdggs's default decoder takes."""
        level = self.recipe.nside.bit_length() - 1
        nested = {"indexing_scheme": "nested"}
        return {
            "cell_ids": (("cells",), cell_ids, {"grid_name": "healpix", "level": level, **nested}),
            "crs": ((), np.array(0), {"grid_mapping_name": "healpix", "refinement_level": level, **nested}),
        }
