"""The UNet++ network: five levels, nested dense skips and up to four heads."""

from typing import Any

import numpy as np

from delensbench.baselines.unetpp.config import HEADS, Config
from delensbench.baselines.unetpp.features import SHEAR_CHANNELS
from delensbench.learning.backend import keras
from delensbench.learning.networks import Network


def build_unetpp(
    input_channels: int = 1,
    output_channels: int = 1,
    filters: int = 32,
    heads: tuple[int, ...] = (1, 2, 3, 4),
    from_zero: bool = False,
    precision: str = "float32",
    seed: int = 0,
    max_filters: int = 4096,
    pooling: str = "max",
) -> Any:
    """A Keras model from (batch, y, x, channel) to a list of such outputs, one for each head.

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

    pool = keras.layers.MaxPooling2D if pooling == "max" else keras.layers.AveragePooling2D
    inputs = keras.Input((None, None, input_channels))
    nodes = {(0, 0): block(inputs, 0, 0)}
    for depth in range(1, max(heads) + 1):
        nodes[depth, 0] = block(pool(2, dtype=precision)(nodes[depth - 1, 0]), depth, 0)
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
        outputs.append(layer(nodes[0, head]))
    return keras.Model(inputs, outputs)


def start_linear(model: Any, seed: int) -> None:
    """Give a one-channel network weights with which it is nearly a linear filter (Balduzzi et al. 2017).

    Channels come in pairs that hold relu(x) and relu(−x), and each layer takes their difference, which is x. From
    random weights, a small network takes far longer to become linear than to find the best filter after that.
    """
    for number, layer in enumerate(filter(lambda layer: layer.weights, model.layers)):
        rows, columns = layer.kernel.shape[-2:]
        mixing = keras.initializers.Orthogonal(seed=1000 * seed + number)((max(rows // 2, 1), max(columns // 2, 1)))
        by_pair = _linear_kernel(layer.name, keras.ops.convert_to_numpy(mixing))
        pairing = np.outer([1, -1][:rows], [1, -1][:columns])
        layer.kernel.assign(np.kron(by_pair, pairing).astype(np.float32))


def _linear_kernel(name: str, mixing: np.ndarray) -> np.ndarray:
    """A layer's kernel ([y, x,] input pair, output pair).

    Pooling would alias a rough map. So the first block smooths every second pair, and only those go down a level.
    """
    unchanged, smoothed = np.outer([0, 1, 0], [0, 1, 0]), np.outer([1, 2, 1], [1, 2, 1]) / 16
    inputs, outputs = mixing.shape
    if name.startswith("head"):
        return mixing / 10
    if name.startswith("up"):
        return np.multiply.outer(np.ones((2, 2)), mixing / 2)  # no ReLU follows, so the difference is 2x
    if name.startswith("conv_0_0"):
        taps = np.where(np.arange(outputs) % 2, 1 / 6, unchanged[:, :, None, None])
        return taps * (np.eye(outputs) if inputs > 1 else 1)
    if name == "conv_1_0_a":
        mixing = mixing * np.sqrt(2) * (np.arange(inputs) % 2)[:, None]
    _, level, column, _ = name.split("_")
    gain = 1.3 if column == "0" else 1  # on the way down, for the power that smoothing takes
    return np.multiply.outer(unchanged if level == "0" else gain * smoothed, mixing)


def build_network(config: Config, features: int, heads: tuple[int, ...], precision: str = "float32") -> Network:
    inputs, outputs = (features + SHEAR_CHANNELS, 3) if config.is_joint else (1, 1)
    filters, most = config.filters, config.max_filters
    model = build_unetpp(inputs, outputs, filters, heads, config.is_joint, precision, config.seed, most, config.pooling)
    if config.start == "linear":
        start_linear(model, config.seed)
    return Network(model, named_weights(model))


def named_weights(model: Any) -> dict[str, Any]:
    """Variables by names that a pruned network shares with the whole one."""
    return {f"{layer.name}.{weight.name}": weight for layer in model.layers for weight in layer.weights}
