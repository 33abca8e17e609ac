"""Named channels: their frames, signs and scales, and the way back through `patch_method`."""

from dataclasses import replace

import healpy
import numpy as np
import pytest
from support import TINY, random_alm, relative_error

import delensbench
from delensbench import InputError, PatchLoader
from delensbench.datasets.store import Store
from delensbench.learning.channels import CHANNELS, INPUTS, TARGETS, SkyChannels
from delensbench.learning.views import Symmetry
from delensbench.sky.harmonics import degrees, filter_alm
from delensbench.sky.rotations import rotate_alm

SKY, EVERY_PATCH = "val-000", list(range(192))


def flat_e_and_b(q, u, stretch, skew):
    """Of one patch, as a flat sky whose pixels all have the shape of the middle one."""
    side, middle = len(q), (len(q) // 2,) * 2
    trace = np.sqrt(1 + stretch[middle] ** 2 + skew[middle] ** 2)  # half of it; a pixel's area is 1
    values, vectors = np.linalg.eigh([[trace + stretch[middle], skew[middle]], [skew[middle], trace - stretch[middle]]])
    to_frame = vectors / np.sqrt(values) @ vectors.T
    k_x, k_y = np.tensordot(to_frame, np.meshgrid(*[np.fft.fftfreq(side)] * 2), 1)
    window = np.outer(*[np.hanning(side)] * 2)
    fields = np.fft.ifft2(np.fft.fft2((q + 1j * u) * window) * np.exp(-2j * np.arctan2(k_y, k_x)))
    return fields, window


@pytest.mark.parametrize("symmetry", [Symmetry(), Symmetry(mirror=True), Symmetry(True, True, True)])
@pytest.mark.parametrize("rotation", [(0, 0), (60, -30)])
def test_q_and_u_give_the_patchs_own_e_and_b(store, rotation, symmetry):
    alm = filter_alm(random_alm(0, 3, 256), np.arange(257) > 150)
    names = ["observed_Q", "observed_U", "pixel_stretch", "pixel_skew", "observed_E", "observed_B"]
    sky = SkyChannels(replace(store.observation(SKY), alm=alm, nside=128))
    # Polar in the north and the south, where pixels are most sheared, and equatorial.
    patches = symmetry.move(sky.patches(names, rotation, [7, 13, 70, 130])) * symmetry.signs(names)[:, None, None]
    for *stokes_and_shape, e, b in patches:
        found, window = flat_e_and_b(*stokes_and_shape)
        assert relative_error(found, (e + 1j * b) * window) < 0.2  # a wrong sign or frame gives more than 1


def channels_of(store, change=lambda alm, name: alm):
    def truth(name, field):
        return np.atleast_2d(change(store.alm(SKY, f"{name}_alm"), name))[field]

    observation = store.observation(SKY)
    return SkyChannels(replace(observation, alm=change(observation.alm, "observed")), truth)


def test_each_symmetry_gives_the_channels_of_a_mirrored_turned_or_negated_sky(store):
    changes = {
        Symmetry(mirror=True): lambda alm, name: alm.conj() * (1 if name == "phi" else np.float32([[1], [1], [-1]])),
        Symmetry(turn=True): lambda alm, name: rotate_alm(alm, (0, 180)),
        Symmetry(negate=True): lambda alm, name: alm if name == "phi" else -alm,
    }
    names = [name for name in CHANNELS if name not in ("filtered_B", "whitened_B")]  # zero at this band limit
    plain = channels_of(store).patches(names, (0, 0), [7, 13, 70])
    for symmetry, change in changes.items():
        changed = channels_of(store, change).patches(names, (0, 0), EVERY_PATCH)
        for seen in symmetry.move(plain) * symmetry.signs(names)[:, None, None]:
            twin = changed[np.argmin(np.abs(changed[:, 0] - seen[0]).sum(axis=(1, 2)))]
            for name, found, expected in zip(names, seen, twin):
                assert np.abs(found - expected).max() < 1e-3 * np.abs(plain[:, names.index(name)]).max(), name


def test_kappa_and_the_template_are_healpys(store):
    ell, sky = np.arange(TINY.lmax + 1), store.sky(SKY)
    expected = [healpy.almxfl(sky.phi_alm, ell * (ell + 1) / 2), sky.lensed_alm[2] - sky.unlensed_alm[2]]
    found = channels_of(store).patches(["kappa", "template"], (60, 30), EVERY_PATCH)
    for patches, alm in zip(found.swapaxes(0, 1), expected):
        rings = healpy.alm2map(healpy.Rotator(rot=[60, 30]).rotate_alm(alm.astype(complex)), TINY.nside)
        assert relative_error(delensbench.stitch_patches(patches), healpy.reorder(rings, r2n=True)) < 1e-4


def test_no_filtered_channel_holds_the_b_that_is_scored(survey):
    observation = Store.open(survey).observation(SKY)
    changed = observation.alm.copy()
    changed[2, degrees(observation.lmax) < 200] += 1
    names = [name for name in INPUTS if name.startswith(("filtered", "whitened"))]
    one, other = (SkyChannels(replace(observation, alm=alm)) for alm in (observation.alm, changed))
    np.testing.assert_array_equal(one.patches(names, (0, 0), [15]), other.patches(names, (0, 0), [15]))


def test_hits_turn_with_the_sky(survey):
    observation = Store.open(survey).observation(SKY)
    found = SkyChannels(observation).patches(["hits"], (60, 30), EVERY_PATCH)[:, 0]
    angles = healpy.Rotator(rot=[60, 30]).I(*healpy.pix2ang(128, np.arange(12 * 128**2), nest=True))
    expected = observation.hits[healpy.ang2pix(128, *angles, nest=True)]
    assert np.mean(delensbench.stitch_patches(found) != expected) < 1e-4  # a point may lie on a pixel's edge


def test_normalised_channels_are_of_order_one(tiny):
    inputs = [name for name in INPUTS if "_" in name and "pixel" not in name and not name.endswith("ed_B")]
    # This recipe draws too few multipoles to make all the lensing B.
    targets = [name for name in TARGETS if name != "template"]
    loader = PatchLoader(tiny, "train", 384, inputs=inputs, targets=targets, rotations=1)
    rms = np.concatenate([values.std(axis=(0, 2, 3)) for values in next(iter(loader))])
    assert rms.min() > 0.5 and rms.max() < 1.5


def test_a_method_is_given_what_the_loader_gives_and_its_output_is_read_as_the_targets(tiny, store):
    names = {"inputs": "whitened_U,hits,filtered_T", "targets": "unlensed_U,kappa,unlensed_Q,template"}
    batches = [next(iter(PatchLoader(tiny, "val", 192, rotations=[k], shuffle=False, **names))) for k in range(3)]

    def cheat(patches):
        inputs, targets = batches.pop(0)
        np.testing.assert_allclose(np.moveaxis(patches, -1, 1), inputs, atol=1e-4)
        return np.moveaxis(targets, 1, -1)

    found = delensbench.patch_method(cheat, rotations=3, channels_last=True, **names)(store.observation(SKY))
    sky, ell = store.sky(SKY), np.arange(TINY.lmax + 1)
    expected = {"kappa": filter_alm(sky.phi_alm, ell * (ell + 1) / 2), "E": sky.unlensed_alm[1]}
    expected["template"] = sky.lensed_alm[2] - sky.unlensed_alm[2]
    assert found.keys() == {*expected, "B"}
    for name, alm in expected.items():
        assert relative_error(found[name], alm) < 1e-3


@pytest.mark.parametrize("targets", ["unlensed_Q", "unlensed_Q,unlensed_U,unlensed_E", "kappa,phi", None])
def test_targets_that_make_no_prediction_are_refused(targets):
    with pytest.raises(InputError, match="predict"):
        delensbench.patch_method(np.negative, inputs="hits", targets=targets)
