"""Running a method on a store's skies, one task for each."""

import time
import traceback
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from delensbench.benchmark.completion import completed, is_phi_alone, solver_digest
from delensbench.benchmark.digest import digests_while_running
from delensbench.benchmark.method import Method
from delensbench.benchmark.plausibility import checked_output
from delensbench.benchmark.predictions import PredictionStore, RunRecord, SkyRun
from delensbench.benchmark.provenance import as_rescaled, describe_run, difference
from delensbench.benchmark.rescale import rescale
from delensbench.choices import Names, SkyChoice, are_named
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import DelensbenchError, MethodError, StoreError
from delensbench.hardware import processor_name
from delensbench.log import log
from delensbench.sky.observation import Observation, Prediction
from delensbench.sky.threads import thread_count
from delensbench.storage.archive import METADATA_UNIT, Archive, Manifest, Unit, writing
from delensbench.storage.audit import find_faults
from delensbench.storage.jobs import Job, Task, require_memory
from delensbench.storage.location import Location, locate

SCORED_SPLITS = ("test", "ood")
_REPEAT_TOLERANCE = 3e-3  # rms, relative. A GPU's TF32 keeps ten bits, and it sums in no fixed order.


def scored_skies(store: Store, splits: Names, skies: SkyChoice) -> list[str]:
    """By default the test and ood skies that the store holds; skies given by name may be of any split."""
    return store.skies(splits or (None if are_named(skies) else SCORED_SPLITS), skies)


