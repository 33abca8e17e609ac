"""Training examples: the store's own patches for the paper's networks, and features for the joint one."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from delensbench.baselines.unetpp.config import Config, Job, Record
from delensbench.baselines.unetpp.features import make_features, symmetric_views, target_alm, with_shear
from delensbench.datasets.store import Store
from delensbench.errors import StoreError
from delensbench.learning.examples import Batch
from delensbench.learning.loaders import PatchLoader
from delensbench.learning.views import SYMMETRIES
from delensbench.learning.weights import load_arrays, save_arrays
from delensbench.sky.harmonics import map_variance, power_spectrum
from delensbench.sky.rotations import rotated_patches
from delensbench.solver.model import Model
from delensbench.storage import jobs

_BYTES_PER_MODE = 500


@dataclass
class Examples:
    store: Store
    config: Config
    cache: Path  # of this run alone, whose dataset and config cannot change

    def prepare(self) -> None:
        """Compute the joint network's features once for each sky."""
        skies = self.store.skies([self.config.train_split, self.config.validation_split])
        missing = [sky for sky in skies if self.config.is_joint and not self._path(sky).exists()]
        tasks = {sky: jobs.Task(partial(self._save_features, sky)) for sky in missing}
        jobs.Job("Preparing", tasks, _BYTES_PER_MODE * self.store.recipe.lmax**2).run()

    def _path(self, sky: str) -> Path:
        return self.cache / f"{sky}.npz"

    def _save_features(self, sky: str) -> None:
        inputs, guess = make_features(Model(self.store.observation(sky)), self.config.inputs == "quadratic")
        targets = target_alm(guess, self.store.alm(sky, "unlensed_alm"), self.store.alm(sky, "lensed_alm"))
        save_arrays(self._path(sky), {"inputs": inputs, "targets": targets})

    def scales(self) -> tuple[list[float], list[float]]:
        """What each input and target is divided by. In float32, log-cosh is 0 for errors of 1e-4."""
        if not self.config.is_joint:
            statistics = self.store.training_statistics
            if statistics is None:
                raise StoreError(f"{self.store} has no training skies")
            return statistics["observed"], [rms or 1.0 for rms in statistics["unlensed"]]
        features = load_arrays(self._path(self.store.skies(self.config.train_split)[0]))
        inputs, targets = (np.sqrt(map_variance(power_spectrum(features[key]))) for key in ("inputs", "targets"))
        return np.where(inputs > 0, inputs, 1).tolist(), targets.tolist()

    def loaders(self, record: Record, job: Job) -> tuple[PatchLoader, PatchLoader]:
        config, location = self.config, self.store.archive.location
        loader = partial(PatchLoader, location, batch_size=config.batch_size, fields=job.fields, seed=config.seed)
        training = partial(loader, config.train_split, rotations=job.rotations, crop=config.crop)
        validation = partial(loader, config.validation_split, rotations=job.rotations[:1])
        if not config.is_joint:
            return training(symmetries=SYMMETRIES if config.symmetries else None), validation()
        make_block = partial(self._block, record)
        return training(make_block=make_block, views=symmetric_views()), validation(make_block=make_block)

    def _block(self, record: Record, sky: str, rotation: int) -> Batch:
        features, recipe = load_arrays(self._path(sky)), self.store.recipe
        scales = np.array(record.input_scales + record.target_scales, np.float32)
        alm = np.concatenate([features["inputs"], features["targets"]]) / scales[:, None]
        _, patches = next(rotated_patches(alm, recipe.nside, [recipe.rotations[rotation]]))
        return with_shear(patches[:, :-3]), patches[:, -3:].copy()
