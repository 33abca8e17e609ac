import healpy as hp
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from support import random_alm, relative_error

from delensbench.sky.patches import cut_patches
from delensbench.sky.rotations import ROTATIONS, rotate_alm, rotated_patches, rotation_ensemble, tilings


def test_the_rotations_are_the_papers_with_distinct_tilings_first():
    assert set(ROTATIONS) == {(lon, lat) for lon in range(-180, 180, 60) for lat in range(-60, 90, 30)}
    assert ROTATIONS[0] == (0, 0)
    assert tilings(ROTATIONS) == [[k, k + 15] for k in range(15)]


def test_every_rotation_matches_healpy():
    alm = random_alm(0, 1, 32)[0]
    found = dict(rotated_patches(alm, 16, ROTATIONS))
    for k, rotation in enumerate(ROTATIONS):
        rotated = hp.Rotator(rot=list(rotation)).rotate_alm(alm.astype(complex))
        assert relative_error(found[k], cut_patches(hp.reorder(hp.alm2map(rotated, 16), r2n=True))) < 1e-4


def test_rotation_acts_as_rotate_map_alms():
    alm = random_alm(1, 1, 24)[0]
    turned = hp.Rotator(rot=[60, -30]).rotate_map_alms(hp.alm2map(alm.astype(complex), 64), False, lmax=24)
    _, found = next(rotated_patches(alm, 64, [(60, -30)]))
    assert relative_error(found, cut_patches(hp.reorder(turned, r2n=True))) < 1e-3  # healpy's analysis is inexact


@given(st.floats(-360, 360), st.floats(-90, 90))
def test_a_rotation_is_undone(lon, lat):
    alm = random_alm(2, 2, 20)
    assert relative_error(rotate_alm(rotate_alm(alm, (lon, lat)), (lon, lat), inverse=True), alm) < 1e-5


def test_the_ensemble_of_the_identity_returns_its_input():
    alm = random_alm(3, 3, 64)
    assert relative_error(rotation_ensemble(lambda patches: patches, alm, 32, ROTATIONS), alm) < 1e-4


def test_a_function_may_write_to_its_patches():
    alm = random_alm(4, 1, 32)
    doubled = rotation_ensemble(lambda patches: np.multiply(patches, 2, out=patches), alm, 16, ROTATIONS)
    assert relative_error(doubled, 2 * alm) < 1e-4
