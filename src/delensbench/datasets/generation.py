"""`generate` and `materialize`: plan the units asked for, then make those that are missing or damaged."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np

from delensbench.choices import Names, SkyChoice, choose
from delensbench.datasets.layout import FIDUCIAL_UNIT, FOOTPRINT_UNIT, FootprintLayout, Layout, unit_name, unit_parts
from delensbench.datasets.recipe import LAYERS, SPLITS, Recipe, load_recipe
from delensbench.datasets.skies import describe_sky, read_secret, seal_recipe, select_skies, sky_seed, split_of
from delensbench.datasets.store import Store, StorePath
from delensbench.datasets.theory import camb_version_for, require_camb_version
from delensbench.datasets.units import make_alm, make_fiducial, make_maps, make_patches, write_footprint
from delensbench.datasets.upgrade import upgrade
from delensbench.datasets.verification import find_bad_units
from delensbench.errors import InputError, StoreError
from delensbench.log import log
from delensbench.sky.footprint import Footprint
from delensbench.sky.rotations import tilings
from delensbench.storage.archive import METADATA_UNIT, Archive, Manifest, existing_or_new, writing
from delensbench.storage.jobs import Job, Task, require_memory
from delensbench.storage.location import format_size, locate

_LIBRARIES = ("delensbench", "ducc0", "numpy")
_DISK_MARGIN = 20e6  # bytes, for the metadata and the manifest


def generate(
    recipe: Recipe | str | Path,
    store: StorePath,
    splits: Names = None,
    skies: SkyChoice = None,
    layers: Names = None,
    rotations: int | None = None,
    scheduler: str | None = None,
    secret: str | Path | None = None,
) -> None:
    """Simulate a recipe's skies into a store, keeping what it already holds and repairing what is damaged.

    Parameters
    ----------
    recipe
        A shipped recipe's name, such as "lite", a TOML file or a `Recipe`.
    store
        A folder or an S3 URL: new, empty, or a store of the same dataset.
    splits
        Some of train, val, test and ood. By default, all.
    skies
        A number (the first N of each split) or names such as "test-003". By default, all.
    layers
        Some of alm, maps and patches. By default, the recipe's. The alm are always stored, and the other two are
        computed when read if they are not.
    rotations
        How many rotations the patches layer holds. By default, the recipe's `stored_rotations`.
    scheduler
        The address of a dask cluster. By default, the work is done on this machine.
    secret
        An organiser's file of at least 32 secret bytes, which makes the dataset a sealed challenge.
    """
    if secret is not None and Path(secret) == Path():  # as from an unset shell variable
        raise InputError("the secret's file name is empty; name the file, or leave it out to make an open dataset")
    key = None if secret is None else read_secret(secret)
    recipe = seal_recipe(load_recipe(recipe), key)
    every_sky = recipe.all_skies()
    wanted = plan_units(recipe, select_skies(every_sky, splits, skies), layers or recipe.layers, rotations)
    infos = {name: describe_sky(recipe, name, key) for name in every_sky}
    cosmologies = {recipe.fiducial, *(info.true_cosmology for info in infos.values())}
    libraries = {name: version(name) for name in _LIBRARIES}
    libraries["camb"] = camb_version_for(cosmologies, recipe.lmax_drawn)
    layout = Layout(identity=recipe.identity, recipe=recipe, libraries=libraries, skies=infos)
    if isinstance(footprint := recipe.footprint, Footprint):
        touched = [footprint.touched_patches(rotation) for rotation in recipe.rotations]
        layout.footprint = FootprintLayout(cells=len(footprint.cells), patches=touched)
    location = locate(store)
    new = Manifest(kind="dataset", header=layout.model_dump(mode="json"))
    require_room(same_dataset(existing_or_new(location, new), layout), wanted)
    with writing(location, new) as archive:
        _fill(same_dataset(archive, layout), recipe, wanted, scheduler, key)


def materialize(
    store: StorePath,
    layers: Names = "maps,patches",
    rotations: int | None = None,
    splits: Names = None,
    skies: SkyChoice = None,
    scheduler: str | None = None,
) -> None:
    """Add the maps or patches layers to a store, from its alm, so that they are read and no longer computed.

    Parameters
    ----------
    store
        The dataset: a folder or an S3 URL.
    layers
        "maps", "patches" or both.
    rotations
        How many rotations the patches layer holds. By default, the recipe's `stored_rotations`.
    splits, skies
        By default, every sky that the store holds. `skies` is a number (the first N of each split) or names.
    scheduler
        The address of a dask cluster. By default, the work is done on this machine.
    """
    found = Store.open(store, allow_unfinished=True)
    for unit in found.archive.manifest.pending:
        if unit_parts(unit)[1] in ("alm", FIDUCIAL_UNIT, FOOTPRINT_UNIT):
            raise StoreError(f"{found} lacks {unit}; run `delensbench generate` or `download` again to finish it")
    wanted = plan_units(found.recipe, found.skies(splits, skies), layers or LAYERS, rotations)
    require_room(found, wanted)
    with writing(found.archive.location, found.archive.manifest) as archive:
        _fill(Store(archive), found.recipe, wanted, scheduler, None)


def plan_units(recipe: Recipe, skies: list[str], layers: str | Iterable[str], rotations: int | None) -> list[str]:
    """The units that hold these layers of these skies. The alm layer is always among them."""
    chosen = choose("layer", layers, LAYERS)
    if rotations is not None and "patches" not in chosen:
        raise InputError("rotations are stored as patches: add patches to the layers")
    rotations = recipe.stored_rotations if rotations is None else rotations
    if not 1 <= rotations <= len(recipe.rotations):
        raise InputError(f"rotations must be from 1 to {len(recipe.rotations)}, not {rotations}")
    parts = [("alm", 0)]
    parts += [("maps", 0)] if "maps" in chosen else []
    parts += [("patches", k) for k in range(rotations)] if "patches" in chosen else []
    shared = [FIDUCIAL_UNIT, FOOTPRINT_UNIT] if recipe.survey else [FIDUCIAL_UNIT]
    return [*shared, *(unit_name(sky, *part) for sky in skies for part in parts)]


def same_dataset(archive: Archive, layout: Layout) -> Store:
    """The store, unless it holds a dataset other than `layout`'s."""
    store = Store(archive)
    if store.identity != layout.identity:
        raise StoreError(
            f"{store} holds another dataset: {store.recipe.name} ({store.identity}), not "
            f"{layout.recipe.name} ({layout.identity}). Choose a new folder"
        )
    if any(store.layout.is_sealed(split) != layout.is_sealed(split) for split in SPLITS):
        raise StoreError(f"{store}: a sealed release and its organiser's copy cannot share a folder")
    if not any(unit_parts(unit)[0] for unit in archive.manifest.units):
        # An attempt that finished no sky binds the store to no version of CAMB.
        archive.manifest.header, archive.manifest.units = layout.model_dump(mode="json"), {}
        return Store(archive)
    return store


