"""The physics baselines beside delensalot, on one sky. delensalot's time leaves out its start-up and files."""

import pytest

import delensbench
from delensbench.baselines.delensalot import reconstruct, require_delensalot
from delensbench.baselines.iterative import Posterior, descend
from delensbench.benchmark.b_metrics import score_delensing
from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.sources import open_predictions
from delensbench.solver.model import Model
from delensbench.solver.wiener import subtract_template

SKY = "test-000"
QUADRATIC, ITERATIVE = "QE φ and B template", "Iterate to the peer's A_lens"


@pytest.fixture
def observation(store):
    return store.observation(SKY)


@pytest.fixture
def a_lens(store, observation):
    model, truth = Model(observation), load_truth(store, SKY)
    return lambda template: score_delensing(subtract_template(model, template), truth).values["a_lens", "B"]


@pytest.mark.parametrize(("job", "iterations"), [(QUADRATIC, 0), (ITERATIVE, 4)], ids=["qe", "map"])
def test_delensalot_peer(timer, observation, a_lens, job, iterations):
    try:
        require_delensalot()
    except delensbench.InputError as error:
        pytest.skip(str(error))
    found = timer(job, "peer", reconstruct, observation, iterations)
    timer.record |= {"seconds": found.seconds, "A_lens": a_lens(found.template)}


def test_to_delensalots_a_lens_api(timer, observation, a_lens):
    if not (peer := timer.peer(ITERATIVE)):
        pytest.skip("delensalot has not been run")

    def until_as_good():
        scores = (a_lens(state.solution.lensed[2]) for state in descend(Posterior(Model(observation))))
        return next(score for score in scores if score <= peer["A_lens"])

    timer.record["A_lens"] = timer(ITERATIVE, "api", until_as_good)


@pytest.mark.parametrize(
    ("job", "method", "settings"),
    [(QUADRATIC, "qe", {"solve": False}), ("`run qe`", "qe", {}), ("`run iterative`", "iterative", {})],
    ids=["template", "qe", "iterative"],
)
def test_run(both_ways, timer, path, store, tmp_path, job, method, settings):
    both_ways(job, "run", method, path, tmp_path, skies=SKY, settings=settings)
    b = open_predictions(tmp_path, store, delensbench.Conventions()).store.read(SKY)["B"]
    timer.record["A_lens"] = score_delensing(b, load_truth(store, SKY)).values["a_lens", "B"]
