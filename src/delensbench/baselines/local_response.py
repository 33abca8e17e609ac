"""Operators on φ that are isotropic on the full sky, and follow the depth on a cut one.

A quadratic estimate has the mean R φ + the mean field. Most of R measures the shear, a local quantity, so on a
cut sky R is the isotropic response with the shear weighted by each pixel's strength.

The mean field is what the estimate gives with no lensing. A uniform convergence would carry modes across the
survey's edge and down its gradients of depth, so the mean field has the shape ∇²(strength). Its size goes with
the sky's own power. So that one mode of φ is given up, and no simulations are needed.
"""

import numpy as np

from delensbench.errors import MethodError
from delensbench.sky.couplings import response
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import alm_lmax, filter_alm, inner_product, safe_divide
from delensbench.sky.lensing import deflection_alm
from delensbench.solver.model import Model

_TOLERANCE = 1e-4
_MAX_STEPS = 500
_DEPTHS = (0.03, 0.25, 1, 3)  # over the typical one; the response is interpolated between them
_TYPICAL_L = 50


class EvenResponse:
    sky_fraction = 1.0

    def apply(self, response: np.ndarray, phi: np.ndarray) -> np.ndarray:
        return filter_alm(phi, response)

    def without_mean_field(self, gradient: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return gradient

    def wiener(self, gradient: np.ndarray, response: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return filter_alm(gradient, prior / (1 + prior * response))


class DepthResponse:
    def __init__(self, footprint: Footprint, strength: np.ndarray, lmax: int) -> None:
        """`strength` is each cell's response over the isotropic one."""
        self._grid, self._strength = footprint.grid, footprint.on_rings(strength)
        self._mean_field = deflection_alm(deflection_alm(self._grid.analyse(self._strength[None], 0, lmax)[0]))
        self.sky_fraction = footprint.sky_mean(strength)

    def apply(self, response: np.ndarray, phi: np.ndarray) -> np.ndarray:
        root = np.sqrt(np.maximum(response, 0))
        shear = self._grid.synthesize(filter_alm(phi, root)[None], 2)
        return filter_alm(self._grid.analyse(self._strength * shear, 2, alm_lmax(phi), gradient_only=True)[0], root)

    def without_mean_field(self, gradient: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Less the mean field that fits it best, with each L weighted by `variance`."""
        weighted = filter_alm(self._mean_field, variance)
        size = safe_divide(inner_product(weighted, gradient), np.array(inner_product(weighted, self._mean_field)))
        return gradient - np.float32(size) * self._mean_field

    def wiener(self, gradient: np.ndarray, response: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """Solve (1/prior + R) φ = gradient − mean field, by conjugate gradients."""
        variance = prior / (1 + prior * response)
        phi, direction, residual = 0 * gradient, 0 * gradient, gradient
        sizes = [np.inf]
        for _ in range(_MAX_STEPS):
            residual = self.without_mean_field(residual, variance)
            preconditioned = filter_alm(residual, variance)
            sizes.append(inner_product(residual, preconditioned))
            if sizes[-1] <= _TOLERANCE * sizes[1]:
                return phi
            direction = preconditioned + np.float32(sizes[-1] / sizes[-2]) * direction
            moved = filter_alm(direction, safe_divide(1.0, prior)) + self.apply(response, direction)
            length = np.float32(sizes[-1] / inner_product(direction, moved))
            phi += length * direction
            residual = residual - length * moved
        raise MethodError(f"the Wiener filter of φ did not converge in {_MAX_STEPS} steps")


Response = EvenResponse | DepthResponse


def make_response(model: Model, estimator: str = "joint") -> Response:
    footprint = model.observation.footprint
    if not isinstance(footprint, Footprint):
        return EvenResponse()
    signal = model.signal(model.spectra.lensed, model.fitted)
    responses = []
    for depth in _DEPTHS:
        noise = model.noise + (1 / depth - 1) * model.instrument_noise[:, : model.lmax + 1]
        responses.append(response(model.inverse(model.spectra.lensed, noise, estimator), signal, _TYPICAL_L)[-1])
    relative = safe_divide(np.array(responses), responses[_DEPTHS.index(1)])
    strength = np.interp(footprint.hits / model.typical_hits, [0, *_DEPTHS], [0, *relative])
    return DepthResponse(footprint, strength, model.phi_lmax)
