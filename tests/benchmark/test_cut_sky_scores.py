"""Scores on a cut sky: only delensing moves them."""

import healpy as hp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skimage.metrics import structural_similarity
from support import CARD, TINY_SURVEY, variant

import delensbench
from delensbench import Conventions, InputError, MethodError
from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.metrics import score_sky
from delensbench.datasets.store import Store
from delensbench.leaderboard.entries import read_entry
from delensbench.sky.harmonics import filter_alm, white_alm
from delensbench.sky.healpix import alm_to_tqu

NSIDE, LMAX, SKY = TINY_SURVEY.nside, TINY_SURVEY.lmax, "test-000"
ELL = np.arange(LMAX + 1)
RANKED = [("a_lens", "B"), ("residual", "T"), ("residual", "E")]


@pytest.fixture(scope="module")
def truth(survey):
    return load_truth(Store.open(survey), SKY)


@pytest.fixture(scope="module")
def inside(truth):
    return truth.footprint.as_maps(np.ones(len(truth.footprint.cells))) > 0


def scores(survey, predictions, **stated):
    evaluation = delensbench.evaluate(survey, predictions, skies=SKY, conventions=Conventions(**stated))
    return {(score.metric, score.field): score.value for score in evaluation.scores}


def test_the_scores_are_those_of_a_plain_healpy_version(survey, truth, inside, tmp_path):
    sky, window = truth.sky, delensbench.open_dataset(survey, "test").score_window.values
    error = filter_alm(white_alm(np.random.default_rng(0), 1, LMAX)[0], np.sqrt(truth.fiducial.lensing_bb))
    alm = np.stack([*(sky.lensed_alm[:2] + sky.unlensed_alm[:2]) / 2, truth.lensing_b + error])
    maps = delensbench.alm_to_maps(alm, NSIDE)
    np.save(tmp_path / f"{SKY}.npy", np.where(inside, maps, 1e4))  # nothing outside counts
    found = scores(survey, tmp_path, columns="T,E,template")

    def analysed(values):
        return hp.map2alm(hp.reorder(window * values, n2r=True), lmax=LMAX)

    def scalar(coefficients):
        return hp.reorder(hp.alm2map(coefficients.astype(complex), NSIDE), r2n=True)

    modes, true_b = 2 * ELL + 1, scalar(truth.lensing_b)
    p, t = analysed(maps[2]), analysed(true_b)
    bands = [slice(30, 60), slice(60, 100), slice(100, 150), slice(150, 180)]
    sums = np.array([[(modes * hp.alm2cl(*pair))[band].sum() for band in bands] for pair in ((p, t), (p, p), (t, t))])
    left = 1 - sums[0] ** 2 / (sums[1] * sums[2])
    tensor, lensing = truth.fiducial.unlensed[2, : LMAX + 1], truth.fiducial.lensing_bb[: LMAX + 1]
    weights = [(modes[band] * (tensor[band] / lensing[band]) ** 2).sum() for band in bands]
    expected = {("a_lens", "B"): np.average(left, weights=weights), ("a_lens_150_180", "B"): left[3]}
    expected["gamma", "B"] = np.abs(hp.alm2cl(t)[2:] / hp.alm2cl(p)[2:] - 1).mean()

    beam, floor = hp.gauss_beam(np.radians(7.9 / 60), LMAX), np.maximum(ELL, 30)
    noise = [
        np.radians(1.5 / 60) ** 2 * (1 + (300 / floor) ** 3.5),
        np.radians(2.1 / 60) ** 2 * (1 + (50 / floor) ** 2),
    ]
    area = np.mean(window**2) ** 2 / np.mean(window**4)
    terms = [
        modes[b] * area / 2 * (tensor[b] / 0.005 / (a * lensing[b] + (noise[1] / beam**2)[b])) ** 2
        for a, b in zip(left, bands)
    ]
    expected["sigma_r", "B"] = np.concatenate(terms).sum() ** -0.5

    ideal = [analysed(scalar(field)) for field in sky.lensed_alm[:2]]
    matrix = np.array([[hp.alm2cl(a, b) for a in ideal] for b in ideal]) + np.eye(2)[
        :, :, None
    ] * noise / beam**2 * np.mean(window**2)
    for index, field in enumerate("TE"):
        p, t = analysed(maps[index]), analysed(scalar(sky.unlensed_alm[index]))
        cross = np.array([hp.alm2cl(t, a) for a in ideal]).T
        before = hp.alm2cl(t) - np.einsum("li,lij,lj->l", cross, np.linalg.inv(matrix.T), cross)
        after = hp.alm2cl(t) - hp.alm2cl(p, t) ** 2 / hp.alm2cl(p)
        expected["residual", field] = (modes * after)[30:].sum() / (modes * before)[30:].sum()

    scored = (delensbench.cut_patches(window) > 0.5).mean(axis=(1, 2)) > 0.5
    pairs = zip(*(delensbench.cut_patches(window * values)[scored] for values in (true_b, maps[2].astype(float))))
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    expected["ssim", "B"] = np.mean([structural_similarity(t, p, data_range=np.ptp(t), **options) for t, p in pairs])
    assert {key: found[key] for key in expected} == pytest.approx(expected, rel=5e-3)


