"""Any Keras model on a loader's patches: its axes, its loss and optimizer, and its state."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from delensbench.learning import backend
from delensbench.learning.backend import keras
from delensbench.learning.config import TrainingConfig
from delensbench.learning.examples import Batch


class Network:
    """A model from (batch, y, x, channel) to one output of that form, or to a list of them with the best last.

    Batches come with their channels first. They are moved here, on the device, to spare the loader a copy.
    """

    def __init__(self, model: Any, weights: dict[str, Any]) -> None:
        """`weights` are the model's, by the names that they are saved under."""
        self.weights = weights
        _, height, width, channels = model.input_shape
        inputs = keras.Input((channels, height, width))
        outputs = keras.tree.flatten(model(keras.ops.transpose(inputs, (0, 2, 3, 1))))
        stacked = keras.ops.stack([keras.ops.cast(output, "float32") for output in outputs], 1)
        self.model = keras.Model(inputs, keras.ops.transpose(stacked, (0, 1, 4, 2, 3)))
        self._is_half = any(layer.compute_dtype == "float16" for layer in (model, *model.layers))

    def compile(self, config: TrainingConfig, device_count: int = 1) -> None:
        kind = keras.optimizers.Nadam if config.optimizer == "nadam" else keras.optimizers.Adam
        optimizer = kind(config.learning_rate, weight_decay=config.weight_decay or None)
        self._loss = loss = keras.losses.get(config.loss)
        # TensorFlow cannot compile a step that spans devices.
        mirrored = device_count > 1 and keras.backend.backend() == "tensorflow"
        self.model.compile(
            backend.LossScaling(optimizer) if self._is_half else optimizer,
            lambda targets, outputs: loss(targets[:, None], outputs),
            jit_compile=backend.resolve_xla(config.xla) and not mirrored,
        )
        self.model.optimizer.build(self.model.trainable_variables)

    def fit(self, batches: Iterator[Batch], steps: int) -> float:
        """Take `steps` steps, and return their mean loss over all the outputs."""
        data = backend.as_training_data(batch for batch in itertools.islice(batches, steps))
        return float(self.model.fit(data, steps_per_epoch=steps, shuffle=False, verbose=0).history["loss"][0])

    def predict(self, patches: np.ndarray, batch_size: int) -> np.ndarray:
        """The last output for (patch, channel, y, x). The last batch is padded, so that it divides among devices."""
        padded = np.pad(patches, [(0, -len(patches) % batch_size), (0, 0), (0, 0), (0, 0)])
        return self.model.predict(padded, batch_size=batch_size, verbose=0)[: len(patches), -1]

    def loss(self, examples: Batch, batch_size: int) -> float:
        """Of the last output."""
        inputs, targets = examples
        losses = self._loss(targets, self.predict(inputs, batch_size))
        return float(np.mean(keras.ops.convert_to_numpy(losses), dtype=np.float64))

    @property
    def state(self) -> dict[str, Any]:
        """The variables of the model and of its optimizer."""
        optimizer = {f"optimizer.{index}": variable for index, variable in enumerate(self.model.optimizer.variables)}
        return self.weights | optimizer

    def snapshot(self) -> dict[str, np.ndarray]:
        return {name: np.array(keras.ops.convert_to_numpy(variable)) for name, variable in self.state.items()}
