"""A_lens and σ(r): how much lensing B a prediction leaves where primordial B is sought."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from delensbench.benchmark.truth import SkyScores, Truth
from delensbench.sky.harmonics import correlation, cross_spectrum, power_spectrum, resize_alm, safe_divide

A_LENS_EDGES = (30, 60, 100, 150, 200)
# A window spreads the B that a survey does see, from ℓ = 200 up, a little way down.
CUT_SKY_EDGES = (30, 60, 100, 150, 180)

BandScore = Callable[[list[slice]], float | None]  # A_lens over some bands; None if there is nothing to remove


def score_delensing(predicted: np.ndarray, truth: Truth) -> SkyScores:
    """A_lens, whole and in bands, and σ(r). `predicted` is delensed B, or on a cut sky the windowed template."""
    edges = CUT_SKY_EDGES if truth.is_cut else A_LENS_EDGES
    lmax = min(edges[-1] - 1, truth.lmax)
    modes = 2 * np.arange(lmax + 1) + 1
    tensor = truth.fiducial.unlensed[2, : lmax + 1]
    information = modes * safe_divide(tensor, truth.fiducial.lensing_bb[: lmax + 1]) ** 2
    measure = _left_by_template if truth.is_cut else _left_in_map
    a_lens = measure(resize_alm(predicted, lmax), truth, information)
    bands = {f"a_lens_{low}_{high}": slice(low, high) for low, high in pairwise(edges) if low <= lmax}

    scores = SkyScores()
    for metric, chosen in {"a_lens": list(bands.values()), **{name: [band] for name, band in bands.items()}}.items():
        if (value := a_lens(chosen)) is None:
            scores.absent[metric, "B"] = "the sky has neither primordial B nor noise"
        else:
            scores.values[metric, "B"] = value
    if scores.absent:
        scores.absent["sigma_r", "B"] = "A_lens is undefined"
        return scores

    noise, lensing = truth.instrument.deconvolved_noise(lmax)[2], truth.spectra.lensing_bb[: lmax + 1]
    sky_fraction = truth.footprint.window_moment(2) ** 2 / truth.footprint.window_moment(4)
    fisher = 0.0
    for name, band in bands.items():
        power = scores.values[name, "B"] * lensing[band] + noise[band]
        variance = 2 * power**2 / (sky_fraction * modes[band])
        fisher += float(safe_divide((tensor[band] / truth.fiducial_r) ** 2, variance).sum())
    scores.values["sigma_r", "B"] = fisher**-0.5 if fisher else np.inf
    return scores


def _left_in_map(delensed: np.ndarray, truth: Truth, information: np.ndarray) -> BandScore:
    """From how well B follows primordial B plus noise, after delensing and before."""
    lmax = len(information) - 1
    observed, lensing = resize_alm(truth.deconvolved_b, lmax), resize_alm(truth.lensing_b, lmax)
    correlations = [correlation(alm, observed - lensing) for alm in (delensed, observed)]

    def a_lens(bands: list[slice]) -> float | None:
        band = slice(bands[0].start, bands[-1].stop)
        after, before = (np.average(rho[band], weights=information[band]) for rho in correlations)
        if not 0 < before < 1:
            return None
        return max(0.0, float((after**-2 - 1) / (before**-2 - 1))) if after > 0 else np.inf

    return a_lens


def _left_by_template(template: np.ndarray, truth: Truth, information: np.ndarray) -> BandScore:
    """From how well the template follows the true lensing B, both under the window."""
    lmax = len(information) - 1
    true = resize_alm(truth.footprint.windowed(truth.lensing_b), lmax)
    spectra = np.array([cross_spectrum(template, true), power_spectrum(template), power_spectrum(true)])
    weighted = spectra * (2 * np.arange(lmax + 1) + 1)

    def in_band(band: slice) -> float:
        cross, own, true_power = weighted[:, band].sum(axis=1)
        return max(0.0, 1 - cross**2 / (own * true_power)) if cross > 0 else 1.0

    def a_lens(bands: list[slice]) -> float:
        return float(np.average(list(map(in_band, bands)), weights=[information[band].sum() for band in bands]))

    return a_lens
