"""Grids of iso-latitude rings, and harmonic transforms on them."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ducc0
import numpy as np

from delensbench.sky.harmonics import alm_lmax, alm_size
from delensbench.sky.threads import thread_count


def highest_order(lmax: int, sine: float | np.ndarray) -> np.ndarray:
    """Harmonics vanish for m well above ℓ sin θ; the margin is libsharp's (Reinecke & Seljebotn 2013)."""
    return np.minimum(lmax * sine + max(100, 0.01 * lmax), lmax).astype(int)


@dataclass(frozen=True)
class Grid:
    rings: dict[str, np.ndarray]  # theta, phi0, nphi and ringstart, as ducc0 takes them
    weights: np.ndarray  # the solid angle of one pixel of each ring
    band_limit: int  # of the fields that it is meant for
    first_pixel: int | None = None  # for some rings of a larger grid, where they start in it

    @property
    def size(self) -> int:
        return int(self.rings["nphi"].sum())

    @property
    def is_whole(self) -> bool:
        return self.first_pixel is None

    def between(self, north: float, south: float) -> "Grid":
        """The rings of a whole grid from one colatitude to another. Near a pole, their transforms are quick."""
        kept = (self.rings["theta"] >= north) & (self.rings["theta"] <= south)
        if kept.all():
            return self
        rings = {name: values[kept] for name, values in self.rings.items()}
        first = rings["ringstart"][0]
        return Grid(rings | {"ringstart": rings["ringstart"] - first}, self.weights[kept], self.band_limit, int(first))

    def synthesize(
        self, alm: np.ndarray, spin: int, out: np.ndarray | None = None, weighted: bool = False
    ) -> np.ndarray:
        """Maps (1 or 2, pixel) from alm (1 or 2, lm). One alm with a spin is a pure gradient mode."""
        mode = "GRAD_ONLY" if spin and len(alm) == 1 else "STANDARD"
        return ducc0.sht.synthesis(alm=alm, map=out, spin=spin, mode=mode, **self._options(alm_lmax(alm), weighted))

    def sample(self, alm: np.ndarray, spin: int, weighted: bool = False) -> np.ndarray:
        """One map: real at spin 0, otherwise complex."""
        values = np.empty(self.size, np.complex64 if spin else np.float32)
        self.synthesize(alm, spin, as_components(values), weighted)
        return values

    def analyse(self, maps: np.ndarray, spin: int, lmax: int, gradient_only: bool = False) -> np.ndarray:
        """Alm (1 or 2, lm) by quadrature: the adjoint of weighted synthesis."""
        mode = "GRAD_ONLY" if gradient_only else "STANDARD"
        alm = np.zeros((1 if gradient_only else len(maps), alm_size(lmax)), np.result_type(maps, np.complex64))
        return ducc0.sht.adjoint_synthesis(map=maps, alm=alm, spin=spin, mode=mode, **self._options(lmax, True))

    def _options(self, lmax: int, weighted: bool) -> dict[str, Any]:
        return {
            **self.rings,
            "lmax": lmax,
            "mmax": int(highest_order(lmax, np.sin(self.rings["theta"]).max())),
            "ringfactor": self.weights if weighted else None,
            "theta_interpol": self.is_whole,
            "nthreads": thread_count(),
        }


@lru_cache(maxsize=8)
def gauss_grid(ring_count: int) -> Grid:
    """Gauss-Legendre rings, shortened towards the poles.

    It integrates a product of fields exactly if their band limits sum to less than 2·ring_count.
    """
    theta = ducc0.misc.GL_thetas(ring_count)
    highest_m = highest_order(ring_count, np.sin(theta))
    nphi = np.array([ducc0.fft.good_size(2 * int(m), True) for m in highest_m], np.uint64)
    rings = {"theta": theta, "phi0": np.zeros(ring_count), "nphi": nphi, "ringstart": np.cumsum(nphi) - nphi}
    return Grid(rings, ducc0.misc.GL_weights(ring_count, 1) / nphi, ring_count)


def as_components(values: np.ndarray) -> np.ndarray:
    """A (1 or 2, pixel) view of a float32 or complex64 map, as the transforms take it."""
    return values.view(np.float32).reshape(len(values), -1).T
