"""What cleaning leaves of Galactic dust and of faint sources, at one frequency. Neither is Gaussian."""

from dataclasses import dataclass

import numpy as np

from delensbench.sky.grids import Grid
from delensbench.sky.harmonics import filter_alm, map_variance, white_alm
from delensbench.sky.random import normals, uniforms

_DUST_PIVOT, _DUST_SLOPE = 80, -0.2
_DUST_RATIOS = np.array([100, 2, 1])  # of TT, EE and BB to BB
_CLUMPING = 0.5  # the rms of the logarithm of the field that multiplies the dust
_CLUMP_MULTIPOLES = 6, 32
_SOURCE_PIVOT = 3000
_POLARIZED_FRACTION = 0.026
_SOURCES_PER_STERADIAN = 7e4
_FLUX_RANGE, _FLUX_SLOPE = 10, -2.5  # dN/dS goes as S^slope, from the faintest S to this many times it


@dataclass(frozen=True)
class Foregrounds:
    dust: float  # D_ℓ of BB at ℓ = 80, in μK²
    sources: float  # D_ℓ of TT at ℓ = 3000, in μK²

    def dust_spectra(self, lmax: int) -> np.ndarray:
        ell = np.arange(2, lmax + 1)
        bb = self.dust * (ell / _DUST_PIVOT) ** _DUST_SLOPE * 2 * np.pi / (ell * (ell + 1))
        return np.outer(_DUST_RATIOS, np.append([0, 0], bb))

    @property
    def source_power(self) -> float:
        """C_ℓ of TT, the same at every ℓ."""
        return self.sources * 2 * np.pi / (_SOURCE_PIVOT * (_SOURCE_PIVOT + 1))

    def spectra(self, lmax: int) -> np.ndarray:
        """TT, EE and BB (3, ℓ) of both, in μK² and without the beam."""
        sources = self.source_power * np.array([1, _POLARIZED_FRACTION**2 / 2, _POLARIZED_FRACTION**2 / 2])
        return self.dust_spectra(lmax) + np.outer(sources, np.arange(lmax + 1) >= 2)

    def draw(self, grid: Grid, lmax: int, rng: np.random.Generator) -> np.ndarray:
        """T, E and B alm (3, lm) of foregrounds that cover these HEALPix rings."""
        tqu = self._draw_dust(grid, lmax, rng)
        self._add_sources(tqu, grid.weights[0], rng)
        return np.concatenate([grid.analyse(tqu[:1], 0, lmax), grid.analyse(tqu[1:], 2, lmax)])

    def _draw_dust(self, grid: Grid, lmax: int, rng: np.random.Generator) -> np.ndarray:
        gaussian = filter_alm(white_alm(rng, 3, lmax), np.sqrt(self.dust_spectra(lmax)))
        tqu = np.concatenate([grid.synthesize(gaussian[:1], 0), grid.synthesize(gaussian[1:], 2)])
        lowest, highest = _CLUMP_MULTIPOLES
        ell = np.arange(highest + 1)
        shape = (ell >= lowest) / np.maximum(ell, 1) ** 2
        clumps = filter_alm(white_alm(rng, 1, highest), _CLUMPING * np.sqrt(shape / map_variance(shape)))
        return tqu * np.exp(grid.synthesize(clumps, 0) - _CLUMPING**2)  # its mean square is 1

    def _add_sources(self, tqu: np.ndarray, pixel_area: float, rng: np.random.Generator) -> None:
        """Each is a point at the centre of a pixel."""
        pixels = tqu.shape[1]
        expected = _SOURCES_PER_STERADIAN * pixels * pixel_area
        count = round(expected + np.sqrt(expected) * float(normals(rng, 1)[0]))  # Poisson, for so many
        place, rank, angle = uniforms(rng, 3 * count).reshape(3, count)
        first, third = _FLUX_SLOPE + 1, _FLUX_SLOPE + 3
        flux = (1 + rank * (_FLUX_RANGE**first - 1)) ** (1 / first)
        mean_square = (_FLUX_RANGE**third - 1) / third / ((_FLUX_RANGE**first - 1) / first)
        t = flux * np.sqrt(self.source_power / (_SOURCES_PER_STERADIAN * mean_square)) / pixel_area
        polarized = _POLARIZED_FRACTION * t * np.exp(2j * np.pi * angle)
        for values, added in zip(tqu, (t, polarized.real, polarized.imag)):
            np.add.at(values, (place * pixels).astype(int), added.astype(np.float32))
