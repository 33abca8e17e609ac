"""Band-limited fields at arbitrary points, and the adjoint of that.

Spin 0 takes T alm (1, lm) to real values. A higher spin takes gradient and curl alm (2, lm), or the gradient
alone (1, lm), to complex values.
"""

from typing import Any

import ducc0
import numpy as np
from scipy.special import erf

from delensbench.sky.grids import as_components, highest_order
from delensbench.sky.harmonics import alm_index, alm_lmax, alm_size
from delensbench.sky.threads import thread_count

_OVERSAMPLING = {1e-5: 1.6, 1e-3: 1.25}  # by the accuracies on offer: near the least that reaches each


def _kernel_options(accuracy: float) -> dict[str, Any]:
    # Left free, ducc0 picks its kernel by the thread count, and the result would depend on it.
    sigma = _OVERSAMPLING[accuracy]
    return {"epsilon": accuracy, "sigma_min": sigma - 0.01, "sigma_max": sigma + 0.01, "nthreads": thread_count()}


def _mode(spin: int, gradient_only: bool) -> str:
    return "GRAD_ONLY" if spin and gradient_only else "STANDARD"


class SpherePoints:
    """Points (θ, ϕ) all over the sphere."""

    def __init__(self, positions: np.ndarray, accuracy: float) -> None:
        self._positions, self._accuracy = positions, accuracy

    def evaluate(self, alm: np.ndarray, spin: int) -> np.ndarray:
        values = np.empty(len(self._positions), np.complex64 if spin else np.float32)
        options = self._options(spin, alm_lmax(alm), len(alm) == 1)
        ducc0.sht.synthesis_general(alm=alm, map=as_components(values), **options)
        return values

    def adjoint(self, values: np.ndarray, spin: int, lmax: int, gradient_only: bool) -> np.ndarray:
        options = self._options(spin, lmax, gradient_only)
        return ducc0.sht.adjoint_synthesis_general(map=as_components(values), **options)

    def _options(self, spin: int, lmax: int, gradient_only: bool) -> dict[str, Any]:
        where = {"spin": spin, "lmax": lmax, "loc": self._positions, "mode": _mode(spin, gradient_only)}
        return where | _kernel_options(self._accuracy)


class BandPoints:
    """Points (θ, ϕ) within a band of colatitudes, at a cost that follows the band's area.

    A field is computed on evenly spaced rings that reach a little beyond the band, and faded out there. That
    makes it periodic in θ as it is in ϕ, so a non-uniform Fourier transform gives it at any point of the band.
    """

    def __init__(self, positions: np.ndarray, accuracy: float, lmax: int) -> None:
        north, south = positions[:, 0].min(), positions[:, 0].max()
        # A fade over `margin` radians raises the band limit by `extra`. This pair needs the fewest rings.
        product = 3 * np.log(10 / accuracy)
        extra = np.sqrt(2 * product * lmax / (south - north))
        half_turn = int(lmax + extra) + 1  # rings from pole to pole
        spacing, margin = np.pi / half_turn, product / extra
        first = int(np.floor((north - margin) / spacing))
        count = ducc0.fft.good_size(int((south + margin) / spacing) + 2 - first, False)
        theta = (first + np.arange(count) + 0.5) * spacing
        inside = np.minimum(theta - north, south - theta) / margin
        self._fade = (0.5 + 0.5 * erf(np.sqrt(product) * (inside + 0.5))).astype(np.float32)[:, None] / count

        # A ring beyond a pole is a ring before it, half a turn round.
        number = (first + np.arange(count)) % (2 * half_turn)
        self._is_beyond = number >= half_turn
        own = np.where(self._is_beyond, 2 * half_turn - 1 - number, number)
        self._theta = (np.arange(own.min(), own.max() + 1) + 0.5) * spacing
        self._ring = own - own.min()

        self._mmax = int(highest_order(lmax, np.sin(np.clip(np.pi / 2, north, south))))
        self._shape = count, 2 * self._mmax + 2
        self._plan = ducc0.nufft.plan(
            nu2u=False,
            coord=(positions - [theta[0], 0]).astype(np.float32),  # this moves a point by 0.001′ at most
            grid_shape=self._shape,
            periodicity=[count * spacing, 2 * np.pi],
            fft_order=True,
            **_kernel_options(accuracy),
        )

    def evaluate(self, alm: np.ndarray, spin: int) -> np.ndarray:
        options = self._options(spin, alm_lmax(alm), len(alm) == 1)
        legendre = ducc0.sht.alm2leg(alm=alm, **options)
        orders = legendre.shape[2]
        # Fourier coefficients in ϕ of the first component plus i times the second, for m of either sign.
        by_ring = np.zeros((len(self._theta), self._shape[1]), np.complex64)
        imaginary = 1j * legendre[1] if spin else np.complex64(0)
        by_ring[:, :orders] = legendre[0] + imaginary
        by_ring[:, :-orders:-1] = (legendre[0] - imaginary)[:, 1:].conj()
        grid = by_ring[self._ring]
        self._fade_and_turn(grid, spin)
        ducc0.fft.c2c(grid, axes=[0], forward=True, out=grid, nthreads=thread_count())
        values = self._plan.u2nu(grid=grid, forward=False)
        return values if spin else values.real.copy()

    def adjoint(self, values: np.ndarray, spin: int, lmax: int, gradient_only: bool) -> np.ndarray:
        grid = self._plan.nu2u(points=values.astype(np.complex64, copy=False), forward=True)
        ducc0.fft.c2c(grid, axes=[0], forward=False, out=grid, nthreads=thread_count())
        self._fade_and_turn(grid, spin)
        by_ring = np.zeros((len(self._theta), self._shape[1]), np.complex64)
        for ring, row in zip(self._ring, grid):
            by_ring[ring] += row
        options = self._options(spin, lmax, gradient_only)
        orders = len(options["mval"])
        positive, negative = by_ring[:, :orders], by_ring.take(-np.arange(orders), axis=1).conj()
        legendre = np.stack([(positive + negative) / 2, (positive - negative) / 2j] if spin else [positive])
        alm = np.zeros((2 if spin and not gradient_only else 1, alm_size(lmax)), np.complex64)
        return ducc0.sht.leg2alm(leg=legendre, alm=alm, **options)

    def _fade_and_turn(self, grid: np.ndarray, spin: int) -> None:
        grid *= self._fade
        grid[self._is_beyond, (spin + 1) % 2 :: 2] *= -1

    def _options(self, spin: int, lmax: int, gradient_only: bool) -> dict[str, Any]:
        m = np.arange(min(self._mmax, lmax) + 1, dtype=np.uint64)
        return {
            "spin": spin,
            "lmax": lmax,
            "theta": self._theta,
            "mval": m,
            "mstart": alm_index(lmax, 0, m),
            "mode": _mode(spin, gradient_only),
            "nthreads": thread_count(),
        }
