"""Theory spectra from the installed CAMB."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.spectra import Cosmology, Spectra
from delensbench.sky.threads import pooled_thread_count, use_threads

# Stated in full, so that a change of CAMB's defaults cannot change the data.
CAMB_ACCURACY = {
    "AccuratePolarization": True,
    "AccurateBB": False,
    "AccurateReionization": True,
    "neutrino_q_boost": 1.0,
} | {
    f"{name}Boost": 1.0
    for name in (
        *("Accuracy", "lSample", "lAccuracy", "TimeStep", "BackgroundTimeStep", "TimeSwitch", "IntTol"),
        *("SourcekAccuracy", "IntkAccuracy", "Transferk", "NonFlatIntAccuracy", "BessInt", "Lensing"),
        *("NonlinSource", "Bessel", "Limber", "SourceLimber", "Kmax"),
    )
}
# CAMB's lensed spectra need power up to here, whatever the band limit.
_LOWEST_LMAX = 2500

# Its Fortran keeps global state, which neither a second run nor a fork may find half made.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def camb_spectra(cosmology: Cosmology, lmax: int) -> Spectra:
    threads = pooled_thread_count()

    def compute() -> np.ndarray:
        with use_threads(threads):
            return _run_camb(cosmology, max(lmax, _LOWEST_LMAX))

    # OpenMP's workers belong to the thread that starts them, and a forked child would wait for its parent's
    # for ever. A new thread has none, and takes its own away when it ends.
    with _lock, ThreadPoolExecutor(1) as new_thread:
        table = new_thread.submit(compute).result()
    return Spectra.from_table(table).up_to(lmax)


@lru_cache(maxsize=128)
def _run_camb(cosmology: Cosmology, lmax: int) -> np.ndarray:
    import camb  # slow to import, and most commands read their spectra from the store

    camb.config.ThreadNum = pooled_thread_count()
    try:
        parameters = camb.set_params(
            **{name: getattr(cosmology, name) for name in ("As", "ns", "r", "w", "H0", "ombh2", "omch2", "tau")},
            Alens=cosmology.lensing_amplitude,
            mnu=0.06,
            WantTensors=cosmology.r > 0,
            halofit_version="mead2020",
            lmax=lmax,
            lens_potential_accuracy=4,
            lens_output_margin=200,
            max_l_tensor=lmax,
            max_eta_k_tensor=2.0 * lmax,
        )
        for name, value in CAMB_ACCURACY.items():
            setattr(parameters.Accuracy, name, value)
        results = camb.get_results(parameters)
    except (camb.CAMBError, camb.CAMBValueError) as error:
        raise InputError(f"CAMB cannot compute {cosmology}: {error}") from error
    options = {"lmax": lmax, "CMB_unit": "muK", "raw_cl": True}
    columns = [
        results.get_unlensed_total_cls(**options),
        # The last bits of CAMB's lensing sums depend on its thread count.
        results.get_total_cls(**options).astype(np.float32),
        results.get_lens_potential_cls(**options),
    ]
    table = np.concatenate(columns, axis=1).T
    table[:, :2] = 0
    return table
