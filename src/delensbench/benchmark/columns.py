"""The columns of a score table, and how a score or a time is written."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from delensbench.benchmark.metrics import PHI_EDGES
from delensbench.benchmark.scores import Summary
from delensbench.sky.harmonics import FIELDS

NOT_PREDICTED = "–"
_FIXED_POINT = range(-5, 6)  # the powers of ten that are written without an exponent
_EXTRA_PLACES = 3  # how many digits a value may gain, to reach its error


@dataclass(frozen=True)
class Column:
    """One score of a table.

    Attributes
    ----------
    metric, field
        As in `Summary`.
    label
        Its name for readers.
    higher_is_better
        False for what is left over, such as A_lens.
    unit
        Empty for a pure number.
    """

    metric: str
    field: str
    label: str
    higher_is_better: bool = False
    unit: str = ""

    @property
    def key(self) -> str:
        """Its name in a CSV header or an address, such as "residual_T"."""
        return f"{self.metric}_{self.field}"

    @property
    def heading(self) -> str:
        """Its label with any unit, such as "PSNR T (dB)"."""
        return f"{self.label} ({self.unit})" if self.unit else self.label


# In the order in which they rank.
RANKING = (Column("a_lens", "B", "A_lens"), Column("residual", "T", "R_T"), Column("residual", "E", "R_E"))
SIGMA_R = Column("sigma_r", "B", "σ(r)")
PAPER_METRICS = (
    *(Column("ssim", field, f"SSIM {field}", True) for field in FIELDS),
    *(Column("psnr", field, f"PSNR {field}", True, "dB") for field in FIELDS),
    *(Column("gamma", field, f"Γ {field}{field}") for field in FIELDS),
)
COLUMNS = (*RANKING, SIGMA_R, *PAPER_METRICS)
PHI_BANDS = tuple(
    Column(f"correlation_{low}_{high}", "phi", f"ρ_φ {low}–{high}", True) for low, high in pairwise(PHI_EDGES)
)
COLUMN_SETS = ("delensing", "phi", "maps")
_HEADLINE_BAND = 2  # 100 ≤ L < 200


def column_sets(lmax: int) -> dict[str, tuple[Column, ...]]:
    """A dataset's columns, in sets that each fit a page.

    Parameters
    ----------
    lmax
        The dataset's band limit. Bands of φ that start above it are left out.

    Returns
    -------
    The columns of each of `COLUMN_SETS`. "delensing" ends with one band of the φ correlation, and "phi" has all.
    """
    bands = tuple(band for band, low in zip(PHI_BANDS, PHI_EDGES) if low <= lmax)
    headline = bands[: _HEADLINE_BAND + 1][-1:]
    return dict(zip(COLUMN_SETS, ((*RANKING, SIGMA_R, *headline), bands, PAPER_METRICS)))


def chosen_columns(lmax: int, sets: Iterable[str] = COLUMN_SETS) -> list[Column]:
    """The columns of several sets.

    Parameters
    ----------
    lmax
        The dataset's band limit.
    sets
        Some of `COLUMN_SETS`.

    Returns
    -------
    Each column once, with the bands of φ in rising order.
    """
    by_name = column_sets(lmax)
    wanted = {column for name in sets for column in by_name[name]}
    return [column for column in (*RANKING, SIGMA_R, *PHI_BANDS, *PAPER_METRICS) if column in wanted]


def _magnitude(number: float, digits: int) -> int:
    """The power of ten of the first digit, once the number is rounded to so many digits."""
    return Decimal(f"{number:.{digits - 1}e}").adjusted() if number else 0


def _write(number: float, place: int, is_fixed_point: bool) -> str:
    """A number down to the digit that counts 10**place."""
    if is_fixed_point:
        return f"{number:z.{max(0, -place)}f}"
    return f"{Decimal(number).quantize(Decimal(1).scaleb(place)):ze}"


def estimate_parts(value: float, error: float | None = None) -> tuple[str, str]:
    """Write a value and its error. Every number in a table comes from here.

    A value has three significant digits, or four from 1 to 10. An error has one or two, and the value then ends at
    the same place. An error too small for that has an exponent, and one that is exactly 0 says so.

    Parameters
    ----------
    value
        In any unit. It may be infinite.
    error
        In the same unit. None if there is none.

    Returns
    -------
    The value and the error as text, such as ("0.0950", "0.0004"). The second is empty if there is no error.
    """
    if math.isinf(value):
        return str(value), ""
    size = _magnitude(value, 3)
    place = -3 if size == 0 else size - 2
    if not error:
        return _write(value, place, size in _FIXED_POINT), "" if error is None else "0 exactly"
    first_error_place = _magnitude(error, 2)
    if first_error_place < place - _EXTRA_PLACES:
        return _write(value, place, size in _FIXED_POINT), f"{Decimal(error):.0e}"
    place = min(max(place, first_error_place - 1), first_error_place)
    is_fixed_point = max(size, first_error_place) in _FIXED_POINT
    return _write(value, place, is_fixed_point), _write(error, place, is_fixed_point)


def format_value(value: float) -> str:
    """Write a number that has no error, such as a time.

    Parameters
    ----------
    value
        In any unit.

    Returns
    -------
    Text with at least three significant digits, such as "0.0113" or "16.3".
    """
    return estimate_parts(value)[0]


def format_summary(summary: Summary | None) -> str:
    """Write a table's cell.

    Parameters
    ----------
    summary
        None for a score that was not predicted.

    Returns
    -------
    Text such as "0.535 ± 0.003", or a dash.
    """
    if summary is None:
        return NOT_PREDICTED
    value, error = estimate_parts(summary.mean, summary.error)
    return f"{value} ± {error}" if error else value


def format_means(cells: Mapping[Column, Summary | None], columns: Iterable[Column]) -> list[str]:
    """Write several cells without their errors, for a table that has no room for them.

    Parameters
    ----------
    cells
        One method's scores.
    columns
        Those to write.

    Returns
    -------
    Each mean, or a dash.
    """
    return [format_value(cell.mean) if cell else NOT_PREDICTED for cell in map(cells.get, columns)]
