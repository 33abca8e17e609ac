"""The site's figures, as SVG."""

import io
import math
import warnings
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from delensbench.benchmark.columns import RANKING
from delensbench.benchmark.plots import POWER_LABEL, STYLE, log_axis
from delensbench.leaderboard.entries import Entry
from delensbench.leaderboard.ranking import Board

_WORST_SHOWN = 1.2  # A_lens; a method that adds lensing would squash the rest
_METHOD_MARKERS = "o^Dv<>p"
_MARKERS = {"control": "s", "oracle": "*", "flagged": "x"}


def _svg(figure: Figure) -> bytes:
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the text stays text, in the reader's fonts
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return content.getvalue()


@matplotlib.rc_context(STYLE)
def accuracy_against_time(board: Board) -> bytes | None:
    """None if no entry has both an A_lens and a run time."""
    figure = Figure(figsize=(6.4, 4.4), layout="constrained")
    axes = figure.subplots()
    points: list[Any] = []
    labels = []
    for row in board.rows("test"):
        card, score = row.entry.method, row.cells[RANKING[0]]
        if card.thread_seconds and score and score.mean <= _WORST_SHOWN:
            # Hollow and of several shapes, so that entries with one score and time do not hide each other.
            shape = _MARKERS.get(row.group, _METHOD_MARKERS[len(points) % len(_METHOD_MARKERS)])
            style: dict[str, Any] = {"fmt": shape, "markersize": 9, "markerfacecolor": "none", "markeredgewidth": 1.5}
            points.append(axes.errorbar(card.thread_seconds, score.mean, score.error, **style))
            labels.append(f" {card.name[:28]}")
    if not points:
        return None
    log_axis(axes.xaxis)
    low, high = axes.get_xlim()
    axes.set_xlim(10 ** math.floor(math.log10(low)), 10 ** math.ceil(math.log10(high)))
    axes.set(xlabel="seconds per sky × threads", ylabel="A_lens on test skies", ylim=(0, _WORST_SHOWN))
    axes.grid(alpha=0.3)
    figure.legend(points[:24], labels[:24], loc="outside lower center", ncols=3, frameon=False)
    return _svg(figure)


@matplotlib.rc_context(STYLE)
def spectrum(entry: Entry, field: str) -> bytes:
    spectra = entry.evaluation.spectra
    figure = Figure(figsize=(4, 3.4), layout="constrained")
    axes = figure.subplots()
    floor = min((value for value in spectra.values[field].get("truth", []) if value > 0), default=0) / 100
    for kind, colour, label in (
        ("truth", "k", "truth"),
        ("prediction", "C0", "prediction"),
        ("error", "C3", "their difference"),
    ):
        values = np.array(spectra.values[field].get(kind, [0] * len(spectra.ell)))
        axes.plot(spectra.ell, np.where(values > floor, values, np.nan), color=colour, label=label)
    if any(value > floor for values in spectra.values[field].values() for value in values):
        log_axis(axes.yaxis)
    axes.set(title=2 * field, xlabel="ℓ", ylabel=POWER_LABEL)
    axes.legend(frameon=False)
    return _svg(figure)
