"""Catching convention mistakes without the truth, by comparing a prediction with its observation."""

import numpy as np

from delensbench.benchmark.method import Prediction
from delensbench.errors import InputError
from delensbench.formats.maps import Maps
from delensbench.sky.harmonics import FIELDS, alm_lmax, correlation, map_variance, power_spectrum, resize_alm

# Below this ℓ lensing barely moves T and E, so any delensed map follows the observed one.
_LMAX = 200
_MIN_CORRELATION = 0.3
# Delensed B keeps little of the observed B, so it is only asked to beat chance by this many σ.
_SIGNIFICANCE = 5
# Units differ by 1000, so a factor beyond its root is nearer to another unit.
UNIT_FACTOR = 1000**0.5


def checked_alm(maps: Maps, observed: np.ndarray, nside: int, allow_uncorrelated: bool) -> Prediction:
    """The alm of `maps`, unless they are evidently not what they are declared to be."""
    if maps.nside not in (None, nside):
        raise InputError(f"its nside is {maps.nside} and the dataset's is {nside}")
    prediction = maps.to_alm(alm_lmax(observed))
    reference = resize_alm(observed, min(_LMAX, alm_lmax(observed)))
    unrelated = _unrelated_fields(prediction, reference)
    if not unrelated:
        return prediction
    for cause, reading in maps.misreadings().items():
        if not _unrelated_fields(reading.to_alm(alm_lmax(reference)), reference):
            raise InputError(f"its maps are evidently {cause}")
    if not allow_uncorrelated:
        raise InputError(
            f"it does not follow the observed sky in {' and '.join(unrelated)}: it may have been made for another sky "
            "or dataset, or have its fields swapped or a sign flipped. If that is meant, pass --allow-uncorrelated"
        )
    return prediction


def _unrelated_fields(prediction: Prediction, reference: np.ndarray) -> list[str]:
    lmax = alm_lmax(reference)
    modes = 2 * np.arange(lmax + 1) + 1
    chance = _SIGNIFICANCE / np.sqrt(modes.sum())
    unrelated = []
    for field, observed in zip(FIELDS, reference):
        if field not in prediction:
            continue
        rho = correlation(resize_alm(prediction[field], lmax), observed)
        if not rho.any():
            continue
        alone = not prediction.keys() & {"T", "E"}
        floor = _MIN_CORRELATION if field != "B" else chance if alone else -max(chance, _MIN_CORRELATION)
        if np.average(rho, weights=modes * (rho != 0)) < floor:
            unrelated.append(field)
    return unrelated


def check_unit(prediction: Prediction, observed: np.ndarray) -> None:
    """Refuse amplitudes that only another unit explains."""
    lmax = min(_LMAX, alm_lmax(observed))
    for field, reference in zip(FIELDS, resize_alm(observed, lmax)):
        if field not in prediction or (field == "B" and prediction.keys() & {"T", "E"}):
            continue
        rms, expected = np.sqrt(
            map_variance(power_spectrum(np.stack([resize_alm(prediction[field], lmax), reference])))
        )
        # A filtered B map is rightly far fainter than the observed one, so it is judged only when alone.
        lowest = expected / (500 if field == "B" else UNIT_FACTOR)
        if rms and not lowest < rms < expected * UNIT_FACTOR:
            raise InputError(
                f"its {field} has an rms of {rms:.2g} μK at ℓ ≤ {lmax}, where the observed map has {expected:.2g}: "
                "its unit is evidently not the declared one. Give the right one with --unit"
            )