@settings(max_examples=10)
@given(st.integers(0, 999), st.floats(0, 1))
def test_no_filter_mix_hole_filling_or_copy_of_b_gains_anything(survey, truth, seed, strength):
    rng, sky = np.random.default_rng(seed), truth.sky
    observed = filter_alm(sky.observed_alm, 1 / truth.instrument.beam(LMAX))
    # Better than any filling of holes or cleaning: the lensed sky itself, with only the noise of hits = 1.
    filled = sky.lensed_alm + filter_alm(white_alm(rng, 3, LMAX), np.sqrt(truth.instrument.deconvolved_noise(LMAX)))
    withheld = filter_alm(sky.lensed_alm[2], ELL >= 200)
    tt, ee, _, te = truth.fiducial.unlensed[:, : LMAX + 1]
    for data, copied in ((observed, observed[2]), (filled, withheld)):
        gains = np.exp(strength * rng.normal(size=(3, 1)) * np.sin(ELL / rng.uniform(10, 100)))
        mix = 0.01 * strength * rng.normal(size=(2, 1)) * te / (np.stack([ee, tt]) + 1e-30)
        fields = filter_alm(data[:2], gains[:2]) + filter_alm(data[1::-1], mix)
        values = score_sky({"T": fields[0], "E": fields[1], "template": filter_alm(copied, gains[2])}, truth).values
        assert min(values[key] for key in RANKED) > 0.99


def test_the_controls_remove_nothing(survey, tmp_path):
    for control in ("identity", "wiener", "prior-draw"):
        delensbench.run(control, survey, tmp_path / control, rescale=control == "wiener")
        evaluation = delensbench.evaluate(survey, tmp_path / control)
        assert min(evaluation.mean(*key, split) for key in RANKED for split in ("test", "ood")) > 0.99
        assert evaluation.find("ssim", "B") and evaluation.find("psnr", "B") and evaluation.find("gamma", "B")


def test_a_zero_or_opposite_template_scores_one(truth):
    for factor in (0, -1):
        assert score_sky({"template": factor * truth.lensing_b}, truth).values["a_lens", "B"] == 1


def stokes(truth):
    return alm_to_tqu(np.stack([0 * truth.lensing_b] * 2 + [truth.lensing_b]), NSIDE)[1:]


def save_fits(folder, maps, names, **options):
    hp.write_map(folder / f"{SKY}.fits", maps, column_names=names, dtype=np.float32, **{"nest": True} | options)


def b_map(truth):
    return delensbench.alm_to_maps(truth.lensing_b, NSIDE)


PERFECT = {
    "map": lambda d, t, inside: save_fits(d, b_map(t) * inside, ["TEMPLATE"]),
    "partial": lambda d, t, inside: save_fits(d, np.where(inside, b_map(t), hp.UNSEEN), ["B_TEMPLATE"], partial=True),
    "Q and U": lambda d, t, inside: save_fits(d, np.where(inside, stokes(t), np.nan), ["Q_TEMPLATE", "U_TEMPLATE"]),
    "IAU": lambda d, t, inside: save_fits(
        d, stokes(t) * [[1], [-1]], ["TEMPLATE_Q", "TEMPLATE_U"], extra_header=[("POLCCONV", "IAU")]
    ),
    "method's map": lambda d, t, inside: {"template": b_map(t) * inside},
    "method's alm": lambda d, t, inside: {"template": t.lensing_b},
    "method's Q and U": lambda d, t, inside: {"template": stokes(t) * inside},
}


