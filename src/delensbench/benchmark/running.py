"""Running a method on a store's skies, one task for each."""

import json
import time
import traceback
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from delensbench.benchmark.method import Method, Observation, Prediction
from delensbench.benchmark.plausibility import checked_output
from delensbench.benchmark.predictions import MethodRecord, PredictionStore, RunRecord, SkyRun
from delensbench.benchmark.rescale import rescale
from delensbench.choices import Names, SkyChoice
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import DelensbenchError, MethodError, StoreError
from delensbench.hardware import processor_name
from delensbench.log import log
from delensbench.sky.threads import thread_count
from delensbench.storage.archive import METADATA_UNIT, Archive, Manifest, Unit, writing
from delensbench.storage.audit import find_faults
from delensbench.storage.jobs import Job, Task
from delensbench.storage.location import locate

SCORED_SPLITS = ("test", "ood")
_REPEAT_TOLERANCE = 1e-4  # rms, relative: above rounding, below any real change to a method


def scored_skies(store: Store, splits: Names, skies: SkyChoice) -> list[str]:
    """By default the test and ood skies that the store holds; skies given by name may be of any split."""
    by_name = skies is not None and not str(skies).lstrip("-").isdecimal()
    return store.skies(splits or (None if by_name else SCORED_SPLITS), skies)


def observe(store: Store, sky: str) -> Observation:
    recipe = store.recipe
    instrument = store.layout.skies[sky].instrument
    return Observation(
        store.alm(sky, "observed_alm"), recipe.nside, instrument, store.fiducial_spectra(), recipe.rotations
    )


def predict(method: Method, observation: Observation, unbiased: bool, *truth: np.ndarray) -> Prediction:
    """Call a method, and check what it returns as a file of predictions is checked.

    Parameters
    ----------
    method, observation
        The method and what it is given.
    unbiased
        Whether to rescale the output to an unbiased spectrum.
    truth
        For an oracle, the true φ alm.

    Returns
    -------
    Each field's alm (lm,) at the observation's lmax.
    """
    untouched = replace(observation, alm=observation.alm.copy())  # the method may write to its own
    try:
        output = method.function(observation, *truth, **method.settings)
    except DelensbenchError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.filename}, line {frame.lineno}"
        raise MethodError(f"{method.name} raised {type(error).__name__}: {error} ({place})") from error
    prediction = checked_output(output, method, untouched)
    return rescale(prediction, untouched) if unbiased else prediction


@dataclass(frozen=True)
class _Predictor:
    method: Method
    dataset: Store
    unbiased: bool
    earlier: PredictionStore | None  # a run of the same method to rescale, in place of running it again

    def for_sky(self, sky: str) -> "_Predictor":
        return replace(self, dataset=self.dataset.for_sky(sky), earlier=self.earlier and self.earlier.for_sky(sky))

    def __call__(self, sky: str) -> tuple[Prediction, SkyRun]:
        observation = observe(self.dataset, sky)
        if self.earlier:
            plain, run, start = self.earlier.read(sky), self.earlier.sky_run(sky), time.perf_counter()
            prediction = rescale(plain, observation)
            return prediction, run.model_copy(update={"seconds": run.seconds + time.perf_counter() - start})
        truth = [self.dataset.alm(sky, "phi_alm")] if self.method.role == "oracle" else []
        start = time.perf_counter()
        try:
            prediction = predict(self.method, observation, self.unbiased, *truth)
        except MethodError as error:
            raise MethodError(f"{sky}: {error}") from error
        seconds = time.perf_counter() - start
        run = SkyRun(fields=list(prediction), seconds=seconds, threads=thread_count(), hardware=processor_name())
        return prediction, run


