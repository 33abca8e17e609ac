import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import random_alm, relative_error

from delensbench.sky.harmonics import cross_spectrum, inner_product, power_spectrum, resize_alm, white_alm
from delensbench.sky.healpix import alm_to_maps, alm_to_tqu, maps_to_alm


@given(st.integers(0, 99), st.integers(2, 40), st.integers(2, 40))
def test_spectra_and_resizing_match_healpy(seed, lmax, other):
    a, b = random_alm(seed, 2, lmax)
    expected = hp.alm2cl(a.astype(complex), b.astype(complex))
    np.testing.assert_allclose(cross_spectrum(a, b), expected, atol=1e-12)
    assert inner_product(a, b) == pytest.approx(expected @ (2 * np.arange(lmax + 1) + 1))
    np.testing.assert_array_equal(resize_alm(a, other), hp.resize_alm(a, lmax, lmax, other, other))


def test_white_alm_have_unit_power_at_every_m():
    alm = white_alm(np.random.default_rng(0), 400, 30)
    assert power_spectrum(alm).mean() == pytest.approx(1, abs=0.015)
    assert np.mean(np.abs(alm[:, :31]) ** 2) == pytest.approx(1, abs=0.04)


def test_maps_match_healpy():
    alm = random_alm(0, 3, 64)
    for ours, polarized in ((alm_to_maps(alm, 32), False), (alm_to_tqu(alm, 32), True)):
        expected = hp.reorder(hp.alm2map(alm.astype(complex), 32, pol=polarized), r2n=True)
        assert relative_error(ours, expected) < 1e-5


@pytest.mark.parametrize("nside", [16, 128, 256, 1024])
@pytest.mark.parametrize("slope", [0, 1])
def test_analysis_recovers_a_band_limited_map(nside, slope):
    alm = random_alm(1, 1, 2 * nside, slope)
    assert relative_error(maps_to_alm(alm_to_maps(alm, nside), 2 * nside), alm) < 3e-4
