"""The HEALPix pixel window: how averaging over each pixel smooths a map."""

import ducc0
import numpy as np

_SAMPLED_PIXELS = 3001
_DIRECTIONS = 8
_NODES = 33


def pixel_window(nside: int, lmax: int) -> np.ndarray:
    """The factor on each multipole of a map whose pixels are averages of the sky.

    Each pixel is taken as a flat parallelogram, whose Fourier transform is a product of two sinc functions.

    Parameters
    ----------
    nside
        16 or more.
    lmax
        Up to 3·nside.

    Returns
    -------
    w_ℓ (ℓ,) from ℓ = 0, for temperature and polarization alike.
    """
    pixels = np.linspace(0, 12 * nside**2 - 1, _SAMPLED_PIXELS).astype(np.int64)
    quarters = ducc0.healpix.Healpix_Base(2 * nside, "NEST").pix2vec(4 * pixels + np.arange(4)[:, None])
    south, east, west, north = quarters
    first_side, second_side = east - south + north - west, west - south + north - east
    first, second = np.linalg.norm([first_side, second_side], axis=2)
    corner = np.arccos(np.sum(first_side * second_side, axis=1) / (first * second))

    direction = np.pi * np.arange(_DIRECTIONS)[:, None] / _DIRECTIONS  # of a wave, from the first side
    cycles = np.array([first * np.cos(direction), second * np.cos(direction - corner)]) / (2 * np.pi)
    ell = np.arange(lmax + 1.0)
    wavenumbers = np.sqrt(ell * (ell + 1))
    nodes = np.linspace(0, wavenumbers[-1], _NODES)
    power = [np.mean(np.sinc(node * cycles).prod(axis=0) ** 2) for node in nodes]
    return np.exp(np.interp(wavenumbers**2, nodes**2, np.log(power)) / 2)  # it is nearly a Gaussian
