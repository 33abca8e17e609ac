"""`delens`: a method on a user's own map, of any part of the sky."""

import json
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.benchmark.running import predict
from delensbench.datasets.recipe import MAX_NSIDE
from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions
from delensbench.formats.fits import read_fits
from delensbench.formats.maps import Maps
from delensbench.formats.weight_maps import read_weight_map
from delensbench.log import log
from delensbench.redaction import public_value
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.observation import Prediction
from delensbench.sky.simulation import B_LMIN
from delensbench.workflows.delens.expectation import expected_a_lens
from delensbench.workflows.delens.figure import write_figure
from delensbench.workflows.delens.gaps import Weights, mark_gaps, nested
from delensbench.workflows.delens.observing import Tested, observe
from delensbench.workflows.delens.outputs import CONTENTS, output_maps, output_paths, require_free, write_maps
from delensbench.workflows.delens.stated import Numbers, Stated, is_file, read_stated
from delensbench.workflows.run import MethodChoice, resolved_method

_MIN_NSIDE = 16
_NOTABLE_LOSS = 0.05


def delens(
    source: str | Path,
    out: str | Path,
    beam: float | str | Path,
    noise: Numbers | str | Path,
    method: MethodChoice = "qe",
    phi_out: str | Path | None = None,
    lmax: Numbers | None = None,
    conventions: Conventions | None = None,
    settings: Mapping[str, Any] | None = None,
    rescale: bool = False,
    overwrite: bool = False,
    *,
    mask: str | Path | None = None,
    hits: str | Path | None = None,
    pixel_window: bool | None = None,
    knee: Numbers | None = None,
    slope: Numbers | None = None,
    lmin: Numbers | None = None,
) -> Prediction:
    """Delens a HEALPix FITS map, once its spectra are seen to fit the stated beam, noise and unit.

    Beside `out` it writes OUT_template.fits, the lensing B template as Q and U without the beam; OUT_delensed.fits,
    the observed map less that template with the beam; OUT_phi.fits; and the figure OUT_summary.png.

    Parameters
    ----------
    source
        The map. Pixels that are UNSEEN, NaN, absent or zeroed are unobserved.
    out
        The file for the Wiener estimates of the unlensed sky, in μK and without the beam.
    beam
        A Gaussian FWHM in arcmin, or a file of b_ℓ.
    noise
        At the greatest hits. White, in μK·arcmin: T's and polarization's, or T's alone, in which case polarization
        has √2 times as much. Or a file of N_ℓ in μK², with the beam not divided out.
    method, settings, rescale
        As for `run`.
    phi_out
        Another file for φ.
    lmin, lmax
        The lowest and highest multipoles to use: one number, or T's, E's and B's. By default lmax is 2·nside, up to
        3000, or the band limit of a full-sky map if that is lower. B at ℓ < 200 is never used.
    conventions
        What the map's header lacks or has wrong.
    overwrite
        Whether the outputs may replace existing files. They never replace an input.
    mask
        A FITS map of any nside, binary or apodised, by which the map has not been multiplied.
    hits
        A FITS map of any nside and scale. The noise's variance goes as 1 / hits.
    pixel_window
        Whether the map has the HEALPix pixel window on top of `beam`. By default its spectra decide.
    knee, slope
        Each of T and of polarization, for noise of N_white · (1 + (knee / max(ℓ, 30))^slope). The slopes are 3.5
        and 2 by default.

    Returns
    -------
    The alm (lm,) of those of T, E, B, template and phi that the method and the map give, without the beam.
    """
    paths = output_paths(Path(out), Path(phi_out) if phi_out else None)
    inputs: list[Any] = [source, beam, noise, mask, hits]
    require_free(list(paths.values()), [Path(path) for path in inputs if is_file(path)], overwrite)
    stated = read_stated(beam, noise, pixel_window, knee, slope, lmin, lmax)
    if method == "oracle":
        raise InputError("the oracle needs the true φ, which only a simulation has")
    conventions = conventions or Conventions()

    with resolved_method(method, settings) as chosen:
        maps, weights, tested = _read_and_test(Path(source), conventions, mask, hits, stated)
        observation, fields = tested.observation, tested.fit.fields
        log.info("The map fits the stated model. Running %s up to ℓ = %d", chosen.name, observation.lmax)
        prediction, _ = predict(chosen, observation, rescale)
    wanted = [*fields, "phi", *(["template"] if "E" in fields else [])]
    prediction = {name: alm for name, alm in prediction.items() if name in wanted}
    expected = expected_a_lens(observation, chosen) if "template" in prediction else None

    cards = {
        "CREATOR": f"delensbench {version('delensbench')}",
        "COORDSYS": maps.frame,
        "METHOD": public_value(chosen.name),
        "SETTINGS": json.dumps(public_value(chosen.settings)),
        "RESCALE": bool(rescale),
        **{key: path and Path(path).name for key, path in (("MAPFILE", source), ("MASK", mask), ("HITS", hits))},
        **{"IN_UNIT": conventions.unit, "IN_POL": maps.polarization, "IN_COLS": ",".join(maps.columns)},
        **stated.cards,
        **_fit_cards(tested),
        "A_LENS": expected and (round(expected.a_lens, 4), "expected at l = {} to {}".format(*expected.band)),
    }
    unwritten = set(CONTENTS)
    for kind, columns in output_maps(prediction, observation, maps, weights):
        write_maps(paths[kind], kind, columns, maps.ordering, cards)
        log.info("Wrote %s: %s", paths[kind], CONTENTS[kind])
        unwritten.remove(kind)
    for kind in sorted(unwritten):
        if paths[kind].exists():
            log.warning("%s is not of this run, which gives no such map", paths[kind])
    title = f"{cards['MAPFILE']}, delensed by {cards['METHOD']}"
    write_figure(
        paths["figure"], title.encode(errors="replace").decode(), observation, tested.fit, prediction, expected
    )
    log.info("Wrote %s", paths["figure"])
    if expected:
        log.info("Expected A_lens at ℓ = %d–%d: %.2f", *expected.band, expected.a_lens)
    return prediction


