"""The data model of the physics baselines: data = lensing(unlensed T and E) + noise, with the beam divided out."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.couplings import covariance, invert, scattered_power
from delensbench.sky.footprint import Footprint
from delensbench.sky.grids import Grid, gauss_grid
from delensbench.sky.harmonics import alm_lmax, filter_alm, per_coefficient, resize_alm
from delensbench.sky.observation import Observation, plain_wiener
from delensbench.sky.simulation import B_LMIN
from delensbench.sky.survey import smooth_step

SPINS = (0, 2)  # of the two parts of a sky: T, and the polarization
ESTIMATORS = {"joint": (1, 1, 1), "temperature": (1, 0, 0), "polarization": (0, 1, 1)}
_LOWEST_SIGNAL_TO_NOISE = 0.15  # in power; fainter multipoles add cost and no information
_PHI_LMAX = 2000
_MODEL_ERROR = 1e-4  # of the signal's power: single precision cannot fit the data more closely
NOISE_FLOOR = 0.02  # of the signal's power
_EDGE_FLOOR = 0.2  # more, at the band limit
_EDGE_SHARPNESS = 10  # that extra fades within a tenth of the limit
_MARGIN = 20  # how far the rings reach beyond a footprint, in radians times the band limit


class BandLimits(NamedTuple):
    """Polarization fades into the noise sooner than T, and costs twice as much to transform."""

    temperature: int
    polarization: int

    def of(self, spin: int) -> int:
        return self.polarization if spin else self.temperature

    def mask(self) -> np.ndarray:
        """The multipoles that T, E and B have, (3, ℓ)."""
        ell = np.arange(max(self) + 1)
        return (ell >= 2) & (ell <= np.array([[self.temperature], [self.polarization], [self.polarization]]))

    def without_b(self) -> np.ndarray:
        """`mask` for T and E alone."""
        return self.mask() & np.array([[True], [True], [False]])

    def split(self, alm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first row and the others, each at its own limit. They may be views of `alm`."""
        return at_limit(alm[:1], self.temperature), at_limit(alm[1:], self.polarization)

    def join(self, *parts: np.ndarray) -> np.ndarray:
        return np.concatenate([at_limit(part, max(self)) for part in parts])


def at_limit(alm: np.ndarray, lmax: int) -> np.ndarray:
    """`resize_alm`, without a copy where none is needed."""
    return alm if alm_lmax(alm) == lmax else resize_alm(alm, lmax)


class Isotropic:
    """Multiplies T, E and B alm, or T and E alone, by a (3, 3, ℓ) matrix that does not mix B with the others."""

    def __init__(self, matrix: np.ndarray, lmax: int) -> None:
        self._diagonal = per_coefficient(np.einsum("iil->il", matrix), lmax)
        self._cross = per_coefficient(matrix[[0, 1], [1, 0]], lmax)

    def __call__(self, alm: np.ndarray) -> np.ndarray:
        result = alm * self._diagonal[: len(alm)]
        result[:2] += alm[1::-1] * self._cross
        return result


