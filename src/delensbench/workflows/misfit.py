"""The one test of a map against its stated beam, noise and conventions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.maps import Maps
from delensbench.formats.readings import Reading, readings
from delensbench.sky.harmonics import FIELDS, map_variance
from delensbench.sky.instrument import ARCMIN
from delensbench.workflows.band_fit import BandFit, Model, fit_bands

MeasuredSpectra = Mapping[str, np.ndarray]  # C_ℓ (ℓ,) in μK², of some of T, E and B

_SIGNIFICANCE = 5  # σ by which a map must miss the model to be refused
# Gains in −2 ln(posterior): for a pixel window to count as seen, and for another beam or noise to refute the stated.
_WINDOW_EVIDENCE, _INSTRUMENT_EVIDENCE = 6, 16
_OTHER_READINGS_LMAX = 512  # enough to tell conventions apart
_SHOWN_BANDS = 4


@dataclass(frozen=True)
class Verdict:
    """How a map's spectra compare with a model."""

    stated: BandFit  # with the stated instrument
    free: BandFit  # with the beam and noise that suit the map best
    has_window: bool  # whether the pixel window is evidently in the map

    @property
    def fits(self) -> bool:
        return _is_good(self.stated) and self.stated.cost - self.free.cost < _INSTRUMENT_EVIDENCE


def compare(measured: MeasuredSpectra, model: Model, window: np.ndarray) -> Verdict:
    """Test spectra against a model, with room for foregrounds and a somewhat different cosmology.

    Parameters
    ----------
    measured
        C_ℓ (ℓ,) in μK² of some of T, E and B, with the beam and the noise in.
    model
        The stated CMB spectra, b_ℓ and N_ℓ.
    window
        The pixel window (ℓ,), which the map may have on top of the beam.

    Returns
    -------
    The verdict, with the numbers behind it.
    """
    stated, has_window = _fit_either(measured, model, window, free_instrument=False)
    free, _ = _fit_either(measured, model, window, free_instrument=True)
    return Verdict(stated, free, has_window)


def _fit_either(
    measured: MeasuredSpectra, model: Model, window: np.ndarray, free_instrument: bool
) -> tuple[BandFit, bool]:
    """The fit without the pixel window, unless that with it is clearly better."""
    plain = fit_bands(measured, model, free_instrument)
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
    model: Model,
    window: np.ndarray,
) -> Verdict:
    """Refuse a map that is not what it is stated to be. Another convention is named only if the map then fits.

    Parameters
    ----------
    maps, measured
        The maps as declared, and their spectra.
    measure
        Gives the spectra of the maps under another convention, up to a given ℓ.
    model, window
        As for `compare`.

    Returns
    -------
    The verdict on a map that fits.
    """
    verdict = compare(measured, model, window)
    # Foregrounds can be fitted to almost any excess, even that of a scrambled map.
    needs_foregrounds = np.any(verdict.stated.foregrounds > verdict.stated.fitted / 2)
    if verdict.fits and not needs_foregrounds:
        return verdict

    reading, spectra = _tidiest_reading(maps, measured, measure)
    others = [(reading, spectra)] if reading.slips else []
    if not verdict.fits and (factor := _unit_factor(spectra, model)) != 1:
        slip = f"in another unit, being {factor:g} times as bright as the CMB"
        scaled = {name: spectrum / factor**2 for name, spectrum in spectra.items()}
        others.append((reading.amended(reading.maps, slip, "--unit"), scaled))
    for candidate, its_spectra in others:
        other = compare(its_spectra, model, window)
        if other.fits or _is_good(other.free):
            outcome = (
                "So taken, it fits the stated model" if other.fits else f"So taken, {_advice(other, model, window)}"
            )
            raise InputError(f"{candidate}: as declared, {_numbers(verdict)}. {outcome}")
    if verdict.fits:
        return verdict
    raise InputError(f"it does not fit the stated model: {_numbers(verdict)}; {_advice(verdict, model, window)}")


