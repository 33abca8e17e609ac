"""The footprint, and the noise and foregrounds against closed forms."""

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import TINY_SURVEY, random_alm, relative_error

import delensbench
from delensbench import Cosmology
from delensbench.sky.foregrounds import Foregrounds
from delensbench.sky.grids import gauss_grid
from delensbench.sky.harmonics import inner_product
from delensbench.sky.healpix import healpix_grid
from delensbench.sky.instrument import GroundInstrument
from delensbench.sky.lensing import Lensing
from delensbench.sky.simulation import observe_pixels, simulate
from delensbench.sky.survey import make_footprint, outline_of, polar_survey, with_holes

NSIDE, LMAX = 128, 256
ELL = np.arange(LMAX + 1)
BANDS = [slice(20, 60), slice(60, 140), slice(140, 257)]


def whole_sky(hits):
    return make_footprint(NSIDE, np.arange(12 * NSIDE**2), hits.astype(np.float32), 3, 5)


def ratios(measured, expected):
    return np.array([np.mean(measured[:3, band] / expected[:, band], axis=1) for band in BANDS])


@given(st.floats(0.02, 0.9), st.integers(0, 99))
def test_a_footprint_has_its_area_and_its_hits_fall_to_a_tenth(fraction, seed):
    cells, hits = polar_survey(64, fraction, np.random.default_rng(seed))
    assert len(cells) / (12 * 64**2) == pytest.approx(fraction, rel=0.02)
    assert hits.min() == pytest.approx(0.1, abs=0.01) and hits.max() == pytest.approx(1.25, abs=0.01)
    assert hp.ang2pix(64, np.pi, 0, nest=True) in cells


def test_the_window_follows_the_distance_from_the_edge_and_has_no_holes():
    centre, rng = hp.ang2vec(1.0, 2.0), np.random.default_rng(0)
    disc = np.sort(hp.query_disc(NSIDE, centre, np.radians(30), nest=True))
    hits = np.zeros(12 * NSIDE**2, np.float32)
    hits[disc] = with_holes(NSIDE, disc, np.ones(len(disc), np.float32), 12, (30, 60), rng)
    cells = outline_of(hits)
    assert np.isin(cells, disc).all() and len(cells) > 0.995 * len(disc) and (hits[cells] == 0).sum() > 40
    footprint = make_footprint(NSIDE, disc, hits[disc], 3, 5)
    inside = 30 - np.degrees(np.arccos(centre @ hp.pix2vec(NSIDE, disc, nest=True)))
    np.testing.assert_allclose(footprint.window, np.sin(np.pi / 2 * np.clip((inside - 3) / 5, 0, 1)) ** 2, atol=0.15)
    assert not footprint.taper[footprint.hits == 0].any() and np.median(footprint.taper) == 1


def test_the_noise_has_the_stated_spectrum_over_the_hits():
    instrument = GroundInstrument(7.9, 1.5, 2.1, knee_t=150, slope_t=3.5, knee_p=80, slope_p=2)
    hits = 0.6 + 0.5 * hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2), nest=True)[0]
    measured = 0
    for seed in range(4):
        noise = observe_pixels(0 * random_alm(0, 3, LMAX), instrument, whole_sky(hits), np.random.default_rng(seed))
        measured += hp.anafast(hp.reorder(noise * np.sqrt(hits), n2r=True), lmax=LMAX) / 4
    expected = [
        np.radians(level / 60) ** 2 * (1 + (knee / np.maximum(ELL, 30)) ** slope)
        for level, knee, slope in ((1.5, 150, 3.5), (2.1, 80, 2), (2.1, 80, 2))
    ]
    np.testing.assert_allclose(ratios(measured, np.array(expected)), 1, atol=0.04)


def test_the_sources_have_the_stated_power():
    alm = Foregrounds(0, 10).draw(healpix_grid(NSIDE), LMAX, np.random.default_rng(0))
    expected = np.outer([1, 0.026**2 / 2, 0.026**2 / 2], np.full(LMAX + 1, 10 * 2 * np.pi / (3000 * 3001)))
    np.testing.assert_allclose(ratios(hp.alm2cl(alm.astype(complex)), expected)[1:], 1, atol=0.03)


def test_the_dust_has_the_stated_power_and_is_not_gaussian():
    draws = [Foregrounds(0.01, 0).draw(healpix_grid(NSIDE), LMAX, np.random.default_rng(seed)) for seed in range(4)]
    ell = np.maximum(ELL, 1)
    expected = np.outer([100, 2, 1], 0.01 * (ell / 80) ** -0.2 * 2 * np.pi / (ell * (ell + 1)))
    measured = np.mean([hp.alm2cl(alm.astype(complex)) for alm in draws], axis=0)
    # The mean square of the clumps varies by 5% from sky to sky.
    np.testing.assert_allclose(ratios(measured, expected)[1:], 1, atol=0.05)
    assert stats.kurtosis(hp.alm2map(hp.almxfl(draws[0][0].astype(complex), ELL > 60), NSIDE)) > 2


def test_b_below_200_is_withheld_from_the_sky_and_the_foregrounds():
    silent = GroundInstrument(7.9, 0, 0, knee_t=0, slope_t=1, knee_p=0, slope_p=1)
    spectra, footprint = delensbench.theory_spectra(Cosmology(r=0.005), 400), whole_sky(np.ones(12 * NSIDE**2))
    sky = simulate(spectra, silent, LMAX, np.random.SeedSequence(0), footprint, Foregrounds(0.01, 10))
    _, _, bb = hp.anafast(hp.reorder(sky.observed_tqu, n2r=True), lmax=LMAX)[:3]
    lensed = hp.alm2cl(sky.lensed_alm[2].astype(complex))
    assert (bb[2:200] < 1e-6 * lensed[2:200]).all() and bb[200:].mean() > 1.2 * lensed[200:].mean()


@pytest.mark.parametrize("rotation", [(0, 0), (60, 30), (120, -60)])
def test_the_patches_kept_are_those_that_touch_the_footprint(rotation):
    footprint = TINY_SURVEY.footprint
    points = hp.Rotator(rot=list(rotation))(hp.pix2vec(footprint.nside, footprint.cells, nest=True))
    touched, kept = set(hp.vec2pix(4, *points, nest=True)), set(footprint.touched_patches(rotation))
    assert touched <= kept and len(kept) <= len(touched) + 6


@pytest.mark.parametrize("band", [(0, 0.6), (2.4, 4), (1, 2), (0.1, 3)])
@pytest.mark.parametrize(("spin", "inputs"), [(0, 1), (2, 2), (1, 1), (3, 1)])
def test_lensing_on_some_rings_is_that_on_the_sphere_and_has_its_adjoint(band, spin, inputs):
    phi, sphere = 0.01 * random_alm(0, 1, 40, slope=2.5)[0], gauss_grid(200)
    rings = sphere.between(*band)
    lensing, x, y = Lensing(phi, rings), random_alm(1, inputs, 180), random_alm(2, 2 if spin else 1, 150)
    expected = Lensing(phi, sphere).sample(x, spin)[rings.first_pixel :][: rings.size]
    assert relative_error(lensing.sample(x, spin), expected) < 1e-4
    forward, back = lensing.forward(x, spin, 150), lensing.adjoint(y, spin, 180, gradient_only=inputs == 1)
    scale = np.sqrt(inner_product(forward, forward) * inner_product(y, y))
    assert abs(inner_product(forward, y) - inner_product(x, back)) < 1e-6 * scale
