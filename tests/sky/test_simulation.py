import camb
import healpy as hp
import lenspyx
import numpy as np
import pytest
from support import amplitude, random_alm, relative_error

from delensbench.datasets.recipe import load_recipe
from delensbench.datasets.skies import describe_sky, sky_seed
from delensbench.datasets.theory import theory_spectra
from delensbench.sky.grids import gauss_grid
from delensbench.sky.harmonics import cross_spectrum, filter_alm, inner_product, power_spectrum
from delensbench.sky.healpix import alm_to_tqu
from delensbench.sky.instrument import Instrument
from delensbench.sky.lensing import Lensing
from delensbench.sky.simulation import lens_sky, simulate
from delensbench.sky.spectra import Cosmology, draw_unlensed


def lenspyx_reference(unlensed, phi, lmax, rings):
    """Double precision, on a finer grid."""
    ell = np.arange(hp.Alm.getlmax(len(phi)) + 1)
    deflection = hp.almxfl(phi.astype(complex), np.sqrt(ell * (ell + 1)))
    grid = ("thingauss", {"lmax": rings, "smax": 2})
    t, q, u = lenspyx.alm2lenmap(list(unlensed.astype(complex)), deflection, geometry=grid, epsilon=1e-9, nthreads=2)
    analyse = lenspyx.get_geom(grid).adjoint_synthesis
    return np.concatenate([analyse(t[None], 0, lmax, lmax, 2), analyse(np.array([q, u]), 2, lmax, lmax, 2)])


def band_errors(found, expected, edges):
    error, power = power_spectrum(found - expected), power_spectrum(expected)
    return np.sqrt(np.add.reduceat(error[: edges[-1]], edges[:-1]) / np.add.reduceat(power[: edges[-1]], edges[:-1]))


def small_sky(cosmology, instrument, seed=0, lmax=200):
    return simulate(theory_spectra(cosmology, 300), instrument, lmax, np.random.SeedSequence(seed))


def test_lensing_matches_lenspyx():
    unlensed, phi = draw_unlensed(theory_spectra(Cosmology(), 400), 400, np.random.default_rng(0))
    for found, expected in zip(lens_sky(unlensed, phi, 400, 256), lenspyx_reference(unlensed, phi, 256, 1200)):
        assert band_errors(found, expected, [2, 30, 100, 200, 257]).max() < 1e-3


@pytest.mark.parametrize(("spin", "inputs"), [(0, 1), (2, 2), (2, 1)])
def test_the_adjoint_is_the_adjoint(spin, inputs):
    lensing = Lensing(0.3 * random_alm(0, 1, 40, slope=2.5)[0], gauss_grid(90))
    x, y = random_alm(1, inputs, 60), random_alm(2, 2 if spin else 1, 45)
    forward = lensing.forward(x, spin, 45)
    back = lensing.adjoint(y, spin, 60, gradient_only=inputs == 1)
    scale = np.sqrt(inner_product(forward, forward) * inner_product(y, y))
    assert abs(inner_product(forward, y) - inner_product(x, back)) < 1e-6 * scale


def test_draws_have_the_cross_spectra():
    spectra = theory_spectra(Cosmology(), 300)
    tt, ee, _, te = spectra.unlensed
    pp, pt, pe = spectra.potential
    draws = [draw_unlensed(spectra, 300, np.random.default_rng(seed)) for seed in range(100)]
    t, e, phi = (np.array(values) for values in zip(*((teb[0], teb[1], phi) for teb, phi in draws)))
    for a, b, cross, autos in (
        (t, e, te, tt * ee),
        (phi, t, pt, pp * tt),
        (phi, e, pe, pp * ee),
        (phi, phi, pp, pp**2),
    ):
        precision = (100 * (2 * np.arange(301) + 1))[2:] / (autos + cross**2)[2:]
        information = precision @ cross[2:] ** 2
        fitted = (precision * cross[2:]) @ cross_spectrum(a, b).mean(axis=0)[2:] / information
        assert information > 50
        assert abs(fitted - 1) < 4 / np.sqrt(information)


