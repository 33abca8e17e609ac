"""Training one network, in short stretches with a checkpoint after each."""

import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.baselines.unetpp import backend
from delensbench.baselines.unetpp.backend import keras
from delensbench.baselines.unetpp.config import Config, Progress
from delensbench.baselines.unetpp.network import named_weights, predict_patches
from delensbench.baselines.unetpp.weights import assign, load_arrays, save_arrays
from delensbench.datasets.loaders import Batch, PatchLoader, channels_last
from delensbench.errors import InputError, MethodError
from delensbench.storage.jobs import log

_STRETCH_SECONDS = 60
_FIRST_STRETCH = 4  # steps, to learn the pace
_WARM_UP_STEPS = 100  # of the cosine schedule


def compile_model(model: Any, config: Config, device_count: int = 1) -> None:
    kind = keras.optimizers.Nadam if config.optimizer == "nadam" else keras.optimizers.Adam
    optimizer = kind(config.learning_rate, weight_decay=config.weight_decay or None)
    if backend.resolve_precision(config.precision) == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    heads = len(model.outputs)
    # TensorFlow cannot compile a step that spans devices.
    mirrored = device_count > 1 and keras.backend.backend() == "tensorflow"
    model.compile(
        optimizer,
        loss=["log_cosh"] * heads if heads > 1 else "log_cosh",
        loss_weights=[1 / heads] * heads if heads > 1 else None,
        jit_compile=backend.resolve_xla(config.xla) and not mirrored,
    )
    model.optimizer.build(model.trainable_variables)


def fit_batches(model: Any, batches: Iterator[Batch], steps: int) -> float:
    """Take `steps` steps, and return their mean loss."""
    heads = len(model.outputs)
    pairs = map(channels_last, itertools.islice(batches, steps))
    data = ((inputs, (targets,) * heads if heads > 1 else targets) for inputs, targets in pairs)
    fitted = model.fit(backend.as_training_data(data), steps_per_epoch=steps, shuffle=False, verbose=0)
    return float(fitted.history["loss"][0])


class Trainer:
    def __init__(self, model: Any, config: Config, folder: Path, name: str, budget: float) -> None:
        """`budget` is in seconds, and counts the time spent before any resume."""
        self.model, self.config, self.name, self.budget = model, config, name, budget
        self.progress = Progress()
        self._checkpoint, self._best = folder / "checkpoints" / f"{name}.npz", folder / f"{name}.npz"
        self._waited = 0.0
        if self._checkpoint.exists():
            arrays = load_arrays(self._checkpoint)
            assign(self._state(), arrays, self._checkpoint)
            self.progress = Progress.model_validate_json(str(arrays["progress"]))

    def _state(self) -> dict[str, Any]:
        optimizer = {f"optimizer.{index}": variable for index, variable in enumerate(self.model.optimizer.variables)}
        return named_weights(self.model) | optimizer

    def train(self, training: PatchLoader, validation: PatchLoader) -> Iterator[Progress]:
        """Yields after each checkpoint."""
        per_epoch = len(training)
        if not per_epoch:
            raise InputError(f"batch_size {training.batch_size} is more than the training patches; lower it")
        last_step = per_epoch * self.config.epochs
        batches = self._stream(training, self.progress.steps)
        steps, validated_at, examples = _FIRST_STRETCH, self.progress.seconds, None
        while self.progress.steps < last_step and self.progress.seconds < self.budget:
            before, start, waited = self.progress, time.perf_counter(), self._waited
            steps = min(steps, per_epoch - before.steps % per_epoch)
            self._set_learning_rate(before.steps + steps, max(before.steps / last_step, before.seconds / self.budget))
            loss = fit_batches(self.model, batches, steps)
            if not math.isfinite(loss):
                raise MethodError(f"the loss of {self.name} is {loss}; lower learning_rate, in a new folder")
            elapsed, step = time.perf_counter() - start, before.steps + steps
            now, scores = before.seconds + elapsed, before.validation
            if step % per_epoch == 0 or now >= min(self.budget, validated_at + 60 * self.config.validation_minutes):
                examples = examples or self._validation_examples(validation)
                scores, validated_at = [*scores, (step, self._validate(examples))], now
            self.progress = Progress(
                steps=step,
                seconds=now,
                input_wait_seconds=before.input_wait_seconds + self._waited - waited,
                losses=[*before.losses, (step, loss)],
                validation=scores,
            )
            self._save(validated=len(scores) > len(before.validation))
            log.info(
                "%s: epoch %.2f, %.0f s, %.1f patches/s, loss %.5f%s",
                *(self.name, step / per_epoch, now, steps * training.batch_size / elapsed, loss),
                f", validation {scores[-1][1]:.5f}" if len(scores) > len(before.validation) else "",
            )
            yield self.progress
            steps = min(4 * max(steps, step), math.ceil(min(_STRETCH_SECONDS, self.budget - now) * steps / elapsed))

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
        arrays = {name: keras.ops.convert_to_numpy(variable) for name, variable in self._state().items()}
        scores = [score for _, score in self.progress.validation]
        # Best weights first: a kill between the two writes then repeats a stretch and loses nothing.
        if not scores or (validated and scores[-1] == min(scores)):
            save_arrays(self._best, {name: arrays[name] for name in named_weights(self.model)})
        save_arrays(self._checkpoint, arrays | {"progress": self.progress.model_dump_json()})
