"""The training config of `learned`, and its weights."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from delensbench.learning.config import TrainingRecord
from delensbench.settings import Settings

Term = Literal["gradient", "prior", "by_depth", "by_information", "low_b", "bright_b"]  # terms.py says what each is
Multipole = Annotated[int, Field(ge=2)]


class LearnedConfig(Settings):
    method: Literal["learned"] = "learned"
    # The Wiener solver's steps in each stage. There are as many stages as numbers.
    solver_steps: tuple[Annotated[int, Field(ge=0, le=20)], ...] = Field((0, 1, 1, 1), min_length=1, max_length=10)
    terms: tuple[Term, ...] = Field(("gradient", "by_information", "low_b", "bright_b"), min_length=1)
    # The L at which weights are fitted. They are linear in ln L between these, and constant beyond.
    knots: tuple[Multipole, ...] = Field((4, 20, 60, 150, 400, 1000), min_length=1, max_length=20)
    ridge: float = Field(1e-4, gt=0)  # keeps terms that are nearly alike from getting large and opposite weights
    skies: int | None = Field(None, ge=1)  # the first N of train; by default, all

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.terms)) < len(self.terms) or any(low >= high for low, high in pairwise(self.knots)):
            raise ValueError("name each of terms once, and give knots in rising order")
        return self


class Stage(Settings):
    weights: list[list[float]]  # (term, knot): the quadratic estimate, then the terms of each stage so far
    # The error of φ that is left, as a fraction of the quadratic estimate's.
    training_error: float
    validation_error: float


class LearnedRecord(TrainingRecord):
    config: LearnedConfig
    is_cut: bool  # whether it was trained on a survey
    stages: list[Stage] = []
    seconds: float = 0

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        for number, stage in enumerate(self.stages, 1):
            if [len(row) for row in stage.weights] != [len(self.config.knots)] * (1 + number * len(self.config.terms)):
                raise ValueError(f"the weights of stage {number} do not fit its config")
        return self

    def summary(self) -> str:
        count = sum(len(row) for stage in self.stages for row in stage.weights)
        return (
            f"{count} weights in {len(self.stages)} stages, fitted to {len(self.training_skies)} skies of "
            f"{self.dataset} in {self.seconds / 60:.1f} minutes, on {self.hardware}."
        )
