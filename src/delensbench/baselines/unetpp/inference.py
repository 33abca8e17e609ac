"""`unetpp` and `unetpp-joint` as methods, through the rotation ensemble."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from delensbench import resources
from delensbench.baselines.unetpp import backend
from delensbench.baselines.unetpp.config import HEADS, Config
from delensbench.baselines.unetpp.features import SHEAR_CHANNELS, make_features, with_shear
from delensbench.baselines.unetpp.network import build_unetpp, named_weights, predict_patches, trained_heads
from delensbench.baselines.unetpp.weights import assign, load_arrays, load_record
from delensbench.errors import InputError
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.observation import Observation, Prediction
from delensbench.sky.patches import PATCH_COUNT, patch_side
from delensbench.sky.rotations import indexed_ensemble
from delensbench.solver.delensing import as_prediction
from delensbench.solver.model import Model

SHIPPED_WEIGHTS = resources.BASELINES / "unetpp-joint" / "weights"
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 18, 1 << 20


def build_network(config: Config, features: int, heads: tuple[int, ...], precision: str = "float32") -> Any:
    inputs, outputs = (features + SHEAR_CHANNELS, 3) if config.is_joint else (1, 1)
    return build_unetpp(
        inputs, outputs, config.filters, heads, config.is_joint, precision, config.seed, config.max_filters
    )


@lru_cache(maxsize=1)
def _shared_network(config: Config, features: int, head: int) -> tuple[Any, threading.Lock]:
    """Built and compiled once for all skies. Its user holds the lock, and loads the weights."""
    return build_network(config, features, (head,)), threading.Lock()


def unetpp(observation: Observation, weights: str | None = None, rotations: int = 30, head: int = HEADS) -> Prediction:
    """The paper's networks, one for each field. `head` below 4 prunes them."""
    if weights is None:
        raise InputError("unetpp's weights are too large to ship: run `delensbench train`, then --set weights=RUN_DIR")
    networks = _Networks(Path(str(weights)), observation, rotations, head, joint=False)
    record = networks.record
    prediction: Prediction = {}
    for field in record.config.fields:
        index = FIELDS.index(field)
        scaled = observation.alm[index : index + 1] / np.float32(record.input_scales[index])
        prediction[field] = networks.ensemble(field, scaled)[0] * np.float32(record.target_scales[index])
    return prediction


def unetpp_joint(
    observation: Observation, weights: str | None = None, rotations: int = 2, head: int = HEADS
) -> Prediction:
    """One network for T, E and B. The weights default to those trained on `lite`."""
    networks = _Networks(Path(str(weights or SHIPPED_WEIGHTS)), observation, rotations, head, joint=True)
    record, model = networks.record, Model(observation)
    inputs, guess = make_features(model, record.config.inputs == "quadratic")
    corrections = networks.ensemble("TEB", inputs / np.array(record.input_scales, np.float32)[:, None])
    return as_prediction(model, guess + corrections * np.array(record.target_scales, np.float32)[:, None])


class _Networks:
    def __init__(self, folder: Path, observation: Observation, rotations: int, head: int, joint: bool) -> None:
        self.record = record = load_record(folder)
        config = record.config
        if config.is_joint != joint:
            raise InputError(f"the weights in {folder} are for {'unetpp-joint' if config.is_joint else 'unetpp'}")
        if (record.nside, record.lmax) != (observation.nside, observation.lmax):
            raise InputError(
                f"these weights were trained on {record.dataset} (nside {record.nside}, lmax {record.lmax}) and "
                f"cannot be used at nside {observation.nside}, lmax {observation.lmax}; train others on this store"
            )
        if head not in trained_heads(config.deep_supervision):
            raise InputError(f"head must be one of {trained_heads(config.deep_supervision)}, not {head!r}")
        self._rotations = observation.first_rotations(rotations)
        if config.network_per_rotation and rotations > config.rotations:
            raise InputError(
                f"{folder} has networks for {config.rotations} rotations; pass --rotations {config.rotations}"
            )
        self._patches = observation.footprint.touched_patches
        self._folder, self._nside, self._head = folder, observation.nside, head

    def ensemble(self, group: str, alm: np.ndarray) -> np.ndarray:
        config, loaded = self.record.config, None
        model, lock = _shared_network(config, len(alm), self._head)
        pixels = _GPU_BATCH_PIXELS if backend.on_gpu() else _CPU_BATCH_PIXELS
        batch_size = min(PATCH_COUNT, max(1, pixels // patch_side(self._nside) ** 2))

        def predict(rotation: int, numbers: list[int], patches: np.ndarray) -> np.ndarray:
            nonlocal loaded
            path = self._folder / (f"{group}-{rotation}.npz" if config.network_per_rotation else f"{group}.npz")
            if path != loaded:
                assign(named_weights(model), load_arrays(path), path)
                loaded = path
            return predict_patches(model, with_shear(patches, numbers) if config.is_joint else patches, batch_size)

        with lock:
            return indexed_ensemble(predict, alm, self._nside, self._rotations, self._patches)
