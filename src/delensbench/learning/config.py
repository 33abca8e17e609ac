"""How a network is trained, and the record that is saved with its weights."""

from typing import Any, Literal

from pydantic import Field

from delensbench.datasets.store import Store
from delensbench.errors import InputError
from delensbench.settings import Settings
from delensbench.sky.observation import Observation

TRAINING_SPLITS = ("train", "val")
Loss = Literal["log_cosh", "mean_squared_error"]


class TrainingConfig(Settings):
    loss: Loss = "log_cosh"
    optimizer: Literal["nadam", "adam"] = "nadam"
    learning_rate: float = Field(1e-4, gt=0)
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = Field(1e-5, ge=0)
    epochs: int = Field(3000, ge=1)
    minutes: float | None = Field(None, gt=0)  # the time budget, shared by the networks
    xla: bool | Literal["auto"] = "auto"
    validation_patches: int = Field(576, ge=1)
    validation_minutes: float = Field(10, gt=0)  # besides at the end of each epoch


class Progress(Settings):
    """How far one network's training has got."""

    steps: int = 0
    seconds: float = 0  # in training steps, without validation
    input_wait_seconds: float = 0
    losses: list[tuple[int, float]] = []  # step, training loss
    validation: list[tuple[int, float]] = []  # step, the loss of the last output


class TrainingRecord(Settings):
    """weights.json: what a set of weights came from, and what is needed to use them.

    Attributes
    ----------
    format_version
        Of the file.
    config
        Every setting of the training.
    dataset
        The name of the dataset.
    identity
        Its identity.
    nside
        Its resolution. The weights are refused at another.
    lmax
        Its band limit, likewise.
    training_skies
        The names of those that were used.
    input_scales
        What each input channel was divided by, in its unit.
    target_scales
        The same for the targets.
    hardware
        What it was trained with.
    progress
        By network, the steps and seconds taken, and the training and validation losses on the way.
    """

    format_version: Literal[1] = 1
    config: Any  # each kind of training narrows it
    dataset: str
    identity: str
    nside: int
    lmax: int
    training_skies: list[str]
    input_scales: list[float] = []
    target_scales: list[float] = []
    hardware: str = ""
    progress: dict[str, Progress] = {}

    def summary(self) -> str:
        """What the networks have seen.

        Returns
        -------
        A sentence for a method card's `training_data`.
        """
        runs = self.progress.values()
        patches, seconds = sum(run.steps for run in runs) * self.config.batch_size, sum(run.seconds for run in runs)
        waiting = sum(run.input_wait_seconds for run in runs) / seconds
        crops = f" as crops of {self.config.crop}² pixels," if self.config.crop else ""
        return (
            f"{patches:,} patches seen in all,{crops} in batches of {self.config.batch_size} and {seconds / 60:.1f} "
            f"minutes ({waiting:.1%} of them waiting for input), on {self.hardware}."
        )


def trained_on(store: Store, skies: list[str]) -> dict[str, Any]:
    """The fields of a `TrainingRecord` that describe its data."""
    recipe = store.recipe
    size = {"nside": recipe.nside, "lmax": recipe.lmax}
    return {"dataset": recipe.name, "identity": store.identity, **size, "training_skies": skies}


def require_same_size(record: TrainingRecord, observation: Observation) -> None:
    if (record.nside, record.lmax) != (observation.nside, observation.lmax):
        raise InputError(
            f"these weights were trained on {record.dataset} (nside {record.nside}, lmax {record.lmax}) and cannot be "
            f"used at nside {observation.nside}, lmax {observation.lmax}; `delensbench train` makes others"
        )
