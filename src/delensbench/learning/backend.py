"""Keras, and what differs between its TensorFlow and JAX backends."""

import itertools
import os
import shutil
import subprocess
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from delensbench.errors import InputError
from delensbench.hardware import processor_name
from delensbench.sky.threads import thread_count

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
try:
    import keras
except ImportError as error:
    raise InputError(
        f'networks need Keras and a backend ({error}). In the checkout, run `pip install ".[unet]"` for '
        'TensorFlow, or `pip install ".[unet-jax]"` and set KERAS_BACKEND=jax'
    ) from error


def devices() -> list[str]:
    """Every visible GPU, or else the logical CPUs."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        return [
            device.name for device in tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        ]
    if keras.backend.backend() == "jax":
        return keras.distribution.list_devices()
    raise InputError(f"networks run on Keras's tensorflow and jax backends, not on {keras.backend.backend()}")


def on_gpu() -> bool:
    return "cpu" not in devices()[0].lower()


def hardware() -> str:
    gpus = f"{len(devices())} × {_gpu_name()}, " if on_gpu() else ""
    return f"{gpus}{thread_count()} × {processor_name()} core, Keras {keras.__version__} on {keras.backend.backend()}"


def _gpu_name() -> str:
    if keras.backend.backend() == "jax":
        import jax

        return jax.devices()[0].device_kind
    import tensorflow as tf

    details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
    return details.get("device_name", "GPU")


def unused_gpu_warning() -> str | None:
    """For a machine with an NVIDIA GPU that this backend does not see."""
    if on_gpu() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    listed = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
    if not listed.startswith("GPU"):
        return None
    extra = "unet-cuda" if keras.backend.backend() == "tensorflow" else "unet-jax-cuda"
    return (
        f"This machine has a GPU ({listed.splitlines()[0].partition(' (')[0]}), but {keras.backend.backend()} cannot "
        f'use it, so training runs on the CPU. `pip install ".[{extra}]"` brings the CUDA libraries'
    )


class LossScaling(keras.optimizers.LossScaleOptimizer):
    """Skips a step if any device overflows. On TensorFlow, Keras's own asks only the first, and sums them all."""

    def check_finite(self, grads: list[Any]) -> Any:
        is_finite = super().check_finite(grads)
        if keras.backend.backend() != "tensorflow":
            return is_finite
        import tensorflow as tf

        # Gathered directly: an all-reduce here may be paired with that of the gradients.
        def on_every_device(strategy: Any, flags: Any) -> Any:
            return tf.reduce_all(strategy.experimental_local_results(flags))

        return tf.distribute.get_replica_context().merge_call(on_every_device, args=(is_finite,))


def resolve_precision(precision: str) -> str:
    # Only some CPUs are faster in half precision, and the rest are much slower.
    return ("mixed_float16" if on_gpu() else "float32") if precision == "auto" else precision


def resolve_xla(xla: bool | str) -> bool:
    # JAX always compiles. TensorFlow's own CPU kernels are faster than XLA's.
    return on_gpu() or keras.backend.backend() == "jax" if xla == "auto" else bool(xla)


@cache
def _mirrored(names: tuple[str, ...]) -> Any:
    """One for the process: a second would number its collectives as the first did, and they would be confused."""
    import tensorflow as tf

    return tf.distribute.MirroredStrategy(names)


@contextmanager
def data_parallel(names: list[str]) -> Iterator[None]:
    """Models built inside split each batch among these devices."""
    if len(names) == 1:
        yield
    elif keras.backend.backend() == "tensorflow":
        with _mirrored(tuple(names)).scope():
            yield
    else:
        with keras.distribution.DataParallel(devices=names).scope():
            yield


def as_functional(model: Any, channels: int) -> Any:
    """The model, with a known input even if it is a subclass or has not been built."""
    if not isinstance(model, keras.Model):
        raise InputError(f"the model must be a keras.Model, not a {type(model).__name__}")
    if getattr(model, "inputs", None):
        return model
    inputs = keras.Input((None, None, channels))
    return keras.Model(inputs, model(inputs))


def copy_model(model: Any) -> Any:
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    return copy


def as_training_data(batches: Generator[Any, None, None]) -> Any:
    """What `fit` should be given for these batches."""
    if keras.backend.backend() != "tensorflow":
        return batches
    import tensorflow as tf

    first = next(batches)
    signature = tf.nest.map_structure(lambda values: tf.TensorSpec(values.shape, values.dtype), first)
    dataset = tf.data.Dataset.from_generator(lambda: itertools.chain([first], batches), output_signature=signature)
    # Keras would turn autotuning on. Its thread sleeps for ever longer spells, and `fit` waits for the last to end.
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.prefetch(2).with_options(options)
