"""`learned`: its fit, its training run, and the shipped weights."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_alm, relative_error

import delensbench
from delensbench import InputError, StoreError
from delensbench.baselines.learned import training
from delensbench.baselines.learned.config import LearnedConfig, LearnedRecord
from delensbench.baselines.learned.inference import SHIPPED_WEIGHTS
from delensbench.baselines.learned.stages import knot_functions
from delensbench.baselines.posterior import Posterior
from delensbench.datasets.store import Store
from delensbench.learning.weights import load_record
from delensbench.sky.footprint import FULL_SKY
from delensbench.sky.harmonics import filter_alm
from delensbench.solver.model import Model
from delensbench.workflows.train import load_config

SMALL = {"solver_steps": [0, 1], "knots": [10, 100]}


@given(st.sets(st.integers(2, 300), min_size=1, max_size=6))
def test_the_functions_of_the_knots_add_up_to_one(knots):
    functions = knot_functions(tuple(sorted(knots)), 300)
    np.testing.assert_allclose(functions.sum(axis=0), 1)
    np.testing.assert_allclose(functions[:, sorted(knots)], np.eye(len(knots)), atol=1e-12)


@pytest.mark.parametrize("is_cut", [False, True])
def test_the_fit_finds_the_weights_that_made_the_truth(survey, is_cut):
    config, weights = LearnedConfig(knots=(4, 40), ridge=1e-9), np.array([[1.2, 0.7], [-0.5, 2.0]])
    terms = random_alm(0, 2, 100, slope=2)
    truth = filter_alm(terms, weights @ knot_functions(config.knots, 100)).sum(axis=0)
    footprint = Store.open(survey).footprint if is_cut else FULL_SKY
    products = training._inner_products(terms, truth, (np.arange(101) + 1.0) ** -4, config.knots, footprint)
    stage = training._fit(products, products, config)
    np.testing.assert_allclose(stage.weights, weights, atol=1e-4)
    assert abs(stage.training_error) < 1e-8


def test_a_spike_is_capped_and_an_ordinary_phi_is_left_alone(store):
    posterior = Posterior(Model(store.observation("val-000")))
    phi, ell = store.alm("val-000", "phi_alm"), np.arange(129)
    point = np.zeros_like(phi)
    point[:129] = 1e-2 * np.sqrt(2 * ell + 1) * np.exp(-((ell / 60) ** 2)) / np.maximum(ell, 2) ** 2 * (ell >= 2)

    def peak_shear(alm):
        return np.abs(posterior.model.grid.sample(filter_alm(alm, ell * (ell + 1))[None], 2)).max()

    assert relative_error(posterior.without_spikes(phi), phi) < 1e-3
    assert peak_shear(phi + point) > 5 * peak_shear(phi)
    assert peak_shear(posterior.without_spikes(phi + point)) < 0.5 * peak_shear(phi + point)


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    delensbench.train("learned", tiny, folder, SMALL)
    return folder


def test_training_reads_only_train_and_val_and_resumes(trained, tiny, tmp_path, monkeypatch):
    copy = tmp_path / "data"
    delensbench.download(tiny, copy, splits="train,val", layers="alm")
    fit = training._fit

    def stop_at_the_second_stage(products, *others):
        if (tmp_path / "run/skies/2").exists():
            raise KeyboardInterrupt
        return fit(products, *others)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "_fit", stop_at_the_second_stage)
        delensbench.train("learned", copy, tmp_path / "run", SMALL)
    with pytest.raises(StoreError, match="lacks stage 2"):
        delensbench.run("learned", copy, tmp_path / "p", skies="val-000", settings={"weights": tmp_path / "run"})
    shutil.copytree(tmp_path / "run", tmp_path / "without cache", ignore=shutil.ignore_patterns("skies"))
    whole = load_record(trained, LearnedRecord)
    for folder in ("run", "without cache"):
        resumed = delensbench.train("learned", copy, tmp_path / folder, SMALL)
        assert resumed.stages[1].validation_error == pytest.approx(whole.stages[1].validation_error, rel=1e-4)
        assert not (tmp_path / folder / "skies").exists()
    assert whole.stages[1].training_error < whole.stages[0].training_error < 1


def test_weights_are_refused_where_they_do_not_belong(trained, tiny, survey, tmp_path):
    def run(store, method="learned", **settings):
        delensbench.run(method, store, tmp_path / "p", skies="test-000", settings=settings)

    with pytest.raises(InputError, match="trained on lite"):
        run(tiny)
    with pytest.raises(InputError, match="trained on survey-lite"):
        run(survey)
    with pytest.raises(InputError, match="stages must be from 1 to 2"):
        run(tiny, weights=trained, stages=3)
    with pytest.raises(InputError, match="another method's"):
        run(tiny, "unetpp", weights=trained)
    with pytest.raises(StoreError, match="another knots"):
        delensbench.train("learned", tiny, trained, SMALL | {"knots": [5]})
    with pytest.raises(InputError, match="rising order"):
        delensbench.train("learned", tiny, tmp_path / "run", {"knots": [50, 5]})


@pytest.mark.parametrize("name", ["lite", "survey-lite"])
def test_the_shipped_weights_are_those_of_the_shipped_config(name):
    record, recipe = load_record(SHIPPED_WEIGHTS / name, LearnedRecord), delensbench.load_recipe(name)
    assert record.config == load_config("learned", is_survey=name != "lite")
    assert record.identity == recipe.identity and set(record.training_skies) <= set(recipe.sky_names("train"))
    errors = [stage.validation_error for stage in record.stages]
    assert len(errors) == len(record.config.solver_steps) and errors == sorted(errors, reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lite", "survey-lite"])
def test_the_shipped_weights_still_suit_the_solver(name, tmp_path):
    delensbench.download(name, tmp_path / "data", skies="val-000")
    scores = []
    for method in ("learned", "iterative"):
        delensbench.run(method, tmp_path / "data", tmp_path / method, splits="val")
        evaluation = delensbench.evaluate(tmp_path / "data", tmp_path / method, splits="val")
        scores.append([evaluation.mean(*key, split="val") for key in (("a_lens", "B"), ("residual", "T"))])
    (a_lens, residual), (iterative_a_lens, iterative_residual) = scores
    assert a_lens < iterative_a_lens + 0.002 and residual < 1.03 * iterative_residual


@pytest.mark.slow
def test_a_sky_with_one_very_steep_spot_is_not_ruined(tmp_path):
    """Without the cap on the shear, this sky's A_lens is 50."""
    delensbench.download("lite", tmp_path / "data", skies="ood-002")
    delensbench.run("learned", tmp_path / "data", tmp_path / "p")
    evaluation = delensbench.evaluate(tmp_path / "data", tmp_path / "p")
    assert evaluation.mean("a_lens", "B", "ood") < 0.6 and evaluation.mean("residual", "T", "ood") < 0.27
