"""`plot`: the paper's kinds of figure, from any store and predictions."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from delensbench.benchmark.completion import completed
from delensbench.benchmark.evaluation import load_truth
from delensbench.benchmark.map_plots import central_patch, draw_footprint, draw_layout, draw_patches
from delensbench.benchmark.metrics import bin_centres, bin_spectrum, scored_pairs
from delensbench.benchmark.sources import open_predictions
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions
from delensbench.redaction import without_credentials
from delensbench.sky.harmonics import FIELDS, power_spectrum, safe_divide
from delensbench.sky.observation import Prediction
from delensbench.sky.patches import PATCH_COUNT
from delensbench.storage.outputs import OutputFile

KINDS = ("spectra", "layout", "footprint", "patches", "delensed")
POWER_LABEL = "ℓ(ℓ+1)Cℓ/2π  [μK²]"
# Users' names appear in titles and legends, where a $ must not start mathematics.
STYLE: Any = {"text.parse_math": False, "axes.formatter.use_mathtext": False, "svg.hashsalt": "delensbench"}
_BINS = 100
_EXIF_SOFTWARE = 305  # the tag's number


def log_axis(axis: Any) -> None:
    """A logarithmic scale, labelled without mathematics."""
    getattr(axis.axes, f"set_{axis.axis_name}scale")("log")
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def plot(
    kind: str,
    store: StorePath,
    out: str | Path,
    predictions: StorePath | Sequence[StorePath] = (),
    sky: str | None = None,
    patch: int | None = None,
    rotation: int = 0,
    conventions: Conventions | None = None,
    overwrite: bool = False,
) -> Figure:
    """Draw one sky, and write the figure to a file.

    Parameters
    ----------
    kind
        "spectra", "layout" or "footprint", which need only the store; or "patches" or "delensed", which show
        predictions.
    store
        The dataset: a folder or a URL.
    out
        The file. Its suffix, such as .png, .pdf or .svg, sets the format.
    predictions
        One set for "patches", and one or more for "delensed", each as for `evaluate`.
    sky
        A name such as "test-003". By default, the first test sky that the store holds.
    patch
        For "patches", from 0 to 191. By default 100, or the middle of a survey.
    rotation
        For "layout" and "patches", the index of one of the recipe's rotations.
    conventions
        What the headers of the predictions' files lack or have wrong.
    overwrite
        Replace `out` even if it is not an earlier plot of that name.

    Returns
    -------
    The Matplotlib figure.
    """
    if kind not in KINDS:
        raise InputError(f"unknown plot {kind!r}: choose from {', '.join(KINDS)}")
    dataset, out = Store.open(store), Path(out)
    held = dataset.skies(None, sky and [sky])
    sky = next((name for name in held if name.startswith("test")), held[0])
    if not (0 <= (patch or 0) < PATCH_COUNT and 0 <= rotation < len(dataset.recipe.rotations)):
        raise InputError(f"patch must be from 0 to 191, and rotation from 0 to {len(dataset.recipe.rotations) - 1}")
    patch = central_patch(dataset, rotation) if patch is None else patch
    paths = predictions if isinstance(predictions, list | tuple) else [predictions]
    if bool(paths) != (kind in ("patches", "delensed")) or (kind == "patches" and len(paths) > 1):
        raise InputError("`patches` takes one set of predictions, `delensed` one or more, and the other plots none")
    figure = Figure(layout="constrained")
    if out.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise InputError(f"{out}: end the name with a picture format, such as .png, .pdf or .svg")
    # The mark depends on the file's name, since a document that embeds a figure may copy its metadata.
    mark = "delensbench plot " + hashlib.sha256(bytes(Path(out.name))).hexdigest()[:12]
    output = OutputFile(out, lambda content: mark.encode() in content, overwrite)
    output.require_free()
    found = {without_credentials(path): _read(dataset, path, sky, conventions) for path in paths}

    with matplotlib.rc_context(STYLE):
        if kind == "spectra":
            _draw_spectra(figure, dataset, sky)
        elif kind == "layout":
            draw_layout(figure, dataset, sky, rotation)
        elif kind == "footprint":
            draw_footprint(figure, dataset, sky)
        elif kind == "patches":
            draw_patches(figure, dataset, sky, found[without_credentials(paths[0])], patch, rotation)
        else:
            _draw_delensed(figure, dataset, sky, found)
        detail = {"layout": f", rotation {rotation}", "patches": f", rotation {rotation}, patch {patch}"}
        figure.suptitle(f"{dataset.recipe.name}, {sky}{detail.get(kind, '')}")
        output.write(_picture(figure, out.suffix[1:].lower(), mark))
    return figure


def _picture(figure: Figure, file_format: str, mark: str) -> bytes:
    """The figure's file, with `mark` in its metadata if the format has any."""
    options: dict[str, Any] = {}
    if file_format in ("png", "pdf", "svg", "eps", "ps"):
        options["metadata"] = {"Creator": mark}
    elif file_format in ("jpg", "jpeg", "tif", "tiff", "webp"):
        from PIL.Image import Exif

        exif = Exif()
        exif[_EXIF_SOFTWARE] = mark
        options["pil_kwargs"] = {"exif": exif}
    content = io.BytesIO()
    figure.savefig(content, format=file_format, dpi=130, **options)
    return content.getvalue()


