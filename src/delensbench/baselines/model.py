"""The data model of the physics baselines: data = lensing(unlensed T and E) + noise, with the beam divided out."""

from functools import cached_property

import numpy as np

from delensbench.benchmark.method import Observation
from delensbench.errors import InputError
from delensbench.sky.couplings import covariance, invert, scattered_power
from delensbench.sky.grids import Grid, gauss_grid
from delensbench.sky.harmonics import filter_alm, per_coefficient, resize_alm
from delensbench.sky.lensing import Lensing

# B below this is what the benchmark scores. Fitting φ to it would remove primordial B with the lensing.
B_LMIN = 200
ESTIMATORS = {"joint": (1, 1, 1), "temperature": (1, 0, 0), "polarization": (0, 1, 1)}
_LOWEST_SIGNAL_TO_NOISE = 0.15  # in power; fainter multipoles add cost and no information
_PHI_LMAX = 2000
_MODEL_ERROR = 1e-4  # of the signal's power: single precision cannot fit the data more closely
# Of the signal's power, in the Wiener solver. It takes the steps from dozens to four, and costs 2% of R_T.
NOISE_FLOOR = 0.02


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
        self.lmax = max(32, int(np.flatnonzero(useful.any(axis=0)).max(initial=0)))
        # Where the band limit cuts a signal that is still strong, much of what is seen came from above it.
        margin = 256 if self.lmax == observation.lmax else 64
        self.unlensed_lmax = min(self.lmax + margin, spectra.lmax)
        self.phi_lmax = min(self.unlensed_lmax, _PHI_LMAX)
        self.data = filter_alm(resize_alm(observation.alm, self.lmax), 1 / observation.beam)
        self.noise = noise[:, : self.lmax + 1] + _MODEL_ERROR * spectra.lensed[:3, : self.lmax + 1]
        self.phi_power = spectra.potential[0, : self.phi_lmax + 1]

    def signal(self, spectra: np.ndarray, lmax: int) -> np.ndarray:
        """The (3, 3, ℓ) covariance of T and E. Primordial B is too faint to lens, so it counts as noise."""
        tt, ee, bb, te = spectra[:, : lmax + 1]
        return covariance(tt, ee, 0 * bb, te)

    def used(self, estimator: str = "joint") -> np.ndarray:
        """Which fields and multipoles enter the fit, (3, ℓ)."""
        if estimator not in ESTIMATORS:
            raise InputError(f"unknown estimator {estimator!r}: choose from {', '.join(ESTIMATORS)}")
        above = np.arange(self.lmax + 1) >= np.array([[2], [2], [B_LMIN]])
        return above & np.array(ESTIMATORS[estimator], bool)[:, None]

    def inverse(self, spectra: np.ndarray, noise: np.ndarray, estimator: str = "joint") -> np.ndarray:
        """The inverse of signal plus noise over what is used, and zero elsewhere, as (3, 3, ℓ)."""
        total = covariance(*spectra[:, : self.lmax + 1]) + np.eye(3)[:, :, None] * noise
        return invert(total, self.used(estimator))

    def effective_noise(self, phi_lmax: int) -> np.ndarray:
        """Noise, plus the power that lensing brings from T, E and φ beyond the fit's band limits, and a floor."""
        spectra = self.spectra
        everything = scattered_power(self.signal(spectra.unlensed, spectra.lmax), spectra.potential[0], self.lmax)
        signal = self.signal(spectra.unlensed, self.unlensed_lmax)
        modelled = scattered_power(signal, spectra.potential[0, : phi_lmax + 1], self.lmax)
        noise = self.noise + np.maximum(everything - modelled, 0)
        noise[:2] += NOISE_FLOOR * spectra.lensed[:2, : self.lmax + 1]
        noise[2] += spectra.unlensed[2, : self.lmax + 1]
        return noise

    @cached_property
    def grid(self) -> Grid:
        return gauss_grid(self.unlensed_lmax + 32)

    def lensing(self, phi: np.ndarray) -> Lensing:
        return Lensing(phi, self.grid, accuracy=1e-4)
