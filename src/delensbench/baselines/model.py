"""The data model of the physics baselines: data = lensing(unlensed T and E) + noise, with the beam divided out."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from delensbench.baselines.controls import wiener
from delensbench.benchmark.method import Observation
from delensbench.errors import InputError
from delensbench.sky.couplings import covariance, invert, scattered_power
from delensbench.sky.grids import Grid, gauss_grid
from delensbench.sky.harmonics import filter_alm, per_coefficient, resize_alm, safe_divide

# B below this is what the benchmark scores. Fitting φ to it would remove primordial B with the lensing.
B_LMIN = 200
ESTIMATORS = {"joint": (1, 1, 1), "temperature": (1, 0, 0), "polarization": (0, 1, 1)}
_LOWEST_SIGNAL_TO_NOISE = 0.15  # in power; fainter multipoles add cost and no information
_PHI_LMAX = 2000
_MODEL_ERROR = 1e-4  # of the signal's power: single precision cannot fit the data more closely
_NOISE_FLOOR = 0.02  # of the signal's power: it bounds the Wiener solver's condition number, and so its steps


class BandLimits(NamedTuple):
    """Polarization fades into the noise sooner than T, and costs twice as much to transform."""

    temperature: int
    polarization: int

    def mask(self) -> np.ndarray:
        """The multipoles that T, E and B have, (3, ℓ)."""
        ell = np.arange(max(self) + 1)
        return (ell >= 2) & (ell <= np.array([[self.temperature], [self.polarization], [self.polarization]]))

    def split(self, alm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first row and the others, each at its own limit."""
        return resize_alm(alm[:1], self.temperature), resize_alm(alm[1:], self.polarization)

    def join(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate([resize_alm(part, max(self)) for part in parts])


class Isotropic:
    """Multiplies T, E and B alm, or T and E alone, by a (3, 3, ℓ) matrix."""

    def __init__(self, matrix: np.ndarray, lmax: int) -> None:
        self._diagonal = per_coefficient(np.einsum("iil->il", matrix), lmax)
        self._cross = per_coefficient(matrix[0, 1], lmax)

    def __call__(self, alm: np.ndarray) -> np.ndarray:
        result = alm * self._diagonal[: len(alm)]
        result[:2] += alm[1::-1] * self._cross
        return result


class Model:
    def __init__(self, observation: Observation) -> None:
        self.observation = observation
        self.spectra = spectra = observation.spectra
        noise = observation.instrument.deconvolved_noise(observation.lmax)
        useful = spectra.lensed[:2, : observation.lmax + 1] > _LOWEST_SIGNAL_TO_NOISE * noise[:2]
        self.fitted = BandLimits(*(int(np.flatnonzero(row).max(initial=32)) for row in useful))
        # Where the band limit cuts a signal that is still strong, much of what is seen came from above it.
        widened = (limit + (256 if limit == observation.lmax else 64) for limit in self.fitted)
        self.unlensed = BandLimits(*(min(limit, spectra.lmax) for limit in widened))
        self.lmax, self.unlensed_lmax = max(self.fitted), max(self.unlensed)
        self.phi_lmax = min(self.unlensed_lmax, _PHI_LMAX)
        self.data = filter_alm(resize_alm(observation.alm, self.lmax), 1 / observation.beam)
        self.noise = noise[:, : self.lmax + 1] + _MODEL_ERROR * spectra.lensed[:3, : self.lmax + 1]
        self.phi_power = spectra.potential[0, : self.phi_lmax + 1]

    @cached_property
    def plain_wiener(self) -> np.ndarray:
        """T, E and B filtered with no knowledge of φ, at the observation's band limit."""
        return wiener(self.observation)

    def signal(self, spectra: np.ndarray, limits: BandLimits) -> np.ndarray:
        """The (3, 3, ℓ) covariance of T and E. Primordial B is too faint to lens, so it counts as noise."""
        tt, ee, bb, te = spectra[:, : max(limits) + 1]
        kept = limits.mask()
        return covariance(tt, ee, 0 * bb, te) * kept[:, None] * kept

    @cached_property
    def unlensed_signal(self) -> np.ndarray:
        """The covariance of the unlensed fields that are fitted."""
        return self.signal(self.spectra.unlensed, self.unlensed)

    def used(self, estimator: str = "joint") -> np.ndarray:
        """Which fields and multipoles enter the fit, (3, ℓ)."""
        if estimator not in ESTIMATORS:
            raise InputError(f"unknown estimator {estimator!r}: choose from {', '.join(ESTIMATORS)}")
        used = self.fitted.mask() & np.array(ESTIMATORS[estimator], bool)[:, None]
        used[2, :B_LMIN] = False
        return used

    def inverse(self, spectra: np.ndarray, noise: np.ndarray, estimator: str = "joint") -> np.ndarray:
        """The inverse of signal plus noise over what is used, and zero elsewhere, as (3, 3, ℓ)."""
        total = covariance(*spectra[:, : self.lmax + 1]) + np.eye(3)[:, :, None] * noise
        return invert(total, self.used(estimator))

    def effective_noise(self, phi_lmax: int) -> np.ndarray:
        """Noise, plus the power that lensing brings from T, E and φ beyond the fit's band limits, and a floor."""
        spectra = self.spectra
        drawn = self.signal(spectra.unlensed, BandLimits(spectra.lmax, spectra.lmax))
        everything = scattered_power(drawn, spectra.potential[0], self.lmax)
        modelled = scattered_power(self.unlensed_signal, spectra.potential[0, : phi_lmax + 1], self.lmax)
        noise = self.noise + np.maximum(everything - modelled, 0)
        noise[:2] += _NOISE_FLOOR * spectra.lensed[:2, : self.lmax + 1]
        noise[2] += spectra.unlensed[2, : self.lmax + 1]
        return noise

    def without_floor(self, unlensed: np.ndarray) -> np.ndarray:
        """T and E at the observation's band limit, given back the amplitude that the floor took."""
        lmax = self.observation.lmax
        power = self.spectra.lensed[:2, : lmax + 1]
        total = power + self.observation.instrument.deconvolved_noise(lmax)[:2]
        return filter_alm(resize_alm(unlensed, lmax), 1 + _NOISE_FLOOR * safe_divide(power, total))

    @cached_property
    def grid(self) -> Grid:
        return gauss_grid(self.unlensed_lmax + 32)
