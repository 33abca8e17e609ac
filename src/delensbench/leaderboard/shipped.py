"""What the leaderboard knows of the shipped datasets, beyond what their entries record."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from delensbench.benchmark.metrics import bin_spectrum
from delensbench.datasets.recipe import Recipe, load_recipe, shipped_recipes
from delensbench.datasets.skies import describe_sky
from delensbench.datasets.theory import theory_spectra
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.spectra import Spectra

DATASET_ORDER = ("lite", "survey-lite", "paper", "survey-deep")


@cache
def recipes_by_identity() -> dict[str, Recipe]:
    """Read the shipped recipes, once.

    Returns
    -------
    Each recipe by its identity. A name would not do, since anyone's recipe may have the same.
    """
    return {recipe.identity: recipe for recipe in map(load_recipe, shipped_recipes())}


def lensed_curves(spectra: Sequence[Spectra], lmax: int) -> dict[str, list[float]]:
    """The lensed spectra that theory expects of some skies.

    Parameters
    ----------
    spectra
        Each sky's theory spectra.
    lmax
        The dataset's band limit.

    Returns
    -------
    For T, E and B, the mean D_ℓ (bin,) in μK², in the bins of an entry's spectra.
    """
    mean = np.mean([one.lensed[:3, : lmax + 1] for one in spectra], axis=0)
    return {field: bin_spectrum(spectrum).tolist() for field, spectrum in zip(FIELDS, mean)}


@cache
def shipped_lensed_curves(identity: str) -> dict[str, list[float]]:
    """The lensed spectra for an entry that does not hold them.

    Parameters
    ----------
    identity
        A dataset's.

    Returns
    -------
    The `lensed_curves` of its test skies. Empty if it is not a shipped dataset.
    """
    recipe = recipes_by_identity().get(identity)
    if recipe is None:
        return {}
    cosmologies = [describe_sky(recipe, sky).true_cosmology for sky in recipe.sky_names("test")]
    return lensed_curves([theory_spectra(cosmology, recipe.lmax_drawn) for cosmology in cosmologies], recipe.lmax)