def _read_and_test(
    source: Path, conventions: Conventions, mask: str | Path | None, hits: str | Path | None, stated: Stated
) -> tuple[Maps, Weights, Tested]:
    try:
        maps = _observed_only(read_fits(source, conventions, MAX_NSIDE))
        nside = maps.nside
        if nside is None or nside < _MIN_NSIDE:
            raise InputError(f"it must hold maps of nside {_MIN_NSIDE} or more")
        if ("E" in maps.columns) != ("B" in maps.columns):
            raise InputError("it needs both E and B, or both Q and U")
        mark_gaps(maps)
        weights = Weights(
            read_weight_map(Path(mask), "mask", nside, maps.frame) if mask else None,
            read_weight_map(Path(hits), "hits map", nside, maps.frame) if hits else None,
        )
        weights.require_untapered(maps)
        tested = observe(maps, weights, stated)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    maps.report_left_out(source)
    _report_coverage(maps, weights, tested)
    return maps, weights, tested


def _observed_only(maps: Maps) -> Maps:
    """A method is given only what was observed, and no φ or template that the file also holds."""
    observed = {name: values for name, values in maps.columns.items() if name in (*FIELDS, "Q", "U")}
    return replace(maps, columns=observed, left_out=[*maps.left_out, *(maps.columns.keys() - observed.keys())])


def _report_coverage(maps: Maps, weights: Weights, tested: Tested) -> None:
    footprint = tested.observation.footprint
    if isinstance(footprint, Footprint):
        log.info("Fitting %.3g%% of the sky", 100 * footprint.sky_mean(footprint.is_observed))
    if maps.is_map("T") and maps.is_map("Q"):
        lost = np.isnan(nested(maps, "T"))[weights.observed(nested(maps, "Q"))].mean()
        if lost > _NOTABLE_LOSS:
            log.warning(
                "T is missing in %.0f%% of the pixels of Q and U, and the template is weak there. To use them all, "
                "leave T out with --columns=-,Q,U",
                100 * lost,
            )


def _fit_cards(tested: Tested) -> dict[str, Any]:
    cards: dict[str, Any] = {"PIXWIN": (tested.has_window, "the pixel window is counted into the beam")}
    cards["LMAX"] = tested.observation.lmax
    for name, (lowest, highest) in zip(FIELDS, tested.cuts.tolist()):
        cards[f"LMIN_{name}"], cards[f"LMAX_{name}"] = max(lowest, B_LMIN if name == "B" else 0), highest
    return cards
