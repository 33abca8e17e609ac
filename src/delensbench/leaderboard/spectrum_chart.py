"""The curves of an entry's spectra. templates/charts.html draws them."""

from dataclasses import dataclass

from delensbench.leaderboard.axes import Axis, linear_axis, logarithmic_axis
from delensbench.leaderboard.entries import Entry
from delensbench.leaderboard.shipped import shipped_lensed_curves
from delensbench.sky.harmonics import FIELDS

# The picture is 360 × 280.
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 340, 12, 236
_KINDS = ("lensed", "truth", "prediction", "error")


@dataclass
class SpectrumChart:
    """One field's binned spectra.

    Attributes
    ----------
    field
        "T", "E" or "B".
    x, y
        The axes of ℓ, and of D_ℓ in μK².
    paths
        The SVG path of each of "lensed", "truth", "prediction" and "error" that is known.
    """

    field: str
    x: Axis
    y: Axis
    paths: dict[str, str]


def spectrum_charts(entry: Entry) -> list[SpectrumChart]:
    """Lay out an entry's spectra.

    Parameters
    ----------
    entry
        If it holds no lensed spectra, they are found for a shipped dataset, and otherwise left out.

    Returns
    -------
    A chart for each field that it predicts.
    """
    spectra, charts = entry.evaluation.spectra, []
    x = linear_axis(max([1.0, *spectra.ell]), _LEFT, _RIGHT)
    for field in (field for field in FIELDS if field in spectra.values):
        curves = spectra.values[field]
        if "lensed" not in curves and (lensed := shipped_lensed_curves(entry.evaluation.dataset.identity)):
            curves = curves | {"lensed": lensed[field]}
        # A filter can take a prediction down without end, which would squash the rest.
        floor = min((value for value in curves.get("truth", []) if value > 0), default=0) / 100
        shown = []
        for values in curves.values():
            shown += [value for value in values if value > floor]
        y = logarithmic_axis(shown, _BOTTOM, _TOP)
        paths = {kind: _path(spectra.ell, curves[kind], floor, x, y) for kind in _KINDS if kind in curves}
        charts.append(SpectrumChart(field, x, y, paths))
    return charts


def _path(ell: list[float], values: list[float], floor: float, x: Axis, y: Axis) -> str:
    """A line that breaks wherever it is under the floor."""
    steps, is_drawing = [], False
    for multipole, value in zip(ell, values):
        if value > floor:
            steps.append(f"{'L' if is_drawing else 'M'}{x.place(multipole)} {y.place(value)}")
        is_drawing = value > floor
    return "".join(steps)
