"""`delens`: a method on a user's own full-sky map."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.benchmark.method import Observation, Prediction
from delensbench.benchmark.plausibility import UNIT_FACTOR
from delensbench.benchmark.running import predict
from delensbench.datasets.recipe import MAX_NSIDE, InstrumentSettings, default_lmax_drawn
from delensbench.errors import InputError
from delensbench.formats.conventions import (
    Conventions,
)
from delensbench.formats.fits import read_fits
from delensbench.formats.fits_writing import write_fits
from delensbench.formats.maps import Maps
from delensbench.log import log
from delensbench.settings import validate
from delensbench.sky.harmonics import FIELDS, alm_size, degrees, map_variance, power_spectrum
from delensbench.sky.healpix import alm_to_maps, alm_to_tqu
from delensbench.sky.instrument import Instrument
from delensbench.sky.spectra import Cosmology, theory_spectra
from delensbench.workflows.run import MethodChoice, resolve_method

_DEFAULT_LMAX = 3000
_MIN_NSIDE = 16
_FAINTEST_BEAM = 1e-6  # beyond this a map holds nothing but noise
_UNMEASURED = 1e7  # μK·arcmin: the noise of a field that the file lacks
_MAX_ZERO_FRACTION = 1e-3
_CHECK_LMAX = 512
_MAX_MISFIT = 2  # the factor by which band powers may miss the model's before other conventions are tried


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
    """Delens a HEALPix FITS map. Writes the beam-free result in μK, and φ beside it; returns their alm.

    `beam` is a Gaussian FWHM in arcmin. `noise` is white, in μK·arcmin: T's and polarization's, or T's
    alone, in which case polarization has √2 times as much.
    """
    source, out = Path(source), Path(out)
    stem, dot, suffix = out.name.partition(".fit")
    phi_out = Path(phi_out or out.with_name(f"{stem}_phi{dot}{suffix}"))
    if len({path.resolve() for path in (source, out, phi_out)}) < 3:
        raise InputError("the map, the output and the φ output must be three different files")
    for path in (out, phi_out):
        if path.exists() and not overwrite:
            raise InputError(f"{path} exists; choose another name, or pass --overwrite")
    chosen, instrument = resolve_method(method, settings), _instrument(beam, noise)
    if chosen.role == "oracle":
        raise InputError("the oracle needs the true φ, which only a simulation has")
    try:
        maps = read_fits(source, conventions or Conventions(), MAX_NSIDE)
        observation, measured = _observe(maps, instrument, lmax)
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    ordering, as_qu = maps.ordering, "Q" in maps.columns
    del maps

    prediction = predict(chosen, observation, rescale)
    prediction = {name: alm for name, alm in prediction.items() if name in (*measured, "phi")}
    cards = {"METHOD": chosen.name.encode("ascii", "replace").decode()[:60], "LMAX": observation.lmax}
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


def _observe(maps: Maps, instrument: Instrument, lmax: int | None) -> tuple[Observation, list[str]]:
    nside = maps.nside
    if nside is None or nside < _MIN_NSIDE:
        raise InputError(f"it must hold maps of nside {_MIN_NSIDE} or more")
    for name, values in maps.columns.items():
        zeros = values.size - np.count_nonzero(values)
        if zeros > _MAX_ZERO_FRACTION * values.size:
            raise InputError(f"{name} is exactly zero in {zeros:,} pixels, as if masked; only the full sky can be used")
    if "T" in maps.columns:
        maps.columns["T"] -= np.float32(maps.columns["T"].mean(dtype=np.float64))  # 2.7 K would swamp float32
    highest = int(np.count_nonzero(instrument.beam(2 * nside) > _FAINTEST_BEAM)) - 1
    lmax = min(highest, _DEFAULT_LMAX) if lmax is None else lmax
    if not 32 <= lmax <= highest:
        raise InputError(f"lmax must be from 32 to {highest} at this nside and beam, not {lmax}")

    spectra = theory_spectra(Cosmology(), default_lmax_drawn(lmax))
    band = min(lmax, _CHECK_LMAX)
    _require_cmb(maps, spectra.lensed[:3, : band + 1] * instrument.beam(band) ** 2 + instrument.noise(band))
    found = maps.to_alm(lmax)
    if ("E" in found) != ("B" in found):
        raise InputError("it needs both E and B, or both Q and U")
    alm = np.stack([found.get(name, np.zeros(alm_size(lmax), np.complex64)) for name in FIELDS])
    alm[:, degrees(lmax) < 2] = 0
    if "T" not in found:
        instrument = replace(instrument, noise_t=_UNMEASURED)
    if "E" not in found:
        instrument = replace(instrument, noise_p=_UNMEASURED)
    return Observation(alm, nside, instrument, spectra), [name for name in FIELDS if name in found]


def _require_cmb(maps: Maps, expected: np.ndarray) -> None:
    """Refuse a map whose spectra show that its unit, ordering or polarization is not the declared one."""
    lmax = expected.shape[1] - 1

    def power_ratios(reading: Maps) -> np.ndarray:
        """(field, band) of measured over expected variance."""
        found = reading.to_alm(lmax)
        bands = [
            (np.arange(lmax + 1) >= low) & (np.arange(lmax + 1) <= high)
            for low, high in ((2, lmax // 4), (lmax // 4, lmax))
        ]
        pairs = [(power_spectrum(found[name]), model) for name, model in zip(FIELDS, expected) if name in found]
        return np.array(
            [[map_variance(got * band) / map_variance(model * band) for band in bands] for got, model in pairs]
        )

    def misfit(ratios: np.ndarray) -> float:
        return float(np.exp(np.abs(np.log(ratios)).max()))

    ratios = power_ratios(maps)
    amplitude = np.sqrt(ratios[0].mean())
    if not 1 / UNIT_FACTOR < amplitude < UNIT_FACTOR:
        raise InputError(
            f"it is {amplitude:.2g} times as bright as the CMB, so its unit is evidently not the declared one; "
            "give the right one with --unit"
        )
    for cause, reading in maps.misreadings().items() if misfit(ratios) > _MAX_MISFIT else ():
        if misfit(power_ratios(reading)) < np.sqrt(misfit(ratios)):
            raise InputError(f"its maps are evidently {cause}")


def _output_maps(prediction: Prediction, observation: Observation, as_qu: bool) -> dict[str, np.ndarray]:
    if not (as_qu and prediction.keys() >= {"E", "B"}):
        return {name: alm_to_maps(prediction[name], observation.nside) for name in FIELDS if name in prediction}
    alm = np.stack([prediction.get(name, 0 * prediction["E"]) for name in FIELDS])
    maps = dict(zip("TQU", alm_to_tqu(alm, observation.nside)))
    return {name: values for name, values in maps.items() if name != "T" or "T" in prediction}
