"""A beam and noise."""

from dataclasses import dataclass, field

import numpy as np

from delensbench.sky.harmonics import alm_lmax, filter_alm, white_alm

ARCMIN = np.pi / (180 * 60)
_FLAT_BELOW = 30


@dataclass(frozen=True)
class Instrument:
    """A Gaussian beam and white noise. That of a survey's sky is a subclass, whose `noise` also has a 1/f part.

    Parameters
    ----------
    beam_fwhm
        The beam's full width at half maximum, in arcmin.
    noise_t
        The noise level of T, in μK·arcmin.
    noise_p
        That of each of Q and U, and so of E and B, in μK·arcmin.
    """

    beam_fwhm: float = 7.9
    noise_t: float = 1.5
    noise_p: float = 2.1

    def beam(self, lmax: int) -> np.ndarray:
        """The factor by which the beam damps each multipole, the same for T, E and B.

        Parameters
        ----------
        lmax
            The highest multipole.

        Returns
        -------
        b_ℓ (lmax + 1,), which is 1 at ℓ = 0.
        """
        ell = np.arange(lmax + 1)
        return np.exp(-ell * (ell + 1) * (self.beam_fwhm * ARCMIN) ** 2 / (16 * np.log(2)))

    def noise(self, lmax: int) -> np.ndarray:
        """The noise spectra of the observed map, where hits = 1.

        Parameters
        ----------
        lmax
            The highest multipole.

        Returns
        -------
        N_ℓ of T, E and B, (3, lmax + 1), in μK².
        """
        return self.white_noise(lmax)

    def white_noise(self, lmax: int) -> np.ndarray:
        """The part of `noise` that is the same at every ℓ ≥ 2.

        Parameters
        ----------
        lmax
            The highest multipole.

        Returns
        -------
        N_ℓ of T, E and B, (3, lmax + 1), in μK².
        """
        levels = (np.array([self.noise_t, self.noise_p, self.noise_p]) * ARCMIN) ** 2
        return np.outer(levels, np.arange(lmax + 1) >= 2)

    def deconvolved_noise(self, lmax: int) -> np.ndarray:
        """The noise spectra once the beam is divided out.

        Parameters
        ----------
        lmax
            The highest multipole.

        Returns
        -------
        N_ℓ / b_ℓ² of T, E and B, (3, lmax + 1), in μK².
        """
        return self.noise(lmax) / self.beam(lmax) ** 2

    def observe(self, alm: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Observe a full sky.

        Parameters
        ----------
        alm
            T, E and B, (3, lm), in μK.
        rng
            The generator that the noise is drawn from.

        Returns
        -------
        Beam × sky + noise, (3, lm), in μK.
        """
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
    damping = abs(np.log(max(beam[ell], 1e-300)))  # ℓ(ℓ+1) FWHM² / (16 ln 2)
    fwhm_squared = damping * 16 * np.log(2) / (ell * (ell + 1))
    return float(np.sqrt(fwhm_squared) / ARCMIN)
