"""Runs delensalot on the job in a folder. Its interpreter may not have delensbench, so none is imported."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np


def adapt_to_current_libraries() -> None:
    """delensalot 0844bd9 and lenspyx 2.0.52 predate ducc0 0.42 and NumPy 2.3."""
    import ducc0
    from delensalot.core.iterator.cs_iterator import qlm_iterator
    from lenspyx.wigners import wigners

    def with_unsigned_indices(transform: Any) -> Any:
        def call(mval: np.ndarray, mstart: np.ndarray, **options: Any) -> Any:
            return transform(mval=mval.astype(np.uint64), mstart=mstart.astype(np.uint64), **options)

        return call

    if [int(part) for part in ducc0.__version__.split(".")[:2]] >= [0, 42]:
        for name in ("alm2leg", "leg2alm"):
            setattr(wigners, name, with_unsigned_indices(getattr(wigners, name)))

    build_template = qlm_iterator.get_template_blm

    # It multiplies a file name by a NumPy bool if given a correction to φ, even the zero that it passes itself.
    def without_zero_correction(*arguments: Any, dlm_mod: Any = None, **options: Any) -> Any:
        return build_template(*arguments, dlm_mod=dlm_mod if np.any(dlm_mod) else None, **options)

    qlm_iterator.get_template_blm = without_zero_correction


def configure(folder: Path, job: dict[str, Any]) -> Any:
    """Its defaults are another experiment's, so every limit, geometry and spectrum is set."""
    from delensalot.config.metamodel import dlensalot_mm as schema

    limits = (job["lmax"], job["lmax"])
    pixels = ("healpix", {"nside": job["nside"]})
    tasks = ["calc_phi", "calc_blt"]
    unlensed, lensed = str(folder / "unlensed.dat"), str(folder / "lensed.dat")
    analysis = schema.DLENSALOT_Analysis(
        key="p_p" if job["iterations"] else "p",
        version="noMF",
        simidxs=np.zeros(1, int),
        TEMP_suffix="delensbench",
        beam=job["beam_fwhm"],
        transfunction_desc="gauss_no_pixwin",
        Lmin=2,
        lmin_teb=(2, 2, job["b_lmin"]),
        lm_max_ivf=limits,
        lm_max_blt=limits,
        cls_unl=unlensed,
        cls_len=lensed,
        cpp=unlensed,
    )
    maps = schema.DLENSALOT_Simulation(
        flavour="obs",
        space="map",
        spin=2,
        lmax=job["lmax"],
        geominfo=pixels,
        libdir=str(folder),
        fns={"T": "T_{}.npy", "Q": "Q_{}.npy", "U": "U_{}.npy"},
    )
    iteration = schema.DLENSALOT_Itrec(
        tasks=tasks,
        itmax=job["iterations"],
        cg_tol=1e-4,
        lm_max_qlm=limits,
        lm_max_unl=(job["unlensed_lmax"], job["unlensed_lmax"]),
        lenjob_geominfo=("thingauss", {"lmax": job["unlensed_lmax"] + 256, "smax": 3}),
    )
    return schema.DLENSALOT_Model(
        defaults_to="default_CMBS4_fullsky_polarization",
        job=schema.DLENSALOT_Job(jobs=["QE_lensrec", "MAP_lensrec"]),
        computing=schema.DLENSALOT_Computing(OMP_NUM_THREADS=job["threads"]),
        analysis=analysis,
        simulationdata=maps,
        noisemodel=schema.DLENSALOT_Noisemodel(nlev={"T": job["noise_t"], "P": job["noise_p"]}, geominfo=pixels),
        qerec=schema.DLENSALOT_Qerec(tasks=tasks, lm_max_qlm=limits),
        itrec=iteration,
    )


def main(folder: Path) -> None:
    from delensalot.run import run

    adapt_to_current_libraries()
    job = json.loads((folder / "job.json").read_text())
    last = job["iterations"]
    start = time.perf_counter()
    pipeline = run(config_fn="", job_id="MAP_lensrec", config_model=configure(folder, job), verbose=False).init_job()
    phi = pipeline.qe.get_plm(0, sub_mf=False)
    if last:
        pipeline.collect_jobs()
        pipeline.run()
        (phi,) = pipeline.get_plm_it(0, [last])
    template = pipeline.get_blt_it(0, last)
    np.savez(folder / "result.npz", phi=phi, template=template, seconds=time.perf_counter() - start)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
