"""Shuffled batches, and the training step."""

import itertools

import numpy as np
import pytest
import xarray as xr

import delensbench

BATCHES, BATCH_SIZE = 6, 32
STEPS, STEP_BATCH = 12, 8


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

    timer("batches", read)


def test_batches_api(timer, patches):
    loader = delensbench.PatchLoader(patches, "test", BATCH_SIZE, rotations=2, normalize=False)
    assert timer("batches", lambda: sum(1 for _ in loader.epoch(0, 0, BATCHES))) == BATCHES


@pytest.mark.parametrize("way", ["peer", "api"])
def test_training_step(timer, patches, way):
    """The peer is the same network in plain float32 `fit`, with its data already in memory."""
    from delensbench.baselines.unetpp import backend
    from delensbench.baselines.unetpp.config import Config
    from delensbench.baselines.unetpp.network import build_unetpp
    from delensbench.baselines.unetpp.trainer import compile_model, fit_batches

    loader = delensbench.PatchLoader(patches, "test", STEP_BATCH, "E", 2, normalize=False)
    if way == "peer":
        x, y = (np.moveaxis(np.concatenate(parts), 1, -1) for parts in zip(*itertools.islice(loader, STEPS)))
        model = build_unetpp()
        model.compile(backend.keras.optimizers.Nadam(1e-4, weight_decay=1e-5), ["log_cosh"] * 4, jit_compile=False)

        def train(steps):
            model.fit(x[: steps * STEP_BATCH], [y[: steps * STEP_BATCH]] * 4, STEP_BATCH, verbose=0)
    else:
        model, batches = build_unetpp(precision=backend.resolve_precision("auto")), iter(loader)
        compile_model(model, Config())

        def train(steps):
            fit_batches(model, batches, steps)

    train(2)
    timer("training", train, STEPS)
    timer.notes["patches/s"] = round(STEPS * STEP_BATCH / timer.seconds, 2)
