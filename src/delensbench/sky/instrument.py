"""A beam and noise."""

from dataclasses import dataclass, field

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


@dataclass(frozen=True, kw_only=True)
class TabulatedInstrument(Instrument):
    """Any beam and noise spectra. `beam_fwhm`, `noise_t` and `noise_p` only describe them roughly."""

    beam_table: tuple[float, ...] = field(repr=False)  # b_ℓ from ℓ = 0
    noise_table: tuple[tuple[float, ...], ...] = field(repr=False)  # N_ℓ of T, E and B from ℓ = 0, in μK²

    def beam(self, lmax: int) -> np.ndarray:
        return np.array(self.beam_table)[np.arange(lmax + 1)]

    def noise(self, lmax: int) -> np.ndarray:
        return np.array(self.noise_table)[:, np.arange(lmax + 1)]


def gaussian_fwhm(beam: np.ndarray, ell: int) -> float:
    """In arcmin, of the Gaussian beam that has this b_ℓ at one ℓ."""
    return float(np.sqrt(abs(np.log(max(beam[ell], 1e-300))) * 16 * np.log(2) / (ell * (ell + 1))) / ARCMIN)
