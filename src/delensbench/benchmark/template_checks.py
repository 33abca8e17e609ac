"""Catching slips in a lensing template or in φ, which follow no observed map closely."""

from dataclasses import replace

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.maps import Maps
from delensbench.formats.readings import Reading, swapped_order, swapped_sign
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import cross_spectrum, power_spectrum, resize_alm, safe_divide
from delensbench.sky.lensing import local_phi_power
from delensbench.sky.observation import Observation
from delensbench.sky.simulation import B_LMIN

_LMAX = 500
_SIGNIFICANCE = 8  # σ by which a correlation must beat chance
_UNIT_FACTOR = 100  # units differ by 1000, and a filter seldom by this much
# A survey has only the B that a method fits. Where that tells little of φ, a template rightly follows it faintly.
_FAINTEST_WHERE_FITTED = 1e5
_LEAST_LENSING = 0.01
_MOST_DEFLECTION = 2  # in rms, over the fiducial sky's


def require_sound_template(maps: Maps, template: np.ndarray, observation: Observation) -> None:
    """A template that works follows the observed B, and has about the size of the part that it explains."""
    sigmas, gain = _against_observed(template, observation)
    if sigmas < -_SIGNIFICANCE:
        raise InputError("its template has the wrong sign: it must be the B that lensing adds, lensed − unlensed")
    declared = Reading(replace(maps, columns={k: v for k, v in maps.columns.items() if k.startswith("template")}))
    readings = [declared]
    if declared.maps.nside and sigmas < _SIGNIFICANCE:
        readings.append(swapped_order(declared))
    if "template_Q" in maps.columns:
        readings += list(map(swapped_sign, readings))
    for reading in readings[1:]:
        other_sigmas, _ = _against_observed(reading.maps.to_alm(observation.lmax)["template"], observation)
        if other_sigmas > max(_SIGNIFICANCE, 2 * sigmas):
            raise InputError(f"going by its template, {reading}")
    faintest = _FAINTEST_WHERE_FITTED if isinstance(observation.footprint, Footprint) else _UNIT_FACTOR
    if sigmas > _SIGNIFICANCE and not 1 / _UNIT_FACTOR < gain < faintest:
        raise InputError(
            f"its template is {1 / gain:.2g} times the part of the observed B that it follows: its unit is evidently "
            "not the declared one (--unit gives the right one)"
        )


def _against_observed(template: np.ndarray, observation: Observation) -> tuple[float, float]:
    """The significance of its correlation with the observed B, and the factor that best fits it to that B."""
    footprint, lmax = observation.footprint, min(_LMAX, observation.lmax)
    template, observed = footprint.tapered(resize_alm(template, lmax)), resize_alm(observation.alm[2], lmax)
    ell, beam = np.arange(lmax + 1), observation.beam[: lmax + 1]
    modes = (2 * ell + 1) * (ell >= B_LMIN if isinstance(footprint, Footprint) else (ell >= 2) & (ell < B_LMIN))
    # Multipoles where lensing is a small part of the observed B can show nothing.
    observed_power = power_spectrum(observed)
    lensing = observation.spectra.lensing_bb[: lmax + 1] * beam**2 * footprint.tapered_fraction
    weight = modes * safe_divide(lensing > _LEAST_LENSING * observed_power, observed_power)
    cross, own = weight @ (beam * cross_spectrum(template, observed)), weight @ (beam**2 * power_spectrum(template))
    return (float(cross * np.sqrt(footprint.tapered_fraction / own)), float(cross / own)) if own else (0.0, 0.0)


def require_usable_phi(phi: np.ndarray, observation: Observation) -> None:
    """The solver takes φ at its word, so it must not deflect more than a real sky does."""
    ell = np.arange(observation.lmax + 1.0)
    to_deflection = (2 * ell + 1) * ell * (ell + 1)
    found = to_deflection @ local_phi_power(phi, observation.footprint)
    expected = to_deflection @ observation.spectra.potential[0, : observation.lmax + 1]
    if found > _MOST_DEFLECTION**2 * expected:
        raise InputError(
            f"its φ deflects by {np.sqrt(found / expected):.2g} times as much as a real sky does. Alone, it must be a "
            "Wiener estimate in rad², in the declared ordering; a convergence must be named kappa"
        )
