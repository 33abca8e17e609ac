import healpy as hp
import numpy as np
import pytest
from support import random_alm

from delensbench.sky.pixel_window import pixel_window


def test_it_is_what_averaging_over_each_pixel_does():
    nside, lmax = 32, 64
    alm = random_alm(0, 3, lmax).astype(complex)
    averaged = hp.map2alm(hp.ud_grade(hp.alm2map(alm, 16 * nside), nside), lmax)
    for found, original in zip(averaged, alm):
        ratio = hp.alm2cl(found, original)[9:] / hp.alm2cl(original)[9:]
        expected = pixel_window(nside, lmax)[9:]
        assert ratio.reshape(-1, 8).mean(axis=1) == pytest.approx(expected.reshape(-1, 8).mean(axis=1), abs=0.005)


def test_it_scales_with_the_pixels():
    assert pixel_window(2048, 4096)[::16] == pytest.approx(pixel_window(128, 256), abs=2e-3)
    assert np.all(np.diff(pixel_window(16, 48)) < 0)
