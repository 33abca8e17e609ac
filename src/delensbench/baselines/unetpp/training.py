"""Training every network of a UNet++ config, into one folder that `run` can use."""

import shutil
from functools import partial
from pathlib import Path

from delensbench.baselines.unetpp.config import Config, Record
from delensbench.baselines.unetpp.examples import Examples
from delensbench.baselines.unetpp.network import build_network
from delensbench.datasets.store import Store
from delensbench.errors import InputError
from delensbench.learning import backend
from delensbench.learning.config import trained_on
from delensbench.learning.runs import training_run
from delensbench.learning.training import Lesson, train_each, training_devices
from delensbench.learning.weights import save_record

_MIN_NSIDE = 64  # a patch is halved four times
_FEATURES = "features"


def train_unetpp(config: Config, dataset: Store, folder: Path) -> Record:
    devices = training_devices(config.batch_size)
    if dataset.recipe.nside < _MIN_NSIDE or config.rotations > len(dataset.recipe.rotations):
        raise InputError(f"{dataset} needs nside ≥ {_MIN_NSIDE} and {config.rotations} rotations for this config")
    dataset.skies(config.validation_split)
    data = trained_on(dataset, dataset.skies(config.train_split))
    with training_run(folder, Record(config=config, **data, hardware=backend.hardware())) as record:
        examples = Examples(dataset, config, folder / _FEATURES)
        examples.prepare()
        if not record.input_scales:
            record = record.model_copy(update=dict(zip(("input_scales", "target_scales"), examples.scales())))
            save_record(folder, record)
        heads, precision = config.heads, backend.resolve_precision(config.precision)
        build = partial(build_network, config, len(record.input_scales), heads, precision)
        jobs = {job.name: Lesson(partial(examples.loaders, record, job), job.time_share) for job in config.jobs()}
        train_each(build, jobs, devices, record, folder)
        shutil.rmtree(folder / _FEATURES, ignore_errors=True)
    return record