@pytest.mark.parametrize("form", PERFECT)
def test_a_template_that_is_perfect_inside_scores_under_two_thousandths(survey, truth, inside, tmp_path, form):
    if output := PERFECT[form](tmp_path, truth, inside):
        delensbench.run(lambda _: output, survey, tmp_path, skies=SKY)
    assert scores(survey, tmp_path)["a_lens", "B"] < 0.002


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "message"),
    [
        (lambda t, inside: {"template": -b_map(t)}, "wrong sign"),
        (lambda t, inside: {"template": 1e-6 * b_map(t)}, "its unit is evidently not"),
        (lambda t, inside: {"template": hp.reorder(b_map(t), n2r=True)}, "evidently in RING order"),
        (lambda t, inside: {"template": hp.reorder(b_map(t) * inside, n2r=True)}, "evidently in RING order"),
        (lambda t, inside: {"template": stokes(t) * [[1], [-1]]}, "IAU convention"),
        (lambda t, inside: {"template": b_map(t) * (np.arange(len(inside)) % 4096 > 500)}, "exactly zero in"),
        (lambda t, inside: hp.reorder(delensbench.alm_to_maps(t.sky.lensed_alm, NSIDE), n2r=True), "in RING order"),
        (lambda t, inside: {"T": 1e-6 * t.sky.lensed_alm[0]}, "its unit is evidently not"),
        (lambda t, inside: {"phi": filter_alm(t.sky.phi_alm, ELL * (ELL + 1) / 2)}, "must be named kappa"),
    ],
)
def test_a_slip_is_named(survey, truth, inside, tmp_path, output, message):
    with pytest.raises(MethodError, match=message):
        delensbench.run(lambda _: output(truth, inside), survey, tmp_path, skies=SKY)


@pytest.mark.slow
def test_phi_or_kappa_alone_is_completed_and_the_entry_says_so(survey, truth, inside, tmp_path):
    store = Store.open(survey)
    delensbench.run("oracle", survey, tmp_path / "oracle", splits="test")
    oracle = scores(survey, tmp_path / "oracle")
    public = score_sky(delensbench.delens_given(store.observation(SKY), truth.sky.phi_alm), truth).values
    assert public == pytest.approx(oracle, rel=1e-3)
    kappa = filter_alm(truth.sky.phi_alm, ELL * (ELL + 1) / 2)
    for name, output in (("phi", truth.sky.phi_alm), ("kappa", kappa)):
        delensbench.run(lambda _, found={name: output}: found, survey, tmp_path / name, skies=SKY)
        assert scores(survey, tmp_path / name) == pytest.approx(oracle, rel=1e-3)
    assert delensbench.evaluate(survey, tmp_path / "phi", skies=SKY).from_phi_alone

    # As maps that end at the footprint's edge.
    (tmp_path / "files").mkdir()
    for sky in store.skies("test"):
        np.save(tmp_path / f"files/{sky}.npy", delensbench.alm_to_maps(store.alm(sky, "phi_alm"), NSIDE) * inside)
    found = scores(survey, tmp_path / "files", columns="phi")
    assert [found[key] for key in RANKED] == pytest.approx([oracle[key] for key in RANKED], rel=0.03)
    (tmp_path / "card.toml").write_text(CARD.format("φ net"))
    entries = tmp_path / "entries"
    path = delensbench.submit(survey, tmp_path / "files", tmp_path / "card.toml", entries, Conventions(columns="phi"))
    assert read_entry(path).evaluation.from_phi_alone
    assert not read_entry(delensbench.submit(survey, tmp_path / "oracle", "oracle", entries)).evaluation.from_phi_alone
    delensbench.build_leaderboard(entries, tmp_path / "site")
    page = (tmp_path / "site/index.html").read_text(encoding="utf-8")
    assert page.count("φ alone</small>") == 1 and "A cut sky" in page


def test_files_for_another_survey_sky_are_refused(survey, tmp_path):
    delensbench.generate(
        variant(TINY_SURVEY, name="other", cosmology={"tau": 0.06}), tmp_path / "s", skies=SKY, layers="alm"
    )
    delensbench.export(tmp_path / "s", tmp_path / "files")
    assert delensbench.check_predictions(tmp_path / "s", tmp_path / "files/observed") == []
    with pytest.raises(InputError, match="another sky"):
        scores(survey, tmp_path / "files/observed")
