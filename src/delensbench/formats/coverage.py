"""The one place that refuses missing pixels. Readers only mark them, as NaN."""

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.maps import Maps
from delensbench.formats.readings import other_ordering
from delensbench.formats.values import sample_of
from delensbench.sky.footprint import Footprint

# Zeros are a mask if they are this common, or fill a run of this many pixels.
_MAX_ZERO_FRACTION = 1e-3
_RUN = 8
_FULL_SKY_RULE = "only the full sky can be used"


def require_coverage(maps: Maps) -> None:
    """Refuse maps with a part of the sky, or of their footprint, missing.

    Parameters
    ----------
    maps
        As a reader gives them. A field that is zero everywhere is a prediction of nothing, and is accepted.
    """
    problem = _gap(maps)
    if problem and isinstance(maps.footprint, Footprint) and not _gap(other := other_ordering(maps)):
        problem = f"its maps are evidently in {other.ordering} order, not {maps.ordering} (--ordering {other.ordering})"
    if problem:
        raise InputError(problem)


def _gap(maps: Maps) -> str | None:
    footprint = maps.footprint
    rule = "all that a survey observes and scores is needed" if isinstance(footprint, Footprint) else _FULL_SKY_RULE
    for name, values in maps.columns.items():
        is_alm = np.iscomplexobj(values)
        if isinstance(footprint, Footprint) and not is_alm:
            values = maps.at_cells(name, footprint)[footprint.is_observed & (footprint.window > 0)]
            if not values.any() and np.nan_to_num(maps.columns[name]).any():
                return f"{name} is zero all over the footprint, and not elsewhere"
        if missing := np.count_nonzero(np.isnan(values)):
            what = "alm (NaN or absent)" if is_alm else "pixels (NaN, UNSEEN, masked or absent)"
            return f"{name} has {missing:,} missing {what}; {rule}"
        if not is_alm and (zeros := zeroed_pixels(values)):
            return f"{name} is exactly zero in {zeros:,} pixels, as if masked; {rule}"
    return None


def zeroed_pixels(values: np.ndarray) -> int:
    """The count of exact zeros, unless chance or rounding explains them."""
    is_zero = values == 0
    zeros = int(np.count_nonzero(is_zero))
    if zeros in (0, len(values)):
        return 0
    has_run = is_zero[: len(values) // _RUN * _RUN].reshape(-1, _RUN).all(axis=1).any()
    if not has_run and zeros <= max(_RUN, _MAX_ZERO_FRACTION * len(values)):
        return 0
    # In a map rounded to a few digits, other values are about as common as zero is.
    sample = sample_of(values)
    commonest = np.unique(sample[sample != 0], return_counts=True)[1].max(initial=0)
    is_rounded = commonest > _RUN and commonest / len(sample) > zeros / len(values) / 4
    return 0 if is_rounded else zeros
