"""The maps of φ that each stage adds to the sum. Each is a pull on φ times its expected posterior variance.

gradient
    That of the whole posterior. Alone, it would be a Newton step on an isotropic sky.
prior
    The part that pulls φ to zero. On a cut sky it follows the depth.
by_depth, by_information
    The gradient, with its shear weighted by the local depth, or by how steep the polarization happens to be there.
    Where the data say more of φ, the step should be shorter.
low_b, bright_b
    The pull of the B that is left at low ℓ, and the same where that B is locally bright. Dust and the lensing that
    is not yet modelled are patchy, so together they let a stage trust the quiet parts of the sky more.
"""

import numpy as np

from delensbench.baselines.learned.config import Term
from delensbench.baselines.posterior import Posterior, State
from delensbench.sky.grids import Grid
from delensbench.sky.harmonics import alm_lmax, filter_alm, inner_product, resize_alm, safe_divide
from delensbench.solver.operator import LensingOperator

# Multipoles, chosen on validation skies.
_LOW_B_FADE = (300, 500)
_BRIGHTNESS_WIDTH, _INFORMATION_WIDTH = 40, 250


def make_terms(names: tuple[Term, ...], posterior: Posterior, state: State, lensing: LensingOperator) -> np.ndarray:
    """Alm (term, lm) in rad², in the order named."""
    model, local, variance = posterior.model, posterior.local, posterior.variance
    parts_of_b = _parts_of_b(model.grid, state.solution.filtered[2:]) if {"low_b", "bright_b"} & set(names) else {}
    of_data, *of_parts = posterior.pulls_of_data(state, lensing, list(parts_of_b.values()))
    pulls = {"gradient": of_data - state.pull_to_zero, "prior": state.pull_to_zero, **dict(zip(parts_of_b, of_parts))}
    terms = {}
    for name, pull in pulls.items():
        if name in ("gradient", *names):  # other terms are made of the gradient
            terms[name] = posterior.without_spikes(filter_alm(local.without_mean_field(pull, variance), variance))

    ell = np.arange(model.phi_lmax + 1.0)
    to_shear, from_shear = ell * (ell + 1), safe_divide(1.0, ell * (ell + 1))
    if "by_depth" in names:
        terms["by_depth"] = filter_alm(local.apply(to_shear**2, terms["gradient"]), from_shear**2)
    if "by_information" in names:
        grid, e = model.grid, state.solution.unlensed[1:]
        steepness = np.abs(grid.sample(filter_alm(e, np.arange(alm_lmax(e) + 1)), 3)) ** 2
        shear = grid.synthesize(filter_alm(terms["gradient"], to_shear)[None], 2)
        shear *= _contrast(grid, steepness, _INFORMATION_WIDTH)
        terms["by_information"] = filter_alm(grid.analyse(shear, 2, model.phi_lmax, gradient_only=True)[0], from_shear)
    return np.stack([terms[name] for name in names])


def _parts_of_b(grid: Grid, filtered_b: np.ndarray) -> dict[str, np.ndarray]:
    """Each as Q + iU on the grid."""
    lmax = min(alm_lmax(filtered_b), _LOW_B_FADE[1] + 3 * _BRIGHTNESS_WIDTH)
    low = filter_alm(resize_alm(filtered_b, lmax), np.interp(np.arange(lmax + 1), _LOW_B_FADE, [1, 0]))
    low_map = grid.sample(low, 0)
    bright = grid.analyse((_contrast(grid, low_map**2, _BRIGHTNESS_WIDTH) * low_map)[None], 0, lmax)
    return {name: grid.sample(np.concatenate([0 * b, b]), 2) for name, b in (("low_b", low), ("bright_b", bright))}


def _contrast(grid: Grid, power: np.ndarray, width: int) -> np.ndarray:
    """A positive map, smoothed by a Gaussian of this width in ℓ and then squeezed to between −½ and ½.

    It is 0 at the sky's own typical value, and bounded, so that a sky unlike those of training cannot run away.
    """
    lmax = min(3 * width, grid.band_limit)
    alm = filter_alm(grid.analyse(power[None], 0, lmax), np.exp(-((np.arange(lmax + 1) / width) ** 2) / 2))
    if not alm.any():
        return np.zeros_like(power)
    # The mean weighted by the map itself, to which the sky outside a footprint adds nothing.
    typical = np.float32(inner_product(alm, alm) / (np.sqrt(4 * np.pi) * alm[0, 0].real))
    smooth = np.maximum(grid.sample(alm, 0), 0)
    return smooth / (smooth + typical) - 0.5