def test_the_noise_and_the_beam_are_as_stated():
    sky = small_sky(Cosmology(), Instrument(60, 1.5, 2.1))
    noise = sky.observed_alm - filter_alm(sky.lensed_alm, hp.gauss_beam(np.radians(1), 200))
    levels = np.degrees(np.sqrt(power_spectrum(noise)[:, 30:].mean(axis=1))) * 60
    np.testing.assert_allclose(levels, [1.5, 2.1, 2.1], rtol=0.015)
    _, q, u = alm_to_tqu(noise, 128)
    assert q.std() == pytest.approx(u.std(), rel=0.02)


def test_primordial_b_is_in_both_input_and_target():
    sky = small_sky(Cosmology(), Instrument())
    expected = theory_spectra(Cosmology(), 300).unlensed[2, 30:201]
    assert np.mean(power_spectrum(sky.unlensed_alm[2])[30:] / expected) == pytest.approx(1, abs=0.03)
    assert amplitude(sky.observed_alm[2], sky.unlensed_alm[2]) == pytest.approx(1, abs=0.05)


def test_without_tensors_only_lensing_makes_b():
    sky = small_sky(Cosmology(r=0), Instrument())
    assert not sky.unlensed_alm[2].any()
    assert sky.lensed_alm[2].any()


def test_the_lensing_amplitude_scales_the_potential():
    plain, more = (theory_spectra(Cosmology(lensing_amplitude=a), 300) for a in (1.0, 1.3))
    for row, factor in enumerate([1.3, 1.3**0.5, 1.3**0.5]):
        assert relative_error(more.potential[row], factor * plain.potential[row]) < 1e-4
    assert more.lensing_bb[100] / plain.lensing_bb[100] == pytest.approx(1.3, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lite", "paper"])
def test_a_full_size_sky_matches_camb_and_lenspyx(name):
    recipe = load_recipe(name)
    info, seed = describe_sky(recipe, "test-000"), sky_seed(recipe, "test-000", "fields")
    spectra = theory_spectra(info.cosmology, recipe.lmax_drawn)
    lensed = simulate(spectra, info.instrument, recipe.lmax, seed).lensed_alm
    top = min(2000, recipe.lmax) + 1
    edges = [edge for edge in (2, 10, 30, 100, 200, 300, 500, 700, 900, 1200, 1500, 1800) if edge < top] + [top]

    # CAMB afresh, more accurately and to higher ℓ than the generator asks it.
    values = {key: value for key, value in vars(info.cosmology).items() if key != "lensing_amplitude"}
    parameters = camb.set_params(**values, WantTensors=True, lmax=6000, lens_potential_accuracy=8)
    theory = camb.get_results(parameters).get_total_cls(top - 1, CMB_unit="muK", raw_cl=True).T
    measured = hp.alm2cl(lensed.astype(complex), lmax_out=top - 1)[:4]
    # TE crosses zero, so it is judged against the root of TT·EE.
    scale = np.array([*theory[:3], np.sqrt(theory[0] * theory[1])])
    modes = 2 * np.arange(top) + 1
    for band in map(slice, edges, edges[1:]):
        deviation = np.average((measured - theory)[:, band] / scale[:, band], weights=modes[band], axis=1)
        print(name, band.start, band.stop, deviation.round(4))
        assert np.abs(deviation).max() < 0.01 + 3 * np.sqrt(2 / modes[band].sum())

    unlensed, phi = draw_unlensed(spectra, spectra.lmax, np.random.Generator(np.random.PCG64(seed)))
    errors = band_errors(lensed[2], lenspyx_reference(unlensed, phi, recipe.lmax, spectra.lmax + 2000)[2], edges)
    print(name, "B against lenspyx", errors.round(5))
    assert errors.max() < 0.01
    assert errors[: edges.index(300)].max() < 0.001
