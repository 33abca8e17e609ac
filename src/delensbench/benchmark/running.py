"""Running a method on a store's skies, one task for each."""

import json
import platform
import time
import traceback
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path

import numpy as np

from delensbench.benchmark.maps import Conventions, make_maps, name_rows
from delensbench.benchmark.method import Method, Observation, Prediction
from delensbench.benchmark.plausibility import checked_alm
from delensbench.benchmark.predictions import MethodRecord, PredictionStore, RunRecord, SkyRun
from delensbench.benchmark.rescale import rescale
from delensbench.datasets.generation import Names, SkyChoice
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import DelensbenchError, InputError, MethodError, StoreError
from delensbench.sky.threads import thread_count
from delensbench.storage.archive import METADATA_UNIT, Manifest, Unit, writing
from delensbench.storage.audit import find_faults
from delensbench.storage.jobs import Job, Task, log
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
    """Call a method and check what it returns."""
    observed = observation.alm.copy()  # the method may write to its own
    try:
        output = method.function(observation, *truth, **method.settings)
    except DelensbenchError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.filename}, line {frame.lineno}"
        raise MethodError(f"{method.name} raised {type(error).__name__}: {error} ({place})") from error
    try:
        if output is None:
            raise InputError("it returned nothing")
        columns = dict(output) if isinstance(output, Mapping) else name_rows(np.asanyarray(output), None)
        prediction = checked_alm(make_maps(columns, Conventions()), observed, observation.nside, True)
    except ValueError as error:
        cause = str(error).split(" (--")[0]
        raise MethodError(
            f"{method.name} must return T, E and B as NESTED maps or alm, or a dict of some of them, but {cause}"
        ) from None
    if unbiased:
        return rescale(
            prediction, Observation(observed, observation.nside, observation.instrument, observation.spectra)
        )
    return prediction


def run_method(
    method: Method,
    store: StorePath,
    predictions: StorePath,
    splits: Names = None,
    skies: SkyChoice = None,
    unbiased: bool = False,
    scheduler: str | None = None,
) -> None:
    dataset = Store.open(store)
    names = scored_skies(dataset, splits, skies)
    if method.role == "oracle":
        dataset.require_truth(names)
    settings = json.loads(json.dumps(method.settings | ({"rescale": True} if unbiased else {}), default=str))
    described = MethodRecord(name=method.name, role=method.role, version=method.version, settings=settings)
    record = RunRecord(identity=dataset.identity, recipe=dataset.recipe, method=described)
    header = record.model_dump(mode="json")

    with writing(locate(predictions), Manifest(kind="predictions", header=header)) as archive:
        if not PredictionStore(archive).skies():
            archive.manifest.header = header  # an attempt that finished nothing has nothing to protect
        output = PredictionStore(archive)
        _require_same_run(output, record)
        faults = find_faults(archive, [*names, METADATA_UNIT], scheduler)
        kept = [sky for sky in output.skies() if sky not in faults]
        if kept and method.version is None:
            _require_same_output(method, dataset, output, kept, unbiased, scheduler)
        todo = [sky for sky in names if sky not in kept]
        log.info("%s: %d of %d skies to run", method.name, len(todo), len(names))
        if not (todo or faults or archive.manifest.pending):
            return
        archive.begin([*todo, METADATA_UNIT])
        tasks = {
            sky: Task(partial(_run_sky, method, dataset.for_sky(sky), output.for_sky(sky), sky, unbiased))
            for sky in todo
        }
        if method.bytes_per_mode is None:
            job = Job("Running", tasks, workers=1)
        else:
            job = Job("Running", tasks, method.bytes_per_mode * dataset.recipe.lmax**2)
        job.run(scheduler, archive.record)
        archive.record_metadata(output.zarr_groups())


def _require_same_run(output: PredictionStore, record: RunRecord) -> None:
    if output.record.identity != record.identity:
        raise StoreError(f"{output} holds predictions for another dataset; choose a new folder")
    if output.record.method != record.method:
        raise StoreError(
            f"{output} holds predictions of {output.record.method!r}, not of {record.method!r}; choose a new folder"
        )


def _require_same_output(
    method: Method,
    dataset: Store,
    output: PredictionStore,
    kept: list[str],
    unbiased: bool,
    scheduler: str | None,
) -> None:
    """Edited code or new weights must not be mixed with, or mistaken for, an earlier run."""
    sky = next((name for name in kept if dataset.holds(name)), None)
    if sky is None:
        raise StoreError(f"{output} holds only skies that {dataset} lacks; choose a new folder")
    log.info("Repeating %s, to see that %s has not changed", sky, method.name)
    task = Task(partial(_repeats, method, dataset.for_sky(sky), output.for_sky(sky), sky, unbiased))
    if not Job("Repeating", {sky: task}).run(scheduler)[sky]:
        raise StoreError(
            f"{method.name} no longer gives the {sky} that {output} holds: it has changed, or is random and "
            "not seeded. Choose a new folder, or delete that one"
        )


def _repeats(method: Method, dataset: Store, output: PredictionStore, sky: str, unbiased: bool) -> bool:
    new, old = _predict_sky(method, dataset, sky, unbiased)[0], output.read(sky)
    return new.keys() == old.keys() and all(
        np.linalg.norm(new[field] - old[field]) <= _REPEAT_TOLERANCE * np.linalg.norm(old[field]) for field in new
    )


def _predict_sky(method: Method, dataset: Store, sky: str, unbiased: bool) -> tuple[Prediction, float]:
    observation = observe(dataset, sky)
    truth = [dataset.alm(sky, "phi_alm")] if method.role == "oracle" else []
    start = time.perf_counter()
    try:
        return predict(method, observation, unbiased, *truth), time.perf_counter() - start
    except MethodError as error:
        raise MethodError(f"{sky}: {error}") from error


def _run_sky(method: Method, dataset: Store, output: PredictionStore, sky: str, unbiased: bool) -> dict[str, Unit]:
    prediction, seconds = _predict_sky(method, dataset, sky, unbiased)
    run = SkyRun(fields=list(prediction), seconds=seconds, threads=thread_count(), hardware=processor_name())
    return output.write(sky, prediction, run)


@cache
def processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor() or platform.machine()
