"""A training run: one Keras model on every device, trained once for each of some pairs of loaders."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from delensbench.errors import InputError
from delensbench.learning import backend
from delensbench.learning.config import TrainingRecord
from delensbench.learning.loaders import PatchLoader
from delensbench.learning.networks import Network
from delensbench.learning.trainer import Trainer
from delensbench.learning.weights import save_record
from delensbench.log import log


class Lesson(NamedTuple):
    loaders: Callable[[], tuple[PatchLoader, PatchLoader]]  # for training and for validation
    time_share: float = 1  # of the config's minutes, relative to the others'


def training_devices(batch_size: int) -> list[str]:
    devices = backend.devices()
    if warning := backend.unused_gpu_warning():
        log.warning("%s", warning)
    if batch_size % len(devices):
        raise InputError(f"batch_size {batch_size} does not divide among {len(devices)} devices")
    return devices


def train_each(
    build: Callable[[], Network], jobs: Mapping[str, Lesson], devices: list[str], record: TrainingRecord, folder: Path
) -> None:
    """Train a network for each job, from the same start, and keep `record` up to date."""
    config = record.config
    seconds_per_share = 60 * (config.minutes or math.inf) / sum(job.time_share for job in jobs.values())
    log.info("Training %s on %s", ", ".join(jobs), record.hardware)
    with backend.data_parallel(devices):
        network = build()  # it serves every job, so that it is compiled once
        network.compile(config, len(devices))
        untrained = network.snapshot()
        for index, (name, job) in enumerate(jobs.items()):
            training, validation = job.loaders()
            if index == 0 and network.model.jit_compile and training.whole_batches:
                # Compiling is not charged to the first job's time. The Trainer sets the state, which undoes this step.
                network.fit(training.epoch(0, 0, 1), 1)
            trainer = Trainer(network, untrained, config, folder, name, seconds_per_share * job.time_share)
            record.progress[name] = trainer.progress
            for progress in trainer.train(training, validation):
                record.progress[name] = progress
                save_record(folder, record)
                plot_losses(record, folder / "loss.png")
    save_record(folder, record)
    log.info("%s", record.summary())


def plot_losses(record: TrainingRecord, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for index, (name, progress) in enumerate(record.progress.items()):
        for kind, points, style in (
            ("training", progress.losses, "-"),
            ("validation", progress.validation, "o"),
        ):
            samples = [step * record.config.batch_size for step, _ in points]
            label = f"{name}, {kind}" if index < 6 else None
            axes.plot(samples, [loss for _, loss in points], style, color=f"C{index}", label=label)
    axes.set(xlabel="patches seen", ylabel=record.config.loss.replace("_", " "), yscale="log")
    axes.legend()
    figure.savefig(path, dpi=120)
