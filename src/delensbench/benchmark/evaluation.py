"""`evaluate` and `check_predictions`, one task for each sky."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from delensbench.benchmark.completion import completed, is_phi_alone
from delensbench.benchmark.metrics import EVALUATOR_VERSION, bin_centres, score_sky
from delensbench.benchmark.running import scored_skies
from delensbench.benchmark.scores import Absent, Score, Summary, Word, summarize
from delensbench.benchmark.sources import Source, checksum, open_predictions
from delensbench.benchmark.truth import SkyScores, Truth
from delensbench.choices import Names, SkyChoice
from delensbench.datasets.recipe import Recipe
from delensbench.datasets.skies import split_of
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError, StoreError
from delensbench.formats.conventions import Conventions
from delensbench.settings import Settings
from delensbench.storage.jobs import Job, Task
from delensbench.storage.outputs import OutputFile

_BYTES_PER_PIXEL = 50  # a task's peak memory


class DatasetRecord(Settings):
    name: str = Field(max_length=60)
    identity: str = Field(pattern="^[0-9a-f]{16}$")
    nside: int
    lmax: int
    sealed: bool
    survey: bool = False  # a cut sky, whose B scores are of the lensing template
    test_skies: int = Field(ge=0, le=1000)  # in the recipe
    ood_skies: int = Field(ge=0, le=1000)


def describe_dataset(recipe: Recipe) -> DatasetRecord:
    return DatasetRecord(
        name=recipe.name,
        identity=recipe.identity,
        nside=recipe.nside,
        lmax=recipe.lmax,
        sealed=recipe.seal is not None,
        survey=recipe.survey is not None,
        test_skies=recipe.skies.test,
        ood_skies=recipe.skies.ood,
    )


class BinnedSpectra(Settings):
    """D_ℓ in μK², averaged over the skies of the first split scored."""

    split: Word
    ell: list[float]
    values: dict[Word, dict[Word, list[float]]]  # by field, then "truth", "prediction" or "error"


class Evaluation(Settings):
    """The scores of one set of predictions, as `evaluate` returns them.

    Attributes
    ----------
    dataset
        The dataset's name, identity, nside and lmax, and whether it is sealed or a survey.
    evaluator_version
        Scores of different versions cannot be compared.
    summary
        A row for each metric and field, of each split and of each ood shift: `mean`, its standard `error`, and the
        number of `skies`.
    scores
        Each sky's values, as rows of `split`, `sky`, `metric`, `field` and `value`.
    absent
        The metrics that are undefined for a sky, each with its `reason`.
    shifts
        The name of each ood sky's shift.
    checksums
        By sky, the SHA-256 of the alm that were scored.
    spectra
        The binned D_ℓ of the truth, the prediction and the error, in μK².
    from_phi_alone
        Whether the method gave only φ, and the reference solver found the rest.
    """

    dataset: DatasetRecord
    evaluator_version: int
    summary: list[Summary]
    scores: list[Score]
    absent: list[Absent]
    shifts: dict[Word, Word]
    checksums: dict[Word, Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]
    spectra: BinnedSpectra
    from_phi_alone: bool = False

    def find(self, metric: str, field: str, split: str = "test", shift: str | None = None) -> Summary | None:
        """One row of `summary`.

        Parameters
        ----------
        metric
            Such as "a_lens", "residual", "ssim" or "correlation_40_100".
        field
            "T", "E", "B" or "phi".
        split
            The split whose skies are averaged.
        shift
            With the split "ood", the name of one shift. By default, all of the split's skies count.

        Returns
        -------
        The row, with its `mean`, standard `error` and number of `skies`; or None if it was not scored.
        """
        key = (metric, field, split, shift)
        return next((row for row in self.summary if (row.metric, row.field, row.split, row.shift) == key), None)

    def mean(self, metric: str, field: str, split: str = "test", shift: str | None = None) -> float:
        """A metric's mean over skies.

        Parameters
        ----------
        metric, field, split, shift
            As for `find`.

        Returns
        -------
        The mean. PSNR is in dB, and the other metrics have no unit.

        Raises
        ------
        InputError
            If it was not scored.
        """
        row = self.find(metric, field, split, shift)
        if row is None:
            raise InputError(f"there is no {metric} of {field} for {shift or split}")
        return row.mean

    def write_json(self, path: str | Path, overwrite: bool = False) -> None:
        """Save every score.

        Parameters
        ----------
        path
            A new file, or one that holds earlier scores.
        overwrite
            Replace a file of any other kind too.
        """
        scores_file(path, overwrite).write(self.model_dump_json(indent=1).encode() + b"\n")


def scores_file(path: str | Path, overwrite: bool) -> OutputFile:
    """The file that `Evaluation.write_json` writes."""

    def holds_scores(content: bytes) -> bool:
        try:
            return {"evaluator_version", "summary", "scores"} <= json.loads(content).keys()
        except (ValueError, AttributeError, RecursionError):
            return False

    return OutputFile(path, holds_scores, overwrite)


@dataclass
class _SkyResult:
    fields: list[str]
    checksum: str
    scores: SkyScores
    from_phi_alone: bool


def evaluate(
    store: StorePath,
    predictions: StorePath,
    splits: Names = None,
    skies: SkyChoice = None,
    conventions: Conventions | None = None,
    scheduler: str | None = None,
) -> Evaluation:
    """Score predictions against the truth.

    Parameters
    ----------
    store
        The dataset: a folder or a URL.
    predictions
        A store that `run` or xarray wrote, or a folder with a FITS or .npy file for each sky.
    splits, skies
        By default, the test and ood skies that the store holds. `skies` is a number (the first N of each split) or
        names.
    conventions
        What the files' headers lack or have wrong.
    scheduler
        The address of a dask cluster. By default, the work is done on this machine.

    Returns
    -------
    Every sky's scores, and their means with standard errors.
    """
    dataset = Store.open(store)
    names = scored_skies(dataset, splits, skies)
    dataset.require_truth(names)
    source = open_predictions(predictions, dataset, conventions or Conventions())
    if problem := _missing(source, names):
        raise InputError(problem)
    tasks = {sky: Task(partial(_score, dataset.for_sky(sky), source.for_sky(sky), sky)) for sky in names}
    results: dict[str, _SkyResult] = _job("Scoring", tasks, dataset).run(scheduler)
    if problem := _mixed_fields(source, {sky: result.fields for sky, result in results.items()}):
        raise InputError(problem)
    return _collect(dataset, results)


def check_predictions(
    store: StorePath,
    predictions: StorePath,
    splits: Names = None,
    skies: SkyChoice = None,
    conventions: Conventions | None = None,
    scheduler: str | None = None,
) -> list[str]:
    """Find what would stop `evaluate`. This needs no truth, so it works on a sealed challenge.

    Parameters
    ----------
    store, predictions, splits, skies, conventions, scheduler
        As for `evaluate`.

    Returns
    -------
    A sentence for each problem. The list is empty if there is none.
    """
    dataset = Store.open(store)
    names = scored_skies(dataset, splits, skies)
    try:
        source = open_predictions(predictions, dataset, conventions or Conventions())
        present = set(source.skies())
    except (InputError, StoreError) as error:
        return [str(error)]
    tasks = {
        sky: Task(partial(_check, dataset.for_sky(sky), source.for_sky(sky), sky)) for sky in names if sky in present
    }
    results = _job("Checking", tasks, dataset).run(scheduler)
    fields = {sky: result for sky, result in results.items() if isinstance(result, list)}
    errors = [result for result in results.values() if isinstance(result, str)]
    return [problem for problem in (_missing(source, names), *errors, _mixed_fields(source, fields)) if problem]


def load_truth(dataset: Store, sky: str) -> Truth:
    recipe, instrument = dataset.recipe, dataset.layout.skies[sky].instrument
    return Truth(
        dataset.sky(sky),
        recipe.nside,
        instrument,
        dataset.spectra(sky),
        dataset.fiducial_spectra(),
        recipe.fiducial.r,
        dataset.footprint,
    )


def _job(title: str, tasks: dict[str, Task], dataset: Store) -> Job:
    return Job(title, tasks, _BYTES_PER_PIXEL * 12 * dataset.recipe.nside**2)


def _missing(source: Source, names: list[str]) -> str | None:
    present = set(source.skies())
    missing = [sky for sky in names if sky not in present]
    if not missing:
        return None
    listed = ", ".join(missing[:6]) + (f" and {len(missing) - 6} more" if len(missing) > 6 else "")
    return (
        f"{source} has no prediction of {listed}. Add them (as files, {missing[0]}.fits or {missing[0]}.npy), "
        "or choose the skies to score with --splits and --skies"
    )


def _mixed_fields(source: Source, fields: dict[str, list[str]]) -> str | None:
    examples = {", ".join(names): sky for sky, names in fields.items()}
    if len(examples) < 2:
        return None
    described = "; ".join(f"{sky} has {names}" for names, sky in examples.items())
    return f"{source}: every sky must have the same fields, but {described}"


def _check(dataset: Store, source: Source, sky: str) -> list[str] | str:
    observation = dataset.observation(sky)
    try:
        return list(source.read(sky, observation))
    except (InputError, StoreError) as error:
        return str(error)


def _score(dataset: Store, source: Source, sky: str) -> _SkyResult:
    observation = dataset.observation(sky)
    given = source.read(sky, observation)
    scores = score_sky(completed(given, observation), load_truth(dataset, sky))
    return _SkyResult(list(given), checksum(given), scores, is_phi_alone(given) or source.was_completed(sky))


def _collect(dataset: Store, results: dict[str, _SkyResult]) -> Evaluation:
    scores, absent = [], []
    for sky, result in results.items():
        for (metric, field), value in result.scores.values.items():
            scores.append(Score(split=split_of(sky), sky=sky, metric=metric, field=field, value=value))
        for (metric, field), reason in result.scores.absent.items():
            absent.append(Absent(split=split_of(sky), sky=sky, metric=metric, field=field, reason=reason))
    shifts = {sky: shift for sky in results if (shift := dataset.layout.skies[sky].shift)}
    recipe = dataset.recipe
    return Evaluation(
        dataset=describe_dataset(recipe),
        evaluator_version=EVALUATOR_VERSION,
        summary=summarize(scores, shifts),
        scores=scores,
        absent=absent,
        shifts=shifts,
        checksums={sky: result.checksum for sky, result in results.items()},
        spectra=_mean_spectra(results, recipe.lmax),
        from_phi_alone=any(result.from_phi_alone for result in results.values()),
    )


def _mean_spectra(results: dict[str, _SkyResult], lmax: int) -> BinnedSpectra:
    split = split_of(next(iter(results)))
    spectra = [result.scores.spectra for sky, result in results.items() if split_of(sky) == split]
    values: dict[str, dict[str, list[float]]] = {}
    for field, kinds in spectra[0].items():
        values[field] = {}
        for kind in kinds:
            of_each_sky = [one_sky[field][kind] for one_sky in spectra]
            values[field][kind] = np.mean(of_each_sky, axis=0).tolist()
    return BinnedSpectra(split=split, ell=bin_centres(lmax).tolist(), values=values)
