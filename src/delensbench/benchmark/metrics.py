"""The metrics of one sky. docs/metrics.md defines them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from delensbench.benchmark.b_metrics import score_delensing
from delensbench.benchmark.image_quality import WINDOW, ssim_and_psnr
from delensbench.benchmark.truth import SkyScores, Truth
from delensbench.sky.harmonics import (
    correlation,
    cross_spectrum,
    power_spectrum,
    safe_divide,
)
from delensbench.sky.observation import Prediction
from delensbench.sky.patches import patch_side

# Raise this with any change that moves a score. Entries of different versions are never ranked together.
EVALUATOR_VERSION = 2
GAMMA_LMAX = 2000
GAMMA_CAP = 1000.0
PHI_EDGES = (2, 40, 100, 200, 400, 700, 1000, 2000)
_SPECTRUM_BINS = 40
_CUT_SKY_LMIN = 30


def gamma(predicted: np.ndarray, true: np.ndarray) -> float:
    """Γ of two spectra."""
    predicted, true = predicted[2 : GAMMA_LMAX + 1], true[2 : GAMMA_LMAX + 1]
    terms = np.where(predicted > 0, np.abs(safe_divide(true, predicted) - 1), GAMMA_CAP)
    return float(np.minimum(terms, GAMMA_CAP).mean())


def unexplained_power(true: np.ndarray, cross: np.ndarray, auto: np.ndarray) -> np.ndarray:
    """C_ℓ^t (1 − ρ_ℓ²): the truth's power that the best filter of a map would leave."""
    return np.maximum(true - safe_divide(cross**2, auto), 0)


@dataclass(frozen=True, eq=False)
class _NoDelensing:
    """The T and E that R compares a prediction with, and the noise spectra to add to them."""

    alm: np.ndarray
    noise: np.ndarray
    lmin: int

    @classmethod
    def of(cls, truth: Truth) -> "_NoDelensing":
        if not truth.is_cut:
            return cls(truth.sky.observed_alm[:2], np.zeros((2, 1)), 2)
        # An ideal observation, so that filling holes and removing foregrounds do not pass for delensing.
        footprint, noise = truth.footprint, truth.instrument.deconvolved_noise(truth.lmax)[:2]
        alm = np.stack([footprint.windowed(field) for field in truth.sky.lensed_alm[:2]])
        return cls(alm, noise * footprint.window_moment(2), _CUT_SKY_LMIN)

    def residual(self, left: np.ndarray, true: np.ndarray) -> float:
        """R: the power that a prediction has `left`, over what the best mix of T and E leaves at each ℓ."""
        t, e = self.alm
        tt, ee = power_spectrum(self.alm) + self.noise
        te, with_t, with_e = cross_spectrum(t, e), cross_spectrum(true, t), cross_spectrum(true, e)
        # Take out what T explains, then what is explained by the part of E that is independent of T.
        e_from_t = safe_divide(te, tt)
        after_t = unexplained_power(power_spectrum(true), with_t, tt)
        after_both = unexplained_power(after_t, with_e - e_from_t * with_t, ee - e_from_t * te)
        ell = np.arange(len(left))
        modes = (2 * ell + 1) * (ell >= self.lmin)
        return float(modes @ left / (modes @ after_both))


def _bin_edges(lmax: int, count: int) -> np.ndarray:
    """Narrower at low ℓ, where primordial B is."""
    return np.unique(np.rint(np.linspace(2**0.5, (lmax + 1) ** 0.5, count + 1) ** 2).astype(int))


def bin_centres(lmax: int, count: int = _SPECTRUM_BINS) -> np.ndarray:
    edges = _bin_edges(lmax, count)
    return (edges[:-1] + edges[1:] - 1) / 2


def bin_spectrum(spectrum: np.ndarray, count: int = _SPECTRUM_BINS) -> np.ndarray:
    """The mean of D_ℓ = ℓ(ℓ+1)C_ℓ/2π in each bin."""
    ell = np.arange(len(spectrum))
    edges = _bin_edges(len(spectrum) - 1, count)
    return np.add.reduceat(spectrum * ell * (ell + 1) / (2 * np.pi), edges[:-1]) / np.diff(edges)


def scored_pairs(prediction: Prediction, truth: Truth) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The predicted and true alm of T, E and B, as far as they are predicted. On a cut sky, B is the lensing B."""
    pairs = {name: (prediction[name], true) for name, true in zip("TE", truth.sky.unlensed_alm) if name in prediction}
    wanted, other = ("template", "B") if truth.is_cut else ("B", "template")
    if wanted in prediction or other in prediction:
        # The observed B is the sum of the two, so each gives the other.
        predicted = prediction[wanted] if wanted in prediction else truth.deconvolved_b - prediction[other]
        pairs["B"] = predicted, truth.lensing_b if truth.is_cut else truth.sky.unlensed_alm[2]
    return pairs


def score_sky(prediction: Prediction, truth: Truth) -> SkyScores:
    scores, windowed = SkyScores(), truth.footprint.windowed
    no_delensing = _NoDelensing.of(truth)
    for name, pair in scored_pairs(prediction, truth).items():
        predicted, true = map(windowed, pair)
        c_true, c_predicted, c_cross = power_spectrum(true), power_spectrum(predicted), cross_spectrum(predicted, true)
        kinds = {"truth": c_true, "prediction": c_predicted, "error": c_true + c_predicted - 2 * c_cross}
        area = truth.footprint.window_moment(2)
        scores.spectra[name] = {kind: bin_spectrum(spectrum / area).tolist() for kind, spectrum in kinds.items()}
        if c_true.any():
            _score_patches(scores, name, pair, truth)
            scores.values["gamma", name] = gamma(c_predicted, c_true)
        else:
            reason = f"the true {name} is zero (r = 0)"
            scores.absent |= {(metric, name): reason for metric in ("ssim", "psnr", "gamma")}
        if name == "B":
            delensing = score_delensing(predicted, truth)
            scores.values |= delensing.values
            scores.absent |= delensing.absent
        else:
            left = unexplained_power(c_true, c_cross, c_predicted)
            scores.values["residual", name] = no_delensing.residual(left, true)
    if "phi" in prediction:
        _score_phi(scores, prediction["phi"], truth)
    return scores


def _score_patches(scores: SkyScores, name: str, pair: tuple[np.ndarray, np.ndarray], truth: Truth) -> None:
    predicted, true = (truth.footprint.scored_patches(alm, truth.nside) for alm in pair)
    if len(true) and patch_side(truth.nside) >= WINDOW:
        scores.values["ssim", name], scores.values["psnr", name] = ssim_and_psnr(predicted, true)
    else:
        reason = "the patches are smaller than the window" if len(true) else "no patch is mostly inside the footprint"
        scores.absent |= {(metric, name): reason for metric in ("ssim", "psnr")}


def _score_phi(scores: SkyScores, phi: np.ndarray, truth: Truth) -> None:
    rho = correlation(*map(truth.footprint.windowed, (phi, truth.sky.phi_alm)))
    modes = 2 * np.arange(len(rho)) + 1
    for low, high in pairwise(PHI_EDGES):
        if low < len(rho):
            value = np.average(rho[low:high], weights=modes[low:high])
            scores.values[f"correlation_{low}_{high}", "phi"] = float(value)
