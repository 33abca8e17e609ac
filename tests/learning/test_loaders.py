import pickle
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import faulty_server
from support import flip_byte, relative_error

import delensbench
from delensbench import PatchLoader, StoreError
from delensbench.learning import batching


def corners(batches):
    """One pixel identifies a patch."""
    return [float(value) for batch in batches for value in batch[0][:, 0, 0, 0]]


@given(st.integers(1, 4), st.integers(1, 100), st.sampled_from([2, 3]), st.integers(0, 3))
def test_the_ranks_see_each_patch_once_an_epoch(tiny, world_size, batch_size, rotations, epoch):
    options = {"batch_size": batch_size, "rotations": rotations, "fields": "E", "normalize": False}
    ranks = [PatchLoader(tiny, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    seen = [list(loader.epoch(epoch)) for loader in ranks]
    assert [len(batches) for batches in seen] == [len(loader) for loader in ranks]
    patches = delensbench.open_dataset(tiny, "train").observed_patches[:, :rotations, :, 1, 0, 0]
    found = sorted(value for batches in seen for value in corners(batches))
    # The third rotation is not stored, and ducc0 rounds otherwise when it rotates two fields at once.
    np.testing.assert_allclose(found, np.sort(patches.values, None), rtol=0, atol=1e-6 if rotations == 3 else 0)


@pytest.mark.parametrize("rotations", [2, 3])
def test_order_follows_the_seed_and_the_epoch(tiny, rotations, monkeypatch):
    monkeypatch.setattr(batching, "_WINDOW_PIXELS", 2 * 12 * 64**2)
    loader = PatchLoader(tiny, batch_size=50, rotations=rotations)
    first, second = corners(loader), corners(loader)
    assert first != second and sorted(first) == sorted(second)
    assert first == corners(PatchLoader(tiny, batch_size=7, rotations=rotations, prefetch=0))
    assert first != corners(PatchLoader(tiny, rotations=rotations, seed=1))
    assert corners(loader.epoch(1, start=3, stop=9)) == second[150:450]


@pytest.mark.parametrize("rotation", [1, 7])
def test_batches_are_the_stores_patches_normalised(tiny, rotation):
    loader = PatchLoader(tiny, "val", 192, "T,B", [rotation], shuffle=False)
    dataset = delensbench.open_dataset(tiny, "val").isel(sky=0, rotation=rotation, field=[0, 2])
    (batch,) = loader
    for values, scale, name in zip(batch, loader.scales, ("observed_patches", "unlensed_patches")):
        for field in range(2):
            assert relative_error(values[:, field] * scale[field], dataset[name].values[:, field]) < 1e-5
        np.testing.assert_allclose(values.std(axis=(0, 2, 3)), 1, rtol=0.15)


def test_dropping_the_remainder_evens_the_ranks(tiny):
    ranks = [PatchLoader(tiny, batch_size=50, rank=rank, world_size=5, drop_remainder=True) for rank in range(5)]
    assert [[len(x) for x, _ in loader] for loader in ranks] == [[50, 50, 50]] * 5


def test_damage_is_an_error(copy):
    flip_byte(copy / "train/unlensed_patches/c/1/0/0/0/0/0")
    with pytest.raises(StoreError, match="train-001"):
        list(PatchLoader(copy))


def test_tensorflow_gets_the_same_batches(tiny):
    options = {
        "inputs": "filtered_Q,hits",
        "targets": "kappa,phi",
        "crop": 8,
        "symmetries": "mirror",
        "batch_size": 200,
    }
    dataset, loader = PatchLoader(tiny, **options).to_tensorflow(), PatchLoader(tiny, **options)
    assert len(dataset) == 8
    for _ in range(2):
        for found, expected in zip(dataset.as_numpy_iterator(), loader, strict=True):
            np.testing.assert_array_equal(found[1], np.moveaxis(expected[1], 1, -1))


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("torch"), reason="PyTorch is not installed")
def test_torch_workers_and_ranks_do_not_overlap(tiny):
    script = """
import sys, delensbench
from torch.utils.data import DataLoader
def corners(batches):
    return [float(value) for x, _ in batches for value in x[:, 0, 0, 0]]
named = {"split": "fresh", "skies": 1, "inputs": "filtered_Q", "targets": "kappa", "crop": 8}
for rank, options in ((0, {}), (1, {}), (1, named)):
    loader = delensbench.PatchLoader(sys.argv[1], batch_size=50, rotations=3, rank=rank, world_size=2, **options)
    dataset = loader.to_torch()
    batches = DataLoader(dataset, batch_size=None, num_workers=2, persistent_workers=True)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        assert sorted(corners(batches)) == sorted(corners(loader.epoch(epoch)))
"""
    # Apart, since PyTorch and TensorFlow may not share a process.
    with faulty_server(tiny) as server:
        for source in (tiny, server.url):
            assert subprocess.run([sys.executable, "-c", script, source], timeout=300).returncode == 0


def test_an_epoch_has_each_patch_once_through_each_view(tiny):
    views = [lambda arrays, factor=factor: tuple(factor * values for values in arrays) for factor in (1, -1, 2)]
    plain = np.array(corners(PatchLoader(tiny, "val", rotations=1)))
    assert sorted(corners(PatchLoader(tiny, "val", rotations=1, views=views))) == sorted([*plain, *-plain, *2 * plain])


def test_fields_come_in_the_order_asked(tiny):
    (b_first, _), (t_first, _) = (next(PatchLoader(tiny, fields=fields).epoch(0)) for fields in ("B,T", "T,B"))
    np.testing.assert_array_equal(b_first, t_first[:, ::-1])


def test_a_callers_blocks_are_normalised_on_request_and_may_have_any_channels(tiny):
    def first(channels, **options):
        blocks = (np.ones((192, channels, 4, 4), np.float32), np.ones((192, 1, 4, 4), np.float32))
        return PatchLoader(tiny, fields="E", make_block=lambda *_: blocks, **options)

    assert (next(iter(first(1)))[0] == 1).all()
    normalised = first(1, normalize=True)
    np.testing.assert_allclose(next(iter(normalised))[0], 1 / normalised.scales[0][0])
    with pytest.raises(delensbench.InputError, match="the loader's channels"):
        next(iter(first(5, normalize=True)))
    assert [values.shape for values in next(iter(first(5).to_tensorflow()))] == [(64, 4, 4, 5), (64, 4, 4, 1)]


@given(st.integers(1, 16), st.sampled_from([2, 3]))
def test_a_crop_is_the_same_square_of_the_input_and_the_target(tiny, crop, rotations):
    options = {"fields": "E", "rotations": rotations, "batch_size": 12}
    whole, cropped = (next(PatchLoader(tiny, crop=side, **options).epoch(0)) for side in (None, crop))
    places = set()
    for patch, square in zip(np.concatenate(whole, axis=1), np.concatenate(cropped, axis=1)):
        squares = np.lib.stride_tricks.sliding_window_view(patch, square.shape)[0]
        (place,) = np.argwhere((squares == square).all(axis=(2, 3, 4)))
        places.add(tuple(place))
    assert len(places) > 1 or crop == 16


@pytest.mark.parametrize("source", ["tiny", "survey"])
def test_fresh_skies_are_new_in_every_epoch_and_follow_the_seed(source, request):
    path = request.getfixturevalue(source)
    options = {"inputs": "observed_T", "targets": "unlensed_T", "skies": 1, "rotations": 1, "batch_size": 192}
    loader = PatchLoader(path, "fresh", shuffle=False, **options)
    (first, truth), (second, _) = *loader, *loader
    stored = next(iter(PatchLoader(path, "train", shuffle=False, **options)))[0]
    other_seed = next(iter(PatchLoader(path, "fresh", shuffle=False, seed=1, **options)))[0]

    def correlation(a, b):
        return np.corrcoef(np.diff(a).ravel(), np.diff(b).ravel())[0, 1]

    assert correlation(first, truth) > 0.5
    assert all(abs(correlation(first, other)) < 0.05 for other in (second, stored, other_seed))
    np.testing.assert_allclose(next(pickle.loads(pickle.dumps(loader)).epoch(1))[0], second, atol=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "kappa", "targets": "kappa"}, "unknown input 'kappa'"),
        ({"inputs": "hits", "targets": "observed_T"}, "unknown target"),
        ({"inputs": "hits", "fields": "T"}, "or else fields"),
        ({"targets": "kappa"}, "give inputs"),
        ({"symmetries": "turn", "make_block": print}, "give views"),
        ({"crop": 17}, "16 pixels"),
        ({"symmetries": "flip"}, "unknown symmetry"),
        ({"split": "fresh", "skies": 101}, "from 1 to 100"),
    ],
)
def test_mistakes_are_refused(tiny, options, message):
    with pytest.raises(delensbench.InputError, match=message):
        PatchLoader(tiny, **options)
