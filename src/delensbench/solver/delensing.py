"""From an estimate of φ to a prediction: the unlensed T and E, the lensing B template, and B less that template."""

from dataclasses import dataclass

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.couplings import covariance, invert, multiply
from delensbench.sky.footprint import FullSky
from delensbench.sky.harmonics import alm_lmax, filter_alm, power_spectrum, resize_alm, safe_divide
from delensbench.sky.lensing import local_phi_power
from delensbench.sky.observation import Observation, Prediction
from delensbench.sky.simulation import B_LMIN
from delensbench.solver.model import Isotropic, Model
from delensbench.solver.operator import LensingOperator
from delensbench.solver.wiener import TOLERANCE, Solution, Tolerance, WienerSolver


@dataclass(frozen=True, eq=False)
class Fit:
    """The fields given one φ, with what found them."""

    model: Model
    noise: np.ndarray
    solver: WienerSolver
    lensing: LensingOperator
    solution: Solution

    def fields_and_template(self) -> np.ndarray:
        """Unlensed T and E, and the lensing part of B, (3, lm) at the observation's band limit."""
        model, unlensed = self.model, self.solution.unlensed
        lmax = model.observation.lmax
        fields = _beyond_the_fit(model, resize_alm(unlensed + self._taken_by_floor(), lmax))
        template = self.lensing.template(model.unlensed.split(unlensed)[1], self.solution.lensed_b)
        return np.concatenate([fields, [resize_alm(template, lmax)]])

    def _taken_by_floor(self) -> np.ndarray:
        """What T and E lack because the fit assumed more noise than there is. For φ = 0 this is exact.

        The floor does not only shrink each field. It also mixes each into the other, which no filter of one
        undoes, and which at low ℓ is a larger error than lensing itself.
        """
        model, solution = self.model, self.solution
        signal, diagonal = model.signal(model.spectra.unlensed, model.fitted), np.eye(3)[:, :, None]
        wiener = multiply(signal, invert(signal + diagonal * (self.noise - model.floor), model.fitted.without_b()))
        # The floor's share of the misfit. The filtered data give it best, but near edges they converge slowly;
        # there it comes from the fields, since at the solution C⁻¹ s equals those data with the lensing undone.
        isotropy = self.solver.isotropy
        from_data = Isotropic(wiener * model.floor * isotropy, model.lmax)(solution.filtered[:2])
        prior_pull = resize_alm(self.solver.inverse_signal(solution.unlensed), model.lmax)
        from_fields = Isotropic(wiener * model.floor * (1 - isotropy), model.lmax)(prior_pull)
        return self.lensing.undo(from_data) + resize_alm(from_fields, model.unlensed_lmax)


def _beyond_the_fit(model: Model, solved: np.ndarray) -> np.ndarray:
    """Add what multipoles too noisy to be fitted tell of T and E. For φ = 0 this gives their joint Wiener filter."""
    observation, lmax = model.observation, model.observation.lmax
    if min(model.fitted) == lmax:
        return solved
    ell, spectra = np.arange(lmax + 1), model.spectra.up_to(lmax)
    # Where only one of them was solved for, the other follows it.
    from_other = (ell > np.array(model.unlensed)[:, None]) * safe_divide(spectra.unlensed[3], spectra.unlensed[1::-1])
    total = covariance(*spectra.lensed) + np.eye(3)[:, :, None] * model.all_noise
    bands = ((ell >= 2) & (ell <= np.array([[t], [e], [0]])) for t, e in ((lmax, lmax), model.fitted))
    of_all, of_fitted = (invert(total, band) for band in bands)
    gain = multiply(covariance(*spectra.unlensed), of_all - of_fitted) / observation.beam
    return solved + filter_alm(solved[::-1], from_other) + Isotropic(gain, lmax)(observation.alm[:2])


def tolerance_for_estimates(model: Model) -> Tolerance:
    """Enough for a φ whose own error limits the scores. T then needs one step, unless it has holes to fill."""
    return (0.1, 0.015) if isinstance(model.observation.footprint, FullSky) else (1e-3, 4e-3)


def fit_given(
    model: Model,
    phi: np.ndarray,
    start: np.ndarray | None = None,
    is_lensed: bool = False,
    tolerance: Tolerance = TOLERANCE,
) -> Fit:
    """`phi` is the true φ or a Wiener estimate of it. `start` is a guess at T and E, unlensed unless `is_lensed`."""
    # A Wiener estimate lacks the power that it could not find, and the B that this power makes is noise.
    noise = model.effective_noise(local_phi_power(phi, model.observation.footprint))
    # Multipoles of φ that the fit's grid cannot hold move nothing that it uses.
    lensing = LensingOperator(model, resize_alm(phi, min(alm_lmax(phi), model.unlensed_lmax)))
    if start is None or is_lensed:
        start = lensing.undo(model.plain_wiener if start is None else start)
    solver = WienerSolver(model, noise)
    return Fit(model, noise, solver, lensing, solver.solve(lensing, start, tolerance))


def delens_given(observation: Observation, phi: np.ndarray) -> Prediction:
    """Delens with an estimate of the lensing potential, by the solver that the baselines use.

    Parameters
    ----------
    observation
        The sky, full or cut.
    phi
        Alm (lm,) in rad², of any band limit. It should be a Wiener estimate, with its noise filtered out, as the
        output of a network trained by least squares is.

    Returns
    -------
    Alm (lm,) at the observation's band limit, in μK and without the beam: "T" and "E" are the unlensed fields,
    "template" is the lensing part of B, and "phi" is `phi`. On a full sky, "B" is the Wiener-filtered primordial B.
    """
    phi = np.asarray(phi)
    if phi.ndim != 1 or not np.iscomplexobj(phi) or not np.isfinite(phi).all():
        raise InputError("phi must be one finite set of alm; `maps_to_alm` makes them of a NESTED map")
    model = Model(observation)
    phi = resize_alm(phi.astype(np.complex64), min(alm_lmax(phi), observation.spectra.lmax))
    return as_prediction(model, fit_given(model, phi).fields_and_template(), phi)


def as_prediction(model: Model, fields_and_template: np.ndarray, phi: np.ndarray | None = None) -> Prediction:
    t, e, template = fields_and_template
    prediction = {"T": t, "E": e} | template_prediction(model, template)
    return prediction if phi is None else prediction | {"phi": resize_alm(phi, model.observation.lmax)}


def template_prediction(model: Model, template: np.ndarray) -> Prediction:
    """The template and, on a full sky, primordial B. A survey does not see the multipoles where that is."""
    if isinstance(model.observation.footprint, FullSky):
        return {"B": subtract_template(model, template), "template": template}
    return {"template": template}


def subtract_template(model: Model, template: np.ndarray) -> np.ndarray:
    """Primordial B: the observed B less a template of its lensing, then Wiener-filtered."""
    observation = model.observation
    lmax = observation.lmax
    delensed = filter_alm(observation.alm[2], 1 / observation.beam) - resize_alm(template, lmax)
    tensor, lensing = model.spectra.unlensed[2, : lmax + 1], model.spectra.lensing_bb[: lmax + 1]
    noise = observation.instrument.deconvolved_noise(lmax)[2]
    band = slice(B_LMIN // 10, B_LMIN)
    left = np.clip((power_spectrum(delensed) - noise - tensor)[band].sum() / lensing[band].sum(), 0, 1)
    return filter_alm(delensed, safe_divide(tensor, tensor + left * lensing + noise))
