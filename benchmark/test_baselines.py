"""The physics baselines beside delensalot, on one sky. delensalot's time leaves out its start-up and files."""

import pytest

import delensbench
from delensbench.baselines.delensalot import delens_with, reconstruct, require_delensalot
from delensbench.baselines.iterative import Posterior, descend
from delensbench.baselines.model import Model
from delensbench.baselines.qe import delens_once
from delensbench.baselines.quadratic import estimate_phi
from delensbench.baselines.wiener import subtract_template
from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.metrics import score_delensing, score_sky
from delensbench.benchmark.running import observe

SKY = "test-000"
_peer_a_lens = {}


@pytest.fixture
def observation(store):
    return observe(store, SKY)


@pytest.fixture
def a_lens(store, observation):
    model, truth = Model(observation), load_truth(store, SKY)
    return lambda template: round(score_delensing(subtract_template(model, template), truth).values["a_lens", "B"], 4)


def note_scores(timer, values):
    for label, key in (("A_lens", ("a_lens", "B")), ("R_T", ("residual", "T")), ("R_E", ("residual", "E"))):
        timer.notes[label] = round(values[key], 4)


@pytest.mark.parametrize(("group", "iterations"), [("qe", 0), ("iterative", 4)])
def test_delensalot_peer(timer, store, observation, group, iterations):
    try:
        require_delensalot()
    except delensbench.InputError as error:
        pytest.skip(str(error))
    found = timer(group, reconstruct, observation, iterations)
    timer.seconds = found.seconds
    note_scores(timer, score_sky(delens_with(observation, found), load_truth(store, SKY)).values)
    _peer_a_lens[group] = timer.notes["A_lens"]


def test_phi_and_template_api(timer, observation, a_lens):
    def phi_and_template():
        model = Model(observation)
        return delens_once(model, estimate_phi(model).wiener)[2]

    timer.notes["A_lens"] = a_lens(timer("qe", phi_and_template))


def test_to_delensalots_a_lens_api(timer, observation, a_lens):
    if "iterative" not in _peer_a_lens:
        pytest.skip("delensalot has not been run")

    def until_as_good():
        scores = (a_lens(state.solution.lensed[2]) for state in descend(Posterior(Model(observation))))
        return next(score for score in scores if score <= _peer_a_lens["iterative"])

    timer.notes["A_lens"] = timer("iterative", until_as_good)


@pytest.mark.parametrize("method", ["qe", "iterative"])
def test_whole_method_cli(timer, cli, path, tmp_path, method):
    timer(method, cli, "run", method, path, tmp_path, "--skies", SKY)
    note_scores(timer, {(s.metric, s.field): s.value for s in delensbench.evaluate(path, tmp_path, skies=SKY).scores})
