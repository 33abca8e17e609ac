"""Per-sky scores, and their aggregation into means with standard errors."""

import math
import statistics
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from delensbench.settings import Settings


def _not_nan(value: Any) -> Any:
    if value != "inf" and not (isinstance(value, int | float) and value > -math.inf):
        raise ValueError('must be a number or "inf"')
    return value


# Strict JSON has no infinity, so it is written as a string.
Value = Annotated[
    float,
    Field(allow_inf_nan=True),
    BeforeValidator(_not_nan),
    PlainSerializer(lambda value: "inf" if value == math.inf else value, when_used="json"),
    WithJsonSchema({"anyOf": [{"type": "number"}, {"const": "inf"}]}),
]
Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.=+-]{0,39}$")]


class Score(Settings):
    split: Word
    sky: Word
    metric: Word
    field: Word
    value: Value


class Absent(Settings):
    """A metric that is undefined for a sky."""

    split: Word
    sky: Word
    metric: Word
    field: Word
    reason: str = Field(max_length=200)


class Summary(Settings):
    """The mean over a split's skies, or over those of one ood shift."""

    split: Word
    shift: Word | None
    metric: Word
    field: Word
    mean: Value
    error: float | None  # None for one sky, or an infinite mean
    skies: int


def mean_and_error(values: list[float]) -> tuple[float, float | None]:
    if math.inf in values:
        return math.inf, None
    error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return statistics.fmean(values), error


def summarize(scores: Iterable[Score], shifts: Mapping[str, str]) -> list[Summary]:
    """`shifts` gives each ood sky's shift."""
    groups: dict[tuple[str, str | None], dict[tuple[str, str], list[float]]] = {}
    for score in scores:
        for shift in dict.fromkeys([None, shifts.get(score.sky)]):
            values = groups.setdefault((score.split, shift), {})
            values.setdefault((score.metric, score.field), []).append(score.value)
    summaries = []
    for (split, shift), by_metric in groups.items():
        for (metric, field), sample in by_metric.items():
            mean, error = mean_and_error(sample)
            summaries.append(
                Summary(
                    split=split,
                    shift=shift,
                    metric=metric,
                    field=field,
                    mean=mean,
                    error=error,
                    skies=len(sample),
                )
            )
    return summaries
