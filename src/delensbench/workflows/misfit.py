"""The one test of a map against its stated beam, noise and conventions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import groupby

import ducc0
import numpy as np

from delensbench.errors import InputError
from delensbench.formats.maps import Maps
from delensbench.formats.readings import Reading, other_ordering, readings
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.instrument import ARCMIN, gaussian_fwhm
from delensbench.workflows.band_fit import BandFit, Model, fit_bands

MeasuredSpectra = Mapping[str, np.ndarray]  # C_ℓ (ℓ,) in μK², of some of T, E and B

_SIGNIFICANCE = 5  # σ by which a map must miss the model to be refused
# Gains in −2 ln(posterior): for a pixel window to count as seen, and for another beam or noise to refute the stated.
_WINDOW_EVIDENCE, _INSTRUMENT_EVIDENCE = 6, 16
_OTHER_READINGS_LMAX = 512  # enough to tell conventions apart
_SHOWN_BANDS = 4
_SAMPLED_PIXELS = 50_000
_SMOOTHER = 0.95


@dataclass(frozen=True)
class Verdict:
    """How a map's spectra compare with a model."""

    stated: BandFit  # with the stated instrument
    free: BandFit  # with the beam and noise that suit the map best
    has_window: bool  # whether the pixel window is evidently in the map

    @property
    def fits(self) -> bool:
        return _is_good(self.stated) and self.stated.cost - self.free.cost < _INSTRUMENT_EVIDENCE


def compare(measured: MeasuredSpectra, model: Model, window: np.ndarray | None) -> Verdict:
    """Test spectra against a model, with room for foregrounds and a somewhat different cosmology.

    Parameters
    ----------
    measured
        C_ℓ (ℓ,) in μK² of some of T, E and B, with the beam and the noise in.
    model
        The stated CMB spectra, b_ℓ and N_ℓ.
    window
        The pixel window (ℓ,), which the map may have on top of the beam. None if `model` settles that.

    Returns
    -------
    The verdict, with the numbers behind it.
    """
    stated, has_window = _fit_either(measured, model, window, free_instrument=False)
    free, _ = _fit_either(measured, model, window, free_instrument=True)
    return Verdict(stated, free, has_window)


def _fit_either(
    measured: MeasuredSpectra, model: Model, window: np.ndarray | None, free_instrument: bool
) -> tuple[BandFit, bool]:
    """The fit without the pixel window, unless that with it is clearly better."""
    plain = fit_bands(measured, model, free_instrument)
    if window is None:
        return plain, False
    windowed = fit_bands(measured, replace(model, window=window), free_instrument)
    has_window = windowed.cost < plain.cost - _WINDOW_EVIDENCE
    return windowed if has_window else plain, has_window


def _is_good(fit: BandFit) -> bool:
    bands = fit.pulls.size
    return fit.chi_squared < bands + _SIGNIFICANCE * np.sqrt(2 * bands) + _SIGNIFICANCE**2 / 2


def require_fit(
    maps: Maps,
    measured: MeasuredSpectra,
    measure: Callable[[Maps, int], MeasuredSpectra],
    model_of: Callable[[Maps], Model],
    window: np.ndarray | None,
) -> Verdict:
    """Refuse a map that is not what it is stated to be. Another convention is named only if the map then fits.

    Parameters
    ----------
    maps, measured
        The maps as declared, and their spectra.
    measure
        Gives the spectra of the maps under another convention, up to a given ℓ.
    model_of
        Gives the model of the maps. Its footprint depends on their ordering.
    window
        As for `compare`.

    Returns
    -------
    The verdict on a map that fits.
    """
    model = model_of(maps)
    verdict = compare(measured, model, window)
    # Foregrounds can be fitted to almost any excess, even that of a scrambled map.
    needs_foregrounds = np.any(verdict.stated.foregrounds > verdict.stated.fitted / 2)
    if verdict.fits and not needs_foregrounds:
        return verdict

    lmax = len(next(iter(measured.values()))) - 1
    reading = _tidiest_reading(maps, measure, min(lmax, _OTHER_READINGS_LMAX))
    spectra, its_model = (measure(reading.maps, lmax), model_of(reading.maps)) if reading.slips else (measured, model)
    others = [(reading, spectra)] if reading.slips else []
    if not verdict.fits and (factor := _unit_factor(spectra, its_model)) != 1:
        slip = f"in another unit, being {factor:g} times as bright as the CMB"
        scaled = {name: spectrum / factor**2 for name, spectrum in spectra.items()}
        others.append((reading.amended(reading.maps, slip, "--unit"), scaled))
    for candidate, its_spectra in others:
        other = compare(its_spectra, its_model, window)
        if other.fits or _is_good(other.free):
            outcome = "it fits the stated model" if other.fits else _advice(other, its_model, window)
            raise InputError(f"{candidate}: as declared, {_numbers(verdict)}. So taken, {outcome}")
    if verdict.fits:
        return verdict
    raise InputError(f"it does not fit the stated model: {_numbers(verdict)}; {_advice(verdict, model, window)}")


