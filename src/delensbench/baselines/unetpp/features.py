"""What the joint network sees and predicts. Every channel but the shear is a scalar field on the sphere,
so it rotates exactly. None is made from B below `B_LMIN`, which the network could otherwise copy and subtract."""

from functools import partial
from typing import NamedTuple

import numpy as np

from delensbench.baselines.quadratic import QuadraticEstimator
from delensbench.learning.batching import View
from delensbench.learning.examples import Batch
from delensbench.learning.views import SYMMETRIES, Symmetry, combinations
from delensbench.sky.harmonics import alm_lmax, filter_alm, resize_alm
from delensbench.sky.lensing import deflection_alm
from delensbench.sky.patch_frames import pixel_metric
from delensbench.sky.patches import PATCH_COUNT
from delensbench.sky.simulation import B_LMIN
from delensbench.solver.delensing import fit_given, tolerance_for_estimates
from delensbench.solver.model import Isotropic, Model

SHEAR_CHANNELS = 3
_TAPER_WIDTH = 80  # multipoles
# Channels come in threes, T, E and B, except that the first three inputs end with ∇²φ.
_CONVERGENCE = 2


class Features(NamedTuple):
    inputs: np.ndarray  # (channel, lm)
    guess: np.ndarray  # unlensed T and E, and the lensing part of B: what the network corrects


def _low_b(fields: np.ndarray) -> np.ndarray:
    """The same T and E, and B only where primordial B can be seen."""
    weight = np.ones((3, alm_lmax(fields) + 1))
    weight[2] = np.sin(np.pi / 2 * np.clip((B_LMIN - np.arange(weight.shape[1])) / _TAPER_WIDTH, 0, 1)) ** 2
    return filter_alm(fields, weight)


def make_features(model: Model, quadratic: bool) -> Features:
    """The guess is `qe`'s if `quadratic`, and otherwise the plain Wiener filter's, with φ = 0."""
    lmax, plain = model.observation.lmax, model.plain_wiener * np.array([[1], [1], [0]], np.float32)
    if quadratic:
        estimate = QuadraticEstimator(model).estimate()
        phi = estimate.wiener
        fit = fit_given(model, phi, estimate.lensed, is_lensed=True, tolerance=tolerance_for_estimates(model))
        guess, (t, polarization) = fit.fields_and_template(), model.fitted.split(fit.solution.filtered)
        filtered = model.unlensed.join(fit.lensing.adjoint(t, 0), fit.lensing.adjoint(polarization, 2, with_b=True))
        convergence, changes = deflection_alm(deflection_alm(resize_alm(phi, lmax))), [_low_b(guess - plain)]
    else:
        inverse = Isotropic(model.inverse(model.spectra.lensed, model.noise), model.lmax)
        guess, filtered = plain, inverse(model.deconvolved)
        convergence, changes = 0 * plain[0], []
    # Halfway to inverse variance: the full filter is all grain, with nothing left at the acoustic scales.
    amplitude = np.sqrt(model.spectra.lensed[:3, : model.lmax + 1] + model.noise)
    whitened = resize_alm(filter_alm(resize_alm(filtered, model.lmax), amplitude), lmax)
    return Features(np.concatenate([guess[:2], [convergence], whitened, *changes]), guess)


def target_alm(guess: np.ndarray, unlensed: np.ndarray, lensed: np.ndarray) -> np.ndarray:
    """What the guess lacks."""
    return _low_b(np.concatenate([unlensed[:2], lensed[2:] - unlensed[2:]]) - guess)


def symmetric_views() -> list[View]:
    return [partial(_view, symmetry) for symmetry in combinations(SYMMETRIES)]


def _view(symmetry: Symmetry, example: Batch) -> Batch:
    inputs, targets = map(symmetry.move, example)
    field_signs = symmetry.signs(["unlensed_T", "unlensed_E", "unlensed_B"])[:, None, None]
    signs = np.tile(field_signs, (len(inputs) // 3, 1, 1))
    signs[_CONVERGENCE] = signs[-SHEAR_CHANNELS:] = 1
    inputs = inputs * signs
    if symmetry.mirror:
        inputs[[-3, -1]] = inputs[[-1, -3]]
    return inputs, targets * field_signs


def with_shear(patches: np.ndarray, numbers: list[int] | None = None) -> np.ndarray:
    """Append the metric of each pixel of these patches (patch, channel, y, x), less that of a square pixel."""
    metric = pixel_metric(4 * patches.shape[-1], numbers or list(range(PATCH_COUNT)))
    return np.concatenate([patches, metric - np.array([1, 0, 1], np.float32)[:, None, None]], axis=1)
