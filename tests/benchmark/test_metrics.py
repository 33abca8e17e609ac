import json
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from support import TINY

import delensbench
from delensbench import Instrument
from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.image_quality import ssim_and_psnr
from delensbench.benchmark.metrics import gamma, score_sky
from delensbench.sky.harmonics import filter_alm

RANKED = [("residual", "T"), ("residual", "E"), ("a_lens", "B")]


@pytest.fixture(scope="module")
def truth(store):
    return load_truth(store, "test-000")


@given(st.integers(0, 99), st.sampled_from([11, 16, 75]), st.sampled_from([1e-6, 1, 300]), st.floats(0, 40))
def test_ssim_and_psnr_match_scikit_image(seed, side, scale, noise):
    rng = np.random.default_rng(seed)
    true = (scale * (50 + rng.normal(size=(2, side, side)).cumsum(axis=1))).astype(np.float32)
    predicted = (0.9 * true + scale * noise * rng.normal(size=true.shape)).astype(np.float32)
    pairs = [(t.astype(float), p.astype(float), {"data_range": float(np.ptp(t))}) for t, p in zip(true, predicted)]
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    ssim = np.mean([structural_similarity(t, p, **extent, **window) for t, p, extent in pairs])
    psnr = np.mean([peak_signal_noise_ratio(t, p, **extent) for t, p, extent in pairs])
    assert ssim_and_psnr(predicted, true) == pytest.approx((ssim, psnr), abs=1e-5)


@given(st.integers(0, 999))
def test_no_positive_filter_changes_r_or_a_lens(truth, seed):
    gains = np.exp(3 * np.random.default_rng(seed).normal(size=(3, TINY.lmax + 1)))
    plain, filtered = (
        score_sky(dict(zip("TEB", alm)), truth).values
        for alm in (truth.sky.observed_alm, filter_alm(truth.sky.observed_alm, gains))
    )
    assert [filtered[key] for key in RANKED] == pytest.approx([plain[RANKED[0]], plain[RANKED[1]], 1], abs=1e-4)


def best_mix(observed, true):
    """The least-squares fit of a field to the observed T and E, one ℓ at a time."""
    ell, m = hp.Alm.getlm(hp.Alm.getlmax(len(true)))
    fitted = np.zeros(len(true), complex)
    for degree in range(2, ell.max() + 1):
        at = ell == degree
        rows = np.concatenate([observed[:2, at], true[None, at]]) * np.where(m[at], 2**0.5, 1)
        *inputs, target = np.concatenate([rows.real, rows.imag], axis=1)
        fitted[at] = np.linalg.lstsq(np.transpose(inputs), target)[0] @ observed[:2, at]
    return fitted


@given(st.integers(0, 999))
def test_the_best_mix_of_t_and_e_scores_one_and_no_other_less(truth, seed):
    rng = np.random.default_rng(seed)
    # With E this noisy, T tells much of it.
    observed = Instrument(7, 30, 60).observe(truth.sky.lensed_alm, rng)
    noisy = replace(truth, sky=replace(truth.sky, observed_alm=observed), nside=16)
    best = np.array([best_mix(observed.astype(complex), true) for true in truth.sky.unlensed_alm[:2]], np.complex64)
    mixed = best + filter_alm(observed[1::-1], rng.normal(size=(2, TINY.lmax + 1)) * [[0.1], [1e-3]])
    best, mixed, own = (score_sky(dict(zip("TE", alm)), noisy).values for alm in (best, mixed, observed))
    assert [best[key] for key in RANKED[:2]] == pytest.approx([1, 1], abs=1e-3)
    assert min(mixed[key] for key in RANKED[:2]) > 1 and own["residual", "E"] > 1.1


def test_a_template_alone_is_scored_as_the_b_that_it_leaves(truth):
    template = 0.5 * (truth.sky.lensed_alm[2] - truth.sky.unlensed_alm[2])
    b = filter_alm(truth.sky.observed_alm[2], 1 / hp.gauss_beam(np.radians(7.9 / 60), TINY.lmax)) - template
    assert score_sky({"template": template}, truth).values == pytest.approx(score_sky({"B": b}, truth).values, rel=1e-4)


