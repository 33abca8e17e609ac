"""`unetpp` and `unetpp-joint` as methods, through the rotation ensemble. Keras is imported only to run one."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from delensbench import resources
from delensbench.baselines.unetpp.config import HEADS, Config, Record
from delensbench.baselines.unetpp.features import make_features, with_shear
from delensbench.errors import InputError
from delensbench.learning.config import require_same_size
from delensbench.learning.weights import assign, load_arrays, load_record
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.observation import Observation, Prediction
from delensbench.sky.patches import PATCH_COUNT, patch_side
from delensbench.sky.rotations import distinct, indexed_ensemble
from delensbench.solver.delensing import as_prediction
from delensbench.solver.model import Model

if TYPE_CHECKING:
    from delensbench.learning.networks import Network

SHIPPED_WEIGHTS = resources.BASELINES / "unetpp" / "weights"
_CPU_BATCH_PIXELS, _GPU_BATCH_PIXELS = 1 << 18, 1 << 20


@lru_cache(maxsize=1)
def _shared_network(config_json: str, features: int, head: int) -> tuple["Network", threading.Lock]:
    """Built and compiled once for all skies. Its user holds the lock, and loads the weights."""
    from delensbench.baselines.unetpp.network import build_network

    return build_network(Config.model_validate_json(config_json), features, (head,)), threading.Lock()


def unetpp(observation: Observation, weights: str | None = None, rotations: int = 30, head: int = HEADS) -> Prediction:
    """The paper's networks, one for each field. The weights default to those trained on `lite`; `head` prunes them."""
    networks = _Networks(Path(str(weights or SHIPPED_WEIGHTS)), observation, rotations, head, joint=False)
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
    """One network for T, E and B, with weights that you have trained."""
    if weights is None:
        raise InputError("unetpp-joint ships no weights: use `learned`, or train it and then --set weights=RUN_DIR")
    networks = _Networks(Path(str(weights)), observation, rotations, head, joint=True)
    record, model = networks.record, Model(observation)
    inputs, guess = make_features(model, record.config.inputs == "quadratic")
    corrections = networks.ensemble("TEB", inputs / np.array(record.input_scales, np.float32)[:, None])
    return as_prediction(model, guess + corrections * np.array(record.target_scales, np.float32)[:, None])


class _Networks:
    def __init__(self, folder: Path, observation: Observation, rotations: int, head: int, joint: bool) -> None:
        self.record = record = load_record(folder, Record)
        config = record.config
        if config.is_joint != joint:
            raise InputError(f"the weights in {folder} are for {'unetpp-joint' if config.is_joint else 'unetpp'}")
        require_same_size(record, observation)
        if head not in config.heads:
            raise InputError(f"head must be one of {config.heads}, not {head!r}")
        angles = observation.first_rotations(rotations)
        self._rotations = angles if config.network_per_rotation else distinct(angles)
        if config.network_per_rotation and rotations > config.rotations:
            raise InputError(
                f"{folder} has networks for {config.rotations} rotations; pass --rotations {config.rotations}"
            )
        self._patches = observation.footprint.touched_patches
        self._folder, self._nside, self._head = folder, observation.nside, head

    def ensemble(self, group: str, alm: np.ndarray) -> np.ndarray:
        from delensbench.learning import backend

        config, loaded = self.record.config, None
        network, lock = _shared_network(config.model_dump_json(), len(alm), self._head)
        pixels = _GPU_BATCH_PIXELS if backend.on_gpu() else _CPU_BATCH_PIXELS
        batch_size = min(PATCH_COUNT, max(1, pixels // patch_side(self._nside) ** 2))

        def predict(rotation: int, numbers: list[int], patches: np.ndarray) -> np.ndarray:
            nonlocal loaded
            path = self._folder / (f"{group}-{rotation}.npz" if config.network_per_rotation else f"{group}.npz")
            if path != loaded:
                assign(network.weights, load_arrays(path), path)
                loaded = path
            return network.predict(with_shear(patches, numbers) if config.is_joint else patches, batch_size)

        with lock:
            return indexed_ensemble(predict, alm, self._nside, self._rotations, self._patches)
