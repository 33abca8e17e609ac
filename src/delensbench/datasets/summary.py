"""`info`: what a store holds, from its manifest alone."""

from dataclasses import dataclass

from delensbench.datasets.layout import Layout
from delensbench.datasets.recipe import SPLITS, Recipe
from delensbench.datasets.store import Store, StorePath
from delensbench.sky.simulation import B_LMIN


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
    """What a store holds, as `info` returns it.

    Attributes
    ----------
    location
        Its folder or URL, without any credentials.
    recipe
        The whole dataset's recipe, of which the store may hold a part.
    identity
        The dataset's hash.
    coverage
        The footprint, 1/f noise and foregrounds, in words.
    format_version
        The version of the store's layout.
    libraries
        The versions of the libraries that it was begun with, by name.
    splits
        For each split: `skies_in_recipe`, the names of the `skies` held, the counts `skies_with_maps` and `patch_sets`
        (one for each rotation of each sky), whether it is `sealed`, and its `size` in bytes.
    pending
        The parts that were begun and not finished. It is empty for a finished store.
    training_rms
        The rms of T, E and B over the training skies held, in μK, under "observed" and "unlensed". None without them.
    """

    location: str
    recipe: Recipe
    identity: str
    coverage: str
    format_version: int
    libraries: dict[str, str]
    splits: dict[str, SplitInfo]
    pending: list[str]
    training_rms: dict[str, list[float]] | None


def describe_coverage(layout: Layout) -> str:
    survey, footprint = layout.recipe.survey, layout.footprint
    if not (survey and footprint):
        return "The full sky, with no foregrounds."
    return (
        f"A survey of {footprint.cells / (12 * layout.recipe.nside**2):.1%} of the sky at uneven depth, with 1/f knees "
        f"at ℓ = {survey.knee_t:g} (T) and {survey.knee_p:g} (polarization), dust of {survey.dust:g} μK² and sources "
        f"of {survey.sources:g} μK². B at ℓ < {B_LMIN} is withheld."
    )


def info(store: StorePath) -> StoreInfo:
    """Describe a dataset store, finished or not, from its manifest alone.

    Parameters
    ----------
    store
        A folder or a URL.

    Returns
    -------
    Its recipe, and what it holds of each split.
    """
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
        coverage=describe_coverage(found.layout),
        format_version=manifest.format_version,
        libraries=found.layout.libraries,
        splits=splits,
        pending=manifest.pending,
        training_rms=found.training_statistics,
    )
