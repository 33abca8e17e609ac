"""One simulated sky: draw, lens, observe."""

from dataclasses import dataclass

import numpy as np

from delensbench.sky.grids import gauss_grid
from delensbench.sky.harmonics import degrees, resize_alm
from delensbench.sky.instrument import Instrument
from delensbench.sky.lensing import Lensing
from delensbench.sky.spectra import Spectra, draw_unlensed


@dataclass(frozen=True, eq=False)
class Sky:
    """T, E and B alm (3, lm) in μK, and φ alm (lm). All are zero at ℓ < 2."""

    observed_alm: np.ndarray
    lensed_alm: np.ndarray
    unlensed_alm: np.ndarray
    phi_alm: np.ndarray


def simulate(spectra: Spectra, instrument: Instrument, lmax: int, seed: np.random.SeedSequence) -> Sky:
    """Draw up to the spectra's band limit, lens, cut at `lmax` and observe."""
    signal_rng, noise_rng = (np.random.Generator(np.random.PCG64(seed).jumped(jumps)) for jumps in (0, 1))
    unlensed, phi = draw_unlensed(spectra, spectra.lmax, signal_rng)
    lensed = lens_sky(unlensed, phi, spectra.lmax, lmax)
    return Sky(instrument.observe(lensed, noise_rng), lensed, resize_alm(unlensed, lmax), resize_alm(phi, lmax))


def lens_sky(unlensed: np.ndarray, phi: np.ndarray, lmax_drawn: int, lmax: int) -> np.ndarray:
    """Lensed T, E and B alm up to `lmax`, with no monopole or dipole."""
    lensing = Lensing(phi, gauss_grid(_ring_count(lmax_drawn)))
    lensed = lensing.apply(unlensed, lmax)
    lensed[:, degrees(lmax) < 2] = 0
    return lensed


def _ring_count(lmax_drawn: int) -> int:
    """Enough that B's aliasing stays under 1% rms at ℓ ≤ 2000 and 0.1% at ℓ < 300.

    Lensing spreads power to twice the drawn band limit, but little of it is left beyond ℓ ≈ 6000.
    """
    return min(2 * lmax_drawn, max(3456, lmax_drawn + 576))
