"""Training configs, and the record that is saved with weights. The defaults are the paper's."""

from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from delensbench import resources
from delensbench.errors import InputError
from delensbench.settings import Settings, read_toml, validate

HEADS = 4
SHIPPED = ("unetpp", "unetpp-joint")


class Network(NamedTuple):
    name: str
    fields: str  # such as "T", or "T,E,B"
    rotations: list[int]  # those that it is trained on


class Config(Settings):
    # observed: each field's map alone. filtered: Wiener-filtered and whitened maps of all three, and the
    # pixel shear. quadratic: the same after `qe` has delensed them, with its φ and what it changed.
    inputs: Literal["observed", "filtered", "quadratic"] = "observed"
    fields: tuple[Literal["T", "E", "B"], ...] = Field(("T", "E", "B"), min_length=1, max_length=3)
    rotations: int = Field(30, ge=1, le=360)
    network_per_rotation: bool = False
    filters: int = Field(32, ge=1, le=256)
    max_filters: int = Field(4096, ge=1, le=4096)  # they double at each level, up to this
    deep_supervision: bool = True
    optimizer: Literal["nadam", "adam"] = "nadam"
    learning_rate: float = Field(1e-4, gt=0)
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = Field(1e-5, ge=0)
    batch_size: int = Field(64, ge=1, le=4096)  # over all devices
    epochs: int = Field(3000, ge=1)
    minutes: float | None = Field(None, gt=0)  # the time budget, shared by the networks
    seed: int = Field(0, ge=0)
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    xla: bool | Literal["auto"] = "auto"
    train_split: str = "train"
    validation_split: str = "val"
    validation_patches: int = Field(576, ge=1)
    validation_minutes: float = Field(10, gt=0)  # besides at the end of each epoch

    @field_validator("train_split", "validation_split")
    @classmethod
    def _not_scored(cls, split: str) -> str:
        if split not in ("train", "val"):
            raise ValueError(f"only train and val may be used in training, never test or ood; got {split!r}")
        return split

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.fields)) < len(self.fields) or (self.is_joint and len(self.fields) < 3):
            raise ValueError("fields: name each once; a joint network takes all three")
        return self

    @property
    def is_joint(self) -> bool:
        return self.inputs != "observed"

    def networks(self) -> list[Network]:
        groups = ["T,E,B"] if self.is_joint else self.fields
        rotations = list(range(self.rotations))
        if self.network_per_rotation:
            return [Network(f"{group.replace(',', '')}-{k}", group, [k]) for group in groups for k in rotations]
        return [Network(group.replace(",", ""), group, rotations) for group in groups]


class Progress(Settings):
    """How far one network's training has got."""

    steps: int = 0
    seconds: float = 0  # in training steps, without validation
    input_wait_seconds: float = 0
    losses: list[tuple[int, float]] = []  # step, training loss
    validation: list[tuple[int, float]] = []  # step, the deepest head's loss


class TrainingRecord(Settings):
    """weights.json: all that is needed to use a set of weights, and what they came from."""

    format_version: Literal[1] = 1
    config: Config
    dataset: str
    identity: str
    nside: int
    lmax: int
    training_skies: list[str]
    input_scales: list[float]
    target_scales: list[float]
    hardware: str = ""
    progress: dict[str, Progress] = {}

    def summary(self) -> str:
        """What the networks have seen, for a method card."""
        runs = self.progress.values()
        patches, seconds = sum(run.steps for run in runs) * self.config.batch_size, sum(run.seconds for run in runs)
        waiting = sum(run.input_wait_seconds for run in runs) / seconds
        return (
            f"{patches:,} patches seen in all, in batches of {self.config.batch_size} and {seconds / 60:.1f} minutes "
            f"({waiting:.1%} of them waiting for input), on {self.hardware}."
        )


def load_config(config: "Config | str | Path", overrides: dict[str, Any] | None = None) -> Config:
    """A shipped config by its name, or a TOML file."""
    if isinstance(config, Config):
        return validate(Config, config.model_dump() | (overrides or {}), "the config")
    path = resources.BASELINES / str(config) / "config.toml" if config in SHIPPED else Path(config)
    if not path.is_file():
        raise InputError(f"no config {str(config)!r}: give a TOML file or one of {', '.join(SHIPPED)}")
    return validate(Config, read_toml(path) | (overrides or {}), config)
