import healpy as hp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import random_alm

from delensbench.sky.healpix import alm_to_maps
from delensbench.sky.patches import alm_to_patches, cut_patches, stitch_patches


@given(st.integers(0, 99), st.sampled_from([4, 8, 32]), st.sampled_from([(), (1,), (3,)]))
def test_cut_then_stitch_is_exact(seed, nside, fields):
    maps = np.random.default_rng(seed).normal(size=(*fields, 12 * nside**2))
    np.testing.assert_array_equal(stitch_patches(cut_patches(maps)), maps)


def test_pixels_are_where_the_format_says():
    y, x = np.indices((8, 8))
    expected = np.arange(192)[:, None, None] * 64 + hp.xyf2pix(8, x, y, 0, nest=True)
    np.testing.assert_array_equal(cut_patches(np.arange(12 * 32**2)), expected)


def test_patch_neighbours_are_sky_neighbours():
    pixels = cut_patches(np.arange(12 * 32**2))
    for here, there in ((pixels[:, 1:], pixels[:, :-1]), (pixels[:, :, 1:], pixels[:, :, :-1])):
        assert (hp.get_all_neighbours(32, here.ravel(), nest=True) == there.ravel()).any(axis=0).all()


def test_patches_from_alm_are_the_cut_map():
    alm = random_alm(0, 3, 32)
    np.testing.assert_array_equal(alm_to_patches(alm, 16), cut_patches(alm_to_maps(alm, 16)))
