"""The joint network's inputs and targets."""

from dataclasses import replace

import numpy as np
import pytest
from support import TINY, random_alm, relative_error

from delensbench.baselines.qe import qe
from delensbench.baselines.unetpp import features
from delensbench.sky.harmonics import filter_alm
from delensbench.sky.patches import alm_to_patches
from delensbench.sky.rotations import rotate_alm
from delensbench.sky.threads import use_threads
from delensbench.solver import model as data_model
from delensbench.solver.delensing import as_prediction
from delensbench.solver.model import Model

SKY, B_LMIN = "val-000", 60


@pytest.fixture(autouse=True)
def b_cut_within_the_band_limit(monkeypatch):
    for module in (data_model, features):
        monkeypatch.setattr(module, "B_LMIN", B_LMIN)
    with use_threads(1):  # threads change the rounding
        yield


@pytest.mark.parametrize("quadratic", [False, True])
def test_no_input_holds_the_b_that_is_scored(store, quadratic):
    observation = store.observation(SKY)
    changed = observation.alm.copy()
    changed[2] += filter_alm(random_alm(0, 1, TINY.lmax)[0], np.arange(TINY.lmax + 1) < B_LMIN)
    one, other = (
        features.make_features(Model(replace(observation, alm=alm)), quadratic) for alm in (observation.alm, changed)
    )
    np.testing.assert_array_equal(one.inputs, other.inputs)


def test_with_no_correction_the_result_is_qes(store):
    model = Model(store.observation(SKY))
    guess, expected = features.make_features(model, True).guess, qe(model.observation)
    for field, alm in as_prediction(model, guess).items():
        np.testing.assert_array_equal(alm, expected[field])


def test_each_view_is_the_example_of_a_mirrored_turned_or_negated_sky(store):
    def example(change):
        observed, unlensed, lensed = (
            change(store.alm(SKY, f"{name}_alm")) for name in ("observed", "unlensed", "lensed")
        )
        inputs, guess = features.make_features(Model(replace(store.observation(SKY), alm=observed)), True)
        targets = features.target_alm(guess, unlensed, lensed)
        return features.with_shear(alm_to_patches(inputs, TINY.nside)), alm_to_patches(targets, TINY.nside)

    def mirror(alm):
        return alm.conj() * np.array([[1], [1], [-1]], np.float32)

    def turn(alm):
        return rotate_alm(alm, (0, 180))

    plain, views = example(lambda alm: alm), features.symmetric_views()
    for view, change in {4: mirror, 2: turn, 1: np.negative, 7: lambda alm: -turn(mirror(alm))}.items():
        inputs, targets = example(change)
        for patch in (5, 70):  # one polar, one equatorial
            seen = views[view]((plain[0][patch], plain[1][patch]))
            twin = np.argmin(np.abs(inputs[:, 0] - seen[0][0]).sum(axis=(1, 2)))
            for found, expected in zip(np.concatenate(seen), np.concatenate([inputs[twin], targets[twin]])):
                assert relative_error(found, expected) < 0.02  # a wrong sign or axis gives more than 1
