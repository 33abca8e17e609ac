"""`download`: copy some of a published dataset, checking every file."""

from collections import Counter
from functools import partial
from pathlib import Path

from delensbench.choices import Names, SkyChoice
from delensbench.datasets.generation import generate, plan_units, require_room, same_dataset, units_to_make
from delensbench.datasets.layout import unit_parts
from delensbench.datasets.recipe import load_recipe, shipped_recipes
from delensbench.datasets.store import Store, StorePath
from delensbench.datasets.upgrade import upgrade
from delensbench.datasets.verification import find_bad_units
from delensbench.errors import InputError, StoreError
from delensbench.log import log
from delensbench.storage.archive import (
    MANIFEST,
    METADATA_UNIT,
    Archive,
    FaultError,
    Manifest,
    existing_or_new,
    writing,
)
from delensbench.storage.jobs import Job, Task
from delensbench.storage.location import Location, locate
from delensbench.storage.variable import table_path

_CONNECTIONS = 16
_BYTES_IN_FLIGHT = 1e9


def download(
    source: StorePath,
    store: StorePath,
    splits: Names = None,
    skies: SkyChoice = None,
    layers: Names = None,
    rotations: int | None = None,
    with_truth: bool = False,
) -> None:
    """Copy a dataset, checking every file. Run again, it fetches only what is missing or damaged.

    Parameters
    ----------
    source
        A URL, a folder or a recipe. A recipe's mirrors are used or, if it lists none, the data are made here.
    store
        Where the copy goes.
    splits, skies, layers, rotations
        What to take, as for `generate`; by default, the alm layer of every sky that the source has.
    with_truth
        Must be true to copy the organiser's store of a sealed challenge, which holds the hidden truth.
    """
    layers, target = layers or "alm", locate(store)
    is_name = source in shipped_recipes() and not (Path(str(source)) / MANIFEST).exists()
    if not (is_name or str(source).endswith(".toml")):
        origin = Store.open(source)
        _require_public(origin, with_truth)
        _copy(origin, target, splits, skies, layers, rotations)
    elif (recipe := load_recipe(str(source))).mirrors:
        origin = _first_mirror(recipe.mirrors, recipe.identity)
        _require_public(origin, with_truth)
        _require_fingerprints(_copy(origin, target, splits, skies, layers, rotations), origin)
    else:
        log.info("%s lists no mirror, so it is regenerated here and checked against its fingerprints", recipe.name)
        generate(recipe, target, splits, skies, layers, rotations)
    if layers == "alm":
        log.info("Maps and patches are computed when read. To store them: delensbench materialize %s", target)


def _require_public(origin: Store, with_truth: bool) -> None:
    """Whichever skies are chosen, a copy's manifest has the parameters of them all."""
    if origin.recipe.seal and not with_truth and origin.layout != origin.layout.without_truth():
        raise StoreError(
            f"{origin} is the organiser's store of a sealed challenge, and a copy would hold its hidden truth. "
            "Make the participants' copy with `delensbench publish`, or pass --with-truth for a private one"
        )


def _first_mirror(mirrors: tuple[str, ...], identity: str) -> Store:
    problems = []
    for mirror in mirrors:
        try:
            origin = Store.open(mirror)
        except (InputError, StoreError) as error:
            problems.append(str(error))
            continue
        if origin.identity == identity:
            return origin
        problems.append(f"{origin} holds another dataset")
    raise StoreError("\n- ".join(["no mirror can be used; `delensbench generate` makes the same data", *problems]))


def _require_fingerprints(store: Store, origin: Store) -> None:
    units = [unit for unit in store.archive.manifest.units if unit_parts(unit)[0]]
    if faults := find_bad_units(store, units):
        store.archive.begin(faults)
        raise StoreError(f"{origin} does not serve the right data: {next(iter(faults.values()))}")


def _copy(
    origin: Store, target: Location, splits: Names, skies: SkyChoice, layers: Names, rotations: int | None
) -> Store:
    wanted = plan_units(origin.recipe, origin.skies(splits, skies), layers or "alm", rotations)
    _require_offered(origin, wanted)
    new = Manifest(kind="dataset", header=origin.layout.model_dump(mode="json"))
    require_room(same_dataset(existing_or_new(target, new), origin.layout), wanted)
    with writing(target, new) as archive:
        store = same_dataset(archive, origin.layout)
        todo = units_to_make(store, wanted, None)
        if todo:
            units = [unit for unit in todo if unit != METADATA_UNIT]
            _require_offered(origin, units)
            _require_same_spectra(origin, store, units)
            archive.begin(todo)
            copy_units(origin.archive, archive, units, "Downloading")
            archive.record_metadata(store.zarr_groups())
        upgrade(store, wanted)
    return store


def _require_same_spectra(origin: Store, store: Store, units: list[str]) -> None:
    theirs, ours = (one.layout.libraries["camb"] for one in (origin, store))
    if units and theirs != ours:
        raise StoreError(
            f"{store} was begun with the spectra of camb {ours}, and {origin} has those of camb {theirs}. "
            "Their skies differ slightly, so download into a new folder"
        )


def _require_offered(origin: Store, units: list[str]) -> None:
    """The layout alone decides where files go and how large they are, whatever the manifest says."""
    for name in units:
        unit = origin.archive.manifest.units.get(name)
        if unit is None:
            raise StoreError(f"{origin} does not have {name}; take its alm layer, then run `delensbench materialize`")
        listed = {path: size for path, (size, _) in unit.files.items()}
        expected = origin.layout.unit_files(name)
        for path, size in expected.items():
            if listed.get(table_path(path), size) < size:  # a file may have a CRC table, which is smaller than it
                del listed[table_path(path)]
        if listed != expected:
            raise StoreError(f"the manifest of {origin} lists the wrong files for {name}; tell its publisher")


def copy_units(origin: Archive, target: Archive, names: list[str], title: str, record: bool = True) -> None:
    """Copy files in parallel and, if `record`, enter each unit in the target's manifest once it is whole."""
    units = {name: origin.manifest.units[name] for name in names}
    left = Counter({name: len(unit.files) for name, unit in units.items()})

    def arrived(name: str) -> None:
        left[name] -= 1
        if left[name]:
            return
        if record:
            target.record({name: units[name]})
        else:
            target.confirm_lock()

    tasks = {
        path: Task(partial(_copy_file, origin, Archive(target.location, origin.manifest), name, path))
        for name, unit in units.items()
        for path in unit.files
    }
    largest = max((size for unit in units.values() for size, _ in unit.files.values()), default=1)
    Job(title, tasks, workers=max(1, min(_CONNECTIONS, int(_BYTES_IN_FLIGHT / largest)))).run(on_result=arrived)


def _copy_file(origin: Archive, target: Archive, unit: str, path: str) -> str:
    try:
        target.read_bytes(unit, path)  # an interrupted copy may have left it there, whole
    except FaultError:
        origin.copy_file(unit, path, target.location)
    return unit
