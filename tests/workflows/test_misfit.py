"""`delens` on maps made with healpy alone."""

import re
from functools import cache

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

import delensbench
from delensbench import Conventions, Cosmology, InputError, theory_spectra
from delensbench.sky.instrument import Instrument
from delensbench.workflows.band_fit import Model
from delensbench.workflows.misfit import compare


def gaussian_alm(spectra, lmax, rng):
    white = rng.standard_normal((3, hp.Alm.getsize(lmax), 2)) @ [0.5**0.5, 0.5**0.5 * 1j]
    white[:, : lmax + 1] = 2**0.5 * white[:, : lmax + 1].real
    return np.array([hp.almxfl(row, np.sqrt(spectrum[: lmax + 1])) for row, spectrum in zip(white, spectra)])


def galaxy(nside, lmax, rng):
    """Dust with a power-law spectrum, gathered into a bright plane."""
    shape = (np.maximum(np.arange(lmax + 1), 2) / 80) ** -2.5
    maps = hp.alm2map(gaussian_alm(np.outer([2e-2, 4e-4, 2e-4], shape), lmax, rng), nside)
    height = hp.pix2vec(nside, np.arange(maps.shape[1]))[2]
    plane = 1 + 30 * np.exp(-np.abs(height) / 0.06)
    return (maps + np.array([[30], [1], [0]])) * plane


def point_sources(nside, rng):
    """300 sources from 0.5 Jy up, 4% polarized, at 150 GHz."""
    maps = np.zeros((3, 12 * nside**2))
    peaks = 0.5 * (1 + rng.pareto(1.5, 300)) / 400 / hp.nside2pixarea(nside)
    angles = rng.uniform(0, 2 * np.pi, 300)
    maps[:, rng.choice(maps.shape[1], 300)] = peaks * [np.ones(300), 0.04 * np.cos(angles), 0.04 * np.sin(angles)]
    return maps


@cache
def sky(nside=64, beam=7.9, noise=1.5, dust=0, sources=0, window=False, cosmology=None, seed=0):
    """RING T, Q and U in μK. With `window`, each pixel is the mean of four smaller ones."""
    rng = np.random.default_rng(seed)
    fine, lmax = nside * (2 if window else 1), 5 * nside // 2
    alm = gaussian_alm(theory_spectra(cosmology or Cosmology(), lmax).lensed[:3], lmax, rng)
    if dust or sources:
        alm += hp.map2alm(dust * galaxy(fine, lmax, rng) + sources * point_sources(fine, rng), lmax, iter=0)
    maps = hp.ud_grade(hp.alm2map(alm, fine, fwhm=np.radians(beam / 60)), nside)
    per_pixel = noise * np.array([[1], [2**0.5], [2**0.5]]) / hp.nside2resol(nside, arcmin=True)
    return maps + per_pixel * rng.standard_normal(maps.shape)


def delens(folder, maps, beam=7.9, noise=1.5, **stated):
    """The beam that the method is given."""
    hp.write_map(folder / "map.fits", maps, column_units="uK", dtype=np.float32, overwrite=True)
    beams = []

    def method(observation):
        beams.append(observation.instrument.beam_fwhm)
        return observation.alm

    conventions = Conventions(**stated)
    delensbench.delens(
        folder / "map.fits", folder / "out.fits", beam, noise, method, conventions=conventions, overwrite=True
    )
    return beams[0]


OTHER_COSMOLOGY = Cosmology(As=2.3e-9, ns=0.95, H0=73, omch2=0.112, tau=0.08, r=0.03)
REAL = {"dust": 1, "sources": 1, "seed": 1}


@pytest.mark.parametrize("extras", [{}, REAL, {"dust": 10}])
def test_foregrounds_are_accepted(tmp_path, extras):
    assert delens(tmp_path, sky(**extras)) == 7.9


def test_a_pixel_window_is_accepted_and_counted_into_the_beam(tmp_path):
    for maps in (sky(window=True), hp.ud_grade(sky(128), 64)):  # the second has aliasing too
        assert delens(tmp_path, maps) == pytest.approx(39.7, abs=0.1)


@pytest.mark.slow
def test_a_real_sky_of_another_cosmology_is_accepted_but_not_with_a_wrong_instrument(tmp_path):
    maps = sky(256, window=True, cosmology=OTHER_COSMOLOGY, **REAL)
    assert delens(tmp_path, maps) == pytest.approx(12.5, abs=0.1)
    with pytest.raises(InputError, match=r"a beam of about 1\d′ with any pixel window, not 79′ \(--beam\)$"):
        delens(tmp_path, maps, beam=79)
    with pytest.raises(InputError, match=r"it fits polarization noise of at most .* not 42.4 \(--noise\)$"):
        delens(tmp_path, maps, noise=30)
    with pytest.raises(InputError, match=r"noise of about 4[\d.]+ μK·arcmin, not 2.12"):
        delens(tmp_path, sky(256, noise=30))


