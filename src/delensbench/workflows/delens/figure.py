"""The one-page summary of a run of `delens`: its maps, its model test and its expected A_lens."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from delensbench.benchmark.plots import POWER_LABEL, STYLE, log_axis
from delensbench.benchmark.projections import close_up, project, whole_sky
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import filter_alm, resize_alm
from delensbench.sky.healpix import alm_to_maps
from delensbench.sky.lensing import phi_to_kappa
from delensbench.sky.observation import Observation, Prediction
from delensbench.sky.simulation import B_LMIN
from delensbench.storage.folder import Folder
from delensbench.workflows.band_fit import BandFit
from delensbench.workflows.delens.expectation import Expectation

_WIDTH = 500  # of a map, in image pixels
_SHOWN_NSIDE = 512
_SHOWN_LMAX = 300
_WIDEST_CLOSE_UP = 100  # degrees


def write_figure(
    path: Path, title: str, observation: Observation, fit: BandFit, prediction: Prediction, expected: Expectation | None
) -> None:
    """Write the page as a PNG."""
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(15, 8.5), layout="constrained")
        figure.suptitle(title)
        top, bottom = figure.subfigures(2, squeeze=False).ravel()
        _draw_maps(list(top.subplots(1, 4)), observation, prediction)
        *spectra, last = bottom.subplots(1, len(fit.fields) + 1)
        for row, axes in enumerate(spectra):
            _draw_spectrum(axes, fit, row)
        spectra[0].set_ylabel(POWER_LABEL)
        spectra[0].legend()
        _draw_expectation(last, expected)
        with Folder(path.parent).replacing(path.name) as partial_file:
            figure.savefig(partial_file, format="png", dpi=100)


def _draw_maps(panels: list[Axes], observation: Observation, prediction: Prediction) -> None:
    footprint = observation.footprint
    projection = (
        close_up(footprint, _WIDTH, _WIDEST_CLOSE_UP) if isinstance(footprint, Footprint) else whole_sky(_WIDTH)
    )
    nside, lmax = min(observation.nside, _SHOWN_NSIDE), min(observation.lmax, _SHOWN_LMAX)
    hits = project(projection, observation.hits)
    ell = np.arange(lmax + 1.0)

    def image_of(alm: np.ndarray | None, factor: np.ndarray) -> np.ndarray | None:
        if alm is None:
            return None
        return project(projection, alm_to_maps(filter_alm(resize_alm(alm, lmax), factor), nside))

    shown = "E" if observation.alm[1].any() else "T"
    images = {
        "Hits of the pixels in the fit": hits,
        f"Observed {shown}, ℓ ≤ {lmax}  [μK]": image_of(observation.alm["TE".index(shown)], ell >= 2),
        f"Convergence, L ≤ {lmax}": image_of(prediction.get("phi"), phi_to_kappa(lmax)),
        f"Lensing B template, ℓ ≤ {lmax}  [μK]": image_of(prediction.get("template"), ell >= 2),
    }
    for axes, (label, image) in zip(panels, images.items()):
        axes.set_axis_off()
        if image is None:
            continue
        visible = np.ma.masked_where(hits == 0, image)
        limit = np.percentile(np.abs(visible.compressed()), 99.5) if visible.count() else 1
        colours, lowest, highest = ("viridis", 0, 1) if image is hits else ("RdBu_r", -limit, limit)
        axes.imshow(np.ma.ones_like(hits), cmap="Greys", vmin=0, vmax=6, origin="lower")
        drawn = axes.imshow(visible, cmap=colours, vmin=lowest, vmax=highest, origin="lower")
        axes.figure.colorbar(drawn, ax=axes, location="bottom", shrink=0.8, ticks=MaxNLocator(4))
        axes.set_title(label)


def _draw_spectrum(axes: Axes, fit: BandFit, row: int) -> None:
    edges = fit.edges[row]
    ell = (edges[:-1] + edges[1:] - 1) / 2
    scale = ell * (ell + 1) / (2 * np.pi)
    axes.plot(ell, scale * fit.measured[row], "ko", markersize=4, label="measured", zorder=3)
    axes.plot(ell, scale * fit.stated[row], "C0--", label="stated model")
    axes.plot(ell, scale * fit.fitted[row], "C1", label="fitted, with foregrounds")
    log_axis(axes.yaxis)
    low, high = axes.get_ylim()
    if high < 100 * low:  # too few powers of ten to read the scale by
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7)))
    axes.set(xlabel="ℓ", title=f"{fit.fields[row] * 2}, with beam, noise and leakage")


def _draw_expectation(axes: Axes, expected: Expectation | None) -> None:
    if expected is None:
        axes.set_axis_off()
        axes.text(0.5, 0.5, "A_lens is forecast only for\nthe templates of qe and iterative", ha="center")
        return
    low, high = expected.band
    by_ell = expected.by_ell[: B_LMIN + 1]  # above it, the template shares the map's noise
    axes.plot(np.arange(2, len(by_ell)), by_ell[2:], "k")
    axes.axvspan(low, high, color="0.9")
    axes.set(xlabel="ℓ", ylabel="Share of the lensing BB that is left", ylim=(0, 1.05))
    axes.set_title(f"Expected A_lens = {expected.a_lens:.2f}\nat ℓ = {low}–{high}")
