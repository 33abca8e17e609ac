"""The UNet++ network: five levels, nested dense skips and up to four heads."""

from typing import Any

import numpy as np

from delensbench.baselines.unetpp.backend import keras
from delensbench.baselines.unetpp.config import HEADS


def build_unetpp(
    input_channels: int = 1,
    output_channels: int = 1,
    filters: int = 32,
    heads: tuple[int, ...] = (1, 2, 3, 4),
    from_zero: bool = False,
    precision: str = "float32",
    seed: int = 0,
    max_filters: int = 4096,
) -> Any:
    """A Keras model from (batch, channel, y, x) to (batch, head, channel, y, x).

    Head j needs only the first j + 1 levels, so asking for fewer heads prunes the network. With
    `from_zero`, its output starts as zero.
    """
    seeds = iter(range(1000 * seed, 1000 * (seed + 1)))
    widths = [min(filters << level, max_filters) for level in range(HEADS + 1)]

    def options(name: str) -> dict[str, Any]:
        return {
            "name": name,
            "dtype": precision,
            "kernel_initializer": keras.initializers.HeNormal(next(seeds)),
        }

    def block(tensor: Any, level: int, column: int) -> Any:
        for half in "ab":
            named = options(f"conv_{level}_{column}_{half}")
            tensor = keras.layers.Conv2D(widths[level], 3, padding="same", activation="relu", **named)(tensor)
        return tensor

    inputs = keras.Input((input_channels, None, None))
    # Channels go last here, on the device, to spare the loader a copy.
    nodes = {(0, 0): block(keras.layers.Permute((2, 3, 1), dtype=precision)(inputs), 0, 0)}
    for depth in range(1, max(heads) + 1):
        nodes[depth, 0] = block(keras.layers.MaxPooling2D(dtype=precision)(nodes[depth - 1, 0]), depth, 0)
        for column in range(1, depth + 1):
            level = depth - column
            upsample = keras.layers.Conv2DTranspose(widths[level], 2, strides=2, **options(f"up_{level}_{column}"))
            joined = [
                upsample(nodes[level + 1, column - 1]),
                *(nodes[level, earlier] for earlier in range(column)),
            ]
            nodes[level, column] = block(keras.layers.Concatenate(dtype=precision)(joined), level, column)

    outputs = []
    for head in heads:
        initializer = "zeros" if from_zero else keras.initializers.GlorotUniform(next(seeds))
        layer = keras.layers.Dense(
            output_channels, name=f"head_{head}", kernel_initializer=initializer, dtype=precision
        )
        outputs.append(keras.ops.cast(layer(nodes[0, head]), "float32"))
    return keras.Model(inputs, keras.ops.transpose(keras.ops.stack(outputs, 1), (0, 1, 4, 2, 3)))


def trained_heads(deep_supervision: bool) -> tuple[int, ...]:
    return tuple(range(1, HEADS + 1)) if deep_supervision else (HEADS,)


def named_weights(model: Any) -> dict[str, Any]:
    """Variables by names that a pruned network shares with the whole one."""
    return {f"{layer.name}.{weight.name}": weight for layer in model.layers for weight in layer.weights}


def predict_patches(model: Any, patches: np.ndarray, batch_size: int) -> np.ndarray:
    """The deepest head's output for (patch, channel, y, x).

    The last batch is padded, since a batch must divide among the devices.
    """
    padded = np.pad(patches, [(0, -len(patches) % batch_size), (0, 0), (0, 0), (0, 0)])
    return model.predict(padded, batch_size=batch_size, verbose=0)[: len(patches), -1]