def require_room(store: Store, wanted: list[str]) -> None:
    """State the size of a job, and refuse it if the disk is too small."""
    held = store.archive.manifest.units
    missing = _bytes_by_layer(store.layout, [unit for unit in wanted if unit not in held])
    needed = missing.total()
    total = needed + _bytes_by_layer(store.layout, [unit for unit in wanted if unit in held]).total()
    sky_count = sum(unit.endswith("/alm") for unit in wanted)
    log.info(
        "%s: %d %s, %s, of which %s to write to %s",
        *(store.recipe.name, sky_count, "sky" if sky_count == 1 else "skies"),
        *(format_size(total), format_size(needed), store),
    )
    location = store.archive.location
    if needed and needed + _DISK_MARGIN > location.free_bytes():
        raise StoreError(
            f"this needs {format_size(needed)} and {location} has {format_size(location.free_bytes())} free. "
            f"Ask for less: --layers alm ({format_size(missing['alm'])}; the rest is computed when read), "
            "--rotations 1, --splits test or --skies 1"
        )


def _bytes_by_layer(layout: Layout, units: list[str]) -> Counter[str]:
    """A recipe may have a million units, so only one of each split, layer and rotation is measured."""
    sizes: dict[tuple[str, str, int], int] = {}
    totals: Counter[str] = Counter()
    for unit in units:
        sky, layer, rotation = unit_parts(unit)
        kind = (split_of(sky), layer, rotation)
        if kind not in sizes:
            sizes[kind] = layout.unit_bytes(unit)
        totals[layer] += sizes[kind]
    return totals


