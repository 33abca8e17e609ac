"""On a miniature of the paper's sky: every multipole is a third of its real value, and κ is unchanged."""

from dataclasses import replace

import numpy as np
import pytest
from support import SHRINK, amplitude, miniature_spectra, random_alm, relative_error

from delensbench import MethodError
from delensbench.baselines import iterative as iteration
from delensbench.baselines.iterative import descend, iterative
from delensbench.baselines.posterior import Posterior
from delensbench.baselines.qe import oracle, qe
from delensbench.baselines.quadratic import QuadraticEstimator
from delensbench.benchmark.metrics import score_sky
from delensbench.benchmark.truth import Truth
from delensbench.sky.harmonics import filter_alm, inner_product, power_spectrum, resize_alm, safe_divide
from delensbench.sky.instrument import Instrument
from delensbench.sky.lensing import Lensing
from delensbench.sky.observation import Observation
from delensbench.sky.simulation import lens_sky, simulate
from delensbench.sky.spectra import draw_unlensed
from delensbench.solver.model import ESTIMATORS, SPINS, Model
from delensbench.solver.operator import LensingOperator
from delensbench.solver.wiener import WienerSolver

LMAX, NSIDE = 500, 256


@pytest.fixture(scope="module")
def truth():
    spectra, instrument = miniature_spectra(), Instrument(7.9 * SHRINK, 1.5 * SHRINK, 2.1 * SHRINK)
    return Truth(
        simulate(spectra, instrument, LMAX, np.random.SeedSequence(0)), NSIDE, instrument, spectra, spectra, 0.005
    )


@pytest.fixture(scope="module")
def observation(truth):
    return Observation(truth.sky.observed_alm, NSIDE, truth.instrument, truth.fiducial)


@pytest.fixture(scope="module")
def noisy_polarization(truth):
    """Its polarization is fitted to a lower band limit than its T."""
    instrument = replace(truth.instrument, noise_p=15 * truth.instrument.noise_p)
    observed = instrument.observe(truth.sky.lensed_alm, np.random.default_rng(2))
    model = Model(Observation(observed, NSIDE, instrument, truth.fiducial))
    assert model.unlensed.polarization < model.unlensed.temperature - 100
    return model


def unbiased_phi(observation, estimator):
    """And the response, which is the inverse of its noise."""
    quadratic = QuadraticEstimator(Model(observation), estimator)
    is_drawn = np.arange(len(quadratic.response)) >= 2
    return filter_alm(quadratic.estimate().gradient, safe_divide(is_drawn, quadratic.response)), quadratic.response


def lensing_left(prediction, truth):
    values = score_sky(prediction, truth).values
    return np.array([values["a_lens", "B"], values["residual", "T"], values["residual", "E"]])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_each_estimator_has_unit_response(truth, observation, estimator):
    estimate, response = unbiased_phi(observation, estimator)
    found, true = (filter_alm(resize_alm(phi, 250), np.sqrt(np.abs(response))) for phi in (estimate, truth.sky.phi_alm))
    assert amplitude(found, true) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_unlensed_sky_gives_only_the_predicted_noise(truth, observation, estimator):
    # Gaussian fields with the lensed spectra, so that the analytic N⁰ applies exactly.
    rng = np.random.default_rng(1)
    spectra = replace(truth.fiducial, unlensed=truth.fiducial.lensed)
    fields, _ = draw_unlensed(spectra, LMAX, rng)
    estimate, response = unbiased_phi(replace(observation, alm=truth.instrument.observe(fields, rng)), estimator)
    excess = power_spectrum(estimate) * response
    for band in (slice(20, 100), slice(100, 400)):
        assert excess[band].mean() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_more_knowledge_of_phi_leaves_less_lensing(truth, observation):
    predictions = oracle(observation, truth.sky.phi_alm), iterative(observation), qe(observation)
    ceiling, best, quadratic = (lensing_left(prediction, truth) for prediction in predictions)
    assert (ceiling < best).all() and (best < quadratic).all() and (quadratic < 1).all()
    # Left free, φ's quadrupole runs away on some skies, and T and E lose most of their delensing.
    iterated, start = (resize_alm(phi, 7) for phi in (predictions[1]["phi"], Posterior(Model(observation)).first_phi))
    assert relative_error(iterated, start) < 1e-4


def test_the_quick_template_is_nearly_as_good_as_the_solved_one(truth, observation):
    quick, solved = (score_sky(qe(observation, solve=solve), truth).values["a_lens", "B"] for solve in (False, True))
    assert quick == pytest.approx(solved, abs=0.01)