def test_the_scores_follow_their_definitions(truth):
    sky, lmax = truth.sky, TINY.lmax
    o, lensed, t = (alm.astype(complex) for alm in (sky.observed_alm, sky.lensed_alm, sky.unlensed_alm))
    deconvolved = np.array([hp.almxfl(alm, 1 / hp.gauss_beam(np.radians(7.9 / 60), lmax)) for alm in o])
    p = deconvolved - 0.5 * (lensed - t)
    values = score_sky(dict(zip("TEB", p.astype(np.complex64))), truth).values
    modes = 2 * np.arange(lmax + 1) + 1

    def rho(a, b):
        return hp.alm2cl(a, b)[2:] / np.sqrt(hp.alm2cl(a)[2:] * hp.alm2cl(b)[2:])

    for i, field in enumerate("TE"):
        after, before = (
            modes[2:] @ (hp.alm2cl(t[i])[2:] * (1 - rho(x[i], t[i]) ** 2)) for x in (p, {i: best_mix(o, t[i])})
        )
        assert values["residual", field] == pytest.approx(after / before, rel=1e-4)
        assert values["gamma", field] == pytest.approx(
            np.abs(hp.alm2cl(t[i])[2:] / hp.alm2cl(p[i])[2:] - 1).mean(), rel=1e-4
        )
    s = deconvolved[2] - lensed[2] + t[2]
    weights = modes[30:] * (truth.fiducial.unlensed[2, 30 : lmax + 1] / truth.fiducial.lensing_bb[30 : lmax + 1]) ** 2
    after, before = (np.average(rho(x[2], s)[28:], weights=weights) ** -2 - 1 for x in (p, o))
    assert values["a_lens", "B"] == pytest.approx(after / before, rel=1e-4)
    assert values["a_lens", "B"] == pytest.approx(0.25, abs=0.03)  # half the amplitude is a quarter of the power


def test_sigma_r_is_the_fisher_error(truth):
    band = slice(30, TINY.lmax + 1)
    total = truth.spectra.lensing_bb[band] + truth.instrument.deconvolved_noise(TINY.lmax)[2, band]
    fisher = (np.arange(30, TINY.lmax + 1) + 0.5) @ (truth.fiducial.unlensed[2, band] / 0.005 / total) ** 2
    assert score_sky({"B": truth.sky.observed_alm[2]}, truth).values["sigma_r", "B"] == pytest.approx(fisher**-0.5)


def test_the_extremes(truth):
    sky = truth.sky
    perfect = score_sky(dict(zip("TEB", sky.unlensed_alm)) | {"phi": sky.phi_alm}, truth).values
    keys = [("ssim", "E"), ("psnr", "E"), ("gamma", "E"), ("residual", "E"), ("correlation_2_40", "phi")]
    assert [perfect[key] for key in keys] == pytest.approx([1, np.inf, 0, 0, 1], abs=1e-6)
    for b in (0 * sky.observed_alm[2], -sky.observed_alm[2]):
        values = score_sky({"B": b}, truth).values
        assert values["a_lens", "B"] == values["sigma_r", "B"] == np.inf
    assert gamma(np.array([0, 0, 0, 1e-9, 2]), np.ones(5)) == pytest.approx((1000 + 1000 + 0.5) / 3)


def test_the_json_is_strict_and_undefined_metrics_are_absent(tiny, tmp_path):
    delensbench.run(lambda observation: {"B": -observation.alm[2]}, tiny, tmp_path / "p")
    evaluation = delensbench.evaluate(tiny, tmp_path / "p")
    evaluation.write_json(tmp_path / "scores.json")
    data = json.loads((tmp_path / "scores.json").read_text(), parse_constant=pytest.fail)
    assert {"split": "test", "sky": "test-000", "metric": "a_lens", "field": "B", "value": "inf"} in data["scores"]
    assert {(row["sky"], row["metric"]) for row in data["absent"]} == {
        ("ood-000", m) for m in ("ssim", "psnr", "gamma")
    }
    assert evaluation.find("ssim", "B", "ood", "no-tensors") is None
    assert evaluation.find("ssim", "B", "ood").skies == 1
    assert evaluation.find("residual", "T") is None
    a, b = (s.value for s in evaluation.scores if (s.split, s.metric) == ("test", "psnr"))
    summary = evaluation.find("psnr", "B")
    assert (summary.mean, summary.error) == pytest.approx(((a + b) / 2, abs(a - b) / 2))
