"""The columns of a score table, and how a score is written."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from delensbench.benchmark.scores import Summary
from delensbench.sky.harmonics import FIELDS


@dataclass(frozen=True)
class Column:
    metric: str
    field: str
    label: str
    higher_is_better: bool = False


# In the order in which they rank.
RANKING = (Column("a_lens", "B", "A_lens"), Column("residual", "T", "R_T"), Column("residual", "E", "R_E"))
SIGMA_R = Column("sigma_r", "B", "σ(r)")
PAPER_METRICS = (
    *(Column("ssim", field, f"SSIM {field}", True) for field in FIELDS),
    *(Column("psnr", field, f"PSNR {field}", True) for field in FIELDS),
    *(Column("gamma", field, f"Γ {field}{field}") for field in FIELDS),
)
COLUMNS = (*RANKING, SIGMA_R, *PAPER_METRICS)


def format_value(value: float) -> str:
    if math.isinf(value):
        return "inf"
    if value and not 1e-3 <= abs(value) < 1e4:
        return f"{value:.2e}"
    return f"{value:.{3 if abs(value) < 10 else 1 if abs(value) < 100 else 0}f}"


def format_error(summary: Summary) -> str:
    """The standard error, at the precision of the mean. Empty if there is none."""
    if summary.error is None:
        return ""
    mean = format_value(summary.mean)
    return f"{summary.error:.0e}" if "e" in mean else f"{summary.error:.{len(mean.partition('.')[2])}f}"


def format_paper_metrics(cells: Mapping[Column, Summary | None], separator: str) -> list[str]:
    """SSIM, PSNR and Γ, each as the means of T, E and B."""
    values = [format_value(cell.mean) if cell else "–" for cell in map(cells.get, PAPER_METRICS)]
    return [separator.join(values[start : start + 3]) for start in (0, 3, 6)]


def format_summary(summary: Summary | None) -> str:
    if summary is None:
        return "–"
    error = format_error(summary)
    return format_value(summary.mean) + (f" ± {error}" if error else "")
