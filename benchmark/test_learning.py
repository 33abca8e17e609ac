"""Shuffled batches, the training step, and `train`."""

import itertools

import numpy as np
import pytest
import xarray as xr

import delensbench

BATCHES, BATCH_SIZE = 6, 32
READ, STEP = f"{BATCHES} shuffled batches of {BATCH_SIZE}", "UNet++ training, per 128² pixels"
STEPS = 6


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


@pytest.mark.parametrize("way", ["peer", "api"])
def test_training_step(timer, recipe, patches, way):
    """The peer is the same network in plain float32 Keras, with its data already in memory.

    It takes the steps of `fit` one by one, since `fit` idles at random while tf.data's autotuner sleeps.
    """
    from delensbench.baselines.unetpp import backend
    from delensbench.baselines.unetpp.config import Config
    from delensbench.baselines.unetpp.network import build_unetpp
    from delensbench.baselines.unetpp.trainer import compile_model, fit_batches

    area = (recipe.nside // 512) ** 2
    batch = max(1, 8 // area)
    loader = delensbench.PatchLoader(patches, "test", batch, "E", 2, normalize=False)
    if way == "peer":
        x, y = (np.moveaxis(np.concatenate(parts), 1, -1) for parts in zip(*itertools.islice(loader, STEPS)))
        model = build_unetpp()
        model.compile(backend.keras.optimizers.Nadam(1e-4, weight_decay=1e-5), ["log_cosh"] * 4, jit_compile=False)

        def train(steps):
            for start in range(0, steps * batch, batch):
                model.train_on_batch(x[start : start + batch], [y[start : start + batch]] * 4)
    else:
        model, batches = build_unetpp(precision=backend.resolve_precision("auto")), iter(loader)
        compile_model(model, Config())

        def train(steps):
            fit_batches(model, batches, steps)

    train(2)
    timer(STEP, way, train, STEPS, scale=1 / (STEPS * batch * area))


def test_train(both_ways, path, tmp_path):
    """One epoch of a very small network on one sky, which shows the cost of all but the network."""
    delensbench.download(path, tmp_path / "copy", skies="train-000,val-000")
    settings = {"fields": ["E"], "filters": 1, "rotations": 1, "batch_size": 4, "epochs": 1, "validation_patches": 8}
    both_ways(
        "`train`, one filter, 192 patches", "train", "unetpp", tmp_path / "copy", tmp_path / "run", settings=settings
    )
