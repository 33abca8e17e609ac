"""Training every network of a config, into one folder that `run` can use."""

import math
import shutil
from pathlib import Path

from delensbench.baselines.unetpp import backend
from delensbench.baselines.unetpp.config import Config, TrainingRecord
from delensbench.baselines.unetpp.examples import Examples
from delensbench.baselines.unetpp.inference import build_network
from delensbench.baselines.unetpp.network import trained_heads
from delensbench.baselines.unetpp.trainer import Trainer, compile_model, fit_batches, snapshot
from delensbench.baselines.unetpp.weights import RECORD, load_record, save_record
from delensbench.datasets.store import Store
from delensbench.errors import InputError, StoreError
from delensbench.log import log
from delensbench.storage.archive import own_names
from delensbench.storage.location import Folder
from delensbench.storage.lock import writer_lock

_MIN_NSIDE = 64  # a patch is halved four times
_FEATURES = "features"
# These may change when a run is resumed; anything else would make it another run.
_RESUMABLE = {"epochs", "minutes", "validation_minutes", "xla"}


def train_networks(config: Config, dataset: Store, folder: Path) -> TrainingRecord:
    devices = backend.devices()
    if warning := backend.unused_gpu_warning():
        log.warning("%s", warning)
    if config.batch_size % len(devices):
        raise InputError(f"batch_size {config.batch_size} does not divide among {len(devices)} devices")
    if dataset.recipe.nside < _MIN_NSIDE or config.rotations > len(dataset.recipe.rotations):
        raise InputError(f"{dataset} needs nside ≥ {_MIN_NSIDE} and {config.rotations} rotations for this config")
    dataset.skies(config.validation_split)
    names = own_names(Folder(folder))
    if names and RECORD not in names:
        raise StoreError(f"{folder} is not empty and is not a training run; choose a new folder")

    with writer_lock(Folder(folder)):
        record = _begin(config, dataset, folder)
        examples = Examples(dataset, config, folder / _FEATURES)
        examples.prepare()
        if not record.input_scales:
            record = record.model_copy(update=dict(zip(("input_scales", "target_scales"), examples.scales())))
            save_record(folder, record)
        networks = config.networks()
        budget = 60 * config.minutes / len(networks) if config.minutes else math.inf
        log.info("Training %s on %s", ", ".join(network.name for network in networks), record.hardware)
        with backend.data_parallel(devices):
            # One model serves every network, so that it is compiled once.
            heads, precision = trained_heads(config.deep_supervision), backend.resolve_precision(config.precision)
            model = build_network(config, len(record.input_scales), heads, precision)
            compile_model(model, config, len(devices))
            untrained = snapshot(model)
            if model.jit_compile and len(loader := examples.loader(record, networks[0], True)):
                # Compiling is not charged to the first network's time. Each Trainer sets the state, which undoes this.
                fit_batches(model, loader.epoch(0, 0, 1), 1)
            for network in networks:
                trainer = Trainer(model, untrained, config, folder, network.name, budget)
                record.progress[network.name] = trainer.progress
                for progress in trainer.train(*(examples.loader(record, network, use) for use in (True, False))):
                    record.progress[network.name] = progress
                    save_record(folder, record)
                    plot_losses(record, folder / "loss.png")
        save_record(folder, record)
        shutil.rmtree(folder / _FEATURES, ignore_errors=True)
    log.info("%s", record.summary())
    return record


def _begin(config: Config, dataset: Store, folder: Path) -> TrainingRecord:
    recipe = dataset.recipe
    record = TrainingRecord(
        config=config,
        dataset=recipe.name,
        identity=dataset.identity,
        nside=recipe.nside,
        lmax=recipe.lmax,
        training_skies=dataset.skies(config.train_split),
        input_scales=[],
        target_scales=[],
        hardware=backend.hardware(),
        progress={},
    )
    if (folder / RECORD).exists():
        earlier = load_record(folder)
        changed = [key for key, value in config if key not in _RESUMABLE and value != getattr(earlier.config, key)]
        changed += [key for key in ("identity", "training_skies") if getattr(record, key) != getattr(earlier, key)]
        if changed:
            raise StoreError(f"{folder} holds a run with another {', '.join(changed)}; choose a new folder")
        hardware = earlier.hardware if record.hardware in earlier.hardware else f"{earlier.hardware}; {record.hardware}"
        record = earlier.model_copy(update={"config": config, "hardware": hardware})
    save_record(folder, record)
    return record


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
    axes.set(xlabel="patches seen", ylabel="log-cosh loss", yscale="log")
    axes.legend()
    figure.savefig(path, dpi=120)
