"""The physics baselines on cut skies, on a miniature whose multipoles are a third of the real ones."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from support import SHRINK, miniature_spectra, random_alm

from delensbench import Observation
from delensbench.baselines import local_response
from delensbench.baselines.iterative import iterative
from delensbench.baselines.qe import oracle, qe
from delensbench.baselines.quadratic import QuadraticEstimator
from delensbench.benchmark.metrics import score_sky
from delensbench.benchmark.truth import Truth
from delensbench.sky.foregrounds import Foregrounds
from delensbench.sky.harmonics import filter_alm, inner_product, resize_alm
from delensbench.sky.instrument import GroundInstrument
from delensbench.sky.simulation import observe_pixels, simulate
from delensbench.sky.spectra import draw_unlensed
from delensbench.sky.survey import make_footprint, polar_survey, with_holes
from delensbench.solver.model import Model
from delensbench.solver.weighting import make_weighting

LMAX, NSIDE = 400, 256
INSTRUMENT = GroundInstrument(7.9 * SHRINK, 1.5 * SHRINK, 2.1 * SHRINK, knee_t=400, slope_t=3.5, knee_p=70, slope_p=2)
FOREGROUNDS = Foregrounds(0.005, 50)


def holed(cells, hits):
    hits = with_holes(NSIDE, cells, hits.astype(np.float32), 40, (24, 48), np.random.default_rng(1))
    return make_footprint(NSIDE, cells, hits, 3, 5)


def polar():
    return holed(*polar_survey(NSIDE, 0.2, np.random.default_rng(0)))


def two_pieces():
    """Away from the poles, and one of them is thirty times as deep."""
    deep, shallow = (hp.query_disc(NSIDE, hp.ang2vec(*centre), 0.65, nest=True) for centre in ((1.3, 1), (1.7, 4)))
    cells = np.union1d(deep, shallow)
    return holed(cells, np.where(np.isin(cells, deep), 1, 1 / 30))


def observed(footprint, instrument=INSTRUMENT, spectra=None):
    spectra = spectra or miniature_spectra()
    sky = simulate(spectra, instrument, LMAX, np.random.SeedSequence(0), footprint, FOREGROUNDS)
    cut = {"footprint": footprint, "pixels": sky.pixels, "foreground_model": FOREGROUNDS}
    observation = Observation(sky.observed_alm, NSIDE, instrument, spectra, **cut)
    return observation, Truth(sky, NSIDE, instrument, spectra, spectra, 0.005, footprint)


@pytest.fixture(scope="module")
def at_pole():
    return observed(polar())


@pytest.fixture(scope="module")
def in_pieces():
    return observed(two_pieces())


def lensing_left(prediction, truth):
    values = score_sky(prediction, truth).values
    return np.array([values["a_lens", "B"], values["residual", "T"], values["residual", "E"]])


@pytest.mark.slow
@pytest.mark.parametrize("survey", ["at_pole", "in_pieces"])
def test_more_knowledge_of_phi_leaves_less_lensing(request, survey):
    observation, truth = request.getfixturevalue(survey)
    predictions = oracle(observation, truth.sky.phi_alm), iterative(observation), qe(observation)
    assert all(prediction.keys() == {"T", "E", "template", "phi"} for prediction in predictions)
    ceiling, best, quadratic = (lensing_left(prediction, truth) for prediction in predictions)
    assert (ceiling < best).all() and (best < quadratic).all() and (quadratic < 0.95).all()


@pytest.mark.slow
def test_cutting_the_sky_costs_little_inside_the_window(at_pole):
    observation, truth = at_pole
    rng, factor = np.random.default_rng(5), observation.footprint.typical_hits**-0.5
    instrument = replace(INSTRUMENT, noise_t=factor * INSTRUMENT.noise_t, noise_p=factor * INSTRUMENT.noise_p)
    foregrounds = filter_alm(random_alm(3, 3, LMAX), np.sqrt(FOREGROUNDS.spectra(LMAX)))
    alm = instrument.observe(truth.sky.lensed_alm + foregrounds, rng)
    uncut = Observation(alm, NSIDE, instrument, observation.spectra, foreground_model=FOREGROUNDS)
    cut, whole = (lensing_left(qe(one), truth)[0] for one in (observation, uncut))
    assert cut == pytest.approx(whole, rel=0.05)


def test_at_arcminute_scales_the_holes_of_t_do_not_pass_for_lensing():
    """A tenth-scale `survey-deep`. A Wiener estimate's power equals its cross power with the truth."""
    deep = GroundInstrument(23, 3, 4.2, knee_t=120, slope_t=4.2, knee_p=15, slope_p=2.6)
    observation, truth = observed(polar(), deep, miniature_spectra(10, 5024))
    footprint, ell = observation.footprint, np.arange(LMAX + 1)

    def kappa(phi):
        return footprint.windowed(filter_alm(resize_alm(phi, LMAX), ell * (ell + 1) * (ell > 10) * (ell < 100)))

    found, true = kappa(QuadraticEstimator(Model(observation)).estimate().wiener), kappa(truth.sky.phi_alm)
    assert inner_product(found, true) / inner_product(found, found) == pytest.approx(1, abs=0.2)


