"""The physics baselines never do worse than no delensing, however small or odd the recipe."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import delensbench
from delensbench import Cosmology, Instrument, Observation
from delensbench.baselines.iterative import iterative
from delensbench.baselines.qe import oracle, qe
from delensbench.benchmark.metrics import score_sky
from delensbench.benchmark.truth import Truth
from delensbench.datasets.skies import describe_sky
from delensbench.sky.couplings import covariance, invert, multiply
from delensbench.sky.harmonics import filter_alm
from delensbench.sky.simulation import simulate

RANKED = [("a_lens", "B"), ("residual", "T"), ("residual", "E")]


def no_delensing(observation):
    """The joint Wiener filter of T and E, and the observed B."""
    lmax, spectra = observation.lmax, observation.spectra
    total = covariance(*spectra.lensed[:, : lmax + 1]) + np.eye(3)[
        :, :, None
    ] * observation.instrument.deconvolved_noise(lmax)
    gain = multiply(covariance(*spectra.unlensed), invert(total, np.ones((3, 1), bool) & (np.arange(lmax + 1) >= 2)))
    data = filter_alm(observation.alm, 1 / observation.beam)
    return {"T": filter_alm(data, gain[0]).sum(axis=0), "E": filter_alm(data, gain[1]).sum(axis=0), "B": data[2]}


def require_no_harm(lmax, extra, beam, noise_t, noise_p, seed):
    spectra, instrument = delensbench.theory_spectra(Cosmology(), lmax + extra), Instrument(beam, noise_t, noise_p)
    sky = simulate(spectra, instrument, lmax, np.random.SeedSequence(seed))
    observation, truth = (
        Observation(sky.observed_alm, 256, instrument, spectra),
        Truth(sky, 16, instrument, spectra, spectra, 0.005),
    )
    require_no_harm_to(observation, truth)


def require_no_harm_to(observation, truth):
    def scores(prediction):
        values = score_sky(prediction, truth).values
        return np.array([values[key] for key in RANKED])

    # A filter fitted to another model differs by chance, by about one mode's worth at each ℓ.
    limit = scores(no_delensing(observation)) * (1 + 0.5 / (observation.lmax * truth.footprint.window_moment(2)))
    for prediction in (qe(observation), iterative(observation), oracle(observation, truth.sky.phi_alm)):
        assert (scores(prediction) < limit).all(), (scores(prediction), limit)


NOISE = st.sampled_from([0, 0.1, 1.5, 30, 1000])
RECIPES = st.sampled_from([0, 32, 170]), st.sampled_from([0, 7.9, 60]), NOISE, NOISE, st.integers(0, 99)


@pytest.mark.slow
@given(st.integers(32, 128), *RECIPES)
@example(32, 32, 7.9, 1.5, 2.1, 1)
@example(128, 172, 7.9, 1.5, 2.1, 1)
def test_on_small_recipes(lmax, extra, beam, noise_t, noise_p, seed):
    require_no_harm(lmax, extra, beam, noise_t, noise_p, seed)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(190, 400), *RECIPES)
@example(256, 344, 7.9, 1.5, 2.1, 1)
@example(256, 344, 7, 30, 60, 1)
@example(352, 32, 7.9, 1.5, 1000, 91)  # E is known only through T
@example(400, 170, 60, 30, 30, 3)  # most multipoles are too noisy to be fitted
def test_where_some_b_enters_the_fit(lmax, extra, beam, noise_t, noise_p, seed):
    require_no_harm(lmax, extra, beam, noise_t, noise_p, seed)


@pytest.mark.slow
@settings(max_examples=12)
@given(
    st.sampled_from([16, 32, 64, 128]),
    st.sampled_from([0.05, 0.3, 0.9]),
    NOISE,
    st.sampled_from([0, 0.01, 10]),
    st.integers(0, 99),
)
def test_on_small_surveys(nside, fraction, noise, dust, seed):
    recipe = delensbench.Recipe(
        name="any",
        seed=seed,
        nside=nside,
        lmax=2 * nside,
        lmax_drawn=3 * nside,
        instrument={"noise_t": noise, "noise_p": noise},
        survey={"sky_fraction": fraction, "holes": 10, "hole_radius": (30, 90), "dust": dust},
    )
    spectra, info = delensbench.theory_spectra(Cosmology(), recipe.lmax_drawn), describe_sky(recipe, "train-000")
    footprint, instrument = recipe.footprint, info.instrument
    sky = simulate(spectra, instrument, recipe.lmax, np.random.SeedSequence(seed), footprint, info.foregrounds)
    cut = {"footprint": footprint, "pixels": sky.pixels, "foreground_model": info.foregrounds}
    observation = Observation(sky.observed_alm, nside, instrument, spectra, **cut)
    require_no_harm_to(observation, Truth(sky, nside, instrument, spectra, spectra, 0.005, footprint))
