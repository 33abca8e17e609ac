"""Units, orderings and polarization conventions, as headers and users spell them."""

import re
from dataclasses import dataclass

from delensbench.errors import InputError

MICROKELVIN_PER = {"K": 1e6, "mK": 1e3, "uK": 1.0, "nK": 1e-3}

_PREFIXES = {"": "K", "m": "mK", "milli": "mK", "n": "nK", "nano": "nK"} | dict.fromkeys(
    ("u", "mu", "micro", "μ", "µ"), "uK"
)
_UNIT = re.compile(rf"({'|'.join(_PREFIXES)})(?:k|kelvins?)(?:cmb|thermodynamic|thermo)?")


def parse_unit(text: str) -> str:
    match = _UNIT.fullmatch(re.sub(r"[\s_,(){}\\$-]", "", text.lower()))
    if not match:
        raise InputError(f"the unit {text!r} is not K, mK or uK (CMB temperature); give the right one with --unit")
    return _PREFIXES[match[1]]


def parse_ordering(text: str) -> str:
    for ordering in ("NESTED", "RING"):
        if text.strip().upper().startswith(ordering[:4]):
            return ordering
    raise InputError(f"the ordering {text!r} is neither RING nor NESTED; give the right one with --ordering")


def parse_polarization(text: str) -> str:
    convention = text.strip().upper().replace("HEALPIX", "COSMO")
    if convention not in ("COSMO", "IAU"):
        raise InputError(f"the polarization convention {text!r} is neither COSMO nor IAU; give --polarization")
    return convention


def microkelvin_per_unit(written: object, stated: "Conventions", default: str | None) -> float:
    """The factor to μK: of the user's unit, or else the one written in the file, or else `default`."""
    text = str(written or "").strip()
    chosen = stated.unit or (default if text.lower() in ("", "unknown", "none") else text)
    if chosen is None:
        raise InputError("it does not state its unit; give --unit K, mK or uK")
    return MICROKELVIN_PER[parse_unit(chosen)]


@dataclass(frozen=True)
class Conventions:
    """What a user states about their files. Each overrides the file's header, and None leaves it to the header.

    Parameters
    ----------
    unit
        "K", "mK", "uK" or "nK", of CMB temperature.
    ordering
        The order of the HEALPix pixels: "RING" or "NESTED".
    polarization
        The convention for the sign of U: "COSMO" or "IAU".
    columns
        What the file holds, in order, such as "T,E,B". A "-" leaves a column out.
    allow_uncorrelated
        Accept predictions that do not follow the observed sky, as a control's may not.
    """

    unit: str | None = None
    ordering: str | None = None
    polarization: str | None = None
    columns: str | None = None
    allow_uncorrelated: bool = False