def _tidiest_reading(maps: Maps, measure: Callable[[Maps, int], MeasuredSpectra], lmax: int) -> Reading:
    """The one convention worth testing. The wrong ordering makes a map rough, and other slips turn E to B."""
    ordering = smoothest_ordering(maps)
    best, *others = [reading for reading in readings(maps) if reading.maps.ordering == ordering]
    least_b = measure(best.maps, lmax)["B"] if others else np.zeros(0)
    for reading in others:
        its_b = measure(reading.maps, lmax)["B"]
        if np.median(its_b[lmax // 2 :] / least_b[lmax // 2 :]) < 0.5:
            best, least_b = reading, its_b
    return best


def smoothest_ordering(maps: Maps) -> str:
    """The declared ordering, unless neighbouring pixels are clearly more alike in the other."""
    values = next(values for name, values in maps.columns.items() if maps.is_map(name))
    observed = np.flatnonzero(np.isfinite(values))
    pixels = np.random.default_rng(0).choice(observed, _SAMPLED_PIXELS)
    roughness = {}
    for ordering in ("RING", "NESTED"):
        neighbours = ducc0.healpix.Healpix_Base(maps.nside, ordering[:4]).neighbors(pixels)
        steps = np.abs(values[neighbours] - values[pixels, None])[neighbours >= 0]
        roughness[ordering] = np.nanmean(steps) if np.isfinite(steps).any() else np.inf
    other = other_ordering(maps).ordering
    return other if roughness[other] < _SMOOTHER * roughness[maps.ordering] else maps.ordering


def _unit_factor(spectra: MeasuredSpectra, model: Model) -> float:
    """The power of 1000 that is nearest to the first field's brightness over the model's."""
    name, spectrum = next(iter(spectra.items()))
    row = FIELDS.index(name)
    band = slice(*model.bands.edges[0, [0, -1]]) if model.bands else slice(2, len(spectrum))
    expected = model.cmb[row, band] * model.beam[band] ** 2 + model.noise[row, band]
    brightness = np.sqrt(np.median(spectrum[band] / expected))
    return float(1000.0 ** np.rint(np.log10(max(brightness, 1e-30)) / 3))


def _numbers(verdict: Verdict) -> str:
    fit = verdict.stated
    count = fit.measured.shape[1]
    groups = np.array_split(np.arange(count), min(_SHOWN_BANDS, count))
    rows = []
    for name, edges, ratios in zip(fit.fields, fit.edges, fit.measured / fit.stated):
        ranges = ", ".join(f"{edges[group[0]]}–{edges[group[-1] + 1] - 1}" for group in groups)
        rows.append((ranges, f"{name} " + ", ".join(f"{ratios[group].mean():.3g}" for group in groups)))
    parts = []
    for ranges, alike in groupby(rows, key=lambda row: row[0]):
        parts.append(f"at ℓ = {ranges} is {' | '.join(numbers for _, numbers in alike)}")
    return f"its power over the model's {', and '.join(parts)}"


def _advice(verdict: Verdict, model: Model, window: np.ndarray | None) -> str:
    """The beam and noise that the map does fit, where they differ from the stated ones by enough to matter."""
    fit = verdict.free
    if not _is_good(fit):
        return (
            "no other beam, noise level or convention fits it either: it may be filtered (--lmin, --lmax), have 1/f "
            "noise (--knee) or uneven depth (--hits), need a mask (--mask), or not be of the CMB"
        )
    top = int(fit.edges.max()) - 1
    suggestions = []
    ell = min(top, int(np.flatnonzero(fit.beam > 0.1).max(initial=1)) + 1)  # where the beam still shows
    found, stated = gaussian_fwhm(fit.beam, ell), gaussian_fwhm(model.beam, ell)
    differs = [
        abs(found - gaussian_fwhm(beam, ell)) > 0.15 * found
        and not 0.95 * fit.beam[ell] < beam[ell] < 1.05 * fit.beam[ell]
        for beam in (model.beam, model.beam * (model.window if window is None else window))
    ]
    if all(differs):
        is_measurable = fit.beam[top] < 0.95
        size = (
            f"of about {found:.2g}′ with any pixel window" if is_measurable else f"too narrow to measure at ℓ ≤ {top}"
        )
        suggestions.append(f"a beam {size}, not {stated:.3g}′ (--beam)")
    shallowness = model.bands.noise_factor if model.bands else 1
    for label, name in (("T", "T"), ("polarization", "B")):
        if name in fit.fields:
            row = fit.fields.index(name)
            stated_noise = model.noise[FIELDS.index(name), fit.edges[row, -1] - 1]
            change = abs(fit.noise[row] - stated_noise) * shallowness / fit.fitted[row, -1]
            if change > 0.1 and not 0.7 < stated_noise / fit.noise[row] < 1.4:
                powers = fit.noise[row], stated_noise, fit.measured[row, -1] / shallowness
                found, stated, most = np.sqrt(powers) / ARCMIN
                # Noise that is far below the stated level may also be below the sky, and then has only a bound.
                level = f"at most {most:.3g}" if most < stated else f"about {found:.3g}"
                suggestions.append(f"{label} noise of {level} μK·arcmin, not {stated:.3g} (--noise)")
    return f"it fits {', and '.join(suggestions)}" if suggestions else "check --beam and --noise"