class Model:
    def __init__(self, observation: Observation) -> None:
        self.observation = observation
        self.spectra = spectra = observation.spectra
        self.typical_hits = observation.footprint.typical_hits
        self.instrument_noise = observation.instrument.deconvolved_noise(observation.lmax) / self.typical_hits
        self.all_noise = noise = self.instrument_noise + observation.foregrounds  # up to the observation's lmax
        useful = spectra.lensed[:2, : observation.lmax + 1] > _LOWEST_SIGNAL_TO_NOISE * noise[:2]
        self.fitted = BandLimits(*(int(np.flatnonzero(row).max(initial=32)) for row in useful))
        # Where the band limit cuts a signal that is still strong, much of what is seen came from above it.
        widened = (limit + (256 if limit == observation.lmax else 64) for limit in self.fitted)
        self.unlensed = BandLimits(*(min(limit, spectra.lmax) for limit in widened))
        self.lmax, self.unlensed_lmax = max(self.fitted), max(self.unlensed)
        self.phi_lmax = min(self.unlensed_lmax, _PHI_LMAX)
        self.noise = noise[:, : self.lmax + 1] + _MODEL_ERROR * spectra.lensed[:3, : self.lmax + 1]
        self.phi_power = spectra.potential[0, : self.phi_lmax + 1]

    @cached_property
    def plain_wiener(self) -> np.ndarray:
        """T, E and B filtered with no knowledge of φ, at the observation's band limit."""
        return plain_wiener(self.observation)

    @property
    def deconvolved(self) -> np.ndarray:
        """The observed T, E and B without the beam, up to the fit's band limit."""
        return filter_alm(resize_alm(self.observation.alm, self.lmax), 1 / self.observation.beam)

    def signal(self, spectra: np.ndarray, limits: BandLimits) -> np.ndarray:
        """The (3, 3, ℓ) covariance of T and E. Primordial B is too faint to lens, so it counts as noise."""
        tt, ee, bb, te = spectra[:, : max(limits) + 1]
        kept = limits.mask()
        return covariance(tt, ee, 0 * bb, te) * kept[:, None] * kept

    @cached_property
    def unlensed_signal(self) -> np.ndarray:
        """The covariance of the unlensed fields that are fitted."""
        return self.signal(self.spectra.unlensed, self.unlensed)

    @cached_property
    def without_b(self) -> np.ndarray:
        """The unlensed spectra of the fields that are fitted."""
        return self.spectra.unlensed * np.array([[1], [1], [0], [1]])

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

    @cached_property
    def floor(self) -> np.ndarray:
        """Noise that the data do not have, (3, ℓ). It bounds the solver's condition number, and so its steps."""
        # Lensing moves the band limit from place to place, which no isotropic preconditioner follows.
        near_edge = np.exp(-((_EDGE_SHARPNESS * (1 - np.arange(self.lmax + 1) / np.array(self.fitted)[:, None])) ** 2))
        fraction = NOISE_FLOOR + _EDGE_FLOOR * near_edge
        return np.pad(fraction * self.spectra.lensed[:2, : self.lmax + 1], ((0, 1), (0, 0)))

    @cached_property
    def _all_scattered(self) -> np.ndarray:
        drawn = self.signal(self.spectra.unlensed, BandLimits(self.spectra.lmax, self.spectra.lmax))
        return scattered_power(drawn, self.spectra.potential[0], self.lmax)

    def effective_noise(self, known_phi: np.ndarray) -> np.ndarray:
        """All that a fit leaves unmodelled, (3, ℓ), if the φ that it is given has the spectrum `known_phi`."""
        whole_band = self.spectra.potential[0, : len(known_phi)]
        modelled = scattered_power(self.unlensed_signal, whole_band, self.lmax)
        # Within its band, an error in φ mostly moves T and E about, and so is not noise to them. It does make B.
        modelled[2] = scattered_power(self.unlensed_signal, known_phi, self.lmax)[2]
        noise = self.noise + self.floor + np.maximum(self._all_scattered - modelled, 0)
        noise[2] += self.spectra.unlensed[2, : self.lmax + 1]
        return noise

    @cached_property
    def grid(self) -> Grid:
        return self.covering(gauss_grid(self.unlensed_lmax + 32))

    def covering(self, grid: Grid) -> Grid:
        """The rings that the data depend on. The outermost fade, or their edge would ring into the footprint."""
        footprint = self.observation.footprint
        if not isinstance(footprint, Footprint):
            return grid
        (north, south), margin = footprint.colatitudes, _MARGIN / min(self.fitted)
        band = grid.between(north - 1.5 * margin, south + 1.5 * margin)
        if band.is_whole:
            return band
        beyond = np.maximum(north - band.rings["theta"], band.rings["theta"] - south)
        return replace(band, weights=band.weights * smooth_step(1.5 - beyond / margin))
