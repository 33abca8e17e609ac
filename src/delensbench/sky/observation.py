"""What a method is given of a sky."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.footprint import FULL_SKY, Coverage, Footprint
from delensbench.sky.harmonics import alm_lmax, filter_alm, safe_divide
from delensbench.sky.healpix import alm_to_maps, alm_to_tqu
from delensbench.sky.instrument import Instrument
from delensbench.sky.rotations import ROTATIONS, Rotation
from delensbench.sky.spectra import Spectra

Prediction = dict[str, np.ndarray]  # some of T, E, B, template and phi, as complex64 alm at the observation's lmax


class ForegroundModel(Protocol):
    def spectra(self, lmax: int) -> np.ndarray:
        """TT, EE and BB (3, ℓ) in μK², without the beam."""


@dataclass(frozen=True, eq=False)
class Observation:
    """All that a method may know of a sky. `run` makes one for each, and passes it to the method.

    Maps are NESTED, in μK, and still have the beam and the noise in.

    Parameters
    ----------
    alm
        The observed T, E and B, (3, lm), in μK. On a cut sky, they are those of the data times a smooth taper.
    nside
        The resolution of the maps, which have 12·nside² pixels.
    instrument
        This sky's beam and noise levels.
    spectra
        The theory spectra of the fiducial cosmology, not of this sky's own. They may go beyond `lmax`.
    rotations
        The dataset's, each (lon, lat) in degrees.
    footprint
        The part of the sky that is observed.
    pixels
        On a cut sky, T, Q and U at the footprint's cells, (3, cell), in μK. `tqu` has them as whole maps.
    foreground_model
        What gives `foregrounds`: the fiducial model, or that fitted to a user's map.
    """

    alm: np.ndarray
    nside: int
    instrument: Instrument
    spectra: Spectra
    rotations: tuple[Rotation, ...] = ROTATIONS
    footprint: Coverage = FULL_SKY
    pixels: np.ndarray | None = None
    foreground_model: ForegroundModel | None = None

    @property
    def lmax(self) -> int:
        """The highest multipole of `alm`."""
        return alm_lmax(self.alm)

    @cached_property
    def maps(self) -> np.ndarray:
        """The T, E and B maps of `alm`, (3, pixel), in μK."""
        return alm_to_maps(self.alm, self.nside)

    @cached_property
    def tqu(self) -> np.ndarray:
        """T, Q and U in the COSMO convention, (3, pixel), in μK. They have no taper, and are 0 where unobserved."""
        if isinstance(self.footprint, Footprint) and self.pixels is not None:
            return self.footprint.as_maps(self.pixels)
        return alm_to_tqu(self.alm, self.nside)

    @cached_property
    def hits(self) -> np.ndarray:
        """A map (pixel,) that the noise's variance is divided by: 0 where unobserved, and all 1 on a full sky."""
        if isinstance(self.footprint, Footprint):
            return self.footprint.as_maps(self.footprint.hits)
        return np.ones(12 * self.nside**2, np.float32)

    @property
    def foregrounds(self) -> np.ndarray:
        """The foregrounds' model TT, EE and BB spectra without the beam, (3, lmax + 1), in μK². 0 if there are none."""
        return self.foreground_model.spectra(self.lmax) if self.foreground_model else np.zeros((3, self.lmax + 1))

    @property
    def beam(self) -> np.ndarray:
        """The factor b_ℓ by which the beam damps each multipole, (lmax + 1,)."""
        return self.instrument.beam(self.lmax)

    @property
    def noise(self) -> np.ndarray:
        """The noise spectra of T, E and B where hits = 1, (3, lmax + 1), in μK²."""
        return self.instrument.noise(self.lmax)

    def first_rotations(self, count: int) -> tuple[Rotation, ...]:
        """The rotations for an ensemble.

        Parameters
        ----------
        count
            From 1 to the number of `rotations`.

        Returns
        -------
        The first `count` of them, each (lon, lat) in degrees.
        """
        if not isinstance(count, int) or not 1 <= count <= len(self.rotations):
            raise InputError(f"rotations must be from 1 to {len(self.rotations)}, not {count!r}")
        return self.rotations[:count]


def plain_wiener(observation: Observation) -> np.ndarray:
    """Each field's isotropic Wiener filter, which counts the power that lensing adds as noise."""
    band = slice(observation.lmax + 1)
    spectra, beam = observation.spectra, observation.beam
    total = (spectra.lensed[:3, band] + observation.foregrounds) * beam**2 + observation.noise
    return filter_alm(observation.alm, safe_divide(spectra.unlensed[:3, band] * beam, total))