def test_without_lensing_the_solver_is_the_plain_wiener_filter(observation):
    model = Model(observation)
    lensing = LensingOperator(model, 0 * observation.alm[0])
    solution = WienerSolver(model, model.noise).solve(lensing, lensing.undo(model.plain_wiener), tolerance=(1e-7, 1e-7))
    tt, ee, _, te = model.spectra.unlensed[:, 2 : LMAX + 1]
    signal = np.moveaxis([[tt, te], [te, ee]], -1, 0)
    gain = signal @ np.linalg.inv(signal + np.eye(2) * model.noise[:2, 2:].T[:, None])
    gain = np.pad(np.moveaxis(gain, 0, -1), ((0, 0), (0, 0), (2, 0)))
    for found, row in zip(resize_alm(solution.unlensed, LMAX), gain):
        expected = filter_alm(model.deconvolved[:2], row).sum(axis=0)
        assert np.max(power_spectrum(found - expected)[10:] / power_spectrum(expected)[10:]) < 1e-4


def test_the_operator_is_the_generators_lensing_and_has_its_adjoint(truth, noisy_polarization):
    model, phi = noisy_polarization, truth.sky.phi_alm
    lensing, fields = LensingOperator(model, phi), resize_alm(truth.sky.unlensed_alm[:2], model.unlensed_lmax)
    expected = model.fitted.split(lens_sky(fields, phi, model.unlensed_lmax, model.lmax))
    for spin, field, wanted, error in zip(SPINS, model.unlensed.split(fields), expected, (1e-3, 1e-2)):
        lensed = filter_alm(lensing.apply(field, spin), model.fitted.mask()[0])  # the generator drops ℓ < 2
        assert relative_error(lensed[0], wanted[0]) < error
        x = random_alm(0, 1, model.unlensed.of(spin))
        forward = lensing.apply(x, spin)
        y = forward + random_alm(1, len(forward), model.fitted.of(spin))
        assert inner_product(forward, y) == pytest.approx(inner_product(x, lensing.adjoint(y, spin)), rel=1e-5)


@pytest.mark.parametrize(("field", "spin"), [(0, 0), (1, 2)])
def test_the_operators_quick_interpolation_is_good_to_1e_4_on_the_cmb(truth, observation, field, spin):
    model, phi, alm = Model(observation), truth.sky.phi_alm, truth.sky.unlensed_alm[field][None]
    exact = Lensing(phi, model.grid).sample(alm, spin)
    assert relative_error(LensingOperator(model, phi).sample(alm, spin), exact) < 1e-4


def test_undo_inverts_lensing(truth, observation):
    model, sky = Model(observation), truth.sky
    undone = LensingOperator(model, sky.phi_alm).undo(resize_alm(sky.lensed_alm, model.lmax))
    # Lensing's B and what it moved past the band limit are not given to it, so T is judged, away from that limit.
    found, lensed, true = (resize_alm(alm[0], LMAX // 2) for alm in (undone, sky.lensed_alm, sky.unlensed_alm))
    assert relative_error(found, true) < 0.1 * relative_error(lensed, true)


@pytest.mark.slow
@pytest.mark.parametrize("equal_limits", [True, False])
def test_the_gradient_is_the_objectives(observation, noisy_polarization, equal_limits):
    # With unequal limits the gradient is so weak that the solver's error would be a tenth of it.
    tolerance = (3e-5, 3e-5) if equal_limits else (1e-8, 1e-8)
    posterior = Posterior(Model(observation) if equal_limits else noisy_polarization)
    state, lensing = posterior.evaluate(posterior.position_of(posterior.quadratic.wiener), None, tolerance)
    gradient = posterior.gradient(state, lensing)
    step, fields = 0.1 * gradient, state.solution.unlensed
    higher, lower = (
        posterior.evaluate(state.position + sign * step, fields, tolerance)[0].objective for sign in (1, -1)
    )
    assert (higher - lower) / 2 == pytest.approx(inner_product(gradient, step), rel=0.03)


@pytest.mark.slow
def test_the_gradient_at_low_l_needs_no_exact_solution(observation):
    posterior = Posterior(Model(observation))
    start = posterior.position_of(posterior.quadratic.wiener)
    loose, exact = (
        resize_alm(posterior.gradient(*posterior.evaluate(start, None, (tolerance, tolerance))), 11)
        for tolerance in (1e-2, 1e-6)
    )
    assert power_spectrum(loose - exact)[8:].mean() < 0.25  # in units of the posterior's variance


@pytest.mark.slow
def test_a_step_that_makes_things_worse_is_shortened_and_the_step_limit_is_an_error(observation, monkeypatch):
    monkeypatch.setattr(iteration, "_FIRST_STEP", 4.0)
    posterior, objectives = Posterior(Model(observation)), []
    gradient = posterior.gradient  # it is taken of each state that is kept
    posterior.gradient = lambda state, lensing: objectives.append(state.objective) or gradient(state, lensing)
    with pytest.raises(MethodError, match="did not converge in 1 steps"):
        list(descend(posterior, max_steps=1))
    assert objectives[1] < objectives[0]


@pytest.mark.slow
def test_finding_no_better_step_is_an_error(observation, monkeypatch):
    monkeypatch.setattr(iteration, "_MAX_HALVINGS", 0)
    monkeypatch.setattr(iteration, "_FIRST_STEP", 4.0)
    with pytest.raises(MethodError, match="no step improves"):
        iterative(observation)