def predict(method: Method, observation: Observation, unbiased: bool, *truth: np.ndarray) -> tuple[Prediction, bool]:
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
    Each field's alm (lm,) at the observation's lmax; and whether the method gave φ alone, and the reference
    solver the rest.
    """
    pixels = None if observation.pixels is None else observation.pixels.copy()
    untouched = replace(observation, alm=observation.alm.copy(), pixels=pixels)  # the method may write to its own
    try:
        output = method.function(observation, *truth, **method.settings)
    except DelensbenchError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{frame.filename}, line {frame.lineno}"
        raise MethodError(f"{method.name} raised {type(error).__name__}: {error} ({place})") from error
    own = checked_output(output, method, untouched)
    prediction = completed(own, untouched)
    return rescale(prediction, untouched) if unbiased else prediction, is_phi_alone(own)


@dataclass(frozen=True)
class _Predictor:
    method: Method
    dataset: Store
    unbiased: bool
    earlier: PredictionStore | None  # a run of the same method to rescale, in place of running it again

    def for_sky(self, sky: str) -> "_Predictor":
        return replace(self, dataset=self.dataset.for_sky(sky), earlier=self.earlier and self.earlier.for_sky(sky))

    def __call__(self, sky: str) -> tuple[Prediction, SkyRun]:
        observation = self.dataset.observation(sky)
        if self.earlier:
            plain, run, start = self.earlier.read(sky), self.earlier.sky_run(sky), time.perf_counter()
            prediction = rescale(plain, observation)
            return prediction, run.model_copy(update={"seconds": run.seconds + time.perf_counter() - start})
        truth = [self.dataset.alm(sky, "phi_alm")] if self.method.role == "oracle" else []
        start = time.perf_counter()
        try:
            prediction, was_completed = predict(self.method, observation, self.unbiased, *truth)
        except MethodError as error:
            raise MethodError(f"{sky}: {error}") from error
        seconds = time.perf_counter() - start
        run = SkyRun(fields=list(prediction), seconds=seconds, threads=thread_count(), hardware=processor_name())
        run.completed_by = solver_digest() if was_completed else None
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
    replace_other: bool = False,
) -> None:
    dataset = Store.open(store)
    names = scored_skies(dataset, splits, skies)
    if method.role == "oracle":
        dataset.require_truth(names)
    if scheduler is None and (memory := method.peak_memory(dataset.recipe.lmax, dataset.footprint)):
        require_memory(memory)  # before any predictions are discarded; a cluster's workers answer for themselves
    with digests_while_running(method) as digests:
        record = describe_run(method, digests, dataset.recipe)
        predictor = _Predictor(method, dataset, unbiased, None)
        if rescale_from is not None:
            earlier = _open_earlier(rescale_from, locate(predictions), record, names)
            if not method.is_self_contained:
                _require_same_output(predictor, earlier, names, scheduler)
            predictor = _Predictor(method, dataset, True, earlier)
        if predictor.unbiased:
            record = as_rescaled(record)
        header = record.model_dump(mode="json")
        with writing(locate(predictions), Manifest(kind="predictions", header=header)) as archive:
            held = PredictionStore(archive)
            # An attempt that finished nothing has nothing to protect.
            if not held.skies() or (replace_other and difference(held.record, record)):
                _start_again(archive, header)
            elif problem := difference(held.record, record):
                raise StoreError(f"{held} {problem}; choose a new folder, or pass --replace to discard them")
            _fill(predictor, PredictionStore(archive), names, scheduler, replace_other)


def _start_again(archive: Archive, header: dict[str, Any]) -> None:
    discarded = [path for unit in archive.manifest.units.values() for path in unit.files]
    archive.manifest.header, archive.manifest.units = header, {}
    archive.begin([METADATA_UNIT])
    for path in discarded:
        archive.location.remove(path)


def _fill(
    predictor: _Predictor, output: PredictionStore, names: list[str], scheduler: str | None, replace_other: bool
) -> None:
    method, archive = predictor.method, output.archive
    faults = find_faults(archive, [*names, METADATA_UNIT], scheduler)
    kept = [sky for sky in output.skies() if sky not in faults and not _has_old_solver(output, sky)]
    if kept and not method.is_self_contained:
        try:
            _require_same_output(replace(predictor, earlier=None), output, kept, scheduler)
        except _ChangedError:
            if not replace_other:
                raise
            _start_again(archive, archive.manifest.header)
            kept = []
    todo = [sky for sky in names if sky not in kept]
    log.info("%s: %d of %d skies to run", method.name, len(todo), len(names))
    if not (todo or faults or archive.manifest.pending):
        return
    archive.begin([*todo, METADATA_UNIT])
    tasks = {sky: Task(partial(_run_sky, predictor.for_sky(sky), output.for_sky(sky), sky)) for sky in todo}
    memory = method.peak_memory(predictor.dataset.recipe.lmax, predictor.dataset.footprint)
    Job("Running", tasks, memory, workers=None if memory else 1).run(scheduler, archive.record)
    archive.record_metadata(output.zarr_groups())


def _has_old_solver(output: PredictionStore, sky: str) -> bool:
    digest = output.sky_run(sky).completed_by
    return digest is not None and digest != solver_digest()


def _open_earlier(path: StorePath, target: Location, record: RunRecord, skies: list[str]) -> PredictionStore:
    earlier = PredictionStore(Archive.open(locate(path), "predictions"))
    if earlier.archive.location == target:
        raise StoreError(f"{earlier} cannot be rescaled in place; choose a new folder")
    if problem := difference(earlier.record, record):
        raise StoreError(f"{earlier} {problem}; give a run of this method and settings, made without --rescale")
    if missing := [sky for sky in skies if sky not in earlier.skies() or _has_old_solver(earlier, sky)]:
        raise StoreError(f"{earlier} has no prediction of {missing[0]}; finish that run, or choose fewer skies")
    return earlier


class _ChangedError(StoreError):
    """A method no longer gives what it gave."""


def _require_same_output(
    predictor: _Predictor, output: PredictionStore, kept: list[str], scheduler: str | None
) -> None:
    """For what no digest sees, such as an upgraded library, or a file whose name the method works out."""
    dataset, name = predictor.dataset, predictor.method.name
    sky = next((sky for sky in kept if dataset.holds(sky)), None)
    if sky is None:
        raise StoreError(f"{output} holds only skies that {dataset} lacks; choose a new folder")
    log.info("Repeating %s, to see that %s has not changed", sky, name)
    task = Task(partial(_repeats, predictor.for_sky(sky), output.for_sky(sky), sky))
    if not Job("Repeating", {sky: task}).run(scheduler)[sky]:
        raise _ChangedError(
            f"{name} no longer gives the {sky} that {output} holds: it has changed, or is random and "
            "not seeded. Run it into a new folder, or pass --replace"
        )


def _repeats(predictor: _Predictor, output: PredictionStore, sky: str) -> bool:
    (new, run), old = predictor(sky), output.read(sky)
    own = ["phi"] if run.completed_by else new  # the solver's part has a digest of its own
    return new.keys() == old.keys() and all(
        np.linalg.norm(new[field] - old[field]) <= _REPEAT_TOLERANCE * np.linalg.norm(old[field]) for field in own
    )


def _run_sky(predictor: _Predictor, output: PredictionStore, sky: str) -> dict[str, Unit]:
    return output.write(sky, *predictor(sky))
