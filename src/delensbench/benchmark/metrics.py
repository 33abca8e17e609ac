"""The metrics of one sky. docs/metrics.md defines them."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from delensbench.benchmark.image_quality import WINDOW, ssim_and_psnr
from delensbench.benchmark.method import Prediction
from delensbench.sky.harmonics import (
    FIELDS,
    alm_lmax,
    correlation,
    cross_spectrum,
    filter_alm,
    power_spectrum,
    resize_alm,
    safe_divide,
)
from delensbench.sky.instrument import Instrument
from delensbench.sky.patches import alm_to_patches, patch_side
from delensbench.sky.simulation import Sky
from delensbench.sky.spectra import Spectra

# Raise this with any change that moves a score. Entries of different versions are never ranked together.
EVALUATOR_VERSION = 2
GAMMA_LMAX = 2000
GAMMA_CAP = 1000.0
A_LENS_EDGES = (30, 60, 100, 150, 200)
PHI_EDGES = (2, 40, 100, 200, 400, 700, 1000, 2000)
_SPECTRUM_BINS = 40

Key = tuple[str, str]  # metric, field


@dataclass(frozen=True, eq=False)
class Truth:
    sky: Sky
    nside: int
    instrument: Instrument
    spectra: Spectra  # this sky's
    fiducial: Spectra
    fiducial_r: float


@dataclass
class SkyScores:
    values: dict[Key, float] = field(default_factory=dict)
    absent: dict[Key, str] = field(default_factory=dict)  # why each undefined metric is so
    spectra: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # binned D_ℓ by field and kind


def gamma(predicted: np.ndarray, true: np.ndarray) -> float:
    """Γ of two spectra."""
    predicted, true = predicted[2 : GAMMA_LMAX + 1], true[2 : GAMMA_LMAX + 1]
    terms = np.where(predicted > 0, np.abs(safe_divide(true, predicted) - 1), GAMMA_CAP)
    return float(np.minimum(terms, GAMMA_CAP).mean())


def unexplained_power(true: np.ndarray, cross: np.ndarray, auto: np.ndarray) -> float:
    """Σ(2ℓ+1) C_ℓ^t (1 − ρ_ℓ²): the truth's power that the best filter of a map would leave."""
    left = np.maximum(true - safe_divide(cross**2, auto), 0)
    return float((left * (2 * np.arange(len(true)) + 1))[2:].sum())


def left_by_best_filter(true: np.ndarray, observed: np.ndarray) -> float:
    """`unexplained_power` of the best mix, at each ℓ, of the observed T and E (2, lm)."""
    t, e = observed
    tt, te, ee = power_spectrum(t), cross_spectrum(t, e), power_spectrum(e)
    with_t, with_e = cross_spectrum(true, t), cross_spectrum(true, e)
    # Take out what T explains, then what is explained by the part of E that is independent of T.
    e_from_t = safe_divide(te, tt)
    after_t = power_spectrum(true) - safe_divide(with_t**2, tt)
    return unexplained_power(after_t, with_e - e_from_t * with_t, ee - e_from_t * te)


def a_lens(rho_predicted: np.ndarray, rho_observed: np.ndarray, weights: np.ndarray) -> float | None:
    """From correlations with primordial B plus noise, over one band. None if there was nothing to remove."""
    predicted, observed = (np.average(rho, weights=weights) for rho in (rho_predicted, rho_observed))
    if not 0 < observed < 1:
        return None
    return max(0.0, float((predicted**-2 - 1) / (observed**-2 - 1))) if predicted > 0 else np.inf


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


def score_sky(prediction: Prediction, truth: Truth) -> SkyScores:
    scores = SkyScores()
    for name in FIELDS:
        if name in prediction:
            _score_field(scores, name, prediction[name], truth)
    if "B" in prediction:
        delensing = score_delensing(prediction["B"], truth)
        scores.values |= delensing.values
        scores.absent |= delensing.absent
    if "phi" in prediction:
        rho = correlation(prediction["phi"], truth.sky.phi_alm)
        modes = 2 * np.arange(len(rho)) + 1
        for low, high in pairwise(PHI_EDGES):
            if low < len(rho):
                value = np.average(rho[low:high], weights=modes[low:high])
                scores.values[f"correlation_{low}_{high}", "phi"] = float(value)
    return scores


def _score_field(scores: SkyScores, name: str, predicted: np.ndarray, truth: Truth) -> None:
    index = FIELDS.index(name)
    true = truth.sky.unlensed_alm[index]
    c_true, c_predicted, c_cross = (
        power_spectrum(true),
        power_spectrum(predicted),
        cross_spectrum(predicted, true),
    )
    kinds = {"truth": c_true, "prediction": c_predicted, "error": c_true + c_predicted - 2 * c_cross}
    scores.spectra[name] = {kind: bin_spectrum(spectrum).tolist() for kind, spectrum in kinds.items()}
    if not c_true.any():
        scores.absent |= {(metric, name): f"the true {name} is zero (r = 0)" for metric in ("ssim", "psnr", "gamma")}
        return
    if patch_side(truth.nside) < WINDOW:
        scores.absent |= {(metric, name): "the patches are smaller than the window" for metric in ("ssim", "psnr")}
    else:
        patches = (alm_to_patches(alm, truth.nside) for alm in (predicted, true))
        scores.values["ssim", name], scores.values["psnr", name] = ssim_and_psnr(*patches)
    scores.values["gamma", name] = gamma(c_predicted, c_true)
    if name != "B":
        before = left_by_best_filter(true, truth.sky.observed_alm[:2])
        scores.values["residual", name] = unexplained_power(c_true, c_cross, c_predicted) / before


def score_delensing(predicted: np.ndarray, truth: Truth) -> SkyScores:
    """A_lens, whole and in bands, and σ(r), of B alm."""
    sky, scores = truth.sky, SkyScores()
    lmax = min(A_LENS_EDGES[-1] - 1, alm_lmax(predicted))
    predicted, observed, lensed, true = (
        resize_alm(alm, lmax) for alm in (predicted, sky.observed_alm[2], sky.lensed_alm[2], sky.unlensed_alm[2])
    )
    target = filter_alm(observed, 1 / truth.instrument.beam(lmax)) - lensed + true
    rho_predicted, rho_observed = correlation(predicted, target), correlation(observed, target)
    modes = 2 * np.arange(lmax + 1) + 1
    tensor = truth.fiducial.unlensed[2, : lmax + 1]
    weights = modes * safe_divide(tensor, truth.fiducial.lensing_bb[: lmax + 1]) ** 2

    def score_band(metric: str, band: slice) -> float | None:
        value = a_lens(rho_predicted[band], rho_observed[band], weights[band])
        if value is None:
            scores.absent[metric, "B"] = "the sky has neither primordial B nor noise"
        else:
            scores.values[metric, "B"] = value
        return value

    score_band("a_lens", slice(A_LENS_EDGES[0], None))
    noise, lensing = truth.instrument.deconvolved_noise(lmax)[2], truth.spectra.lensing_bb[: lmax + 1]
    information = 0.0
    for low, high in pairwise(A_LENS_EDGES):
        band = slice(low, high)
        if low > lmax:
            break
        left = score_band(f"a_lens_{low}_{high}", band)
        if left is None:
            scores.absent["sigma_r", "B"] = "A_lens is undefined"
            return scores
        variance = 2 / modes[band] * (left * lensing[band] + noise[band]) ** 2
        information += float(safe_divide((tensor[band] / truth.fiducial_r) ** 2, variance).sum())
    scores.values["sigma_r", "B"] = information**-0.5 if information else np.inf
    return scores
