"""Where a survey looked, and how deeply. The full sky is the survey whose hits are all 1."""

from dataclasses import dataclass
from functools import cached_property

import ducc0
import numpy as np

from delensbench.sky.grids import Grid
from delensbench.sky.harmonics import alm_lmax, power_spectrum, safe_divide
from delensbench.sky.healpix import healpix_grid
from delensbench.sky.patches import PATCH_COUNT, alm_to_patches, as_images, patch_side
from delensbench.sky.rotations import Rotation, rotation_matrix
from delensbench.sky.threads import thread_count

_ROUNDING = 1e-9  # radians
_PATCH_SEARCH_NSIDE = 128


@dataclass(frozen=True, eq=False)
class Footprint:
    """Each array has one value for each of `cells`, and stands for a map that is zero elsewhere."""

    nside: int
    cells: np.ndarray  # the NESTED pixels within the survey's outline, holes included, in order
    hits: np.ndarray  # the noise's variance goes as 1 / hits; 0 in the holes
    window: np.ndarray  # the weight of each pixel in the scores; it has no holes
    taper: np.ndarray  # rises smoothly from 0 at the edge and in each hole, so that data have usable alm

    @cached_property
    def is_observed(self) -> np.ndarray:
        return self.hits > 0

    @cached_property
    def typical_hits(self) -> float:
        return float(self.hits[self.is_observed].mean(dtype=np.float64))

    @cached_property
    def tapered_fraction(self) -> float:
        """What the taper multiplies a spectrum by."""
        return self.sky_mean(self.taper**2)

    @cached_property
    def tapered_noise(self) -> float:
        """The mean of 1 / hits under the taper."""
        return self.sky_mean(safe_divide(self.taper**2, self.hits)) / self.tapered_fraction

    @cached_property
    def ring_numbers(self) -> np.ndarray:
        return ducc0.healpix.Healpix_Base(self.nside, "RING").nest2ring(self.cells, nthreads=thread_count())

    @cached_property
    def colatitudes(self) -> tuple[float, float]:
        """The most northern and southern."""
        ends = np.array([self.ring_numbers.min(), self.ring_numbers.max()])
        north, south = ducc0.healpix.Healpix_Base(self.nside, "RING").pix2ang(ends)[:, 0]
        return north - _ROUNDING, south + _ROUNDING

    @cached_property
    def grid(self) -> Grid:
        """The HEALPix rings that cross it."""
        return healpix_grid(self.nside).between(*self.colatitudes)

    @cached_property
    def _places(self) -> np.ndarray:
        return self.ring_numbers - (self.grid.first_pixel or 0)

    def on_rings(self, values: np.ndarray) -> np.ndarray:
        """Values (..., cell) as maps on `grid`."""
        maps = np.zeros((*values.shape[:-1], self.grid.size), np.float32)
        maps[..., self._places] = values
        return maps

    def as_maps(self, values: np.ndarray) -> np.ndarray:
        """Values (..., cell) as whole NESTED maps."""
        maps = np.zeros((*values.shape[:-1], 12 * self.nside**2), np.float32)
        maps[..., self.cells] = values
        return maps

    def synthesize(self, alm: np.ndarray, spin: int) -> np.ndarray:
        """Values (1 or 2, cell) of alm (1 or 2, lm)."""
        return self.grid.synthesize(alm, spin)[:, self._places]

    def analyse(self, values: np.ndarray, spin: int, lmax: int) -> np.ndarray:
        """The alm (1 or 2, lm) of values (1 or 2, cell), with zero elsewhere."""
        return self.grid.analyse(self.on_rings(values), spin, lmax)

    def synthesize_tqu(self, alm: np.ndarray) -> np.ndarray:
        return np.concatenate([self.synthesize(alm[:1], 0), self.synthesize(alm[1:], 2)])

    def analyse_tqu(self, tqu: np.ndarray, lmax: int) -> np.ndarray:
        return np.concatenate([self.analyse(tqu[:1], 0, lmax), self.analyse(tqu[1:], 2, lmax)])

    def tapered_alm(self, tqu: np.ndarray, lmax: int) -> np.ndarray:
        """T, E and B alm of T, Q and U (3, cell) times the taper, with no monopole or dipole."""
        alm = self.analyse_tqu(tqu * self.taper, lmax)
        alm[:, [0, 1, lmax + 1]] = 0
        return alm

    def sky_mean(self, values: np.ndarray) -> float:
        """The mean over the whole sphere."""
        return float(values.sum(dtype=np.float64) / (12 * self.nside**2))

    def window_moment(self, power: int) -> float:
        return self.sky_mean(self.window**power)

    def windowed(self, alm: np.ndarray) -> np.ndarray:
        """The alm (lm) of the window times a scalar map."""
        return self.analyse(self.window * self.synthesize(alm[None], 0), 0, alm_lmax(alm))[0]

    def windowed_vector(self, gradient: np.ndarray) -> np.ndarray:
        """The gradient and curl alm (2, lm) of the window times a vector field that has no curl."""
        return self.analyse(self.window * self.synthesize(gradient[None], 1), 1, alm_lmax(gradient))

    def tapered(self, alm: np.ndarray) -> np.ndarray:
        """The alm (lm) of the taper times a scalar map."""
        return self.analyse(self.taper * self.synthesize(alm[None], 0), 0, alm_lmax(alm))[0]

    def local_power(self, alm: np.ndarray) -> np.ndarray:
        """The spectrum that a scalar field (lm) has where it is observed."""
        return power_spectrum(self.tapered(alm)) / self.tapered_fraction

    def scored_patches(self, alm: np.ndarray, nside: int) -> np.ndarray:
        """The window times a scalar map, as the patches (patch, y, x) where it is above a half in most pixels."""
        size = patch_side(nside) ** 2
        counts = np.bincount(self.cells[self.window > 0.5] // size, minlength=PATCH_COUNT)
        maps = self.as_maps(self.window * self.synthesize(alm[None], 0)[0])
        return as_images(maps.reshape(PATCH_COUNT, size)[counts > size / 2])

    def touched_patches(self, rotation: Rotation) -> list[int]:
        """The patches of a rotated sky that hold any of the footprint."""
        # Coarser pixels stand for it, each with its neighbours, so none of it is missed.
        coarse = min(self.nside, _PATCH_SEARCH_NSIDE)
        base = ducc0.healpix.Healpix_Base(coarse, "NEST")
        pixels = np.flatnonzero(np.bincount(self.cells // (self.nside // coarse) ** 2))
        if rotation != (0, 0):
            pixels = np.union1d(pixels, base.neighbors(pixels))
        points = base.pix2vec(pixels[pixels >= 0]) @ rotation_matrix(rotation).T
        return np.unique(ducc0.healpix.Healpix_Base(4, "NEST").vec2pix(points)).tolist()


@dataclass(frozen=True)
class FullSky:
    """Answers as a `Footprint` would, if its hits and its window were 1 everywhere."""

    typical_hits = tapered_fraction = tapered_noise = 1.0

    def window_moment(self, power: int) -> float:
        return 1.0

    def windowed(self, alm: np.ndarray) -> np.ndarray:
        return alm

    def windowed_vector(self, gradient: np.ndarray) -> np.ndarray:
        return gradient[None]

    def tapered(self, alm: np.ndarray) -> np.ndarray:
        return alm

    def local_power(self, alm: np.ndarray) -> np.ndarray:
        return power_spectrum(alm)

    def scored_patches(self, alm: np.ndarray, nside: int) -> np.ndarray:
        return alm_to_patches(alm, nside)

    def touched_patches(self, rotation: Rotation) -> list[int]:
        return list(range(PATCH_COUNT))


FULL_SKY = FullSky()
Coverage = Footprint | FullSky
