"""Training one network, in short stretches with a checkpoint every minute."""

import itertools
import math
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.baselines.unetpp import backend
from delensbench.baselines.unetpp.backend import keras
from delensbench.baselines.unetpp.config import Config, Progress
from delensbench.baselines.unetpp.network import named_weights, predict_patches
from delensbench.baselines.unetpp.weights import assign, load_arrays, save_arrays
from delensbench.errors import InputError, MethodError
from delensbench.learning.loaders import Batch, PatchLoader
from delensbench.log import log

_CHECKPOINT_SECONDS = 60
_FEWEST_STRETCHES = 40  # in a time budget, so that the learning rate falls smoothly
_FIRST_STRETCH = 4  # steps, to learn the pace
_WARM_UP_STEPS = 100  # of the cosine schedule


def compile_model(model: Any, config: Config, device_count: int = 1) -> None:
    kind = keras.optimizers.Nadam if config.optimizer == "nadam" else keras.optimizers.Adam
    optimizer = kind(config.learning_rate, weight_decay=config.weight_decay or None)
    if backend.resolve_precision(config.precision) == "mixed_float16":
        optimizer = backend.LossScaling(optimizer)
    # TensorFlow cannot compile a step that spans devices.
    mirrored = device_count > 1 and keras.backend.backend() == "tensorflow"
    model.compile(optimizer, _loss_of_every_head, jit_compile=backend.resolve_xla(config.xla) and not mirrored)
    model.optimizer.build(model.trainable_variables)


def _loss_of_every_head(targets: Any, outputs: Any) -> Any:
    return keras.losses.log_cosh(targets[:, None], outputs)


def fit_batches(model: Any, batches: Iterator[Batch], steps: int) -> float:
    """Take `steps` steps, and return their mean loss."""
    data = backend.as_training_data(batch for batch in itertools.islice(batches, steps))
    return float(model.fit(data, steps_per_epoch=steps, shuffle=False, verbose=0).history["loss"][0])


def _state(model: Any) -> dict[str, Any]:
    optimizer = {f"optimizer.{index}": variable for index, variable in enumerate(model.optimizer.variables)}
    return named_weights(model) | optimizer


def snapshot(model: Any) -> dict[str, np.ndarray]:
    """A copy of the weights and of the optimizer's state."""
    return {name: np.array(keras.ops.convert_to_numpy(variable)) for name, variable in _state(model).items()}


class Trainer:
    def __init__(
        self, model: Any, untrained: dict[str, np.ndarray], config: Config, folder: Path, name: str, budget: float
    ) -> None:
        """`budget` is in seconds, and counts the time spent before any resume."""
        self.model, self.config, self.name, self.budget = model, config, name, budget
        self._checkpoint, self._best = folder / "checkpoints" / f"{name}.npz", folder / f"{name}.npz"
        self._waited = 0.0
        arrays, self.progress = untrained, Progress()
        if self._checkpoint.exists():
            arrays = load_arrays(self._checkpoint)
            self.progress = Progress.model_validate_json(str(arrays["progress"]))
        assign(_state(model), arrays, self._checkpoint)

    def train(self, training: PatchLoader, validation: PatchLoader) -> Iterator[Progress]:
        """Yields after each checkpoint."""
        per_epoch = len(training)
        if not per_epoch:
            raise InputError(f"batch_size {training.batch_size} is more than the training patches; lower it")
        last_step = per_epoch * self.config.epochs
        batches = self._stream(training, self.progress.steps)
        examples = cache(partial(self._validation_examples, validation))
        steps, saved, validated_at = _FIRST_STRETCH, self.progress, self.progress.seconds
        while self.progress.steps < last_step and self.progress.seconds < self.budget:
            pace = self._stretch(batches, min(steps, per_epoch - self.progress.steps % per_epoch), last_step)
            step, now = self.progress.steps, self.progress.seconds
            due = min(self.budget, validated_at + 60 * self.config.validation_minutes)
            if validated := step % per_epoch == 0 or now >= due:
                scores, validated_at = [*self.progress.validation, (step, self._validate(examples()))], now
                self.progress = self.progress.model_copy(update={"validation": scores})
            if validated or now >= saved.seconds + _CHECKPOINT_SECONDS:
                self._save(validated)
                rate = (step - saved.steps) * training.batch_size / (now - saved.seconds)
                log.info(
                    "%s: epoch %.2f, %.0f s, %.1f patches/s, loss %.5f%s",
                    *(self.name, step / per_epoch, now, rate, self.progress.losses[-1][1]),
                    f", validation {self.progress.validation[-1][1]:.5f}" if validated else "",
                )
                saved = self.progress
                yield saved
            next_stop = min(
                saved.seconds + _CHECKPOINT_SECONDS, now + max(self.budget / _FEWEST_STRETCHES, 1), self.budget
            )
            steps = min(4 * step, math.ceil((next_stop - now) * pace))

    def _stretch(self, batches: Iterator[Batch], steps: int, last_step: int) -> float:
        """Take some steps at one learning rate, and return how many it took each second."""
        before, start, waited = self.progress, time.perf_counter(), self._waited
        self._set_learning_rate(before.steps + steps, max(before.steps / last_step, before.seconds / self.budget))
        loss = fit_batches(self.model, batches, steps)
        if not math.isfinite(loss):
            raise MethodError(f"the loss of {self.name} is {loss}; lower learning_rate, in a new folder")
        elapsed = time.perf_counter() - start
        self.progress = Progress(
            steps=before.steps + steps,
            seconds=before.seconds + elapsed,
            input_wait_seconds=before.input_wait_seconds + self._waited - waited,
            losses=[*before.losses, (before.steps + steps, loss)],
            validation=before.validation,
        )
        return steps / elapsed

    def _stream(self, loader: PatchLoader, first_step: int) -> Iterator[Batch]:
        epoch, start = divmod(first_step, len(loader))
        epochs = (loader.epoch(number, start if number == epoch else 0) for number in itertools.count(epoch))
        batches = itertools.chain.from_iterable(epochs)
        while True:
            asked = time.perf_counter()
            batch = next(batches)
            self._waited += time.perf_counter() - asked
            yield batch

    def _set_learning_rate(self, step: int, fraction_done: float) -> None:
        factor = min(1, step / _WARM_UP_STEPS) * (1 + math.cos(math.pi * fraction_done)) / 2
        rate = self.config.learning_rate * (factor if self.config.schedule == "cosine" else 1)
        self.model.optimizer.learning_rate = rate

    def _validation_examples(self, loader: PatchLoader) -> Batch:
        count = self.config.validation_patches
        batches = loader.epoch(0, 0, math.ceil(count / loader.batch_size))
        return tuple(np.concatenate(parts)[:count] for parts in zip(*batches))

    def _validate(self, examples: Batch) -> float:
        inputs, targets = examples
        error = predict_patches(self.model, inputs, self.config.batch_size) - targets
        return float(np.mean(np.logaddexp(error, -error) - np.log(2), dtype=np.float64))

    def _save(self, validated: bool) -> None:
        arrays = snapshot(self.model)
        scores = [score for _, score in self.progress.validation]
        # Best weights first: a kill between the two writes then repeats a stretch and loses nothing.
        if not scores or (validated and scores[-1] == min(scores)):
            save_arrays(self._best, {name: arrays[name] for name in named_weights(self.model)})
        save_arrays(self._checkpoint, arrays | {"progress": self.progress.model_dump_json()})
