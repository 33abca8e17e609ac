"""What the joint network sees and predicts. Every channel but the shear is a scalar field on the sphere,
so it rotates exactly."""

from functools import lru_cache

import ducc0
import numpy as np

from delensbench.baselines.controls import wiener
from delensbench.baselines.model import B_LMIN, Isotropic, Model
from delensbench.baselines.qe import delens_once
from delensbench.baselines.quadratic import estimate_phi
from delensbench.baselines.wiener import subtract_template
from delensbench.benchmark.method import Observation, Prediction
from delensbench.sky.harmonics import filter_alm, resize_alm
from delensbench.sky.lensing import deflection_alm
from delensbench.sky.patches import PATCH_COUNT, patch_index, patch_side

SHEAR_CHANNELS = 3


def _template_weight(lmax: int) -> np.ndarray:
    """Lensing B is wanted where primordial B can be seen. The taper weights the loss to those multipoles."""
    return np.cos(np.pi / 2 * np.clip(np.arange(lmax + 1) / B_LMIN - 1, 0, 1)) ** 2


def input_alm(observation: Observation, quadratic: bool) -> np.ndarray:
    """(channel, lm). If `quadratic`, the first three are first guesses at the targets, and the fourth is ∇²φ."""
    model, lmax = Model(observation), observation.lmax
    filtered = Isotropic(model.inverse(model.spectra.lensed, model.noise), model.lmax)(model.data)
    # Halfway to inverse variance: the full filter is all grain, with nothing left at the acoustic scales.
    whitened = filter_alm(filtered, np.sqrt(model.spectra.lensed[:3, : model.lmax + 1] + model.noise))
    plain = model.plain_wiener
    linear = np.concatenate([plain, resize_alm(whitened, lmax)])
    if not quadratic:
        return linear
    phi = estimate_phi(model).wiener
    t, e, template = delens_once(model, phi)
    template = filter_alm(template, _template_weight(lmax))
    convergence = deflection_alm(deflection_alm(resize_alm(phi, lmax)))
    return np.concatenate([[t - plain[0], e - plain[1], template, convergence], linear])


def target_alm(observation: Observation, unlensed: np.ndarray, lensed: np.ndarray) -> np.ndarray:
    """The corrections to the Wiener-filtered T and E, and the lensing part of B."""
    lensing_b = filter_alm(lensed[2] - unlensed[2], _template_weight(observation.lmax))
    return np.concatenate([unlensed[:2] - wiener(observation)[:2], [lensing_b]])


def apply_corrections(observation: Observation, corrections: np.ndarray) -> Prediction:
    """T, E and B from an estimate of `target_alm`."""
    model = Model(observation)
    t, e = model.plain_wiener[:2] + corrections[:2]
    return {"T": t, "E": e, "B": subtract_template(model, corrections[2])}


def with_shear(patches: np.ndarray) -> np.ndarray:
    """Append channels that say how HEALPix distorts each pixel of (192, channel, y, x)."""
    return np.concatenate([patches, _pixel_shear(4 * patches.shape[-1])], axis=1)


@lru_cache(maxsize=1)
def _pixel_shear(nside: int) -> np.ndarray:
    """The metric in pixel coordinates, less that of a square pixel."""
    base, side = ducc0.healpix.Healpix_Base(nside, "RING"), patch_side(nside)
    shear = np.empty((PATCH_COUNT, SHEAR_CHANNELS, side, side), np.float32)
    for patch, pixels in enumerate(patch_index(nside).reshape(PATCH_COUNT, side, side)):
        dy, dx = np.gradient(base.pix2vec(pixels.astype(np.int64)) / np.sqrt(base.pix_area()), axis=(0, 1))
        shear[patch] = (dx * dx).sum(-1) - 1, (dx * dy).sum(-1), (dy * dy).sum(-1) - 1
    return shear
