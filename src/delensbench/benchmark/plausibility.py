"""The checks that every prediction passes, from a method or a file. They need only the observation."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from delensbench.benchmark.completion import is_phi_alone
from delensbench.benchmark.method import Method, Output
from delensbench.benchmark.slips import Reference, find_phi_slip, find_slip
from delensbench.benchmark.template_checks import require_sound_template, require_usable_phi
from delensbench.errors import InputError, MethodError
from delensbench.formats.conventions import Conventions
from delensbench.formats.coverage import require_coverage
from delensbench.formats.fields import name_rows
from delensbench.formats.maps import Maps, maps_from_arrays
from delensbench.log import log
from delensbench.sky.harmonics import FIELDS, map_variance, power_spectrum, resize_alm, safe_divide
from delensbench.sky.observation import Observation, Prediction

# Below this ℓ lensing barely moves T and E, so any delensed map follows the observed one.
_LMAX = 200
_MIN_CORRELATION = 0.3  # of that which the true sky has with the noisy observation
_DOUBTFUL = 0.7  # below this correlation, other conventions are tried
_CLOSE_CORRELATION = 0.9
# Units differ by 1000, so a factor beyond its root is nearer to another unit.
_UNIT_FACTOR = 1000**0.5
_FAINT_B = 1e-3  # of the observed B: a filter may rightly leave no more
_BAND_STARTS = (2, 12, 30, 60, 120)


def checked_alm(maps: Maps, observation: Observation) -> tuple[Prediction, str | None]:
    """Convert a prediction to alm, and refuse it if it is evidently not what it is declared to be.

    Parameters
    ----------
    maps
        The prediction, as any reader gives it.
    observation
        What it was made from.

    Returns
    -------
    Each field's alm (lm,) at the observation's lmax. And a doubt, if a field does not follow the observation and
    no slip explains that: such is a file for another sky, but also a control or an untrained network.
    """
    if maps.nside not in (None, observation.nside):
        raise InputError(f"its nside is {maps.nside} and the dataset's is {observation.nside}")
    maps = replace(maps, footprint=observation.footprint)
    require_coverage(maps)
    prediction = maps.to_alm(observation.lmax)
    reference = Reference(observation, min(_LMAX, observation.lmax))
    correlations = reference.correlations(prediction)

    slip = find_slip(maps, correlations, reference) if min(correlations.values(), default=1) < _DOUBTFUL else None
    if not slip and "phi" in prediction:
        slip = find_phi_slip(maps, prediction["phi"])
    if slip:
        raise InputError(slip)
    _require_unit(prediction, correlations, reference, observation)
    if "template" in prediction:
        require_sound_template(maps, prediction["template"], observation)
    if is_phi_alone(prediction):
        require_usable_phi(prediction["phi"], observation)

    unrelated = _unrelated_fields(correlations, reference, observation)
    if not unrelated:
        return prediction, None
    return prediction, (
        f"it does not follow the observed sky in {' and '.join(unrelated)}: it may have been made for another sky "
        "or dataset, or have a sign flipped"
    )


def checked_output(output: Output | None, method: Method, observation: Observation) -> Prediction:
    """Check what a method returned.

    Parameters
    ----------
    output
        An array of T, E and B, or a dict of fields.
    method, observation
        The method and what it was given.

    Returns
    -------
    Each field's alm (lm,) at the observation's lmax.
    """
    try:
        if output is None:
            raise InputError("it returned nothing")
        columns = output if isinstance(output, Mapping) else name_rows(np.ma.asanyarray(output), None)
        prediction, doubt = checked_alm(maps_from_arrays(columns, Conventions()), observation)
    except (ValueError, TypeError, RuntimeError) as error:  # the last two from tensors that NumPy cannot convert
        cause = re.sub(r" \(--[^)]*\)", "", str(error))  # options are for files
        raise MethodError(
            f"{method.name} must return T, E and B in μK, as NESTED maps or alm, or a dict of fields, but {cause}"
        ) from None
    # It cannot be another sky's file, so it is the method's own poor answer, and the scores will show that.
    if doubt and method.role != "control":
        log.warning("%s: %s", method.name, doubt.partition(":")[0])
    return prediction


def _signal_and_total(observation: Observation, field: str, lmax: int) -> tuple[np.ndarray, np.ndarray]:
    """The fiducial spectra (ℓ,) of the unlensed field times the beam, and of all that is observed."""
    index, band = FIELDS.index(field), slice(lmax + 1)
    beam_squared = observation.beam[band] ** 2
    signal = observation.spectra.unlensed[index, band] * beam_squared
    return signal, observation.spectra.lensed[index, band] * beam_squared + observation.noise[index, band]


def _unrelated_fields(correlations: dict[str, float], reference: Reference, observation: Observation) -> list[str]:
    unrelated = []
    for field, rho in correlations.items():
        if field != "B":
            signal, total = _signal_and_total(observation, field, reference.lmax)
            floor = _MIN_CORRELATION * np.average(np.sqrt(safe_divide(signal, total)), weights=reference.modes)
        elif len(correlations) == 1:
            floor = reference.chance  # delensed B keeps little of the observed B
        else:
            floor = -max(reference.chance, _MIN_CORRELATION)  # T or E vouches for the sky
        if rho < floor:
            unrelated.append(field)
    return unrelated


def _require_unit(
    prediction: Prediction, correlations: dict[str, float], reference: Reference, observation: Observation
) -> None:
    """Refuse a field far fainter than its Wiener filter in every band, or far brighter than the beam-free data."""
    lmax = reference.lmax
    starts = [start for start in _BAND_STARTS if start < lmax]

    def peak_gain(spectrum: np.ndarray, observed: np.ndarray) -> float:
        power, observed_power = (np.add.reduceat(reference.modes * values, starts) for values in (spectrum, observed))
        return float(np.sqrt(safe_divide(power, observed_power).max()))

    def rms(spectrum: np.ndarray) -> float:
        return float(np.sqrt(map_variance(spectrum * (reference.modes > 0))))

    wrong = {}
    for field, rho in correlations.items():
        predicted = power_spectrum(resize_alm(prediction[field], lmax))
        observed = power_spectrum(reference.alm[field])
        signal, total = _signal_and_total(observation, field, lmax)
        faintest = peak_gain(safe_divide(signal**2, total), total)
        if field == "B" and len(correlations) > 1:
            faintest = min(faintest, _FAINT_B)  # T or E vouches for the unit
        elif rho < _CLOSE_CORRELATION:
            faintest /= 10  # a poor network may be timid
        too_faint = peak_gain(predicted, observed) < faintest / _UNIT_FACTOR
        too_bright = rms(predicted) > _UNIT_FACTOR * rms(safe_divide(observed, observation.beam[: lmax + 1] ** 2))
        if too_faint or too_bright:
            wrong[field] = f"{rms(predicted):.2g} μK at ℓ ≤ {lmax}, where the observed map has {rms(observed):.2g}"
    if wrong:
        field = next(iter(wrong))
        sound = [name for name in correlations if name not in wrong]
        cause = "its unit is evidently not the declared one (--unit gives the right one)"
        if set(sound) - {"B"}:
            cause = f"its unit is evidently not that of {' and '.join(sound)}"
        raise InputError(f"its {field} has an rms of {wrong[field]}: {cause}")