def test_the_response_follows_the_depth(in_pieces, monkeypatch):
    observation, truth = in_pieces
    footprint, ell = observation.footprint, np.arange(LMAX + 1)

    def kappa(phi):
        return footprint.synthesize(filter_alm(resize_alm(phi, LMAX), ell * (ell + 1) * (ell > 8))[None], 0)[0]

    def regressions():
        """Of the truth on the estimate, in the deep and the shallow piece. For a Wiener estimate both are 1."""
        found, true = kappa(QuadraticEstimator(Model(observation)).estimate().wiener), kappa(truth.sky.phi_alm)
        weights = footprint.window * np.stack([footprint.hits == 1, footprint.hits < 0.5])
        return (weights * found) @ true / ((weights * found) @ found)

    by_depth = regressions()
    monkeypatch.setattr(local_response, "response", lambda *_: np.ones(1))  # the same at every depth
    assert np.abs(np.log(by_depth)).max() < min(0.3, np.abs(np.log(regressions())).max())


def test_the_mean_field_is_removed_whatever_the_skys_power(at_pole, monkeypatch):
    observation, _ = at_pole
    footprint, ell = observation.footprint, np.arange(LMAX + 1)

    def mean_convergence(seed):
        """Over the footprint, of a sky with no lensing and a fifth more power than the model's."""
        rng = np.random.default_rng(seed)
        fields, _ = draw_unlensed(replace(observation.spectra, unlensed=1.2 * observation.spectra.lensed), LMAX, rng)
        pixels = observe_pixels(fields, INSTRUMENT, footprint, rng)
        unlensed = replace(observation, alm=footprint.tapered_alm(pixels, LMAX), pixels=pixels)
        phi = resize_alm(QuadraticEstimator(Model(unlensed)).estimate().wiener, LMAX)
        kappa = footprint.synthesize(filter_alm(phi, ell * (ell + 1) / 2)[None], 0)[0]
        return np.average(kappa, weights=footprint.window)

    removed = np.mean([mean_convergence(seed) for seed in range(3)])
    monkeypatch.setattr(local_response.DepthResponse, "without_mean_field", lambda _, gradient, variance: gradient)
    assert abs(removed) < 0.1 * abs(mean_convergence(0))


@pytest.mark.parametrize("spin", [0, 2])
def test_the_weighting_has_its_adjoint(in_pieces, spin):
    model = Model(in_pieces[0])
    weighting = make_weighting(model, model.noise)
    x, y = (random_alm(seed, 1 + spin // 2, model.fitted.of(spin)) for seed in (0, 1))
    forward = weighting.apply(x, spin)
    y += forward
    assert inner_product(forward, y) == pytest.approx(inner_product(x, weighting.adjoint(y, spin)), rel=1e-5)
