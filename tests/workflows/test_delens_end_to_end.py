"""`delens` on a survey's map that was made with camb, lenspyx and healpy alone."""

import camb
import healpy as hp
import lenspyx
import numpy as np
import pytest
from astropy.io import fits

import delensbench

pytestmark = pytest.mark.slow

NSIDE, LMAX_DRAWN, FWHM, NOISE = 512, 1800, 8, 1.0
BAND = slice(30, 180)


def lensed_sky():
    """T, E and B alm of a cosmology that is not the fiducial one, and apart from them its primordial B."""
    cosmology = {"H0": 71, "ombh2": 0.0228, "omch2": 0.116, "As": 2.2e-9, "ns": 0.955, "tau": 0.07, "r": 0.03}
    results = camb.get_results(camb.set_params(**cosmology, WantTensors=True, lmax=2200, lens_potential_accuracy=1))
    spectra = results.get_cmb_power_spectra(lmax=LMAX_DRAWN, CMB_unit="muK", raw_cl=True)
    np.random.seed(1)  # noqa: NPY002, since healpy draws from this generator
    t, e, _ = hp.synalm(spectra["unlensed_scalar"].T, new=True)
    phi, primordial = hp.synalm(spectra["lens_potential"][:, 0]), hp.synalm(spectra["tensor"][:, 2])
    ell = np.arange(LMAX_DRAWN + 1)
    deflection = hp.almxfl(phi, np.sqrt(ell * (ell + 1)))
    maps = lenspyx.alm2lenmap([t, e], deflection, geometry=("healpix", {"nside": 2 * NSIDE}), epsilon=1e-5)
    return hp.map2alm(maps, LMAX_DRAWN, iter=0), primordial


def pixel_averages(t, e, b):
    """T, Q and U through the beam. Each pixel is the mean of 16 smaller ones."""
    t, e, b = (hp.almxfl(alm, hp.gauss_beam(np.radians(FWHM / 60), LMAX_DRAWN)) for alm in (t, e, b))
    averages = [hp.ud_grade(hp.alm2map(t, 4 * NSIDE), NSIDE)]
    return np.array([*averages, *(hp.ud_grade(m, NSIDE) for m in hp.alm2map_spin([e, b], 4 * NSIDE, 2, LMAX_DRAWN))])


def footprint(rng):
    """How many degrees each pixel lies inside either of two discs, and hits with holes."""
    directions = np.array(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2)))
    discs = [(hp.ang2vec(40, -25, lonlat=True), 30), (hp.ang2vec(130, -5, lonlat=True), 20)]
    inside = np.max([radius - np.degrees(np.arccos(centre @ directions)) for centre, radius in discs], axis=0)
    hits = (inside > 0) * (0.15 + np.clip(inside / 10, 0, 1)) * (1 + 0.3 * np.sin(25 * directions[2]))
    for pixel in rng.choice(np.flatnonzero(hits), 100):
        hits[hp.query_disc(NSIDE, directions[:, pixel], np.radians(0.25))] = 0
    return inside, hits


def stokes(b):
    return np.array(hp.alm2map_spin([0 * b, b], NSIDE, 2, LMAX_DRAWN))


def test_the_template_removes_the_expected_lensing_b_and_no_primordial_b(tmp_path):
    rng = np.random.default_rng(0)
    (t, e, lensing), primordial = lensed_sky()
    inside, hits = footprint(rng)
    depth = NOISE / hp.nside2resol(NSIDE, arcmin=True) * np.sqrt(hits.max() / np.maximum(hits, 1e-3))
    without = pixel_averages(t, e, lensing) + depth * [[1], [2**0.5], [2**0.5]] * rng.standard_normal((3, len(hits)))
    tensor = stokes(hp.almxfl(primordial, hp.gauss_beam(np.radians(FWHM / 60), LMAX_DRAWN)))
    hp.write_map(tmp_path / "hits.fits", 5000 * hits, dtype=np.float32)
    for name, maps in (("without", without), ("with", without + np.pad(tensor, ((1, 0), (0, 0))))):
        source = tmp_path / f"{name}-map.fits"
        hp.write_map(source, np.where(hits > 0, maps, hp.UNSEEN), column_units="uK", dtype=np.float32, partial=True)
        delensbench.delens(
            source, tmp_path / f"{name}.fits", FWHM, NOISE, hits=tmp_path / "hits.fits", pixel_window=True
        )

    window = np.sin(np.pi / 2 * np.clip((inside - 1) / 5, 0, 1)) ** 2 * (hits > 0)

    def power(first, second):
        alm = [hp.map2alm_spin(np.where(hits > 0, qu, 0) * window, 2, 256)[1] for qu in (first, second)]
        return (hp.alm2cl(*alm) * (2 * np.arange(257) + 1))[BAND].sum()

    true, template = stokes(lensing), hp.read_map(tmp_path / "with_template.fits", field=None)
    a_lens = power(true - template, true - template) / power(true, true)
    expected = fits.getheader(tmp_path / "with_template.fits", 1)["A_LENS"]
    delensed = [hp.read_map(tmp_path / f"{name}_delensed.fits", field=(1, 2)) for name in ("with", "without")]
    kept = delensed[0] - delensed[1]
    cross, own = (power(kept, other) / power(tensor, tensor) for other in (tensor, kept))
    print(f"A_lens {a_lens:.3f}, expected {expected:.3f}; primordial B kept: {cross:.4f}, and in power {own:.4f}")
    assert expected < 0.8 and a_lens == pytest.approx(expected, abs=0.04)
    assert cross == pytest.approx(1, abs=0.01) and own == pytest.approx(1, abs=0.02)
