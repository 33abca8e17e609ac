"""Fitting each stage's weights in turn, by least squares against the true φ.

φ is linear in a stage's weights, so the fit is exact and needs no gradient descent. The error is that of the
deflection within the scores' window, with each L weighted by the inverse of its expected posterior variance.
"""

import shutil
import time
from functools import partial
from pathlib import Path

import numpy as np

from delensbench.baselines.learned.config import LearnedConfig, LearnedRecord, Stage
from delensbench.baselines.learned.stages import Unrolled, advance, knot_functions
from delensbench.baselines.posterior import Posterior
from delensbench.datasets.store import Store
from delensbench.hardware import processor_name
from delensbench.learning.config import trained_on
from delensbench.learning.runs import training_run
from delensbench.learning.weights import load_arrays, save_arrays, save_record
from delensbench.log import log
from delensbench.sky.footprint import Coverage, Footprint
from delensbench.sky.harmonics import alm_lmax, filter_alm, resize_alm, safe_divide
from delensbench.sky.lensing import deflection_alm
from delensbench.sky.threads import thread_count
from delensbench.solver.model import Model
from delensbench.storage.jobs import Job, Task

_SKIES = "skies"  # each one's state between stages
_BYTES_PER_MODE, _BYTES_PER_WEIGHT_AND_MODE = 700, 10
_CHUNK = 1 << 14  # coefficients that are widened to double precision at a time


def train_learned(config: LearnedConfig, dataset: Store, folder: Path) -> LearnedRecord:
    training, validation = dataset.skies("train", config.skies), dataset.skies("val")
    record = LearnedRecord(
        config=config,
        **trained_on(dataset, training),
        is_cut=isinstance(dataset.footprint, Footprint),
        hardware=f"{thread_count()} × {processor_name()} core",
    )
    with training_run(folder, record) as record:
        for number in range(len(record.stages) + 1, len(config.solver_steps) + 1):
            start, weight_count = time.perf_counter(), (1 + number * len(config.terms)) * len(config.knots)
            take_stage = partial(_take_stage, config, record.stages, folder / _SKIES)
            tasks = {sky: Task(partial(take_stage, dataset.for_sky(sky), sky)) for sky in training + validation}
            memory = (_BYTES_PER_MODE + _BYTES_PER_WEIGHT_AND_MODE * weight_count) * dataset.recipe.lmax**2
            products = Job(f"Stage {number}", tasks, memory).run()
            sums = [np.sum([products[sky] for sky in skies], axis=0) for skies in (training, validation)]
            stage = _fit(sums[0], sums[1], config)
            seconds = record.seconds + time.perf_counter() - start
            record = record.model_copy(update={"stages": [*record.stages, stage], "seconds": seconds})
            save_record(folder, record)
            shutil.rmtree(folder / _SKIES / str(number - 1), ignore_errors=True)
            errors = stage.training_error, stage.validation_error
            log.info("Stage %d leaves %.4f of the quadratic estimate's error in φ, and %.4f on val", number, *errors)
        shutil.rmtree(folder / _SKIES, ignore_errors=True)
    log.info("%s", record.summary())
    return record


def _take_stage(config: LearnedConfig, done: list[Stage], cache: Path, dataset: Store, sky: str) -> np.ndarray:
    """The sky's `_inner_products` after one more stage."""
    before, after = (cache / str(number) / f"{sky}.npz" for number in (len(done), len(done) + 1))
    if not after.exists():
        posterior = Posterior(Model(dataset.observation(sky)))
        unrolled = None
        if before.exists():
            saved = load_arrays(before)
            unrolled = Unrolled(saved["terms"], saved["fields"])
        # A run that was copied without its cache takes the earlier stages again.
        for number in range(len(done) if unrolled else 0, len(done) + 1):
            unrolled = advance(posterior, unrolled, config, done[:number])
        assert unrolled is not None
        truth = dataset.alm(sky, "phi_alm")
        products = _inner_products(unrolled.terms, truth, posterior.variance, config.knots, dataset.footprint)
        save_arrays(after, unrolled._asdict() | {"products": products})
    return load_arrays(after)["products"]


def _inner_products(
    terms: np.ndarray, truth: np.ndarray, variance: np.ndarray, knots: tuple[int, ...], footprint: Coverage
) -> np.ndarray:
    """Between each term times each knot's function, and last the true φ: all that the fit needs of a sky."""
    lmax = min(alm_lmax(terms), alm_lmax(truth))
    ell = np.arange(lmax + 1)
    # A window moves the shift of a whole patch to L = 1, which counts as L = 2 does.
    weight = safe_divide(1.0, np.sqrt(variance[: lmax + 1] * ell * (ell + 1)))
    weight[1] = weight[2]

    def coefficients(phi: np.ndarray) -> np.ndarray:
        weighted = filter_alm(footprint.windowed_vector(deflection_alm(phi)), weight)
        weighted[:, : lmax + 1] *= np.sqrt(0.5)  # m = 0 stands for one mode, and the others for two
        return weighted.view(np.float32).ravel()

    functions = knot_functions(knots, lmax)
    rows = [coefficients(filter_alm(term, by_l)) for term in resize_alm(terms, lmax) for by_l in functions]
    rows.append(coefficients(resize_alm(truth, lmax)))
    products = np.zeros((len(rows), len(rows)))
    for first in range(0, len(rows[0]), _CHUNK):
        chunk = np.array([row[first : first + _CHUNK] for row in rows], np.float64)
        products += chunk @ chunk.T
    return products


def _fit(training: np.ndarray, validation: np.ndarray, config: LearnedConfig) -> Stage:
    among_terms, with_truth = training[:-1, :-1], training[:-1, -1]
    sizes = np.sqrt(np.diag(among_terms))
    to_unit = safe_divide(1.0, sizes)  # a term that is zero gets no weight
    scaled = among_terms * np.outer(to_unit, to_unit) + config.ridge * np.eye(len(sizes))
    weights = to_unit * np.linalg.solve(scaled, to_unit * with_truth)
    quadratic_alone = 1.0 * (np.arange(len(weights)) < len(config.knots))

    def error_left(products: np.ndarray) -> float:
        fitted, quadratic = (np.append(values, -1) for values in (weights, quadratic_alone))
        return float(fitted @ products @ fitted / (quadratic @ products @ quadratic))

    by_term = weights.reshape(-1, len(config.knots)).tolist()
    return Stage(weights=by_term, training_error=error_left(training), validation_error=error_left(validation))