@pytest.mark.parametrize(
    ("stated", "cause"),
    [
        ({"beam": 79}, r"111–128 is T 1\.\d+, 1\.\d+, 2\.\d+, 3\.\d+ .*; it fits a beam .*, not 79′ \(--beam\)$"),
        (
            {"noise": 30},
            r"B 0\.01\d+, .*; it fits polarization noise of at most 5\.\d+ μK·arcmin, not 42.4 \(--noise\)$",
        ),
    ],
)
def test_a_wrong_beam_or_noise_is_refused_with_the_numbers(tmp_path, stated, cause):
    with pytest.raises(InputError, match=cause) as caught:
        delens(tmp_path, sky(), **stated)
    assert "evidently" not in str(caught.value) and "\n" not in str(caught.value)
    assert not (tmp_path / "out.fits").exists()


@pytest.mark.slow
def test_the_faint_template_of_a_dusty_masked_sky_is_written(tmp_path):
    maps = sky(128, beam=20, dust=1, sources=1, window=True)
    x, _, z = hp.pix2vec(128, np.arange(maps.shape[1]))
    maps = np.where(np.abs(z) > 0.3, maps + np.outer([3000, 0, 0], x), hp.UNSEEN)  # with the dipole
    hp.write_map(tmp_path / "map.fits", maps, column_units="uK", dtype=np.float32)
    delensbench.delens(tmp_path / "map.fits", tmp_path / "out.fits", 20, 1.5)
    header = fits.getheader(tmp_path / "out_template.fits", 1)
    assert header["PIXWIN"] and 0.9 < header["A_LENS"] <= 1


def test_a_slightly_wrong_beam_with_too_little_noise_is_refused():
    lmax, rng = 1024, np.random.default_rng(0)
    cmb, true = theory_spectra(Cosmology(), lmax).lensed[:3], Instrument(9.2, 1.5, 2.1)
    alm = gaussian_alm(cmb * true.beam(lmax) ** 2 + true.noise(lmax), lmax, rng)
    measured, window = dict(zip("TEB", hp.alm2cl(alm))), hp.gauss_beam(0.68 * hp.nside2resol(512), lmax)
    right, wrong = (
        compare(measured, Model(cmb, stated.beam(lmax), stated.noise(lmax)), window)
        for stated in (true, Instrument(5, 0.15, 0.21))
    )
    assert right.fits and not right.has_window and not wrong.fits
    assert wrong.free.beam[-1] == pytest.approx(true.beam(lmax)[-1], rel=0.05)
    assert wrong.free.noise[2] == pytest.approx(true.noise(lmax)[2, -1], rel=0.2)


@pytest.mark.parametrize(
    ("maps", "stated", "options"),
    [
        (lambda: hp.reorder(sky(dust=10), r2n=True), {}, ["--ordering NESTED"]),
        (lambda: hp.reorder(sky(16), r2n=True), {}, ["--ordering NESTED"]),
        (lambda: sky(), {"ordering": "NESTED", "noise": 30}, ["--ordering RING", "--noise"]),
        (
            lambda: hp.reorder(sky() * [[1e-3], [1e-3], [-1e-3]], r2n=True),
            {},
            ["--ordering NESTED", "--polarization IAU", "--unit"],
        ),
    ],
)
def test_each_wrong_convention_is_named_and_no_other(tmp_path, maps, stated, options):
    with pytest.raises(InputError) as caught:
        delens(tmp_path, maps(), **stated)
    assert re.findall(r"--[a-z]+(?: [A-Z,]+)?", str(caught.value)) == options


def test_no_convention_is_blamed_for_a_map_that_nothing_fits(tmp_path):
    notched = hp.smoothing(sky(), beam_window=np.where(np.abs(np.arange(192) - 70) < 15, 0.3, 1))
    with pytest.raises(InputError, match=r"does not fit the stated model.*no other beam, noise level or convention"):
        delens(tmp_path, notched)


def test_a_band_limited_map_sets_lmax_and_its_frame_is_kept(tmp_path):
    maps = hp.alm2map(hp.map2alm(sky(), 100), 64)
    hp.write_map(tmp_path / "map.fits", maps, column_units="uK", coord="G", dtype=np.float32)
    delensbench.delens(tmp_path / "map.fits", tmp_path / "out.fits", 7.9, 1.5, settings={"solve": False})
    for name in ("out.fits", "out_phi.fits"):
        header = fits.getheader(tmp_path / name, 1)
        assert (header["COORDSYS"], header["LMAX"]) == ("G", 100)