def run_method(
    method: Method,
    store: StorePath,
    predictions: StorePath,
    splits: Names = None,
    skies: SkyChoice = None,
    unbiased: bool = False,
    scheduler: str | None = None,
    rescale_from: StorePath | None = None,
) -> None:
    dataset = Store.open(store)
    names = scored_skies(dataset, splits, skies)
    if method.role == "oracle":
        dataset.require_truth(names)
    earlier = None if rescale_from is None else _open_earlier(rescale_from, _describe(method, dataset, False), names)
    predictor = _Predictor(method, dataset, unbiased or earlier is not None, earlier)
    record = _describe(method, dataset, predictor.unbiased)
    header = record.model_dump(mode="json")

    with writing(locate(predictions), Manifest(kind="predictions", header=header)) as archive:
        if not PredictionStore(archive).skies():
            archive.manifest.header = header  # an attempt that finished nothing has nothing to protect
        output = PredictionStore(archive)
        _require_same_run(output, record, "choose a new folder")
        faults = find_faults(archive, [*names, METADATA_UNIT], scheduler)
        kept = [sky for sky in output.skies() if sky not in faults]
        if kept and method.version is None:
            _require_same_output(predictor, output, kept, scheduler)
        todo = [sky for sky in names if sky not in kept]
        log.info("%s: %d of %d skies to run", method.name, len(todo), len(names))
        if not (todo or faults or archive.manifest.pending):
            return
        archive.begin([*todo, METADATA_UNIT])
        tasks = {sky: Task(partial(_run_sky, predictor.for_sky(sky), output.for_sky(sky), sky)) for sky in todo}
        if method.bytes_per_mode is None:
            job = Job("Running", tasks, workers=1)
        else:
            job = Job("Running", tasks, method.bytes_per_mode * dataset.recipe.lmax**2)
        job.run(scheduler, archive.record)
        archive.record_metadata(output.zarr_groups())


def _describe(method: Method, dataset: Store, unbiased: bool) -> RunRecord:
    settings = json.loads(json.dumps(method.settings | ({"rescale": True} if unbiased else {}), default=str))
    described = MethodRecord(name=method.name, role=method.role, version=method.version, settings=settings)
    return RunRecord(identity=dataset.identity, recipe=dataset.recipe, method=described)


def _open_earlier(path: StorePath, record: RunRecord, skies: list[str]) -> PredictionStore:
    earlier = PredictionStore(Archive.open(locate(path), "predictions"))
    _require_same_run(earlier, record, "give a run of this method and settings, made without --rescale")
    if missing := [sky for sky in skies if sky not in earlier.skies()]:
        raise StoreError(f"{earlier} has no prediction of {missing[0]}; finish that run, or choose fewer skies")
    return earlier


def _require_same_run(output: PredictionStore, record: RunRecord, remedy: str) -> None:
    if output.record.identity != record.identity:
        raise StoreError(f"{output} holds predictions for another dataset; {remedy}")
    if output.record.method != record.method:
        raise StoreError(f"{output} holds predictions of {output.record.method!r}, not of {record.method!r}; {remedy}")


def _require_same_output(
    predictor: _Predictor, output: PredictionStore, kept: list[str], scheduler: str | None
) -> None:
    """Edited code or new weights must not be mixed with, or mistaken for, an earlier run."""
    dataset, name = predictor.dataset, predictor.method.name
    sky = next((sky for sky in kept if dataset.holds(sky)), None)
    if sky is None:
        raise StoreError(f"{output} holds only skies that {dataset} lacks; choose a new folder")
    if predictor.earlier and sky not in predictor.earlier.skies():
        predictor = replace(predictor, earlier=None)
    log.info("Repeating %s, to see that %s has not changed", sky, name)
    task = Task(partial(_repeats, predictor.for_sky(sky), output.for_sky(sky), sky))
    if not Job("Repeating", {sky: task}).run(scheduler)[sky]:
        raise StoreError(
            f"{name} no longer gives the {sky} that {output} holds: it has changed, or is random and "
            "not seeded. Choose a new folder, or delete that one"
        )


def _repeats(predictor: _Predictor, output: PredictionStore, sky: str) -> bool:
    new, old = predictor(sky)[0], output.read(sky)
    return new.keys() == old.keys() and all(
        np.linalg.norm(new[field] - old[field]) <= _REPEAT_TOLERANCE * np.linalg.norm(old[field]) for field in new
    )


def _run_sky(predictor: _Predictor, output: PredictionStore, sky: str) -> dict[str, Unit]:
    return output.write(sky, *predictor(sky))
