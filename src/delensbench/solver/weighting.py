"""How the data are weighted over the sky before they are compared with the model.

On a cut sky both are multiplied by w, which falls with the depth and is 0 where nothing was observed, and then
analysed. The model is cut exactly as the data are, so the fit is consistent for any w.
"""

import numpy as np

from delensbench.sky.couplings import spread_by_mask
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import per_coefficient, power_spectrum, safe_divide
from delensbench.solver.model import SPINS, Model


class EvenWeighting:
    """The full sky: w = 1."""

    least_ratios = (0.0, 0.0)

    def __init__(self, model: Model) -> None:
        self.data = model.fitted.split(model.deconvolved)
        self.beam = np.ones(model.lmax + 1)  # what is left of it in `data`

    def apply(self, alm: np.ndarray, spin: int) -> np.ndarray:
        return alm

    def adjoint(self, alm: np.ndarray, spin: int) -> np.ndarray:
        return alm

    def felt(self, inverse_noise: np.ndarray) -> np.ndarray:
        return inverse_noise


class DepthWeighting:
    # The solver's gains in T and E end up falling no faster than this, however quickly the first few do: the holes
    # fill slowly, and those of T hold much power.
    least_ratios = (0.85, 0.5)

    def __init__(self, model: Model, footprint: Footprint, noise: np.ndarray) -> None:
        """`noise` (3, ℓ) is all that the fit does not model. Only the instrument's share of it follows the depth."""
        self._grid, self._limits = footprint.grid, model.fitted
        self.beam = model.observation.beam[: model.lmax + 1]
        self._beams = {spin: per_coefficient(self.beam, model.fitted.of(spin)) for spin in SPINS}

        signal = model.spectra.lensed[:3, : model.lmax + 1]
        information = model.used() * np.arange(model.lmax + 1) * safe_divide(signal, signal + noise) ** 2
        share_by_ell = safe_divide(model.instrument_noise[:, : model.lmax + 1], noise)
        t, e, b = safe_divide((information * share_by_ell).sum(axis=1), information.sum(axis=1))
        depth = footprint.hits / model.typical_hits
        variances = [(1 - share) * depth + share for share in (t, max(e, b))]  # each times the depth
        weights = (footprint.on_rings(np.sqrt(safe_divide(depth, variance))) for variance in variances)
        self._weights = dict(zip(SPINS, weights))

        assert model.observation.pixels is not None
        tqu = footprint.on_rings(model.observation.pixels)
        self.data = self._analyse(tqu[:1], 0), self._analyse(tqu[1:], 2)

    def apply(self, alm: np.ndarray, spin: int) -> np.ndarray:
        """T, or E and B, smoothed and weighted as `data` are."""
        return self._analyse(self._grid.synthesize(alm * self._beams[spin], spin), spin)

    def adjoint(self, alm: np.ndarray, spin: int) -> np.ndarray:
        return self._analyse(self._grid.synthesize(alm, spin), spin) * self._beams[spin]

    def felt(self, inverse_noise: np.ndarray) -> np.ndarray:
        """The weight (3, ℓ) that T and E really get. Edges move large scales to small, where they count for more."""
        felt, beam = inverse_noise.copy(), self.beam
        for field, own in enumerate((inverse_noise[0], inverse_noise[1:].mean(axis=0))):
            weight = self._weights[SPINS[field]]
            mask_power = power_spectrum(self._grid.analyse(weight[None], 0, len(beam) - 1)[0])
            felt[field] += np.maximum(spread_by_mask(own / beam**2, mask_power) * beam**2 - own, 0) * own.any()
        return felt

    def _analyse(self, maps: np.ndarray, spin: int) -> np.ndarray:
        return self._grid.analyse(maps * self._weights[spin], spin, self._limits.of(spin))


Weighting = EvenWeighting | DepthWeighting


def make_weighting(model: Model, noise: np.ndarray) -> Weighting:
    footprint = model.observation.footprint
    return DepthWeighting(model, footprint, noise) if isinstance(footprint, Footprint) else EvenWeighting(model)
