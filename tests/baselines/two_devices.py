"""Run by test_unetpp.py in a process of its own, since a backend and its devices are chosen once."""

import os

import numpy as np

if os.environ["KERAS_BACKEND"] == "tensorflow":
    import tensorflow as tf

    (cpu,) = tf.config.list_physical_devices("CPU")
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)

from delensbench.baselines.unetpp import backend
from delensbench.baselines.unetpp.config import Config
from delensbench.baselines.unetpp.network import build_unetpp, predict_patches
from delensbench.baselines.unetpp.trainer import compile_model, fit_batches

inputs, targets = np.random.default_rng(0).normal(size=(2, 8, 1, 16, 16)).astype(np.float32)


def step(devices):
    with backend.data_parallel(devices):
        model = build_unetpp(filters=2, heads=(1, 2))
        compile_model(model, Config(learning_rate=1e-2), len(devices))
        before = model.get_weights()
        loss = fit_batches(model, iter([(inputs, targets)]), 1)
        change = np.concatenate([(new - old).ravel() for new, old in zip(model.get_weights(), before)])
        # Adam's step hides a gradient's scale, so its moments are compared too.
        moments = np.concatenate([np.ravel(variable.numpy()) for variable in model.optimizer.variables[2:]])
        return loss, change, moments, predict_patches(model, inputs[:5], 4)


devices = backend.devices()
assert len(devices) == 2, devices
one, two = step(devices[:1]), step(devices)
assert np.abs(one[1]).max() > 1e-3 and two[3].shape == (5, 1, 16, 16)
for single, double in zip(one, two):
    np.testing.assert_allclose(double, single, rtol=1e-3, atol=1e-5)

# In half precision, with the second device's half of the batch too large for it.
with backend.data_parallel(devices):
    model = build_unetpp(filters=2, heads=(1,), precision="mixed_float16")
    compile_model(model, Config(learning_rate=1e-2, precision="mixed_float16"), 2)
    model.optimizer.dynamic_scale.assign(64.0)
    before = model.get_weights()
    fit_batches(model, iter([(np.concatenate([inputs[:4], 1e5 * inputs[4:]]), targets)]), 1)
    assert all(map(np.array_equal, model.get_weights(), before)) and model.optimizer.dynamic_scale.numpy() == 32
    fit_batches(model, iter([(inputs, targets)]), 1)
    after = model.get_weights()
    assert all(np.isfinite(weights).all() for weights in after) and not all(map(np.array_equal, after, before))
