"""A beam and noise."""

from dataclasses import dataclass

import numpy as np

from delensbench.sky.harmonics import alm_lmax, filter_alm, white_alm

ARCMIN = np.pi / (180 * 60)
_FLAT_BELOW = 30


@dataclass(frozen=True)
class Instrument:
    """A Gaussian beam and white noise."""

    beam_fwhm: float = 7.9  # arcmin
    noise_t: float = 1.5  # μK·arcmin
    noise_p: float = 2.1  # μK·arcmin, in each of Q and U

    def beam(self, lmax: int) -> np.ndarray:
        """b_ℓ, the same for T, E and B."""
        ell = np.arange(lmax + 1)
        return np.exp(-ell * (ell + 1) * (self.beam_fwhm * ARCMIN) ** 2 / (16 * np.log(2)))

    def noise(self, lmax: int) -> np.ndarray:
        """The noise spectra (field, ℓ) of the observed map where hits = 1, in μK²."""
        return self.white_noise(lmax)

    def white_noise(self, lmax: int) -> np.ndarray:
        levels = (np.array([self.noise_t, self.noise_p, self.noise_p]) * ARCMIN) ** 2
        return np.outer(levels, np.arange(lmax + 1) >= 2)

    def deconvolved_noise(self, lmax: int) -> np.ndarray:
        """The noise spectra (field, ℓ) once the beam is divided out."""
        return self.noise(lmax) / self.beam(lmax) ** 2

    def observe(self, alm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Beam × sky + noise, for T, E and B alm."""
        lmax = alm_lmax(alm)
        observed = filter_alm(white_alm(rng, 3, lmax), np.sqrt(self.noise(lmax)))
        observed += filter_alm(alm, self.beam(lmax))
        return observed


@dataclass(frozen=True, kw_only=True)
class GroundInstrument(Instrument):
    """With the atmosphere's 1/f noise: N_ℓ = N_white · (1 + (knee / max(ℓ, 30))^slope)."""

    knee_t: float
    slope_t: float
    knee_p: float
    slope_p: float

    def noise(self, lmax: int) -> np.ndarray:
        ell = np.maximum(np.arange(lmax + 1), _FLAT_BELOW)
        polarization = (self.knee_p / ell) ** self.slope_p
        excess = np.stack([(self.knee_t / ell) ** self.slope_t, polarization, polarization])
        return self.white_noise(lmax) * (1 + excess)