def _tidiest_reading(
    maps: Maps, measured: MeasuredSpectra, measure: Callable[[Maps, int], MeasuredSpectra]
) -> tuple[Reading, MeasuredSpectra]:
    """The one convention worth testing. The wrong ordering scatters power beyond the band; other slips turn E to B."""
    best, *others = readings(maps)
    best_spectra: MeasuredSpectra = {name: spectrum[: _OTHER_READINGS_LMAX + 1] for name, spectrum in measured.items()}
    lmax = len(next(iter(best_spectra.values()))) - 1
    for reading in others:
        spectra = measure(reading.maps, lmax)
        if reading.maps.ordering != best.maps.ordering:
            is_tidier = _variance(spectra) > 1.01 * _variance(best_spectra)
        else:
            is_tidier = bool(np.median(spectra["B"][lmax // 2 :] / best_spectra["B"][lmax // 2 :]) < 0.5)
        if is_tidier:
            best, best_spectra = reading, spectra
    return best, best_spectra


def _variance(spectra: MeasuredSpectra) -> float:
    return float(sum(map(map_variance, spectra.values())))


def _unit_factor(spectra: MeasuredSpectra, model: Model) -> float:
    """The power of 1000 that is nearest to the first field's brightness over the model's."""
    name, spectrum = next(iter(spectra.items()))
    row, band = FIELDS.index(name), slice(2, len(spectrum))
    expected = model.cmb[row, band] * model.beam[band] ** 2 + model.noise[row, band]
    brightness = np.sqrt(np.median(spectrum[band] / expected))
    return float(1000.0 ** np.rint(np.log10(max(brightness, 1e-30)) / 3))


def _numbers(verdict: Verdict) -> str:
    fit = verdict.stated
    groups = np.array_split(np.arange(len(fit.edges) - 1), min(_SHOWN_BANDS, len(fit.edges) - 1))
    ranges = ", ".join(f"{fit.edges[group[0]]}–{fit.edges[group[-1] + 1] - 1}" for group in groups)
    rows = []
    for name, ratios in zip(fit.fields, fit.measured / fit.stated):
        rows.append(f"{name} " + ", ".join(f"{ratios[group].mean():.3g}" for group in groups))
    return f"its power over the model's at ℓ = {ranges} is {' | '.join(rows)}"


def _advice(verdict: Verdict, model: Model, window: np.ndarray) -> str:
    """The beam and noise that the map does fit, where they differ from the stated ones by enough to matter."""
    fit = verdict.free
    if not _is_good(fit):
        return "no other beam, noise level or convention fits it either: it may be filtered, masked or not of the CMB"
    top = int(fit.edges[-1]) - 1
    suggestions = []
    ell = min(top, int(np.count_nonzero(fit.beam > 0.1)))  # where the beam still shows
    found, stated = _fwhm(fit.beam, ell), _fwhm(model.beam, ell)
    differs = [
        abs(found - _fwhm(beam, ell)) > 0.15 * found and not 0.95 * fit.beam[ell] < beam[ell] < 1.05 * fit.beam[ell]
        for beam in (model.beam, model.beam * window)
    ]
    if all(differs):
        is_measurable = fit.beam[top] < 0.95
        size = (
            f"of about {found:.2g}′ with any pixel window" if is_measurable else f"too narrow to measure at ℓ ≤ {top}"
        )
        suggestions.append(f"a beam {size}, not {stated:.3g}′ (--beam)")
    for label, name in (("T", "T"), ("polarization", "B")):
        if name in fit.fields:
            row = fit.fields.index(name)
            stated_noise = model.noise[FIELDS.index(name), top]
            change = abs(fit.noise[row] - stated_noise) / fit.fitted[row, -1]
            if change > 0.1 and not 0.7 < stated_noise / fit.noise[row] < 1.4:
                found, stated, most = np.sqrt([fit.noise[row], stated_noise, fit.measured[row, -1]]) / ARCMIN
                # Noise that is far below the stated level may also be below the sky, and then has only a bound.
                level = f"at most {most:.3g}" if most < stated else f"about {found:.3g}"
                suggestions.append(f"{label} noise of {level} μK·arcmin, not {stated:.3g} (--noise)")
    return f"it fits {', and '.join(suggestions)}" if suggestions else "check --beam and --noise"


def _fwhm(beam: np.ndarray, ell: int) -> float:
    """In arcmin, of the Gaussian beam that has this b_ℓ at one ℓ."""
    return float(np.sqrt(abs(np.log(max(beam[ell], 1e-300))) * 16 * np.log(2) / (ell * (ell + 1))) / ARCMIN)
