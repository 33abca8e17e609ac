"""Naming the slip that keeps a prediction from following its observation."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from delensbench.formats.maps import Maps
from delensbench.formats.readings import Reading, other_ordering, readings
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import FIELDS, alm_lmax, correlation, map_variance, power_spectrum, resize_alm
from delensbench.sky.observation import Observation

_SIGNIFICANCE = 5  # σ by which a correlation must beat chance
_CLEAR_GAIN = 0.3  # in correlation, for another reading to be named
# T and E are correlated, and a poor network mixes them, so a swap or a sign needs more than that.
_SAME_FIELD = 0.8
_OPPOSITE = -0.95


class Reference:
    """The observed sky at low ℓ, which any delensed map follows."""

    def __init__(self, observation: Observation, lmax: int) -> None:
        self.lmax, self._footprint = lmax, observation.footprint
        seen = FIELDS[:2] if isinstance(self._footprint, Footprint) else FIELDS  # a survey withholds this B
        self.alm = {name: row for name, row in zip(seen, resize_alm(observation.alm, lmax)) if row.any()}
        ell = np.arange(self.lmax + 1)
        self.modes = (2 * ell + 1) * (ell >= 2)
        self.chance = _SIGNIFICANCE / np.sqrt(self.modes.sum() * self._footprint.tapered_fraction)

    def correlation(self, alm: np.ndarray, field: str) -> float | None:
        """The mean ρ_ℓ of `alm` with an observed field. None if either is empty."""
        if field not in self.alm:
            return None
        rho = correlation(self._footprint.tapered(resize_alm(alm, self.lmax)), self.alm[field])
        weights = self.modes * (rho != 0)
        return float(np.average(rho, weights=weights)) if weights.any() else None

    def correlations(self, fields: dict[str, np.ndarray]) -> dict[str, float]:
        """That of each field with its own observed one."""
        found = {name: self.correlation(alm, name) for name, alm in fields.items()}
        return {name: rho for name, rho in found.items() if rho is not None}


def find_slip(maps: Maps, declared: dict[str, float], reference: Reference) -> str | None:
    """Look for a way of taking the maps under which they clearly follow the observation better.

    Parameters
    ----------
    maps
        The prediction as declared.
    declared
        Each field's correlation with the observation, so taken.
    reference
        The observation.

    Returns
    -------
    The cause, or None if there is no such way.
    """
    gain = max(_CLEAR_GAIN, reference.chance)
    # If only B is in doubt, as a well delensed one may be, no convention of the whole file is wrong.
    others = [rho for name, rho in declared.items() if name != "B"]
    candidates = [Reading(maps)] if others and min(others) > _SAME_FIELD else readings(maps)
    best, best_total = None, sum(declared.values()) + gain
    for candidate in candidates:
        for reading, found in _with_swaps_and_signs(candidate, reference):
            # Of two equal explanations the earlier, which has fewer slips, stays.
            if sum(found.values()) > best_total and max(found.values(), default=0) > gain:
                best, best_total = reading, sum(found.values()) + 1e-3
    stray, stray_gain = _stray_columns(maps, declared, reference)
    if stray and sum(declared.values()) + stray_gain > (best_total if best else -np.inf):
        return _stray_cause(stray, maps)
    return str(best) if best else None


def _with_swaps_and_signs(reading: Reading, reference: Reference) -> Iterator[tuple[Reading, dict[str, float]]]:
    alm = reading.maps.to_alm(reference.lmax)
    found = reference.correlations(alm)
    yield reading, found
    flipped = [name for name, rho in found.items() if name != "B" and rho < _OPPOSITE]
    if flipped:
        slip = f"of the wrong sign in {' and '.join(flipped)}"
        yield reading.amended(reading.maps, slip), {name: abs(rho) for name, rho in found.items()}
    if "Q" in reading.maps.columns:
        return
    names = [name for name in reading.maps.columns if name in FIELDS]
    for order in permutations(FIELDS, len(names)):
        moved = {old: new for old, new in zip(names, order) if old != new}
        found = reference.correlations({new: alm[old] for old, new in zip(names, order)})
        if any(found.get(new, 0) > _SAME_FIELD for new in moved.values()):
            yield reading.renamed(moved), found


def _stray_columns(maps: Maps, declared: dict[str, float], reference: Reference) -> tuple[list[str], float]:
    """The maps that are in another order than the rest, and the correlation that this costs."""
    if maps.nside is None or len(declared) < 2:
        return [], 0
    reordered = reference.correlations(other_ordering(maps).to_alm(reference.lmax))
    gains = {name: rho - max(declared.get(name, 0), 0) for name, rho in reordered.items()}
    stray = [name for name in gains if gains[name] > max(_CLEAR_GAIN, reference.chance)]
    if not any(rho > reordered.get(name, 0) + _CLEAR_GAIN for name, rho in declared.items()):
        return [], 0
    return stray, sum(reordered[name] - declared.get(name, 0) for name in stray)


def _stray_cause(names: list[str], maps: Maps) -> str:
    other = other_ordering(maps).ordering
    return f"it is evidently in {other} order in {' and '.join(names)}, and in {maps.ordering} order in the rest"


def find_phi_slip(maps: Maps, phi: np.ndarray) -> str | None:
    """Nothing observed follows φ. But φ is smooth, and in the wrong order it spills beyond the band of its alm."""
    if not maps.is_map("phi") or isinstance(maps.footprint, Footprint):
        return None
    mean_square = float(np.square(maps.columns["phi"], dtype=np.float64).mean())
    spilt = mean_square - map_variance(power_spectrum(phi))
    if spilt <= 1e-3 * mean_square:
        return None
    # Analysed as a scalar field like any other.
    reordered = replace(other_ordering(maps), columns={"T": maps.columns["phi"]}).to_alm(alm_lmax(phi))["T"]
    if mean_square - map_variance(power_spectrum(reordered)) < spilt / 10:
        return _stray_cause(["phi"], maps)
    return None
