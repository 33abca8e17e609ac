"""The physics baselines beside delensalot, on one sky. delensalot's time leaves out its start-up and files."""

from itertools import islice

import pytest

import delensbench
from delensbench.baselines.delensalot import ITERATIONS, reconstruct, require_delensalot
from delensbench.baselines.iterative import descend
from delensbench.baselines.posterior import Posterior
from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.metrics import score_sky
from delensbench.benchmark.sources import open_predictions
from delensbench.datasets.store import Store
from delensbench.sky.harmonics import resize_alm
from delensbench.solver.model import Model
from delensbench.solver.operator import LensingOperator

SKY = "test-000"
QUADRATIC, ITERATIVE = "QE φ and B template", "Iterate to the peer's A_lens"
MEAN_FIELDS = {QUADRATIC: "Mean field for the QE, once a survey", ITERATIVE: "Mean field for iterating, once a survey"}


@pytest.fixture(scope="module")
def path(store_with):
    """These jobs need one sky, so no other is generated for them."""
    return store_with(SKY)


@pytest.fixture(scope="module")
def store(path):
    return Store.open(path)


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    """A mean field from an earlier run would report that run's time."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)


@pytest.fixture
def observation(store):
    return store.observation(SKY)


@pytest.fixture
def a_lens(store):
    truth = load_truth(store, SKY)
    return lambda template: score_sky({"template": template}, truth).values["a_lens", "B"]


@pytest.mark.parametrize(("job", "iterations"), [(QUADRATIC, 0), (ITERATIVE, ITERATIONS)], ids=["qe", "map"])
def test_delensalot_peer(timer, observation, a_lens, job, iterations):
    try:
        require_delensalot()
    except delensbench.InputError as error:
        pytest.skip(str(error))
    found = timer(job, "peer", reconstruct, observation, iterations)
    timer.record |= {"seconds": found.seconds, "A_lens": a_lens(found.template)}
    if found.mean_field_seconds:
        timer.file(MEAN_FIELDS[job], "peer", {"seconds": found.mean_field_seconds})
        timer.file(MEAN_FIELDS[job], "api", {"seconds": 0})  # ours uses no simulations


def test_to_delensalots_a_lens_api(timer, store, observation, a_lens):
    if not (peer := timer.peer(ITERATIVE)):
        pytest.skip("delensalot has not been run")

    def template(model, estimate):
        """As delensalot makes it: of the newest φ, and the E that led to it."""
        lensing, (_, e) = LensingOperator(model, estimate.phi), model.unlensed.split(estimate.fields)
        return resize_alm(lensing.template(e, lensing.apply(e, 2)[1]), observation.lmax)

    # Scoring is no part of the job, so the steps are counted first and then timed.
    model = Model(observation)
    scores = (a_lens(template(model, estimate)) for estimate in descend(Posterior(model)))
    steps = next((step for step, score in enumerate(scores) if score <= peer["A_lens"]), None)
    assert steps is not None, "ours converged short of delensalot's A_lens"
    fresh = store.observation(SKY)

    def as_far():
        model = Model(fresh)
        return template(model, next(islice(descend(Posterior(model)), steps, None)))

    timer.record["A_lens"] = a_lens(timer(ITERATIVE, "api", as_far))


@pytest.mark.parametrize(
    ("job", "method", "settings"),
    [
        (QUADRATIC, "qe", {"solve": False}),
        ("`run qe`", "qe", {}),
        ("`run iterative`", "iterative", {}),
        ("`run learned`", "learned", {}),
        ("`run learned`, two stages", "learned", {"stages": 2}),
        ("`run unetpp`", "unetpp", {}),
    ],
    ids=["template", "qe", "iterative", "learned", "learned-2", "unetpp"],
)
def test_run(both_ways, timer, path, store, a_lens, tmp_path, job, method, settings):
    if method in ("learned", "unetpp") and store.recipe.lmax != 1024:
        pytest.skip("no weights are shipped for this size")
    both_ways(job, "run", method, path, tmp_path, skies=SKY, settings=settings)
    prediction = open_predictions(tmp_path, store, delensbench.Conventions()).store.read(SKY)
    if "template" in prediction:
        timer.record["A_lens"] = a_lens(prediction["template"])
