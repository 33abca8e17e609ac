"""Training examples: the store's own patches for the paper's networks, and features for the joint one."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from delensbench.baselines.unetpp.config import Config, Network, TrainingRecord
from delensbench.baselines.unetpp.features import make_features, symmetric_views, target_alm, with_shear
from delensbench.baselines.unetpp.weights import load_arrays, save_arrays
from delensbench.datasets.store import Store
from delensbench.errors import StoreError
from delensbench.learning.loaders import Batch, PatchLoader
from delensbench.sky.harmonics import map_variance, power_spectrum
from delensbench.sky.rotations import rotated_patches
from delensbench.solver.model import Model
from delensbench.storage.jobs import Job, Task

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
        tasks = {sky: Task(partial(self._save_features, sky)) for sky in missing}
        Job("Preparing", tasks, _BYTES_PER_MODE * self.store.recipe.lmax**2).run()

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

    def loader(self, record: TrainingRecord, network: Network, training: bool) -> PatchLoader:
        config = self.config
        return PatchLoader(
            self.store.archive.location,
            config.train_split if training else config.validation_split,
            config.batch_size,
            network.fields,
            network.rotations if training else network.rotations[:1],
            seed=config.seed,
            drop_remainder=training,  # a batch must divide among the devices
            make_block=partial(self._block, record) if config.is_joint else None,
            views=symmetric_views() if config.is_joint and training else (),
        )

    def _block(self, record: TrainingRecord, sky: str, rotation: int) -> Batch:
        features, recipe = load_arrays(self._path(sky)), self.store.recipe
        scales = np.array(record.input_scales + record.target_scales, np.float32)
        alm = np.concatenate([features["inputs"], features["targets"]]) / scales[:, None]
        _, patches = next(rotated_patches(alm, recipe.nside, [recipe.rotations[rotation]]))
        return with_shear(patches[:, :-3]), patches[:, -3:].copy()
