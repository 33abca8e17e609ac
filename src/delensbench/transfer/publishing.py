"""`publish`: an immutable copy of a store, which any static file server can serve."""

from delensbench.choices import Names, choose
from delensbench.datasets.layout import FIDUCIAL_UNIT, unit_parts
from delensbench.datasets.recipe import LAYERS
from delensbench.datasets.store import Store, StorePath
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
from delensbench.storage.zarr_metadata import metadata_files
from delensbench.transfer.card import card_files
from delensbench.transfer.downloading import copy_units

_UNFINISHED = ".publishing"  # marks a target as ours until its manifest is there


def publish(store: StorePath, url: StorePath, layers: Names = None) -> None:
    """Copy a store, or some of its layers, to a folder or an fsspec URL, with a card and Croissant metadata.

    The manifest is written last, so readers find either nothing or the whole version. Of a sealed
    challenge's test and ood skies, only the observed data and the instrument are copied.
    """
    source, target = Store.open(store), locate(url)
    release = _release(source, target, choose("layer", layers or LAYERS, LAYERS))
    manifest = release.archive.manifest
    data_units = list(manifest.units)
    extras = {METADATA_UNIT: metadata_files(release.zarr_groups()), "card": card_files(release)}
    for name, files in extras.items():
        manifest.units[name] = Unit(files={path: file_record([content]) for path, content in files.items()})
    # Only the same release may finish an interrupted one: another could leave files behind that it means to hide.
    plan = file_record([release.archive.manifest.model_dump_json(exclude={"units": {"card"}}).encode()])[1].encode()

    size = sum(unit.size for unit in manifest.units.values())
    log.info("%s: %s to publish to %s", source.recipe.name, format_size(size), target)
    if not _is_resuming(target, plan) and size > target.free_bytes():
        raise StoreError(f"this needs {format_size(size)} and {target} has less free; publish --layers alm")
    with writer_lock(target):
        _is_resuming(target, plan)
        target.sweep()
        target.write(_UNFINISHED, [plan])
        origin = Archive(source.archive.location, manifest.model_copy(update={"published": False}))
        copy_units(origin, release.archive, data_units, "Publishing", record=False)
        # Deepest first, so that the root's Zarr metadata appear after all that they describe.
        files = extras["card"] | extras[METADATA_UNIT]
        for path in sorted(files, key=lambda path: (path == "zarr.json", -path.count("/"))):
            target.write(path, [files[path]])
        release.archive.save()
        target.remove(_UNFINISHED)


def _release(source: Store, target: Location, layers: list[str]) -> Store:
    layout = source.layout.without_truth() if source.recipe.seal else source.layout
    units = {}
    for name, unit in source.archive.manifest.units.items():
        sky, layer, _ = unit_parts(name)
        if name == FIDUCIAL_UNIT or (sky and layer in ("alm", *layers)):
            units[name] = Unit(files={path: unit.files[path] for path in layout.unit_files(name)}, notes=unit.notes)
    manifest = Manifest(kind="dataset", header=layout.model_dump(mode="json"), published=True, units=units)
    return Store(Archive(target, manifest))


def _is_resuming(target: Location, plan: bytes) -> bool:
    """Refuses a target that is neither empty nor this release, interrupted."""
    names = own_names(target)
    if MANIFEST in names:
        raise StoreError(f"{target} already holds a store, and a published version never changes; choose a new path")
    if names and (_UNFINISHED not in names or target.read(_UNFINISHED, bytes) != plan):
        raise StoreError(f"{target} is not empty; choose a new path")
    return bool(names)
