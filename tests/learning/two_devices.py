"""Run by test_training.py in a process of its own, since a backend and its devices are chosen once."""

import os
import sys

import numpy as np

if os.environ["KERAS_BACKEND"] == "tensorflow":
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

import delensbench
from delensbench.baselines.unetpp.config import Config
from delensbench.baselines.unetpp.network import build_network
from delensbench.learning import backend

inputs, targets = np.random.default_rng(0).normal(size=(2, 8, 1, 16, 16)).astype(np.float32)


def step(devices):
    with backend.data_parallel(devices):
        network = build_network(Config(filters=2), 1, (1, 2))
        network.compile(Config(learning_rate=1e-2), len(devices))
        model = network.model
        before = model.get_weights()
        loss = network.fit(iter([(inputs, targets)]), 1)
        change = np.concatenate([(new - old).ravel() for new, old in zip(model.get_weights(), before)])
        # Adam's step hides a gradient's scale, so its moments are compared too.
        moments = np.concatenate([np.ravel(variable.numpy()) for variable in model.optimizer.variables[2:]])
        return loss, change, moments, network.predict(inputs[:5], 4)


devices = backend.devices()
assert len(devices) == 2, devices
one, two = step(devices[:1]), step(devices)
assert np.abs(one[1]).max() > 1e-3 and two[3].shape == (5, 1, 16, 16)
for single, double in zip(one, two):
    np.testing.assert_allclose(double, single, rtol=1e-3, atol=1e-5)

# In half precision, with the second device's half of the batch too large for it.
with backend.data_parallel(devices):
    network = build_network(Config(filters=2), 1, (1,), "mixed_float16")
    network.compile(Config(learning_rate=1e-2), 2)
    model = network.model
    model.optimizer.dynamic_scale.assign(64.0)
    before = model.get_weights()
    network.fit(iter([(np.concatenate([inputs[:4], 1e5 * inputs[4:]]), targets)]), 1)
    assert all(map(np.array_equal, model.get_weights(), before)) and model.optimizer.dynamic_scale.numpy() == 32
    network.fit(iter([(inputs, targets)]), 1)
    after = model.get_weights()
    assert all(np.isfinite(weights).all() for weights in after) and not all(map(np.array_equal, after, before))

# A user's model, built outside any scope, learns that the filtered T is nearly the unlensed one.
store, run_dir = sys.argv[1:]
own = backend.keras.Sequential([backend.keras.layers.Conv2D(1, 1, kernel_initializer="zeros")])
channels = {"inputs": "filtered_T", "targets": "unlensed_T", "batch_size": 10}
loaders = [delensbench.PatchLoader(store, split, **channels) for split in ("train", "val")]
delensbench.train_model(own, *loaders, run_dir, {"learning_rate": 0.1})
assert abs(own.get_weights()[0].item() - 1) < 0.1
