"""`unetpp` and `unetpp-joint` as methods, through the rotation ensemble."""

from pathlib import Path
from typing import Any

import numpy as np

from delensbench import resources
from delensbench.baselines.unetpp.config import HEADS, TrainingRecord
from delensbench.baselines.unetpp.features import SHEAR_CHANNELS, apply_corrections, input_alm, with_shear
from delensbench.baselines.unetpp.network import build_unetpp, named_weights, predict_patches, trained_heads
from delensbench.baselines.unetpp.weights import assign, load_arrays, load_record
from delensbench.benchmark.method import Observation, Prediction
from delensbench.errors import InputError
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.patches import patch_side
from delensbench.sky.rotations import indexed_ensemble

SHIPPED_WEIGHTS = resources.BASELINES / "unetpp-joint" / "weights"
_BATCH_PIXELS = 1 << 18


def build_network(record: TrainingRecord, heads: tuple[int, ...], precision: str = "float32") -> Any:
    config = record.config
    inputs, outputs = (len(record.input_scales) + SHEAR_CHANNELS, 3) if config.is_joint else (1, 1)
    return build_unetpp(inputs, outputs, config.filters, heads, config.inputs == "quadratic", precision, config.seed)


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
    record = networks.record
    inputs = (
        input_alm(observation, record.config.inputs == "quadratic") / np.array(record.input_scales, np.float32)[:, None]
    )
    return apply_corrections(
        observation, networks.ensemble("TEB", inputs) * np.array(record.target_scales, np.float32)[:, None]
    )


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
        self._folder, self._nside, self._loaded = folder, observation.nside, ""
        self._model = build_network(record, (head,))

    def ensemble(self, group: str, alm: np.ndarray) -> np.ndarray:
        config = self.record.config

        def predict(rotation: int, patches: np.ndarray) -> np.ndarray:
            name = f"{group}-{rotation}" if config.network_per_rotation else group
            if name != self._loaded:
                path = self._folder / f"{name}.npz"
                assign(named_weights(self._model), load_arrays(path), path)
                self._loaded = name
            batch_size = min(len(patches), max(1, _BATCH_PIXELS // patch_side(self._nside) ** 2))
            return predict_patches(self._model, with_shear(patches) if config.is_joint else patches, batch_size)

        return indexed_ensemble(predict, alm, self._nside, self._rotations)
