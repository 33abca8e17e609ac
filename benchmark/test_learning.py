"""Shuffled batches, the training step, and `train`."""

import itertools
from functools import partial

import numpy as np
import pytest
import xarray as xr

import delensbench

BATCHES, BATCH_SIZE = 6, 32
READ = f"{BATCHES} shuffled batches of {BATCH_SIZE}"


@pytest.fixture(scope="module")
def patches(path, tmp_path_factory):
    copy = tmp_path_factory.mktemp("patches")
    delensbench.download(path, copy, skies="test-000")
    delensbench.materialize(copy, "patches", rotations=2)
    return copy


def test_batches_peer(timer, patches):
    """Without dask, which is the faster of xarray's two ways here."""
    dataset = xr.open_zarr(patches, group="test", chunks=None)[["observed_patches", "unlensed_patches"]]

    def read():
        for samples in np.random.default_rng(0).permutation(384)[: BATCHES * BATCH_SIZE].reshape(BATCHES, -1):
            rotation, patch = (xr.DataArray(index, dims="sample") for index in np.divmod(samples, 192))
            dataset.isel(sky=0, rotation=rotation, patch=patch).load()

    timer(READ, "peer", read)


def test_batches_api(timer, patches):
    loader = delensbench.PatchLoader(patches, "test", BATCH_SIZE, rotations=2, normalize=False)
    assert timer(READ, "api", lambda: sum(1 for _ in loader.epoch(0, 0, BATCHES))) == BATCHES


KAPPA = {"inputs": "filtered_T,filtered_Q,filtered_U,hits", "targets": "kappa"}
INPUT = {
    "stored, T, E and B": {"rotations": 2},
    "computed, one field": {"fields": "E", "rotations": list(range(2, 15))},
    "computed, T, E and B": {"rotations": list(range(2, 15))},
    "computed, T, Q, U and hits to κ": {**KAPPA, "rotations": 15},
    "the same with two symmetries": {**KAPPA, "rotations": 15, "symmetries": "mirror,turn"},
    "the same of fresh skies": {**KAPPA, "rotations": 15, "symmetries": "mirror,turn", "split": "fresh", "skies": 1},
}


@pytest.mark.parametrize("kind", INPUT)
def test_training_input(timer, recipe, patches, kind):
    """One whole epoch, from cold."""
    area = (recipe.nside // 512) ** 2
    loader = delensbench.PatchLoader(patches, **{"split": "test"} | INPUT[kind], batch_size=64 // area, normalize=False)
    thousands = len(loader) * loader.batch_size * area / 1000
    timer(f"1,000 patches of 128²: {kind}", "api", lambda: sum(1 for _ in loader), scale=1 / thousands)


def plain_unetpp(keras):
    """The paper's network as a user would write it, in stock layers."""
    layers, inputs, nodes = keras.layers, keras.Input((None, None, 1)), {}
    for depth in range(5):
        for column in range(depth + 1):
            level = depth - column
            if column:
                upsampled = layers.Conv2DTranspose(32 << level, 2, strides=2)(nodes[level + 1, column - 1])
                tensor = layers.Concatenate()([upsampled, *(nodes[level, earlier] for earlier in range(column))])
            else:
                tensor = layers.MaxPooling2D()(nodes[level - 1, 0]) if level else inputs
            for _ in range(2):
                tensor = layers.Conv2D(32 << level, 3, padding="same", activation="relu")(tensor)
            nodes[level, column] = tensor
    model = keras.Model(inputs, [layers.Conv2D(1, 1)(nodes[0, head]) for head in range(1, 5)])
    model.compile(keras.optimizers.Nadam(1e-4, weight_decay=1e-5), ["log_cosh"] * 4)
    return model


@pytest.mark.parametrize("way", ["peer", "api"])
def test_training_step(timer, recipe, patches, way):
    """The peer has its batches ready in memory, and ours reads them from the store."""
    from delensbench.baselines.unetpp.config import Config
    from delensbench.baselines.unetpp.network import build_network
    from delensbench.learning import backend

    area = (recipe.nside // 512) ** 2
    processor, pixels, steps = ("GPU", 64, 150) if backend.on_gpu() else ("CPU", 8, 6)
    batch = max(1, pixels // area)
    loader = delensbench.PatchLoader(patches, "test", batch, "E", 2, normalize=False)
    ours = build_network(Config(), 1, (1, 2, 3, 4), backend.resolve_precision("auto"))
    if way == "peer":
        model = plain_unetpp(backend.keras)
        assert model.count_params() == ours.model.count_params()
        pairs = [[np.moveaxis(values, 1, -1).copy() for values in pair] for pair in loader.epoch(0, 0, 6)]
        batches = itertools.cycle((x, (y,) * 4) for x, y in pairs)

        def fit(steps):
            data = backend.as_training_data(pair for pair in itertools.islice(batches, steps))
            model.fit(data, steps_per_epoch=steps, shuffle=False, verbose=0)

    else:
        ours.compile(Config())
        fit = partial(ours.fit, itertools.chain.from_iterable(itertools.repeat(loader)))
    fit(2)
    timer(f"UNet++ training on a {processor}, per 128² pixels", way, fit, steps, scale=1 / (steps * batch * area))


def test_train(both_ways, path, tmp_path):
    """One epoch of a very small network on one sky, which shows the cost of all but the network."""
    delensbench.download(path, tmp_path / "copy", skies="train-000,val-000")
    settings = {"fields": ["E"], "filters": 1, "rotations": 1, "batch_size": 4, "epochs": 1, "validation_patches": 8}
    both_ways(
        "`train`, one filter, 192 patches", "train", "unetpp", tmp_path / "copy", tmp_path / "run", settings=settings
    )