def _read(dataset: Store, path: Any, sky: str, conventions: Conventions | None) -> Prediction:
    source = open_predictions(path, dataset, conventions or Conventions())
    if sky not in source.skies():
        raise InputError(f"{source} has no prediction of {sky}; choose another with --sky")
    observation = dataset.observation(sky)
    return completed(source.read(sky, observation), observation)


def _spectrum_panels(figure: Figure, ratio_label: str) -> Any:
    figure.set_size_inches(13, 6)
    panels = figure.subplots(2, 3, sharex=True, height_ratios=(2, 1)).T
    for field, (power, ratio) in zip(FIELDS, panels):
        power.set_title(2 * field)
        log_axis(power.yaxis)
        ratio.axhline(1, color="0.7", linewidth=0.8)
        ratio.set_xlabel("ℓ")
    log_axis(panels[2, 1].yaxis)
    panels[0, 0].set_ylabel(POWER_LABEL)
    panels[0, 1].set_ylabel(ratio_label)
    return panels


def _binned(alm: np.ndarray, area: float = 1.0) -> np.ndarray:
    values = bin_spectrum(power_spectrum(alm) / area, _BINS)
    return np.where(values > 0, values, np.nan)


def _draw_spectra(figure: Figure, dataset: Store, name: str) -> None:
    sky, lmax = dataset.sky(name), dataset.recipe.lmax
    ell, noise = bin_centres(lmax, _BINS), dataset.layout.skies[name].instrument.deconvolved_noise(lmax)
    theory, foregrounds = dataset.spectra(name), dataset.layout.skies[name].foregrounds
    panels = _spectrum_panels(figure, "unlensed / lensed")
    for index, (power, ratio) in enumerate(panels):
        unlensed, lensed = _binned(sky.unlensed_alm[index]), _binned(sky.lensed_alm[index])
        power.plot(ell, lensed, label="lensed")
        power.plot(ell, unlensed, label="unlensed")
        observed = _binned(sky.observed_alm[index], dataset.footprint.tapered_fraction)
        power.plot(ell, observed, label="observed (with beam and noise)")
        power.plot(ell, bin_spectrum(noise[index], _BINS), "--", color="0.4", label="noise / beam²")
        if foregrounds:
            power.plot(ell, bin_spectrum(foregrounds.spectra(lmax)[index], _BINS), ":", color="C3", label="foregrounds")
        ratio.plot(ell, unlensed / lensed, label="this sky")
        expected = [bin_spectrum(spectra[index, : lmax + 1], _BINS) for spectra in (theory.unlensed, theory.lensed)]
        ratio.plot(ell, np.where(expected[0] > 0, safe_divide(*expected), np.nan), "k:", label="CAMB")
    panels[0, 0].legend()
    panels[0, 1].legend()


def _draw_delensed(figure: Figure, dataset: Store, name: str, predictions: dict[str, Prediction]) -> None:
    truth, ell = load_truth(dataset, name), bin_centres(dataset.recipe.lmax, _BINS)
    sky, footprint = truth.sky, truth.footprint
    pairs = {path: scored_pairs(prediction, truth) for path, prediction in predictions.items()}

    def scored_spectrum(alm: np.ndarray) -> np.ndarray:
        return _binned(footprint.windowed(alm), footprint.window_moment(2))

    lines = {}
    for index, (power, ratio) in enumerate(_spectrum_panels(figure, "ratio to unlensed")):
        field = FIELDS[index]
        true, lensed = scored_spectrum(sky.unlensed_alm[index]), scored_spectrum(sky.lensed_alm[index])
        (lines["unlensed"],) = power.plot(ell, true, "k")
        curves = {"lensed": (lensed, "0.6")}
        for number, (path, pair) in enumerate(pairs.items()):
            if field in pair:
                # A cut sky's prediction is a template, so show what it would leave of the lensed B.
                alm = sky.lensed_alm[2] - pair["B"][0] if field == "B" and truth.is_cut else pair[field][0]
                curves[path] = scored_spectrum(alm), f"C{number}"
        for label, (values, colour) in curves.items():
            (lines[label],) = power.plot(ell, values, color=colour)
            ratio.plot(ell, values / true, color=colour)
        power.set_ylim(bottom=np.nanmin([true, lensed]) / 10)
        ratio.set_ylim((1e-3, 1e3) if index == 2 else (0.7, 1.3))
    figure.legend(lines.values(), [f" {label}" for label in lines], loc="outside lower center", ncols=4)
