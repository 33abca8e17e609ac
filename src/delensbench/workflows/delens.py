"""`delens`: a method on a user's own full-sky map."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.benchmark.running import predict
from delensbench.datasets.recipe import MAX_NSIDE, InstrumentSettings, default_lmax_drawn
from delensbench.datasets.theory import theory_spectra
from delensbench.errors import InputError
from delensbench.formats.conventions import (
    Conventions,
)
from delensbench.formats.coverage import require_coverage
from delensbench.formats.fits import read_fits
from delensbench.formats.fits_writing import write_fits
from delensbench.formats.maps import Maps
from delensbench.log import log
from delensbench.settings import validate
from delensbench.sky.harmonics import FIELDS, alm_size, degrees, power_spectrum, resize_alm
from delensbench.sky.healpix import alm_to_maps, alm_to_tqu
from delensbench.sky.instrument import ARCMIN, Instrument
from delensbench.sky.observation import Observation, Prediction
from delensbench.sky.spectra import Cosmology
from delensbench.workflows.band_fit import Model
from delensbench.workflows.misfit import require_fit
from delensbench.workflows.run import MethodChoice, resolved_method

_DEFAULT_LMAX = 3000
_MIN_NSIDE = 16
_FAINTEST_BEAM = 1e-6  # beyond this a map holds nothing but noise
_UNMEASURED = 1e7  # μK·arcmin: the noise of a field that the file lacks
_MIN_LMAX = 32
_PIXEL_FWHM = 0.68  # of the Gaussian that is closest to the pixel window, in pixel sides
_BAND_LIMIT_DROP = 1000  # in power from one ℓ to all above it, which no beam gives


def delens(
    source: str | Path,
    out: str | Path,
    beam: float,
    noise: float | Sequence[float],
    method: MethodChoice = "qe",
    phi_out: str | Path | None = None,
    lmax: int | None = None,
    conventions: Conventions | None = None,
    settings: Mapping[str, Any] | None = None,
    rescale: bool = False,
    overwrite: bool = False,
) -> Prediction:
    """Delens a full-sky HEALPix FITS map, once its spectra are seen to fit the stated beam, noise and unit.

    Parameters
    ----------
    source, out
        The map, and the file for the beam-free result in μK.
    beam
        A Gaussian FWHM in arcmin.
    noise
        White, in μK·arcmin: T's and polarization's, or T's alone, in which case polarization has √2 times as much.
    method, settings, rescale
        As for `run`.
    phi_out
        The file for φ; by default `out` with `_phi` after its stem.
    lmax
        By default 2·nside, up to 3000, or the map's own band limit if that is lower.
    conventions
        What the file's header lacks or has wrong.
    overwrite
        Whether the outputs may replace existing files.

    Returns
    -------
    The alm (lm,) of each field written.
    """
    source, out = Path(source), Path(out)
    stem, dot, suffix = out.name.partition(".fit")
    phi_out = Path(phi_out or out.with_name(f"{stem}_phi{dot}{suffix}"))
    if len({path.resolve() for path in (source, out, phi_out)}) < 3:
        raise InputError("the map, the output and the φ output must be three different files")
    for path in (out, phi_out):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another name, or pass --overwrite")
    instrument = _instrument(beam, noise)
    if method == "oracle":
        raise InputError("the oracle needs the true φ, which only a simulation has")
    try:
        maps = read_fits(source, conventions or Conventions(), MAX_NSIDE)
        maps = _without_phi(maps)
        observation, measured = _observe(maps, instrument, lmax)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    maps.report_left_out(source)
    ordering, frame, as_qu = maps.ordering, maps.frame, "Q" in maps.columns
    del maps

    with resolved_method(method, settings) as chosen:
        prediction, _ = predict(chosen, observation, rescale)
    prediction = {name: alm for name, alm in prediction.items() if name in (*measured, "phi")}
    cards = {"METHOD": chosen.name.encode("ascii", "replace").decode()[:60], "LMAX": observation.lmax}
    if frame:
        cards["COORDSYS"] = frame
    write_fits(out, _output_maps(prediction, observation, as_qu), ordering, cards)
    log.info("Wrote %s", out)
    if "phi" in prediction:
        write_fits(phi_out, {"phi": alm_to_maps(prediction["phi"], observation.nside)}, ordering, cards)
        log.info("Wrote %s", phi_out)
    return prediction


def _instrument(beam: float, noise: float | Sequence[float]) -> Instrument:
    levels = np.atleast_1d(noise).tolist()
    if len(levels) not in (1, 2):
        raise InputError("noise takes one level (T) or two (T and polarization)")
    noise_t, noise_p = levels if len(levels) == 2 else (levels[0], levels[0] * 2**0.5)
    values = {"beam_fwhm": beam, "noise_t": noise_t, "noise_p": noise_p}
    return Instrument(**validate(InstrumentSettings, values, "the instrument").model_dump())


def _without_phi(maps: Maps) -> Maps:
    """A method is given only what was observed."""
    observed = {name: values for name, values in maps.columns.items() if name != "phi"}
    return replace(maps, columns=observed, left_out=[*maps.left_out, *(maps.columns.keys() - observed.keys())])


def _observe(maps: Maps, instrument: Instrument, asked_lmax: int | None) -> tuple[Observation, list[str]]:
    """What a method is given, and the fields that the map has."""
    nside = maps.nside
    if nside is None or nside < _MIN_NSIDE:
        raise InputError(f"it must hold maps of nside {_MIN_NSIDE} or more")
    if ("E" in maps.columns) != ("B" in maps.columns):
        raise InputError("it needs both E and B, or both Q and U")
    require_coverage(maps)
    for name, values in maps.columns.items():
        if not values.any():
            raise InputError(f"{name} is zero everywhere; leave it out with --columns")
    if maps.is_map("T"):
        maps.columns["T"] -= np.float32(maps.columns["T"].mean(dtype=np.float64))  # an offset leaks into other ℓ
    highest = int(np.count_nonzero(instrument.beam(2 * nside) > _FAINTEST_BEAM)) - 1
    lmax = min(highest, _DEFAULT_LMAX) if asked_lmax is None else asked_lmax
    if not _MIN_LMAX <= lmax <= highest:
        raise InputError(f"lmax must be from {_MIN_LMAX} to {highest} at this nside and beam, not {lmax}")

    found = maps.to_alm(lmax)
    if (limit := _band_limit(power_spectrum(next(iter(found.values()))))) < lmax:
        if asked_lmax is not None:
            raise InputError(f"it has no power above ℓ = {limit}, so lmax cannot be {lmax}")
        log.info("The map has no power above ℓ = %d, so that is its lmax", limit)
        found, lmax = {name: resize_alm(alm, limit) for name, alm in found.items()}, limit

    spectra = theory_spectra(Cosmology(), default_lmax_drawn(lmax))
    model = Model(spectra.lensed[:3], instrument.beam(lmax), instrument.noise(lmax))
    pixel = Instrument(beam_fwhm=_PIXEL_FWHM * np.sqrt(np.pi / 3) / nside / ARCMIN)
    measured = {name: power_spectrum(alm) for name, alm in found.items()}
    if require_fit(maps, measured, _spectra_of, model, pixel.beam(lmax)).has_window:
        instrument = replace(instrument, beam_fwhm=float(np.hypot(instrument.beam_fwhm, pixel.beam_fwhm)))
        log.info("The map has a pixel window, which makes its beam %.3g′", instrument.beam_fwhm)

    alm = np.stack([found.get(name, np.zeros(alm_size(lmax), np.complex64)) for name in FIELDS])
    alm[:, degrees(lmax) < 2] = 0
    if "T" not in found:
        instrument = replace(instrument, noise_t=_UNMEASURED)
    if "E" not in found:
        instrument = replace(instrument, noise_p=_UNMEASURED)
    return Observation(alm, nside, instrument, spectra), [name for name in FIELDS if name in found]


def _spectra_of(maps: Maps, lmax: int) -> dict[str, np.ndarray]:
    return {name: power_spectrum(alm) for name, alm in maps.to_alm(lmax).items()}


def _band_limit(spectrum: np.ndarray) -> int:
    """The ℓ at which a spectrum ends abruptly, or else its last."""
    most_above = np.maximum.accumulate(spectrum[::-1])[::-1][1:]
    drops = np.flatnonzero(spectrum[:-1] > _BAND_LIMIT_DROP * most_above)
    return int(next((ell for ell in drops if ell >= _MIN_LMAX), len(spectrum) - 1))


def _output_maps(prediction: Prediction, observation: Observation, as_qu: bool) -> dict[str, np.ndarray]:
    if not (as_qu and prediction.keys() >= {"E", "B"}):
        return {name: alm_to_maps(prediction[name], observation.nside) for name in FIELDS if name in prediction}
    alm = np.stack([prediction.get(name, 0 * prediction["E"]) for name in FIELDS])
    maps = dict(zip("TQU", alm_to_tqu(alm, observation.nside)))
    return {name: values for name, values in maps.items() if name != "T" or "T" in prediction}
