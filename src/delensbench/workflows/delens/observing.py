"""From a user's map, by way of the model test, to what a method is given."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import ducc0
import numpy as np

from delensbench.datasets.recipe import default_lmax_drawn
from delensbench.datasets.theory import theory_spectra
from delensbench.formats.maps import Maps
from delensbench.log import log
from delensbench.sky.footprint import Coverage, Footprint
from delensbench.sky.harmonics import FIELDS, alm_size, degrees, power_spectrum, resize_alm
from delensbench.sky.instrument import ARCMIN, Instrument, TabulatedInstrument, gaussian_fwhm
from delensbench.sky.observation import Observation
from delensbench.sky.pixel_window import pixel_window
from delensbench.sky.spectra import Cosmology
from delensbench.workflows.band_fit import BandFit, Model
from delensbench.workflows.bands import make_bands
from delensbench.workflows.delens.gaps import Weights, nested
from delensbench.workflows.delens.stated import MIN_LMAX, Stated
from delensbench.workflows.misfit import require_fit

_UNMEASURED = 1e7  # μK·arcmin: the noise of a field that the file lacks, and of multipoles that are cut
_BAND_LIMIT_DROP = 1000  # in power from one ℓ to all above it, which no beam gives
_SAMPLED_PIXELS = 100_000


@dataclass(frozen=True, eq=False)
class FittedForegrounds:
    table: np.ndarray  # TT, EE and BB without the beam, (3, ℓ)

    def spectra(self, lmax: int) -> np.ndarray:
        return self.table[:, : lmax + 1]


@dataclass(frozen=True, eq=False)
class Tested:
    """A map that fits its model."""

    observation: Observation
    fit: BandFit
    cuts: np.ndarray  # the lowest and highest ℓ of T, E and B, (3, 2)
    has_window: bool  # whether the observation's beam includes the pixel window


def observe(maps: Maps, weights: Weights, stated: Stated) -> Tested:
    """Test a map against what is stated of it, and make an Observation of it.

    Parameters
    ----------
    maps
        With NaN in their gaps.
    weights, stated
        The mask and hits, and the instrument and cuts.

    Returns
    -------
    The observation, whose foregrounds are those that the test fitted.
    """
    nside = maps.nside
    assert nside is not None
    cuts = stated.cuts(nside)
    footprint_of = _once_for_each_ordering(weights.footprint)
    footprint = footprint_of(maps)
    found, pixels = _analyse(maps, footprint, int(cuts.max()))
    if (limit := _band_limit(power_spectrum(next(iter(found.values()))), cuts[0 if "T" in found else 1])) is not None:
        cuts = stated.cuts(nside, limit)
        log.info("The map has no power above ℓ = %d, so that is its lmax", limit)
        found = {name: resize_alm(alm, limit) for name, alm in found.items()}
    lmax = int(cuts.max())
    spectra, window = theory_spectra(Cosmology(), default_lmax_drawn(lmax)), pixel_window(nside, lmax)
    beam = stated.beam(lmax).copy()
    beam[: cuts.min()] = np.maximum(beam[: cuts.min()], beam[cuts.min()])  # a file may have 0 there, and we divide

    def model_of(reading: Maps) -> Model:
        bands = make_bands(list(found), lmax, cuts, footprint_of(reading))
        return Model(spectra.lensed[:3], beam, stated.noise(lmax), bands, window if stated.pixel_window else 1.0)

    def spectra_of(reading: Maps, highest: int) -> dict[str, np.ndarray]:
        coverage = footprint_of(reading)
        return _spectra(_analyse(reading, coverage, highest)[0], coverage)

    possible_window = window if stated.pixel_window is None else None
    verdict = require_fit(maps, _spectra(found, footprint), spectra_of, model_of, possible_window)
    if verdict.has_window:
        log.info("The map's spectra show a pixel window, so it is counted into the beam")
    has_window = verdict.has_window or bool(stated.pixel_window)
    _report_added_power(verdict.stated, stated.noise(lmax) * footprint.tapered_noise)

    alm = np.stack([found.get(name, np.zeros(alm_size(lmax), np.complex64)) for name in FIELDS])
    alm[:, degrees(lmax) < 2] = 0
    instrument = _instrument(stated, beam * window if has_window else beam, cuts, list(found))
    observation = Observation(alm, nside, instrument, spectra, footprint=footprint, pixels=pixels)
    if verdict.stated.added.any():
        observation = replace(observation, foreground_model=FittedForegrounds(verdict.stated.added))
    return Tested(observation, verdict.stated, cuts, has_window)


def _once_for_each_ordering(footprint_of: Callable[[Maps], Coverage]) -> Callable[[Maps], Coverage]:
    made: dict[str, Coverage] = {}

    def remembered(maps: Maps) -> Coverage:
        if maps.ordering not in made:
            made[maps.ordering] = footprint_of(maps)
        return made[maps.ordering]

    return remembered


def _analyse(maps: Maps, footprint: Coverage, lmax: int) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """The alm of each field that the maps have, tapered on a cut sky, and there also T, Q and U (3, cell)."""
    if not isinstance(footprint, Footprint):
        if maps.is_map("T"):  # an offset leaks into other ℓ
            t = maps.columns["T"]
            maps = replace(maps, columns=maps.columns | {"T": t - np.float32(t.mean(dtype=np.float64))})
        return maps.to_alm(lmax), None

    pixels = np.zeros((3, len(footprint.cells)), np.float32)
    observed = footprint.cells[footprint.is_observed]
    # Q and U may be being tried as E and B, which are then analysed as scalars.
    for name in maps.columns:
        values = nested(maps, name)[observed]
        row = "TQU".index(name) if name in "TQU" else FIELDS.index(name)
        pixels[row, footprint.is_observed] = _less_dipole(values, observed, footprint.nside) if name == "T" else values
    if "E" in maps.columns:
        alm = np.concatenate([footprint.analyse(row[None] * footprint.taper, 0, lmax) for row in pixels])
    else:
        alm = footprint.tapered_alm(pixels, lmax)
    present = ["T" in maps.columns, *[len(maps.columns) > 1] * 2]
    return {name: row for name, row, is_present in zip(FIELDS, alm, present) if is_present}, pixels


def _less_dipole(values: np.ndarray, cells: np.ndarray, nside: int) -> np.ndarray:
    """No model has an offset or a dipole, and a footprint's edge would spread them to every ℓ."""
    directions = ducc0.healpix.Healpix_Base(nside, "NEST").pix2vec(cells)
    sample = slice(None, None, len(cells) // _SAMPLED_PIXELS + 1)
    design = np.insert(directions[sample], 0, 1, axis=1)
    offset, *dipole = np.linalg.lstsq(design, values[sample])[0]
    return values - offset - directions @ dipole


def _spectra(alm: dict[str, np.ndarray], footprint: Coverage) -> dict[str, np.ndarray]:
    return {name: power_spectrum(row) / footprint.tapered_fraction for name, row in alm.items()}


def _band_limit(spectrum: np.ndarray, cuts: np.ndarray) -> int | None:
    """The ℓ within a field's cuts at which its spectrum ends abruptly, if it does."""
    most_above = np.maximum.accumulate(spectrum[::-1])[::-1][1:]
    drops = np.flatnonzero(spectrum[:-1] > _BAND_LIMIT_DROP * most_above)
    return next((int(ell) for ell in drops if MIN_LMAX <= ell < cuts[1]), None)


def _report_added_power(fit: BandFit, noise: np.ndarray) -> None:
    for name, edges in zip(fit.fields, fit.edges):
        row, top = FIELDS.index(name), edges[-1] - 1
        if (added := fit.added[row, top] * fit.beam[top] ** 2) > noise[row, top]:
            log.warning(
                "At ℓ = %d, %s has as much more power as %.2g μK·arcmin of noise would add: foregrounds, aliasing, or "
                "noise that is stated too low. It is counted as noise",
                *(top, name, np.sqrt(added) / ARCMIN),
            )


def _instrument(stated: Stated, beam: np.ndarray, cuts: np.ndarray, fields: list[str]) -> Instrument:
    """What is cut or absent has so much noise that every method ignores it."""
    lmax = len(beam) - 1
    ell, noise = np.arange(lmax + 1), stated.noise(lmax)
    is_cut = (ell < cuts[:, :1]) | (ell > cuts[:, 1:]) | ~np.isin(FIELDS, fields)[:, None]
    noise = np.where(is_cut & (ell >= 2), (_UNMEASURED * ARCMIN) ** 2, noise)
    noise_t, noise_p = np.sqrt(noise[:2, 2:].min(axis=1)) / ARCMIN
    plain = Instrument(stated.instrument.beam_fwhm, float(noise_t), float(noise_p))
    if np.allclose(plain.beam(lmax), beam, 1e-9, 0) and np.allclose(plain.noise(lmax), noise, 1e-9, 0):
        return plain
    tables = {"beam_table": tuple(beam.tolist()), "noise_table": tuple(map(tuple, noise.tolist()))}
    return TabulatedInstrument(gaussian_fwhm(beam, lmax), plain.noise_t, plain.noise_p, **tables)
