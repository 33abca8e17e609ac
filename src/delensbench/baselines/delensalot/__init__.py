"""`delensalot-qe` and `delensalot-map`: the real delensalot (Belkner et al. 2024) on our maps and spectra.

It runs in a subprocess with a folder of its own, because its cache ignores the maps, it changes the
environment and root logging, and it can fail with exit code 0.
"""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from delensbench.errors import InputError, MethodError
from delensbench.sky.harmonics import resize_alm
from delensbench.sky.healpix import healpix_grid
from delensbench.sky.observation import Observation, Prediction
from delensbench.sky.simulation import B_LMIN
from delensbench.sky.spectra import Spectra
from delensbench.sky.threads import thread_count
from delensbench.solver.delensing import delens_given, template_prediction
from delensbench.solver.model import Model

TIME_LIMIT = 7200.0  # seconds a sky; its solver has no step limit
_DRIVER = Path(__file__).with_name("driver.py")
_UNLENSED_MARGIN = 256
_INSTALL = (
    "delensalot is not on PyPI: install it and plancklens as github.com/NextGenCMB/delensalot describes. If they "
    "are in another environment, name its interpreter with --set python=PATH"
)


@dataclass(frozen=True, eq=False)
class Reconstruction:
    phi: np.ndarray  # Wiener-filtered
    template: np.ndarray  # the lensing B that it predicts
    seconds: float  # inside delensalot, without start-up or the exchange of files


def delensalot_qe(observation: Observation, python: str | None = None, time_limit: float = TIME_LIMIT) -> Prediction:
    """Its quadratic estimator from T and polarization."""
    return _delens_with(observation, reconstruct(observation, 0, python, time_limit))


def delensalot_map(
    observation: Observation, iterations: int = 4, python: str | None = None, time_limit: float = TIME_LIMIT
) -> Prediction:
    """Its iterative estimator from polarization alone: with T, its solver stalls at this noise level."""
    if not isinstance(iterations, int) or iterations < 1:
        raise InputError(f"iterations must be a whole number, at least 1, not {iterations!r}")
    return _delens_with(observation, reconstruct(observation, iterations, python, time_limit))


def _delens_with(observation: Observation, found: Reconstruction) -> Prediction:
    """delensalot returns no T or E, so our solver finds them from its φ."""
    model = Model(observation)
    prediction = delens_given(observation, resize_alm(found.phi, min(model.phi_lmax, observation.lmax)))
    return prediction | template_prediction(model, found.template) | {"phi": found.phi}


def require_delensalot(python: str | None = None) -> None:
    # Like the driver, it must not find a checkout that merely lies in the current folder.
    probe = (
        "import sys; sys.path = [entry for entry in sys.path if entry]; from importlib.util import find_spec; "
        "sys.exit(not (find_spec('delensalot') and find_spec('plancklens')))"
    )
    interpreter = python or sys.executable
    try:
        missing = subprocess.run([interpreter, "-c", probe]).returncode
    except OSError as error:
        raise InputError(f"cannot run {interpreter}: {error.strerror}") from None
    if missing:
        raise InputError(f"{interpreter} cannot find delensalot and plancklens. {_INSTALL}")


def reconstruct(
    observation: Observation, iterations: int, python: str | None = None, time_limit: float = TIME_LIMIT
) -> Reconstruction:
    """φ and the B template: from the quadratic estimator if `iterations` is 0."""
    require_delensalot(python)
    with tempfile.TemporaryDirectory(prefix="delensbench-") as name:
        folder = Path(name)
        _write_job(folder, observation, iterations)
        environment = os.environ | {"SCRATCH": name, "OMP_NUM_THREADS": str(thread_count())}
        try:
            finished = subprocess.run(
                [python or sys.executable, str(_DRIVER), name],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=time_limit,
            )
        except subprocess.TimeoutExpired:
            raise MethodError(f"delensalot did not finish in {time_limit:g} s; raise --set time_limit=…") from None
        if finished.returncode or not (folder / "result.npz").exists():
            last_lines = "\n".join(finished.stdout.decode(errors="replace").splitlines()[-8:])
            raise MethodError(f"delensalot gave no result (exit code {finished.returncode}):\n{last_lines}")
        with np.load(folder / "result.npz") as result:
            phi, template = (result[key].astype(np.complex64) for key in ("phi", "template"))
            if not (np.isfinite(phi).all() and np.isfinite(template).all()):
                raise MethodError("delensalot returned values that are not finite")
            return Reconstruction(phi, template, float(result["seconds"]))


def _write_job(folder: Path, observation: Observation, iterations: int) -> None:
    grid = healpix_grid(observation.nside)
    np.save(folder / "T_0.npy", grid.synthesize(observation.alm[:1], 0)[0].astype(float))
    for name, values in zip("QU", grid.synthesize(observation.alm[1:], 2)):
        np.save(folder / f"{name}_0.npy", values.astype(float))
    _write_camb_tables(folder, observation.spectra)
    job = vars(observation.instrument) | {
        "nside": observation.nside,
        "lmax": observation.lmax,
        "unlensed_lmax": min(observation.lmax + _UNLENSED_MARGIN, observation.spectra.lmax),
        "b_lmin": B_LMIN,
        "iterations": iterations,
        "threads": thread_count(),
    }
    (folder / "job.json").write_text(json.dumps(job))


def _write_camb_tables(folder: Path, spectra: Spectra) -> None:
    """In the layout of CAMB's output files, without primordial B, which delensalot's filters leave out."""
    ell = np.arange(spectra.lmax + 1.0)
    squared = ell * (ell + 1)
    unlensed, lensed = spectra.unlensed.copy(), spectra.lensed.copy()
    unlensed[2], lensed[2] = 0, spectra.lensing_bb
    potential = spectra.potential * squared ** np.array([[2], [1.5], [1.5]])
    for name, table in (("unlensed", [*unlensed * squared, *potential]), ("lensed", lensed * squared)):
        np.savetxt(folder / f"{name}.dat", np.column_stack([ell, np.transpose(table) / (2 * np.pi)])[2:])
