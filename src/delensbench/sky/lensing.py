"""The curved-sky lensing operator and its adjoint, shared by the generator and the baselines."""

import ducc0
import numpy as np

from delensbench.sky.footprint import Coverage
from delensbench.sky.grids import Grid, as_components
from delensbench.sky.harmonics import alm_lmax, filter_alm, safe_divide
from delensbench.sky.interpolation import BandPoints, SpherePoints
from delensbench.sky.threads import thread_map

_RINGS_AT_ONCE = 16


def deflection_alm(phi: np.ndarray) -> np.ndarray:
    """The gradient-mode coefficients √(L(L+1))·φ of the deflection field."""
    ell = np.arange(alm_lmax(phi) + 1)
    return filter_alm(phi, np.sqrt(ell * (ell + 1)))


def phi_to_kappa(lmax: int) -> np.ndarray:
    """The filter that makes the convergence κ = −∇²φ / 2."""
    ell = np.arange(lmax + 1.0)
    return ell * (ell + 1) / 2


def local_phi_power(phi: np.ndarray, footprint: Coverage) -> np.ndarray:
    """φ's spectrum where the sky is observed. It is taken of κ, since a taper would spread φ's own lowest L."""
    to_kappa = phi_to_kappa(alm_lmax(phi))
    return safe_divide(footprint.local_power(filter_alm(phi, to_kappa)), to_kappa**2)


def area_ratio(phi: np.ndarray, grid: Grid) -> np.ndarray:
    """The unlensed area that each pixel shows, over its own: (1 − κ)² − |γ|²."""
    ell = np.arange(alm_lmax(phi) + 1.0)
    convergence = grid.sample(filter_alm(phi, phi_to_kappa(alm_lmax(phi)))[None], 0)
    shear = grid.sample(filter_alm(phi, np.sqrt(np.abs((ell - 1) * ell * (ell + 1) * (ell + 2))) / 2)[None], 2)
    return (1 - convergence) ** 2 - np.abs(shear) ** 2


def _deflect(grid: Grid, deflection: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The deflected (θ, ϕ) of each pixel, and the angle by which the polarization basis turns."""
    positions = np.empty((grid.size, 2))
    basis_rotation = np.empty(grid.size, np.float32)

    # Positions need double precision; a few rings at a time, the wide copies stay small.
    def deflect_rings(first: int) -> None:
        rings = {name: values[first : first + _RINGS_AT_ONCE] for name, values in grid.rings.items()}
        start = rings["ringstart"][0]
        pixels = slice(start, start + rings["nphi"].sum())
        rings["ringstart"] = rings["ringstart"] - start
        wide = deflection[:, pixels].astype(np.float64).T
        angles = ducc0.misc.get_deflected_angles(**rings, deflect=wide, calc_rotation=True)
        positions[pixels, 0], positions[pixels, 1], basis_rotation[pixels] = angles.T

    thread_map(deflect_rings, range(0, len(grid.weights), _RINGS_AT_ONCE))
    return positions, basis_rotation


class Lensing:
    """Evaluates fields at the points to which φ deflects a grid, then analyses them on that grid.

    Spin 0 acts on T alm (1, lm); spin 2 on E and B alm (2, lm), or on E alone (1, lm).
    """

    def __init__(self, phi: np.ndarray, grid: Grid, accuracy: float = 1e-5) -> None:
        """A grid of only some rings takes fields with a band limit below that of its whole grid."""
        self.grid = grid
        positions, self._basis_rotation = _deflect(grid, grid.synthesize(deflection_alm(phi)[None], 1))
        self._points = (
            SpherePoints(positions, accuracy) if grid.is_whole else BandPoints(positions, accuracy, grid.band_limit)
        )

    def sample(self, alm: np.ndarray, spin: int) -> np.ndarray:
        """The deflected field on the grid: real at spin 0, otherwise complex and in the grid's basis."""
        values = self._points.evaluate(alm, spin)
        if spin:
            ducc0.misc.lensing_rotate(values, self._basis_rotation, spin)  # threaded, its rounding varies
        return values

    def forward(self, alm: np.ndarray, spin: int, lmax: int) -> np.ndarray:
        """The lensed alm up to `lmax`."""
        return self.grid.analyse(as_components(self.sample(alm, spin)), spin, lmax)

    def apply(self, alm: np.ndarray, lmax: int) -> np.ndarray:
        """Lensed T, E and B of T, E and B, or of T and E alone."""
        return np.concatenate([self.forward(alm[:1], 0, lmax), self.forward(alm[1:], 2, lmax)])

    def adjoint(
        self, alm: np.ndarray, spin: int, lmax: int, gradient_only: bool = False, weight: np.ndarray | None = None
    ) -> np.ndarray:
        """The adjoint of `forward` from band limit `lmax`, for E alone if `gradient_only`. `weight` is by pixel."""
        values = self.grid.sample(alm, spin, weighted=True)
        if weight is not None:
            values *= weight
        if spin:
            ducc0.misc.lensing_rotate(values, self._basis_rotation, -spin)
        return self._points.adjoint(values, spin, lmax, gradient_only)
