"""What a method returns passes the checks that files do."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from support import relative_error

import delensbench
from delensbench import MethodError
from delensbench.baselines.controls import prior_draw, wiener
from delensbench.benchmark.method import Method
from delensbench.benchmark.running import predict
from delensbench.sky.harmonics import filter_alm
from delensbench.sky.instrument import Instrument


@pytest.fixture(scope="module")
def observation(store):
    return store.observation("test-000")


def smooth_phi(observation):
    return hp.alm2map(filter_alm(observation.alm[0], 1e-6 / (1.0 + np.arange(129))).astype(complex), 64)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda o: hp.alm2map(o.alm.astype(complex), 64), "in RING order, not NESTED, and Q and U, not E and B$"),
        (lambda o: hp.reorder(o.maps[::-1], n2r=True), "in RING order, not NESTED, and B and T, not T and B$"),
        (lambda o: dict(zip("TUQ", o.tqu)), "evidently Q and U, not U and Q|evidently U and Q, not Q and U"),
        (lambda o: o.alm * 1e-6, "unit is evidently not the declared one$"),
        (lambda o: prior_draw(o) * 1e-6, "unit is evidently not"),
        (lambda o: o.maps / o.maps.std(axis=1, keepdims=True), "T has an rms"),
        (lambda o: wiener(o) * [[1], [1], [1e-6]], "B has an rms.*not that of T and E"),
        (lambda o: {"B": o.alm[2] * 1e-6}, "B has an rms"),
        (lambda o: o.alm * [[1], [-1], [1]], "wrong sign in E"),
        (lambda o: {"T": o.maps[0], "phi": smooth_phi(o)}, "RING order in phi"),
        (lambda o: [np.ma.masked_array(row, np.arange(49152) < 7) for row in o.maps], "T has 7 missing pixels"),
        (lambda o: o.maps * (np.arange(49152) >= 9830), "zero in 9,830 pixels"),
    ],
)
def test_a_slip_is_refused_with_its_cause(observation, function, cause):
    with pytest.raises(MethodError, match=cause):
        predict(Method(function, "mine"), observation, False)


@pytest.mark.parametrize(
    "function",
    [
        prior_draw,
        wiener,
        lambda o: o.alm * [[1], [1], [1e-3]],
        lambda o: o.maps * [[1], [1], [0]],
        lambda o: np.round(o.maps, 2),  # which leaves many exact zeros in B
        lambda o: 0.01 * (o.alm + 2 * prior_draw(o)),  # a timid and noisy network
        lambda o: {"T": o.maps[0], "phi": hp.reorder(smooth_phi(o), r2n=True)},
    ],
)
def test_a_poor_or_filtered_answer_is_valid(observation, function):
    assert predict(Method(function, "mine"), observation, False)[0]["T"].any()


@pytest.mark.parametrize("instrument", [Instrument(7, 300, 430), Instrument(300, 1e4, 1e4), Instrument(200, 0.1, 0.1)])
def test_filtering_and_deconvolving_are_valid_for_any_instrument(store, observation, instrument):
    alm = instrument.observe(store.alm("test-000", "lensed_alm"), np.random.default_rng(0))
    noisy = replace(observation, alm=alm, instrument=instrument)
    for function in (wiener, lambda o: filter_alm(o.alm, 1 / o.beam)):
        for names in ("TEB", "B"):
            output = {name: row for name, row in zip("TEB", function(noisy)) if name in names}
            assert list(predict(Method(lambda o, output=output: output, "mine"), noisy, False)[0]) == list(names)


def test_patches_come_in_the_order_of_fields_asked(observation):
    spreads = []
    method = delensbench.patch_method(lambda p: spreads.append(p.std(axis=(0, 2, 3))) or p, "B,T", rotations=1)
    prediction, _ = predict(Method(method, "mine"), observation, False)
    assert spreads[0][0] < 1 < 50 < spreads[0][1]
    assert relative_error(prediction["B"], observation.alm[2]) < 1e-3
