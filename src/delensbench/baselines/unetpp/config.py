"""The training config of UNet++. Its defaults are the paper's."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from delensbench.learning.config import TRAINING_SPLITS, TrainingConfig, TrainingRecord

HEADS = 4


class Job(NamedTuple):
    """One of a config's networks."""

    name: str
    fields: str  # such as "T", or "T,E,B"
    rotations: list[int]  # those that it is trained on
    time_share: float


class Config(TrainingConfig):
    # observed: each field's map alone. filtered: Wiener-filtered and whitened maps of all three, and the
    # pixel shear. quadratic: the same after `qe` has delensed them, with its φ and what it changed.
    inputs: Literal["observed", "filtered", "quadratic"] = "observed"
    fields: tuple[Literal["T", "E", "B"], ...] = Field(("T", "E", "B"), min_length=1, max_length=3)
    time_shares: dict[Literal["T", "E", "B"], PositiveFloat] = {}  # of the minutes, relative; 1 if not named
    rotations: int = Field(30, ge=1, le=360)
    network_per_rotation: bool = False
    filters: int = Field(32, ge=1, le=256)
    max_filters: int = Field(4096, ge=1, le=4096)  # they double at each level, up to this
    deep_supervision: bool = True
    pooling: Literal["max", "average"] = "max"
    start: Literal["random", "linear"] = "random"  # see `start_linear`
    crop: int | None = Field(None, ge=16, multiple_of=16)  # pixels; it is halved four times
    symmetries: bool = False  # a joint network always has them
    batch_size: int = Field(64, ge=1, le=4096)  # over all devices
    seed: int = Field(0, ge=0)
    precision: Literal["auto", "float32", "mixed_float16", "mixed_bfloat16"] = "auto"
    train_split: str = "train"
    validation_split: str = "val"

    @field_validator("train_split", "validation_split")
    @classmethod
    def _not_scored(cls, split: str) -> str:
        if split not in TRAINING_SPLITS:
            raise ValueError(f"only train and val may be used in training, never test or ood; got {split!r}")
        return split

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.fields)) < len(self.fields) or (self.is_joint and len(self.fields) < 3):
            raise ValueError("fields: name each once; a joint network takes all three")
        if self.start == "linear" and (self.is_joint or self.filters % 4 or self.max_filters % 4):
            raise ValueError("start: a linear start needs one field and filters in fours")
        return self

    @property
    def heads(self) -> tuple[int, ...]:
        """Those that are trained."""
        return tuple(range(1, HEADS + 1)) if self.deep_supervision else (HEADS,)

    @property
    def is_joint(self) -> bool:
        return self.inputs != "observed"

    def jobs(self) -> list[Job]:
        rotations, jobs = list(range(self.rotations)), []
        shares: dict[str, float] = {field: self.time_shares.get(field, 1) for field in self.fields}
        for group, share in ({"T,E,B": 1.0} if self.is_joint else shares).items():
            name = group.replace(",", "")
            if self.network_per_rotation:
                jobs += [Job(f"{name}-{k}", group, [k], share) for k in rotations]
            else:
                jobs.append(Job(name, group, rotations, share))
        return jobs


class Record(TrainingRecord):
    config: Config
