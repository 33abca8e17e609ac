"""The tasks that make and write a store's units. Each file has one writer."""

from collections.abc import Sequence

import numpy as np

from delensbench.datasets.fingerprints import differences, fingerprint, shipped_fingerprints
from delensbench.datasets.layout import FIDUCIAL_UNIT, FOOTPRINT_UNIT, SOURCES, unit_name
from delensbench.datasets.recipe import Recipe
from delensbench.datasets.skies import index_of, split_of
from delensbench.datasets.store import Store
from delensbench.datasets.theory import spectra_of_version
from delensbench.errors import StoreError
from delensbench.sky.harmonics import map_variance, power_spectrum
from delensbench.sky.healpix import alm_to_maps
from delensbench.sky.rotations import rotated_patches
from delensbench.sky.simulation import SurveySky, simulate
from delensbench.sky.spectra import Cosmology, Spectra
from delensbench.sky.threads import thread_map
from delensbench.storage.archive import FileRecord, Unit, write_array

Units = dict[str, Unit]


def _write(store: Store, sky: str, name: str, values: np.ndarray, **position: int) -> dict[str, FileRecord]:
    """Write one file, or one for each field if `values` has them all."""
    variable = store.layout.variable(split_of(sky), name, rotation=position.get("rotation", 0))
    if values.ndim > len(variable.file_dims):
        written = thread_map(lambda field: _write(store, sky, name, values[field], field=field, **position), range(3))
        return {path: record for files in written for path, record in files.items()}
    return write_array(store.archive.location, variable, values, sky=index_of(sky), **position)


def _spectra(store: Store, cosmology: Cosmology) -> Spectra:
    return spectra_of_version(store.layout.libraries["camb"], cosmology, store.recipe.lmax_drawn)


def make_fiducial(store: Store) -> Units:
    variable = store.layout.fiducial
    table = _spectra(store, store.recipe.fiducial).as_table()
    return {FIDUCIAL_UNIT: Unit(files=write_array(store.archive.location, variable, table))}


def write_footprint(store: Store, recipe: Recipe) -> Units:
    files: dict[str, FileRecord] = {}
    for name, variable in store.layout.footprint_variables.items():
        files |= write_array(store.archive.location, variable, getattr(recipe.footprint, name))
    return {FOOTPRINT_UNIT: Unit(files=files)}


def make_alm(store: Store, name: str, seed: np.random.SeedSequence) -> Units:
    info = store.layout.skies[name]
    spectra = _spectra(store, info.true_cosmology)
    sky = simulate(spectra, info.instrument, store.recipe.lmax, seed, store.footprint, info.foregrounds)
    expected = shipped_fingerprints(store.identity).get(name)
    if expected and (wrong := differences(fingerprint(sky), expected)):
        raise StoreError(
            f"{name} made here does not match the fingerprint of {store.recipe.name} in {', '.join(wrong)}. "
            f"If {store} was begun by delensbench 0.1, generate into a new folder; otherwise please report it, "
            "with your versions of ducc0 and numpy"
        )
    values = vars(sky) | {"spectra": spectra.as_table()}
    if isinstance(sky, SurveySky):
        values["observed_tqu"] = sky.pixels
    files: dict[str, FileRecord] = {}
    for variable in store.layout.names(split_of(name), "alm"):
        files |= _write(store, name, variable, values[variable])
    variance = {}
    if split_of(name) == "train":
        observed = power_spectrum(sky.observed_alm) / store.footprint.tapered_fraction
        for source, spectrum in zip(SOURCES, (observed, power_spectrum(sky.unlensed_alm))):
            variance[source] = map_variance(spectrum).tolist()
    return {unit_name(name, "alm"): Unit(files=files, notes={"variance": variance} if variance else {})}


def make_maps(store: Store, sky: str, new_alm: Units | None = None) -> Units:
    store.archive.manifest.units |= new_alm or {}
    files: dict[str, FileRecord] = {}
    for name in store.layout.names(split_of(sky), "maps"):
        files |= _write(store, sky, name, alm_to_maps(store.alm(sky, f"{name}_alm"), store.recipe.nside))
    return {unit_name(sky, "maps"): Unit(files=files)}


def make_patches(store: Store, sky: str, rotations: Sequence[int], new_alm: Units | None = None) -> Units:
    store.archive.manifest.units |= new_alm or {}
    files: dict[int, dict[str, FileRecord]] = {rotation: {} for rotation in rotations}
    angles = [store.recipe.rotations[rotation] for rotation in rotations]
    for name in store.layout.names(split_of(sky), "patches"):
        alm = store.alm(sky, name.replace("patches", "alm"))
        for k, patches in rotated_patches(alm, store.recipe.nside, angles):
            files[rotations[k]] |= _write(store, sky, name, patches.swapaxes(0, 1), rotation=rotations[k])
    return {unit_name(sky, "patches", rotation): Unit(files=files[rotation]) for rotation in rotations}
