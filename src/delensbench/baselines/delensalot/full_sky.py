"""What delensalot's pipeline is given of a full sky."""

import json
from pathlib import Path

import numpy as np

from delensbench.baselines.delensalot.process import UNLENSED_MARGIN
from delensbench.sky.healpix import healpix_grid
from delensbench.sky.observation import Observation
from delensbench.sky.simulation import B_LMIN
from delensbench.sky.spectra import Spectra
from delensbench.sky.threads import thread_count


def write_job(folder: Path, observation: Observation, iterations: int) -> None:
    """The maps, spectra and settings that driver.py reads."""
    grid = healpix_grid(observation.nside)
    np.save(folder / "T_0.npy", grid.synthesize(observation.alm[:1], 0)[0].astype(float))
    for name, values in zip("QU", grid.synthesize(observation.alm[1:], 2)):
        np.save(folder / f"{name}_0.npy", values.astype(float))
    _write_camb_tables(folder, observation.spectra)
    job = vars(observation.instrument) | {
        "nside": observation.nside,
        "lmax": observation.lmax,
        "unlensed_lmax": min(observation.lmax + UNLENSED_MARGIN, observation.spectra.lmax),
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
