"""The trainer, with models that it has never seen."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import delensbench
from delensbench import InputError, PatchLoader, StoreError

CHANNELS = {"inputs": "filtered_E,filtered_T", "targets": "unlensed_T"}


@pytest.fixture(scope="module")
def keras():
    from delensbench.learning.backend import keras

    return keras


@pytest.fixture(scope="module")
def loaders(tiny):
    return [PatchLoader(tiny, split, 25, **CHANNELS) for split in ("train", "val")]


def test_a_users_model_is_trained_resumed_and_run(keras, tiny, loaders, tmp_path):
    class Mix(keras.Model):
        def __init__(self):
            super().__init__()
            self.mix = keras.layers.Dense(1, kernel_initializer="zeros")

        def call(self, patches):
            return self.mix(patches)

    def train(folder, epochs):
        model = Mix()
        return model, delensbench.train_model(model, *loaders, folder, {"learning_rate": 0.1, "epochs": epochs})

    whole, record = train(tmp_path / "whole", 2)
    assert [step for step, _ in record.progress["model"].validation] == [30, 60] and "1,500 patches" in record.summary()
    np.testing.assert_allclose(whole.get_weights()[0].ravel(), [0, 1], atol=0.05)
    train(tmp_path / "resumed", 1)
    for _ in range(2):  # the second time, it only loads them
        np.testing.assert_allclose(train(tmp_path / "resumed", 2)[0].get_weights()[0], whole.get_weights()[0], 1e-4)

    method = delensbench.patch_method(whole, rotations=1, channels_last=True, **CHANNELS)
    delensbench.run(method, tiny, tmp_path / "p", skies="test-000")
    assert delensbench.evaluate(tiny, tmp_path / "p", skies="test-000").mean("psnr", "T") > 25
    with pytest.raises(StoreError, match="another weight_shapes"):
        other = keras.Sequential([keras.layers.Conv2D(1, 3, padding="same")])
        delensbench.train_model(other, *loaders, tmp_path / "whole", {"learning_rate": 0.1})


def test_mistakes_are_refused_before_anything_is_written(keras, tiny, loaders, tmp_path):
    def model(outputs=1, inputs=2):
        return keras.Sequential([keras.Input((None, None, inputs)), keras.layers.Dense(outputs)])

    training, validation = loaders
    for arguments, message in (
        ((model(), training, PatchLoader(tiny, "test", **CHANNELS)), "never test"),
        ((model(), training, PatchLoader(tiny, "val")), "the same inputs and targets"),
        ((model(), training, PatchLoader(tiny, "val", normalize=False, **CHANNELS)), "normalize both"),
        ((model(), *[PatchLoader(tiny, "fresh", **CHANNELS)] * 2), "another seed"),
        ((model(outputs=3), training, validation), "not the targets'"),
        ((model(inputs=3), training, validation), "cannot take patches"),
        ((np.negative, training, validation), "must be a keras.Model"),
    ):
        with pytest.raises(InputError, match=message):
            delensbench.train_model(*arguments, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_gpu_that_the_backend_cannot_use_is_named(tmp_path, monkeypatch):
    from delensbench.learning import backend

    monkeypatch.setattr(backend, "on_gpu", lambda: False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert backend.unused_gpu_warning() is None
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Some Card (UUID: GPU-1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "(GPU 0: Some Card)" in backend.unused_gpu_warning() and "-cuda]" in backend.unused_gpu_warning()


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_two_devices_train_as_one_does(backend, tiny, tmp_path):
    environment = os.environ | {"KERAS_BACKEND": backend, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    script = Path(__file__).with_name("two_devices.py")
    finished = subprocess.run([sys.executable, script, tiny, tmp_path], env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr[-3000:]
