"""One simulated sky: draw, lens, observe."""

from dataclasses import dataclass, fields

import numpy as np

from delensbench.sky.footprint import FULL_SKY, Coverage, Footprint, FullSky
from delensbench.sky.foregrounds import Foregrounds
from delensbench.sky.grids import gauss_grid
from delensbench.sky.harmonics import alm_lmax, degrees, filter_alm, resize_alm, safe_divide, white_alm
from delensbench.sky.healpix import healpix_grid
from delensbench.sky.instrument import Instrument
from delensbench.sky.lensing import Lensing
from delensbench.sky.random import normals
from delensbench.sky.spectra import Spectra, draw_unlensed

# B below this is what delensing is for. A survey withholds it, and no baseline fits φ to it, since that would
# remove primordial B with the lensing.
B_LMIN = 200
_FOREGROUND_MARGIN = np.radians(5)  # beyond the footprint, so that their own edge does not ring into it


@dataclass(frozen=True, eq=False)
class Sky:
    """One simulated sky with its truth, as `simulate_sky` returns it. On the full sky, all alm are zero at ℓ < 2.

    Parameters
    ----------
    observed_alm
        Beam × lensed + noise: T, E and B, (3, lm), in μK.
    lensed_alm
        T, E and B after lensing, without beam or noise, (3, lm), in μK.
    unlensed_alm
        T, E and B before lensing, (3, lm), in μK. This B is the primordial one.
    phi_alm
        The lensing potential, (lm,), in rad².
    """

    observed_alm: np.ndarray
    lensed_alm: np.ndarray
    unlensed_alm: np.ndarray
    phi_alm: np.ndarray


ALM_NAMES = tuple(field.name for field in fields(Sky))


@dataclass(frozen=True, eq=False)
class SurveySky(Sky):
    """A `Sky` as a survey saw it. `observed_alm` are those of the tapered data, and the truth covers the sphere.

    Parameters
    ----------
    observed_alm, lensed_alm, unlensed_alm, phi_alm
        As for `Sky`.
    footprint
        The survey's pixels, with their hits and score window.
    pixels
        T, Q and U at the footprint's cells, (3, cell), in μK and 0 in the holes.
    """

    footprint: Footprint
    pixels: np.ndarray

    @property
    def observed_tqu(self) -> np.ndarray:
        """T, Q and U as NESTED maps (3, pixel) in μK, 0 where unobserved."""
        return self.footprint.as_maps(self.pixels)

    @property
    def hits(self) -> np.ndarray:
        """A NESTED map (pixel,) that the noise's variance is divided by, 0 where unobserved."""
        return self.footprint.as_maps(self.footprint.hits)


def simulate(
    spectra: Spectra,
    instrument: Instrument,
    lmax: int,
    seed: np.random.SeedSequence,
    footprint: Coverage = FULL_SKY,
    foregrounds: Foregrounds | None = None,
) -> Sky:
    """Draw up to the spectra's band limit, lens, cut at `lmax` and observe: the whole sky, or a footprint."""
    signal_rng, noise_rng, foreground_rng = (np.random.Generator(np.random.PCG64(seed).jumped(k)) for k in range(3))
    unlensed, phi = draw_unlensed(spectra, spectra.lmax, signal_rng)
    lensed = lens_sky(unlensed, phi, spectra.lmax, lmax)
    truth = lensed, resize_alm(unlensed, lmax), resize_alm(phi, lmax)
    if isinstance(footprint, FullSky):
        return Sky(instrument.observe(lensed, noise_rng), *truth)
    del unlensed, phi
    seen = lensed.copy()
    if foregrounds:
        north, south = footprint.colatitudes
        around = healpix_grid(footprint.nside).between(north - _FOREGROUND_MARGIN, south + _FOREGROUND_MARGIN)
        seen += foregrounds.draw(around, lmax, foreground_rng)
    seen[2, degrees(lmax) < B_LMIN] = 0
    pixels = observe_pixels(seen, instrument, footprint, noise_rng)
    return SurveySky(footprint.tapered_alm(pixels, lmax), *truth, footprint, pixels)


def observe_pixels(
    alm: np.ndarray, instrument: Instrument, footprint: Footprint, rng: np.random.Generator
) -> np.ndarray:
    """T, Q and U (3, cell): beam × sky, plus white pixel noise and a 1/f field over √hits."""
    lmax, pixel_area = alm_lmax(alm), footprint.grid.weights[0]
    white = instrument.white_noise(lmax)
    noise = footprint.synthesize_tqu(filter_alm(white_alm(rng, 3, lmax), np.sqrt(instrument.noise(lmax) - white)))
    noise += np.sqrt(white[:, -1:] / pixel_area) * normals(rng, noise.size).reshape(noise.shape)
    signal = footprint.synthesize_tqu(filter_alm(alm, instrument.beam(lmax)))
    return (signal * footprint.is_observed + safe_divide(noise, np.sqrt(footprint.hits))).astype(np.float32)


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
