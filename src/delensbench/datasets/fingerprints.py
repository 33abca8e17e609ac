"""A few numbers per sky that show whether it is the dataset's, whichever machine made it.

Checksums cannot, since rounding differs between processors and library builds.
"""

import json
from functools import cache

import numpy as np

from delensbench import resources
from delensbench.sky.harmonics import alm_index, alm_lmax, power_spectrum
from delensbench.sky.simulation import ALM_NAMES, Sky, SurveySky

# Band powers catch a changed spectrum; single coefficients, in units of their rms, a changed stream.
POWER_TOLERANCE = 2e-3
COEFFICIENT_TOLERANCE = 2e-2
_BANDS = 3

Fingerprint = dict[str, list[list[float]]]


def fingerprint(sky: Sky) -> Fingerprint:
    """For each variable and field: three band powers, then three coefficients."""
    found = {}
    for name in ALM_NAMES:
        # Near a pole, only the harmonics of low m have any amplitude.
        ell_over_m = 8 if name == "observed_alm" and isinstance(sky, SurveySky) else 2
        found[name] = [_summarize(row, ell_over_m) for row in np.atleast_2d(getattr(sky, name))]
    return found


def _summarize(alm: np.ndarray, ell_over_m: int) -> list[float]:
    lmax = alm_lmax(alm)
    spectrum = power_spectrum(alm)
    powers = [band.mean() for band in np.array_split(spectrum[2:], _BANDS)]
    coefficients = []
    for ell in (lmax // 12, lmax // 4, lmax // 2):
        m = ell // ell_over_m
        value = alm[alm_index(lmax, ell, m)].real
        coefficients.append(value / np.sqrt(spectrum[ell]) if spectrum[ell] else 0.0)
    return [float(f"{value:.5g}") for value in powers] + [round(float(value), 3) for value in coefficients]


def differences(found: Fingerprint, expected: Fingerprint) -> list[str]:
    """The variables that differ by more than rounding."""

    def agree(a: np.ndarray, b: np.ndarray) -> bool:
        return np.allclose(a[:, :_BANDS], b[:, :_BANDS], rtol=POWER_TOLERANCE, atol=0) and np.allclose(
            a[:, _BANDS:], b[:, _BANDS:], rtol=0, atol=COEFFICIENT_TOLERANCE
        )

    return [name for name in found if not agree(np.array(found[name]), np.array(expected[name]))]


@cache
def shipped_fingerprints(identity: str) -> dict[str, Fingerprint]:
    """By sky; empty for a dataset that does not ship."""
    for path in (resources.DATASETS / "fingerprints").glob(f"*-{identity}.json"):
        return json.loads(path.read_bytes())
    return {}
