"""Training one network, in short stretches with a checkpoint every minute."""

import itertools
import math
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

from delensbench.errors import InputError, MethodError
from delensbench.learning.config import Progress, TrainingConfig
from delensbench.learning.examples import Batch
from delensbench.learning.loaders import PatchLoader
from delensbench.learning.networks import Network
from delensbench.learning.weights import assign, load_arrays, save_arrays
from delensbench.log import log

_CHECKPOINT_SECONDS = 60
_FEWEST_STRETCHES = 40  # in a time budget, so that the learning rate falls smoothly
_FIRST_STRETCH = 4  # steps, to learn the pace
_WARM_UP_STEPS = 100  # of the cosine schedule


class Trainer:
    def __init__(
        self,
        network: Network,
        untrained: dict[str, np.ndarray],
        config: TrainingConfig,
        folder: Path,
        name: str,
        budget: float,
    ) -> None:
        """`budget` is in seconds, and counts the time spent before any resume."""
        self.network, self.config, self.name, self.budget = network, config, name, budget
        self._checkpoint, self._best = folder / "checkpoints" / f"{name}.npz", folder / f"{name}.npz"
        self._waited = 0.0
        arrays, self.progress = untrained, Progress()
        if self._checkpoint.exists():
            arrays = load_arrays(self._checkpoint)
            self.progress = Progress.model_validate_json(str(arrays["progress"]))
        assign(network.state, arrays, self._checkpoint)

    def train(self, training: PatchLoader, validation: PatchLoader) -> Iterator[Progress]:
        """Yields after each checkpoint."""
        per_epoch = training.whole_batches  # a batch must divide among the devices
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
                score, validated_at = self.network.loss(examples(), training.batch_size), now
                scores = [*self.progress.validation, (step, score)]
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
        loss = self.network.fit(batches, steps)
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
        epoch, start = divmod(first_step, loader.whole_batches)
        epochs = (loader.epoch(n, start if n == epoch else 0, loader.whole_batches) for n in itertools.count(epoch))
        batches = itertools.chain.from_iterable(epochs)
        while True:
            asked = time.perf_counter()
            batch = next(batches)
            self._waited += time.perf_counter() - asked
            yield batch

    def _set_learning_rate(self, step: int, fraction_done: float) -> None:
        factor = min(1, step / _WARM_UP_STEPS) * (1 + math.cos(math.pi * fraction_done)) / 2
        rate = self.config.learning_rate * (factor if self.config.schedule == "cosine" else 1)
        self.network.model.optimizer.learning_rate = rate

    def _validation_examples(self, loader: PatchLoader) -> Batch:
        count = self.config.validation_patches
        batches = loader.epoch(0, 0, math.ceil(count / loader.batch_size))
        return tuple(np.concatenate(parts)[:count] for parts in zip(*batches))

    def _save(self, validated: bool) -> None:
        arrays = self.network.snapshot()
        scores = [score for _, score in self.progress.validation]
        # Best weights first: a kill between the two writes then repeats a stretch and loses nothing.
        if not scores or (validated and scores[-1] == min(scores)):
            save_arrays(self._best, {name: arrays[name] for name in self.network.weights})
        save_arrays(self._checkpoint, arrays | {"progress": self.progress.model_dump_json()})
