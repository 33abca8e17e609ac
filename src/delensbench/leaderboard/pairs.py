"""Telling two entries apart, from their scores of the same skies."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from delensbench.benchmark.scores import mean_and_error

TIE_ERRORS = 2  # a difference within this many paired standard errors is a tie
ROUNDING = 1e-5  # a smaller difference in R or A_lens is the arithmetic's


class Difference(NamedTuple):
    """How one entry's score differs from that of another, the reference.

    Attributes
    ----------
    gap
        The mean of the first less the reference. It is infinite if just one of them fails on a sky.
    error
        The gap's standard error, or the reference's own if that is less: an entry gains nothing by scatter.
    """

    gap: float
    error: float

    @property
    def is_tie(self) -> bool:
        """Whether the skies cannot tell the two apart."""
        return abs(self.gap) <= TIE_ERRORS * self.error + ROUNDING

    @property
    def is_ahead(self) -> bool:
        """Whether the first is lower than the reference by more than the error."""
        return self.gap < -self.error - ROUNDING


def paired_difference(scores: Mapping[str, float], reference: Mapping[str, float]) -> Difference | None:
    """Compare two entries sky by sky.

    Scores rise and fall together from sky to sky, so this is far sharper than two error bars.

    Parameters
    ----------
    scores, reference
        One metric's values, by sky.

    Returns
    -------
    The difference over the skies that both have. None if there are none.
    """
    pairs = [(scores[sky], reference[sky]) for sky in scores if sky in reference]
    if not pairs:
        return None
    fails, reference_fails = (any(map(math.isinf, values)) for values in zip(*pairs))
    if fails or reference_fails:
        return Difference(0.0 if fails and reference_fails else math.inf if fails else -math.inf, 0.0)
    gap, paired_error = mean_and_error([value - other for value, other in pairs])
    _, own_error = mean_and_error(list(reference.values()))
    return Difference(gap, min(paired_error or 0.0, own_error or 0.0))
