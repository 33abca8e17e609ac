import numpy as np
import pytest
from pytempura import norm_lens

from delensbench.datasets.theory import theory_spectra
from delensbench.sky.couplings import covariance, invert, log_determinant_curvature, response, scattered_power
from delensbench.sky.instrument import Instrument
from delensbench.sky.spectra import Cosmology

LMAX = 600


def spectra_and_totals():
    lensed = theory_spectra(Cosmology(), LMAX).lensed
    return lensed, lensed[:3] + Instrument().deconvolved_noise(LMAX)


def inverse_of(totals, fields):
    return invert(covariance(*totals, 0 * totals[0]), np.outer(fields, np.arange(LMAX + 1) >= 2))


@pytest.mark.parametrize("fields", [(1, 0, 0), (0, 1, 0), (0, 1, 1), (1, 1, 1)])
def test_the_normalisation_matches_pytempura(fields):
    (tt, ee, _, te), totals = spectra_and_totals()
    t, e, b = totals
    limits = (LMAX + 10, 2, LMAX)  # its quadrature is not exact at the highest L asked for
    parts = {
        (0, 0): norm_lens.qtt(*limits, tt, tt, t),
        (1, 1): norm_lens.qee(*limits, ee, ee, e),
        (1, 2): norm_lens.qeb(*limits, ee, ee, e, b),
        (0, 1): norm_lens.qte(*limits, te, te, t, e),
        (0, 2): norm_lens.qtb(*limits, te, te, t, b),
    }
    # With a diagonal filter, the information of the pairs of fields adds up.
    expected = sum(1 / norm[0][2 : LMAX + 1] for (i, j), norm in parts.items() if fields[i] and fields[j])
    found = response(
        inverse_of(totals, np.array(fields, bool)), covariance(tt, ee, 0 * tt, te * fields[0] * fields[1]), LMAX
    )
    np.testing.assert_allclose(found[2:], expected, rtol=1e-3)


def test_scattered_b_matches_camb():
    spectra = theory_spectra(Cosmology(), 4024)
    tt, ee, _, te = spectra.unlensed
    found = scattered_power(covariance(tt, ee, 0 * tt, te), spectra.potential[0], 300)[2]
    # Ours is first order in φ, and CAMB's is not.
    np.testing.assert_allclose(found[2:], spectra.lensing_bb[2:301], rtol=0.02)


def test_a_shift_of_the_whole_sky_leaves_the_determinant_alone():
    (tt, ee, _, te), totals = spectra_and_totals()
    inverse = inverse_of([totals[0], totals[1], totals[2]], np.array([True, True, False]))
    curvature = log_determinant_curvature(inverse, covariance(tt, ee, 0 * tt, 0 * te), 16)
    # Its terms each grow as L², and must cancel to leave those of κ and the shear, which grow as L⁴.
    big_l = np.array([8, 16])
    ratio = curvature[big_l] / (big_l * (big_l + 1))
    assert abs(ratio[0]) < 0.6 * abs(ratio[1])
