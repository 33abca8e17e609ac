"""`publish`: an immutable copy of a store, which any static file server can serve."""

from collections.abc import Sequence

from delensbench.choices import Names, choose
from delensbench.datasets.layout import FIDUCIAL_UNIT, FOOTPRINT_UNIT, unit_parts
from delensbench.datasets.recipe import LAYERS
from delensbench.datasets.skies import split_of
from delensbench.datasets.store import Store, StorePath
from delensbench.datasets.upgrade import missing_tables
from delensbench.errors import StoreError
from delensbench.log import log
from delensbench.storage.archive import (
    MANIFEST,
    METADATA_UNIT,
    Archive,
    Manifest,
    Unit,
    file_record,
    own_names,
)
from delensbench.storage.location import Location, format_size, locate
from delensbench.storage.lock import writer_lock
from delensbench.storage.variable import table_path
from delensbench.storage.zarr_metadata import metadata_files
from delensbench.transfer.card import card_files, croissant_credit
from delensbench.transfer.downloading import copy_units

_UNFINISHED = ".publishing"  # marks a target as ours until its manifest is there


def publish(
    store: StorePath,
    url: StorePath,
    layers: Names = None,
    homepage: str | None = None,
    creators: str | Sequence[str] = (),
    organization: str | None = None,
) -> None:
    """Copy a store, or some of its layers, to a folder or an fsspec URL, with a card and Croissant metadata.

    The manifest is written last, so readers find either nothing or the whole version. Of a sealed
    challenge's test and ood skies, only the observed data and the instrument are copied.

    Parameters
    ----------
    store, url
        The dataset, and the new place for it.
    layers
        By default, all that the store holds. The alm layer is always copied.
    homepage
        The dataset's public web address, which is Croissant's `url`.
    creators, organization
        The people and the organization that made it, which are Croissant's `creator`.
    """
    credit = croissant_credit(homepage, creators, organization)
    source, target = Store.open(store), locate(url)
    release = _release(source, target, choose("layer", layers or LAYERS, LAYERS))
    manifest = release.archive.manifest
    # Of the source, but with only what is released.
    origin = Archive(source.archive.location, manifest.model_copy(update={"published": False}, deep=True))
    if MANIFEST in own_names(target):
        raise _already_published(target)
    new_tables: dict[str, bytes] = {}
    for name, tables in missing_tables(Store(origin), set(release.skies())).items():
        records = {path: file_record([content]) for path, content in tables.items()}
        manifest.units[name] = Unit(files=manifest.units[name].files | records, notes=manifest.units[name].notes)
        new_tables |= tables
    extras = {METADATA_UNIT: metadata_files(release.zarr_groups()), "card": card_files(release, credit)}
    for name, files in extras.items():
        manifest.units[name] = Unit(files={path: file_record([content]) for path, content in files.items()})
    # Only the same release may finish an interrupted one: another could leave files behind that it means to hide.
    plan = file_record([release.archive.manifest.model_dump_json(exclude={"units": {"card"}}).encode()])[1].encode()

    size = sum(unit.size for unit in manifest.units.values())
    log.info("%s: %s to publish to %s", source.recipe.name, format_size(size), target)
    if not _is_resuming(target, plan) and size > target.free_bytes():
        raise StoreError(f"this needs {format_size(size)} and {target} has less free; publish --layers alm")
    with writer_lock(target) as require_lock:
        release.archive.require_lock = require_lock
        _is_resuming(target, plan)
        target.sweep()
        target.write(_UNFINISHED, [plan])
        copy_units(origin, release.archive, list(origin.manifest.units), "Publishing", record=False)
        # Deepest first, so that the root's Zarr metadata appear after all that they describe.
        files = new_tables | extras["card"] | extras[METADATA_UNIT]
        for path in sorted(files, key=lambda path: (path == "zarr.json", -path.count("/"))):
            target.write(path, [files[path]])
        release.archive.save()
        target.remove(_UNFINISHED)
    if lacking := [key for key in ("url", "creator") if key not in credit]:
        log.info(
            "croissant.json has no %s, which Croissant 1.0 requires; --homepage and --creator give them",
            " or ".join(lacking),
        )


def _release(source: Store, target: Location, layers: list[str]) -> Store:
    layout = source.layout.without_truth() if source.recipe.seal else source.layout
    units = {}
    for name, unit in source.archive.manifest.units.items():
        sky, layer, _ = unit_parts(name)
        if name in (FIDUCIAL_UNIT, FOOTPRINT_UNIT) or (sky and layer in ("alm", *layers)):
            paths = list(layout.unit_files(name))
            paths += [table for table in map(table_path, paths) if table in unit.files]
            notes = {} if layout.is_sealed(split_of(sky)) else unit.notes
            units[name] = Unit(files={path: unit.files[path] for path in paths}, notes=notes)
    manifest = Manifest(kind="dataset", header=layout.model_dump(mode="json"), published=True, units=units)
    return Store(Archive(target, manifest))


def _already_published(target: Location) -> StoreError:
    return StoreError(f"{target} already holds a store, and a published version never changes; choose a new path")


def _is_resuming(target: Location, plan: bytes) -> bool:
    """Refuses a target that is neither empty nor this release, interrupted."""
    names = own_names(target)
    if MANIFEST in names:
        raise _already_published(target)
    if names and (_UNFINISHED not in names or target.read(_UNFINISHED, bytes) != plan):
        raise StoreError(f"{target} is not empty; choose a new path")
    return bool(names)
