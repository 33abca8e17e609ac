"""`delensalot-qe` and `delensalot-map`: the real delensalot (Belkner et al. 2024) on our maps and spectra."""

import sys
from dataclasses import dataclass
from functools import partial

import numpy as np

from delensbench.baselines.delensalot.full_sky import write_job
from delensbench.baselines.delensalot.mean_field import mean_field
from delensbench.baselines.delensalot.process import DRIVER, MASKED_DRIVER, TIME_LIMIT, Peer, require_delensalot
from delensbench.baselines.delensalot.survey import SurveyJob
from delensbench.errors import InputError
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import resize_alm
from delensbench.sky.instrument import TabulatedInstrument
from delensbench.sky.observation import Observation, Prediction
from delensbench.solver.delensing import delens_given, template_prediction
from delensbench.solver.model import Model

ITERATIONS = 4
SIMULATIONS = 8


@dataclass(frozen=True, eq=False)
class Reconstruction:
    phi: np.ndarray  # Wiener-filtered
    template: np.ndarray  # the lensing B that it predicts
    seconds: float  # inside delensalot for this sky, without start-up or the exchange of files
    mean_field_seconds: float = 0.0  # likewise for a survey's simulations, whenever it was that they ran


def delensalot_qe(
    observation: Observation, python: str | None = None, time_limit: float = TIME_LIMIT, simulations: int = SIMULATIONS
) -> Prediction:
    """Its quadratic estimator from T and polarization. The settings are those of `reconstruct`."""
    return _delens_with(observation, reconstruct(observation, 0, python, time_limit, simulations))


def delensalot_map(
    observation: Observation,
    iterations: int = ITERATIONS,
    python: str | None = None,
    time_limit: float = TIME_LIMIT,
    simulations: int = SIMULATIONS,
) -> Prediction:
    """Its iterative estimator from polarization alone: with T, its solver stalls at this noise level."""
    _require_whole("iterations", iterations, 1)
    return _delens_with(observation, reconstruct(observation, iterations, python, time_limit, simulations))


def _require_whole(name: str, value: int, least: int) -> None:
    if not isinstance(value, int) or value < least:
        raise InputError(f"{name} must be a whole number, at least {least}, not {value!r}")


def _delens_with(observation: Observation, found: Reconstruction) -> Prediction:
    """delensalot returns no T or E, so our solver finds them from its φ."""
    model = Model(observation)
    prediction = delens_given(observation, resize_alm(found.phi, min(model.phi_lmax, observation.lmax)))
    return prediction | template_prediction(model, found.template) | {"phi": found.phi}


def reconstruct(
    observation: Observation,
    iterations: int,
    python: str | None = None,
    time_limit: float = TIME_LIMIT,
    simulations: int = SIMULATIONS,
) -> Reconstruction:
    """Run delensalot on a sky.

    Parameters
    ----------
    observation
        The sky, full or cut.
    iterations
        Of its iterative estimator, or 0 for its quadratic one.
    python
        The interpreter that has delensalot, if not this one.
    time_limit
        In seconds, for the sky and for each simulation.
    simulations
        How many make the mean field of a cut sky. Two are needed to tell it from their noise.

    Returns
    -------
    φ in rad² and the B template in μK, as alm (lm,) at the observation's band limit, and the time that they took.
    """
    _require_whole("simulations", simulations, 2)
    if not (isinstance(time_limit, int | float) and 0 < time_limit < np.inf):
        raise InputError(f"time_limit must be a positive number of seconds, not {time_limit!r}")
    if isinstance(observation.instrument, TabulatedInstrument):
        raise InputError(
            "delensalot is run only with a Gaussian beam and plain noise in T, Q and U, so with no table, pixel "
            "window, knee or multipole cut in `delens`; qe and iterative take those"
        )
    require_delensalot(python)
    peer, footprint = Peer(python or sys.executable, time_limit), observation.footprint
    if isinstance(footprint, Footprint):
        job = SurveyJob(observation, footprint, "p_p" if iterations else "p")
        sums, pixels = mean_field(job, peer, simulations), observation.tqu[:, footprint.cells]
        write = partial(job.write, pixels=pixels, mean_field=sums.filtered(), iterations=iterations)
        result, once = peer.run(MASKED_DRIVER, write), sums.seconds
    else:
        result, once = peer.run(DRIVER, partial(write_job, observation=observation, iterations=iterations)), 0.0
    phi, template = (result[key].astype(np.complex64) for key in ("phi", "template"))
    return Reconstruction(phi, template, float(result["seconds"]), once)
