"""Spherical harmonic coefficients: complex64, in healpy's order, with mmax = lmax."""

from functools import lru_cache, partial
from math import isqrt

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.random import normals

FIELDS = ("T", "E", "B")


def alm_size(lmax: int) -> int:
    return (lmax + 1) * (lmax + 2) // 2


def alm_index(lmax: int, ell: int | np.ndarray, m: int | np.ndarray) -> np.ndarray:
    return np.asarray(m * (2 * lmax + 1 - m) // 2 + ell)


def alm_lmax(alm: np.ndarray) -> int:
    """The band limit of coefficients of shape (..., lm)."""
    lmax = (isqrt(8 * alm.shape[-1] + 1) - 3) // 2
    if alm_size(lmax) != alm.shape[-1]:
        raise InputError(f"{alm.shape[-1]} coefficients are not a set of alm with mmax = lmax")
    return lmax


@lru_cache(maxsize=6)
def degrees(lmax: int) -> np.ndarray:
    """The ℓ of each coefficient."""
    ell = np.arange(lmax + 1, dtype=np.int16)
    return np.concatenate([ell[m:] for m in range(lmax + 1)])


def per_coefficient(per_ell: np.ndarray, lmax: int) -> np.ndarray:
    """Spread values of shape (..., ℓ) over the coefficients, as float32 of shape (..., lm)."""
    values = np.asarray(per_ell, np.float32)[..., : lmax + 1]
    return np.concatenate([values[..., m:] for m in range(lmax + 1)], axis=-1)


def filter_alm(alm: np.ndarray, per_ell: np.ndarray) -> np.ndarray:
    """Multiply each coefficient by a function of its ℓ, as a beam or any other isotropic filter does.

    Parameters
    ----------
    alm
        Coefficients (..., lm), in any unit.
    per_ell
        The factors (..., ℓ), from ℓ = 0 to at least the band limit of `alm`. The leading axes broadcast.

    Returns
    -------
    The filtered coefficients (..., lm).
    """
    return alm * per_coefficient(per_ell, alm_lmax(alm))


def resize_alm(alm: np.ndarray, lmax: int) -> np.ndarray:
    """A copy cut at, or padded with zeros to, another band limit."""
    old = alm_lmax(alm)
    shared = min(old, lmax)
    resized = np.zeros((*alm.shape[:-1], alm_size(lmax)), alm.dtype)
    source = target = 0
    for m in range(shared + 1):
        count = shared + 1 - m
        resized[..., target : target + count] = alm[..., source : source + count]
        source += old + 1 - m
        target += lmax + 1 - m
    return resized


def cross_spectrum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The mean over m of Re(conj(a) · b) at each ℓ, summed in double precision.

    Parameters
    ----------
    a, b
        Coefficients (..., lm) of the same shape.

    Returns
    -------
    C_ℓ (..., ℓ) from ℓ = 0, in the product of their units.
    """
    lmax = alm_lmax(a)
    total = np.zeros((*a.shape[:-1], lmax + 1))
    start = 0
    for m in range(lmax + 1):
        stop = start + lmax + 1 - m
        product = (a[..., start:stop].astype(np.complex128).conj() * b[..., start:stop]).real
        total[..., m:] += product if m else product / 2
        start = stop
    return 2 * total / (2 * np.arange(lmax + 1) + 1)


def power_spectrum(alm: np.ndarray) -> np.ndarray:
    """The mean square of the coefficients at each ℓ.

    Parameters
    ----------
    alm
        Coefficients (..., lm).

    Returns
    -------
    C_ℓ (..., ℓ) from ℓ = 0, in the square of their unit.
    """
    return cross_spectrum(alm, alm)


def inner_product(a: np.ndarray, b: np.ndarray) -> float:
    """∫ a·b over the sphere, summed over fields, in double precision."""
    # As pairs of floats, a dot product is Re(conj(a) · b). Each m > 0 counts twice, since it also stands for −m.
    x, y = (np.atleast_2d(alm).view(np.float32) for alm in (a, b))
    m_zero = slice(2 * (alm_lmax(a) + 1))
    total = partial(np.einsum, "ij,ij->", dtype=np.float64)
    return float(2 * total(x, y) - total(x[:, m_zero], y[:, m_zero]))


def map_variance(spectrum: np.ndarray) -> np.ndarray:
    """The mean square of a field with a spectrum of shape (..., ℓ)."""
    return spectrum @ (2 * np.arange(spectrum.shape[-1]) + 1) / (4 * np.pi)


def safe_divide(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    """The quotient, and 0 where the denominator is 0."""
    numerator, denominator = np.broadcast_arrays(numerator, denominator)
    return np.divide(numerator, denominator, out=np.zeros(numerator.shape), where=denominator != 0)


def correlation(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """ρ_ℓ of two sets of coefficients, 0 where either has no power."""
    return safe_divide(cross_spectrum(a, b), np.sqrt(power_spectrum(a) * power_spectrum(b)))


def white_alm(rng: np.random.Generator, count: int, lmax: int) -> np.ndarray:
    """`count` real Gaussian fields with C_ℓ = 1."""
    alm = normals(rng, 2 * count * alm_size(lmax)).view(np.complex64).reshape(count, -1)
    alm[:, : lmax + 1].imag = 0
    alm[:, lmax + 1 :] *= np.float32(np.sqrt(0.5))
    return alm
