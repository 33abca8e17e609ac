"""How the data are weighted over the sky before they are compared with the model.

On a cut sky both are multiplied by w, which falls with the depth and is 0 where nothing was observed, and then
analysed. The model is cut exactly as the data are, so the fit is consistent for any w.
"""

import numpy as np

from delensbench.sky.couplings import spread_by_mask
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import filter_alm, per_coefficient, power_spectrum, resize_alm, safe_divide
from delensbench.solver.model import Model


class EvenWeighting:
    """The full sky: w = 1."""

    def __init__(self, model: Model) -> None:
        self.data = filter_alm(resize_alm(model.observation.alm, model.lmax), 1 / model.observation.beam)

    def apply(self, alm: np.ndarray) -> np.ndarray:
        return alm

    def adjoint(self, alm: np.ndarray) -> np.ndarray:
        return alm

    def felt(self, inverse_noise: np.ndarray) -> np.ndarray:
        return inverse_noise


class DepthWeighting:
    def __init__(self, model: Model, footprint: Footprint, noise: np.ndarray) -> None:
        """`noise` (3, ℓ) is all that the fit does not model. Only the instrument's share of it follows the depth."""
        self._grid, self._limits = footprint.grid, model.fitted
        self._beam_by_ell = model.observation.beam[: model.lmax + 1]
        self._beam = per_coefficient(self._beam_by_ell, model.lmax)

        signal = model.spectra.lensed[:3, : model.lmax + 1]
        information = model.used() * np.arange(model.lmax + 1) * safe_divide(signal, signal + noise) ** 2
        share_by_ell = safe_divide(model.instrument_noise[:, : model.lmax + 1], noise)
        t, e, b = safe_divide((information * share_by_ell).sum(axis=1), information.sum(axis=1))
        depth = footprint.hits / model.typical_hits
        variances = [(1 - share) * depth + share for share in (t, max(e, b))]  # each times the depth
        self._weights = [footprint.on_rings(np.sqrt(safe_divide(depth, variance))) for variance in variances]

        assert model.observation.pixels is not None
        tqu = footprint.on_rings(model.observation.pixels)
        self.data = self._analyse(tqu[:1], tqu[1:]) / self._beam

    def apply(self, alm: np.ndarray) -> np.ndarray:
        """T, E and B (3, lm) without the beam, weighted as `data` are."""
        return self._weigh(alm * self._beam) / self._beam

    def adjoint(self, alm: np.ndarray) -> np.ndarray:
        return self._weigh(alm / self._beam) * self._beam

    def felt(self, inverse_noise: np.ndarray) -> np.ndarray:
        """The weight (3, ℓ) that T and E really get. Edges move large scales to small, where they count for more."""
        felt, beam = inverse_noise.copy(), self._beam_by_ell
        for field, (weight, own) in enumerate(zip(self._weights, (inverse_noise[0], inverse_noise[1:].mean(axis=0)))):
            mask_power = power_spectrum(self._grid.analyse(weight[None], 0, len(beam) - 1)[0])
            felt[field] += np.maximum(spread_by_mask(own / beam**2, mask_power) * beam**2 - own, 0) * own.any()
        return felt

    def _weigh(self, alm: np.ndarray) -> np.ndarray:
        t, polarization = self._limits.split(alm)
        return self._analyse(self._grid.synthesize(t, 0), self._grid.synthesize(polarization, 2))

    def _analyse(self, t: np.ndarray, qu: np.ndarray) -> np.ndarray:
        limits, analyse = self._limits, self._grid.analyse
        t_weight, p_weight = self._weights
        return limits.join(analyse(t * t_weight, 0, limits.temperature), analyse(qu * p_weight, 2, limits.polarization))


def make_weighting(model: Model, noise: np.ndarray) -> EvenWeighting | DepthWeighting:
    footprint = model.observation.footprint
    return DepthWeighting(model, footprint, noise) if isinstance(footprint, Footprint) else EvenWeighting(model)
