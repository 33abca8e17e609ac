"""The site's plain words for the datasets and their shifts."""

from delensbench.benchmark.evaluation import DatasetRecord
from delensbench.leaderboard.shipped import recipes_by_identity

_DATASETS = {
    "lite": "The whole sky with even noise, small enough for a laptop. Start here.",
    "survey-lite": "A ground-based survey at the resolution of lite: a tenth of the sky, with holes, uneven noise, "
    "an atmosphere, dust and point sources.",
    "paper": "The skies and instrument of lite at four times the resolution, as in Ni, Li and Zhang, arXiv:2310.07358.",
    "survey-deep": "A deep survey of 3% of the sky, close to the CMB-S4 South Pole survey of Belkner et al. 2024, "
    "arXiv:2310.06729.",
    "demo": "Five skies like those of lite: enough to try every command, and too few to rank by.",
}
SHIFTS = {
    "no-tensors": "There are no primordial gravitational waves, so the true B is zero",
    "high-r": "The primordial gravitational waves, and so the true B, are stronger than in training",
    "high-As": "The primordial fluctuations are stronger, and so is the lensing",
    "low-ns": "The primordial fluctuations are weaker on small scales",
    "high-w": "Dark energy differs, which moves the spectra's peaks and changes the lensing",
    "more-lensing": "The lensing is stronger",
    "more-noise": "The instrument is noisier",
    "wider-beam": "The instrument blurs more",
    "brighter-dust": "The Galaxy's dust is brighter",
    "higher-knee": "The atmosphere's noise reaches smaller scales",
    "brighter-sources": "The point sources are brighter",
}
_SETTINGS = {
    "lensing_amplitude": "the power of φ × {:g}",
    "noise_factor": "noise × {:g}",
    "beam_fwhm": "a beam of {:g}′",
    "dust_factor": "dust power × {:g}",
    "sources_factor": "source power × {:g}",
    "knee_factor": "knee multipoles × {:g}",
}


def explain_dataset(dataset: DatasetRecord) -> str:
    """Say what a dataset is.

    Parameters
    ----------
    dataset
        As its entries record it.

    Returns
    -------
    A sentence or two. Of a dataset that is not shipped, little is known.
    """
    recipe = recipes_by_identity().get(dataset.identity)
    if recipe and recipe.name in _DATASETS:
        return _DATASETS[recipe.name]
    kind = "A sealed challenge, whose truth only its organiser holds" if dataset.sealed else "A recipe of its own"
    return f"{kind}, on {'part of the' if dataset.survey else 'the whole'} sky."


def explain_shift(name: str, dataset: DatasetRecord) -> str:
    """Say how the skies of a shift differ from those of training.

    Parameters
    ----------
    name
        The shift's.
    dataset
        The dataset that has it.

    Returns
    -------
    A sentence, with the shift's numbers if the dataset is shipped.
    """
    meaning = SHIFTS.get(name, "The dataset's recipe defines this shift")
    recipe = recipes_by_identity().get(dataset.identity)
    shift = next((shift for shift in recipe.shifts if shift.name == name), None) if recipe else None
    if shift is None:
        return f"{meaning}."
    settings = shift.model_dump(exclude={"name"}, exclude_none=True)
    numbers = [_SETTINGS.get(key, key + " = {:g}").format(value) for key, value in settings.items()]
    return f"{meaning} ({', '.join(numbers)})."
