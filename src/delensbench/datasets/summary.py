"""`info`: what a store holds, from its manifest alone."""

from dataclasses import dataclass

from delensbench.datasets.recipe import SPLITS, Recipe
from delensbench.datasets.store import Store, StorePath


@dataclass(frozen=True)
class SplitInfo:
    skies_in_recipe: int
    skies: list[str]  # those whose alm are held
    skies_with_maps: int
    patch_sets: int  # one for each rotation of each sky
    sealed: bool
    size: int  # bytes


@dataclass(frozen=True)
class StoreInfo:
    location: str
    recipe: Recipe
    identity: str
    format_version: int
    libraries: dict[str, str]
    splits: dict[str, SplitInfo]
    pending: list[str]  # not empty if the store is unfinished
    training_rms: dict[str, list[float]] | None


def info(store: StorePath) -> StoreInfo:
    """Describe a dataset store, finished or not."""
    found = Store.open(store, allow_unfinished=True)
    manifest, recipe = found.archive.manifest, found.recipe
    splits = {}
    for split in SPLITS:
        names = recipe.sky_names(split)
        splits[split] = SplitInfo(
            skies_in_recipe=len(names),
            skies=[name for name in names if found.holds(name)],
            skies_with_maps=sum(found.holds(name, "maps") for name in names),
            patch_sets=sum(found.holds(name, "patches", k) for name in names for k in range(len(recipe.rotations))),
            sealed=found.layout.is_sealed(split),
            size=sum(unit.size for name, unit in manifest.units.items() if name.startswith(f"{split}-")),
        )
    return StoreInfo(
        location=str(found),
        recipe=recipe,
        identity=found.identity,
        format_version=manifest.format_version,
        libraries=found.layout.libraries,
        splits=splits,
        pending=manifest.pending,
        training_rms=found.training_statistics,
    )
