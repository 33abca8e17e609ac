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
    """One metric of one field of one sky.

    Attributes
    ----------
    split, sky
        Such as "test" and "test-000".
    metric, field
        Such as "a_lens" and "B". The field is "T", "E", "B" or "phi".
    value
        In dB for "psnr", and otherwise a pure number. It may be infinite.
    """

    split: Word
    sky: Word
    metric: Word
    field: Word
    value: Value


class Absent(Settings):
    """A metric that is undefined for a sky.

    Attributes
    ----------
    split, sky, metric, field
        As in `Score`.
    reason
        Why it is undefined.
    """

    split: Word
    sky: Word
    metric: Word
    field: Word
    reason: str = Field(max_length=200)


class Summary(Settings):
    """The mean over a split's skies, or over those of one ood shift.

    Attributes
    ----------
    split, metric, field
        As in `Score`.
    shift
        None for the whole split.
    mean, error
        The mean and its standard error, in the score's unit. There is no error for one sky, or an infinite mean.
    skies
        How many skies have the score.
    """

    split: Word
    shift: Word | None
    metric: Word
    field: Word
    mean: Value
    error: float | None
    skies: int


def mean_and_error(values: list[float]) -> tuple[float, float | None]:
    """Average a score over skies.

    Parameters
    ----------
    values
        At least one.

    Returns
    -------
    The mean and its standard error, in the values' unit. The error is None for one value or an infinite mean.
    """
    if math.inf in values:
        return math.inf, None
    count = len(values)
    # Measured from the first, equal values have an error of exactly 0, and near ones lose no digits.
    offsets = [value - values[0] for value in values]
    mean_offset = statistics.fmean(offsets)
    spread = math.hypot(*(offset - mean_offset for offset in offsets))
    return statistics.fmean(values), spread / math.sqrt(count * (count - 1)) if count > 1 else None


def summarize(scores: Iterable[Score], shifts: Mapping[str, str]) -> list[Summary]:
    """Average each metric over each split, and over each shift.

    Parameters
    ----------
    scores
        Of any skies.
    shifts
        Each ood sky's shift.

    Returns
    -------
    The means and errors, in the order in which the scores first name them.
    """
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
