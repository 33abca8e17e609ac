"""`export`: skies as standard HEALPix FITS files."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.choices import Names, SkyChoice, choose
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import StoreError
from delensbench.formats.fits_writing import write_fits
from delensbench.formats.values import UNSEEN
from delensbench.log import log
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.healpix import alm_to_maps, alm_to_tqu
from delensbench.storage.folder import Folder, local_path
from delensbench.storage.jobs import Job, Task
from delensbench.storage.location import format_size
from delensbench.transfer.exported_files import BLANK_DIGEST, DIGEST_CARD, is_intact, make_way, stamp

VARIABLES = ("observed", "lensed", "unlensed", "phi")
_FOOTPRINT = "footprint"
_BYTES_PER_PIXEL = 50  # a task's peak memory


def export(
    store: StorePath,
    out: str | Path,
    splits: Names = None,
    skies: SkyChoice = None,
    variables: Names = "observed",
    teb: bool = False,
) -> list[Path]:
    """Write OUT/VARIABLE/SKY.fits in RING order.

    A survey's observed T, Q and U are its pixel data, UNSEEN where unobserved. Its hits and score window go to
    OUT/footprint.

    Run again, it keeps the files that are as it wrote them, and writes the others again. An edited file is first
    renamed SKY.fits.changed-N. A file that is not this export's is refused.

    Parameters
    ----------
    store, out
        The dataset, and the folder for the files.
    splits, skies
        By default, every sky that the store holds.
    variables
        Some of observed, lensed and unlensed, in μK; and phi, in rad².
    teb
        Write T, E and B in place of T, Q and U.

    Returns
    -------
    The paths of the files, whether written or kept.
    """
    source, folder = Store.open(store), local_path(out)
    names, chosen = source.skies(splits, skies), choose("variable", variables or "observed", VARIABLES)
    if chosen != ["observed"]:
        source.require_truth(names)
    paths = {(variable, sky): folder / variable / f"{sky}.fits" for variable in chosen for sky in names}
    if source.layout.footprint:
        paths |= {(_FOOTPRINT, name): folder / _FOOTPRINT / f"{name}.fits" for name in ("hits", "score_window")}
    todo = {key: path for key, path in paths.items() if not is_intact(path, _cards(source, *key, teb))}
    # File by file, since exports of other skies may be writing here now.
    for variable, sky in paths:
        Folder(folder / variable).sweep(f"{sky}.fits.*")
    pixels = 12 * source.recipe.nside**2
    size = sum(4 * pixels * (1 if variable in ("phi", _FOOTPRINT) else 3) for variable, _ in todo)
    log.info("%d files, %s, to write to %s", len(todo), format_size(size), folder)
    if size > Folder(folder).free_bytes():
        raise StoreError(f"this needs {format_size(size)} and {folder} has less free; choose --splits or --skies")
    tasks = {
        f"{variable}/{sky}": Task(partial(_export_file, source, variable, sky, teb, path))
        for (variable, sky), path in todo.items()
    }
    Job("Exporting", tasks, _BYTES_PER_PIXEL * pixels).run()
    return list(paths.values())


def _cards(store: Store, variable: str, sky: str, teb: bool) -> dict[str, Any]:
    cards = {"DATASET": store.identity, "SKY": sky, "CONTENT": variable, "LMAX": store.recipe.lmax}
    cards["BASIS"] = "TEB" if teb and variable != _FOOTPRINT else "TQU"
    if variable == "observed":
        instrument = store.layout.skies[sky].instrument
        cards["FWHM"] = instrument.beam_fwhm / 60  # HEALPix defines this card in degrees
        cards |= {"NOISE_T": instrument.noise_t, "NOISE_P": instrument.noise_p}
        for key in ("knee_t", "slope_t", "knee_p", "slope_p") if store.layout.footprint else ():
            cards[key.upper()] = getattr(instrument, key)
    return cards


def _maps(store: Store, variable: str, sky: str, teb: bool) -> dict[str, np.ndarray]:
    if variable == _FOOTPRINT:
        footprint = store.survey_footprint
        return {sky: footprint.as_maps(footprint.hits if sky == "hits" else footprint.window)}
    if variable == "observed" and store.layout.footprint and not teb:
        footprint = store.survey_footprint
        is_observed = footprint.as_maps(footprint.hits) > 0
        return dict(zip("TQU", np.where(is_observed, footprint.as_maps(store.pixels(sky)), np.float32(UNSEEN))))
    alm, nside = store.alm(sky, f"{variable}_alm"), store.recipe.nside
    if variable == "phi":
        return {"phi": alm_to_maps(alm, nside)}
    return dict(zip(FIELDS, alm_to_maps(alm, nside))) if teb else dict(zip("TQU", alm_to_tqu(alm, nside)))


def _export_file(store: Store, variable: str, sky: str, teb: bool, path: Path) -> None:
    maps = _maps(store, variable, sky, teb)
    with Folder(path.parent).replacing(path.name, path.suffix) as new_file:
        write_fits(new_file, maps, "RING", _cards(store, variable, sky, teb) | {DIGEST_CARD: BLANK_DIGEST})
        stamp(new_file)
        make_way(path, new_file)
