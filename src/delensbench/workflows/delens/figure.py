"""The one-page summary of a run of `delens`: its maps, its model test and its expected A_lens."""

from pathlib import Path

import ducc0
import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from delensbench.benchmark.plots import POWER_LABEL, STYLE, log_axis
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
_WIDEST_CLOSE_UP = np.radians(100)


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
    directions, is_sky = _view(observation)
    nside, lmax = min(observation.nside, _SHOWN_NSIDE), min(observation.lmax, _SHOWN_LMAX)
    fine, coarse = (ducc0.healpix.Healpix_Base(n, "NEST").vec2pix(directions) for n in (observation.nside, nside))
    hits = observation.hits[fine]
    ell = np.arange(lmax + 1.0)

    def image_of(alm: np.ndarray | None, factor: np.ndarray) -> np.ndarray | None:
        return None if alm is None else alm_to_maps(filter_alm(resize_alm(alm, lmax), factor), nside)[coarse]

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
        visible = np.ma.masked_where(~is_sky | (hits == 0), image)
        limit = np.percentile(np.abs(visible.compressed()), 99.5) if visible.count() else 1
        colours, lowest, highest = ("viridis", 0, 1) if image is hits else ("RdBu_r", -limit, limit)
        axes.imshow(np.ma.masked_where(~is_sky, is_sky), cmap="Greys", vmin=0, vmax=6, origin="lower")
        drawn = axes.imshow(visible, cmap=colours, vmin=lowest, vmax=highest, origin="lower")
        axes.figure.colorbar(drawn, ax=axes, location="bottom", shrink=0.8, ticks=MaxNLocator(4))
        axes.set_title(label)


def _view(observation: Observation) -> tuple[np.ndarray, np.ndarray]:
    """The direction (y, x, 3) of each image pixel, and which are on the sky. Both projections keep areas."""
    footprint = observation.footprint
    if isinstance(footprint, Footprint):
        sample = footprint.cells[:: len(footprint.cells) // 10_000 + 1]
        points = ducc0.healpix.Healpix_Base(footprint.nside, "NEST").pix2vec(sample)
        centre = points.mean(axis=0) + 1e-9
        centre /= np.linalg.norm(centre)
        if (radius := np.arccos(np.clip(points @ centre, -1, 1)).max()) < _WIDEST_CLOSE_UP:
            return _lambert(centre, 1.05 * radius)
    y, x = np.mgrid[-1 : 1 : _WIDTH // 2 * 1j, -1 : 1 : _WIDTH * 1j]
    angle = np.arcsin(y)  # Mollweide's
    z = np.clip((2 * angle + np.sin(2 * angle)) / np.pi, -1, 1)
    longitude, across = -np.pi * x / np.maximum(np.cos(angle), 1e-9), np.sqrt(1 - z**2)
    return np.stack([across * np.cos(longitude), across * np.sin(longitude), z], axis=-1), x**2 + y**2 <= 1


def _lambert(centre: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """North is up and east is to the left."""
    east = np.cross([0, 0, 1], centre)
    east /= np.linalg.norm(east)
    reach = 2 * np.sin(radius / 2)
    x, y = np.meshgrid(*[np.linspace(-reach, reach, _WIDTH)] * 2)
    squared = x**2 + y**2
    sideways = np.sqrt(np.maximum(1 - squared / 4, 0))
    parts = np.stack([1 - squared / 2, -x * sideways, y * sideways], axis=-1)
    return parts @ [centre, east, np.cross(centre, east)], squared <= reach**2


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