def units_to_make(store: Store, wanted: list[str], scheduler: str | None) -> list[str]:
    """Those of `wanted` that are not held, and any damaged unit of the same skies."""
    held = store.archive.manifest.units
    skies = {unit_parts(unit)[0] for unit in wanted}
    related = [unit for unit in held if unit_parts(unit)[0] in skies]
    faults = find_bad_units(store, related, scheduler)
    for unit in faults:
        log.info("Repairing %s", unit)
    todo = [unit for unit in wanted if unit not in held] + list(faults)
    if todo or store.archive.manifest.pending or METADATA_UNIT not in held:
        return [*(unit for unit in todo if unit != METADATA_UNIT), METADATA_UNIT]
    return []


def _fill(store: Store, recipe: Recipe, wanted: list[str], scheduler: str | None, secret: bytes | None) -> None:
    """`recipe` is the store's, but may also know where its hits map is."""
    todo = units_to_make(store, wanted, scheduler)
    if todo:
        memory = _memory_per_task(store.recipe, todo)
        if scheduler is None:  # before the store is marked unfinished; a cluster's workers answer for themselves
            require_memory(memory)
            _require_spectra(store, todo)
        new_skies = [sky for sky, layer, _ in map(unit_parts, todo) if layer == "alm"]
        seeds = {sky: sky_seed(recipe, sky, "fields", secret) for sky in new_skies}
        store.archive.begin(todo)
        if FOOTPRINT_UNIT in todo:  # first, since every sky reads it
            store.archive.record(write_footprint(store, recipe))
        tasks = _tasks(store, todo, seeds)
        Job("Generating", tasks, memory).run(scheduler, store.archive.record)
        store.archive.record_metadata(store.zarr_groups())
    upgrade(store, wanted, scheduler)


def _require_spectra(store: Store, todo: list[str]) -> None:
    skies = [sky for sky, layer, _ in map(unit_parts, todo) if layer == "alm"]
    if skies or FIDUCIAL_UNIT in todo:
        cosmologies = {store.recipe.fiducial, *(store.layout.skies[sky].true_cosmology for sky in skies)}
        require_camb_version(store.layout.libraries["camb"], cosmologies, store.recipe.lmax_drawn)


def _tasks(store: Store, todo: list[str], seeds: dict[str, np.random.SeedSequence]) -> dict[str, Task]:
    tasks = {}
    missing: dict[str, dict[str, list[int]]] = {}
    for sky, layer, rotation in map(unit_parts, todo):
        if sky:
            missing.setdefault(sky, {}).setdefault(layer, []).append(rotation)
    for sky, layers in missing.items():
        view = store.for_sky(sky)
        alm_task = unit_name(sky, "alm") if "alm" in layers else None
        if alm_task:
            tasks[alm_task] = Task(partial(make_alm, view, sky, seeds[sky]))
        if "maps" in layers:
            tasks[unit_name(sky, "maps")] = Task(partial(make_maps, view, sky), alm_task)
        rotations = layers.get("patches", [])
        for members in tilings([store.recipe.rotations[k] for k in rotations]):
            twins = [rotations[member] for member in members]
            tasks[unit_name(sky, "patches", twins[0])] = Task(partial(make_patches, view, sky, twins), alm_task)
    if FIDUCIAL_UNIT in todo:
        # Chained to another task, so that a job of one sky gives that sky every core.
        first = next(iter(tasks), None)
        fiducial = partial(make_fiducial, Store(store.archive.only([]), store.layout))
        tasks[FIDUCIAL_UNIT] = Task(lambda *_: fiducial(), first)
    return tasks


def _memory_per_task(recipe: Recipe, todo: list[str]) -> float:
    """Bytes, fitted to the peaks in docs/scale.md."""
    layers = {unit_parts(unit)[1] for unit in todo}
    lensing = 170 * recipe.lmax_drawn**2 if "alm" in layers else 0
    mapping = 45 * 12 * recipe.nside**2 if layers & {"maps", "patches"} else 0
    return 3e8 + max(lensing, mapping)
