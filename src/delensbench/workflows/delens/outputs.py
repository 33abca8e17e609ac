"""The files that `delens` writes: their names, their maps and their headers."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.fits_writing import write_fits
from delensbench.formats.maps import Maps
from delensbench.formats.values import UNSEEN
from delensbench.sky.harmonics import FIELDS, filter_alm
from delensbench.sky.healpix import alm_to_maps, healpix_grid, nested_index
from delensbench.sky.observation import Observation, Prediction
from delensbench.workflows.delens.gaps import Weights, nested

Columns = dict[str, np.ndarray]  # NESTED maps in μK, with NaN where unobserved

CONTENTS = {
    "template": "Wiener estimate of the lensing B; no beam",
    "delensed": "observed map less the template; beam kept, no filter",
    "unlensed": "Wiener estimates of the unlensed sky; no beam",
    "phi": "Wiener estimate of the lensing potential",
}


def output_paths(out: Path, phi_out: Path | None) -> dict[str, Path]:
    """Where each of CONTENTS goes, and the figure."""
    stem, suffix = re.findall(r"(?is)^(.*?)((?:\.(?:fits?|fts))?(?:\.gz)?)$", out.name)[0]
    paths = {kind: out.parent / f"{stem}_{kind}{suffix}" for kind in CONTENTS}
    return paths | {"unlensed": out, "phi": phi_out or paths["phi"], "figure": out.parent / f"{stem}_summary.png"}


def require_free(outputs: list[Path], inputs: list[Path], overwrite: bool) -> None:
    """Refuse, before the work, outputs that would replace an input or each other, or that cannot be written."""
    for index, path in enumerate(outputs):
        for others, role in ((inputs, "an input"), (outputs[:index], "another output")):
            if any(_same_file(path, other) for other in others):
                raise InputError(f"{path} would be both an output and {role}; choose another name")
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a plain file; choose another name")
        if os.path.lexists(path) and not overwrite:
            raise InputError(f"{path} exists; choose another name, or pass --overwrite")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise InputError(f"cannot write {path}: {folder} is not a folder that you may write to")


def _same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def output_maps(
    prediction: Prediction, observation: Observation, maps: Maps, weights: Weights
) -> Iterator[tuple[str, Columns]]:
    """Each of CONTENTS that the prediction allows, one at a time. Each map has the gaps of its own field."""
    nside = observation.nside
    observed = {name: weights.observed(nested(maps, name)) for name in maps.columns if maps.is_map(name)}
    anywhere: np.ndarray = np.logical_or.reduce(list(observed.values()))

    def with_gaps(columns: Columns) -> Columns:
        for name, values in columns.items():
            like = "T" if name == "T" else "phi" if name == "phi" else "Q"
            values[~observed.get(like, anywhere)] = np.nan
        return columns

    if "template" in prediction:
        template = prediction["template"]
        yield "template", with_gaps(dict(zip(("template_Q", "template_U"), _stokes(0 * template, template, nside))))
        yield "delensed", with_gaps(_less_template(maps, filter_alm(template, observation.beam), nside))
    unlensed = {name: prediction[name] for name in FIELDS if name in prediction}
    stokes = {}
    if "Q" in maps.columns and "E" in unlensed:
        e = unlensed.pop("E")
        stokes = dict(zip("QU", _stokes(e, unlensed.pop("B", 0 * e), nside)))
    if unlensed or stokes:
        yield "unlensed", with_gaps({name: alm_to_maps(alm, nside) for name, alm in unlensed.items()} | stokes)
    if "phi" in prediction:
        yield "phi", with_gaps({"phi": alm_to_maps(prediction["phi"], nside)})


def _stokes(e: np.ndarray, b: np.ndarray, nside: int) -> np.ndarray:
    return healpix_grid(nside).synthesize(np.stack([e, b]), 2)[:, nested_index(nside)]


def _less_template(maps: Maps, smoothed: np.ndarray, nside: int) -> Columns:
    """Pixel by pixel, so that the map keeps its noise and all of its multipoles."""
    columns = {}
    for name in sorted(maps.columns, key="TQUEB".index):
        columns[name] = nested(maps, name).copy() if maps.is_map(name) else alm_to_maps(maps.columns[name], nside)
    if "B" in columns:
        columns["B"] -= alm_to_maps(smoothed, nside)
    else:
        for name, values in zip("QU", _stokes(0 * smoothed, smoothed, nside)):
            columns[name] -= values
    return columns


def write_maps(path: Path, kind: str, columns: Columns, ordering: str, cards: Mapping[str, Any]) -> None:
    """Write one of CONTENTS, with a header that says what it is."""
    header = {"CONTENT": CONTENTS[kind], "HAS_BEAM": kind == "delensed", "BAD_DATA": UNSEEN}
    for key, value in cards.items():
        if value is not None:  # a header holds only printable ASCII
            header[key] = re.sub(r"[^ -~]", lambda c: ascii(c[0])[1:-1], value) if isinstance(value, str) else value
    write_fits(path, {name: np.nan_to_num(values, nan=UNSEEN) for name, values in columns.items()}, ordering, header)
