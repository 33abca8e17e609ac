"""Runs delensalot's masked filters and iterator on the job in a folder. Like driver.py, it imports no delensbench.

Its pipeline filters and lenses the whole sphere, and its masked QE needs nside 512. So its core classes are called
instead, on the rings that cross the footprint. survey.py describes the job's arrays.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

_PAIRS = ("tt", "ee", "bb", "te")
_LENSING_MARGIN = np.radians(5)  # beyond the footprint, as in its masked example
_LENSING_ACCURACY = 1e-5
# Below this L, φ keeps its quadratic estimate. The constant mean field is that estimate's, not the iterator's, and on
# the scale of the footprint the difference makes φ run away.
_LOWEST_ITERATED = 30


class Survey:
    """A job's footprint, beam and spectra, in delensalot's terms."""

    def __init__(self, folder: Path) -> None:
        from lenspyx.remapping.utils_geom import Geom

        self.folder = folder
        self.job = job = json.loads((folder / "job.json").read_text())
        self.arrays = arrays = dict(np.load(folder / "survey.npz"))
        self.lmax, self.threads = job["lmax"], job["threads"]
        self.limits = (self.lmax, self.lmax)
        self.rings = Geom.get_healpix_geometry(job["nside"]).restrict(*job["colatitudes"], False, update_ringstart=True)
        self.lensed, self.unlensed = (dict(zip(_PAIRS, arrays[name])) for name in ("lensed", "unlensed"))
        self.beam, self.white, self.excess = arrays["beam"], arrays["white"], arrays["excess"]
        self.ell = np.arange(self.lmax + 1)
        self.used = self.ell >= np.array([[2], [2], [job["b_lmin"]]])

    def inverse_variance(self, field: int) -> np.ndarray:
        """Of each pixel of T (field 0), or of Q and U (field 1)."""
        return self.arrays["depth"].astype(float) * self.rings.weight[0] / self.white[field]

    def noise_level(self, field: int) -> float:
        """In μK·arcmin. Its preconditioner would take the mean over the sphere, most of which is unobserved."""
        return float(np.degrees(np.sqrt(self.white[field])) * 60)

    def chain(self, lmax: int, tolerance: float) -> list[list[Any]]:
        """Conjugate gradients with the diagonal preconditioner, as in its masked defaults."""
        from delensalot.core.cg import cd_solve

        return [[0, ["diag_cl"], lmax, self.job["nside"], np.inf, tolerance, cd_solve.tr_cg, cd_solve.cache_mem()]]

    def total_power(self, spectra: dict[str, np.ndarray]) -> np.ndarray:
        """Signal and noise at the typical depth, without the beam, (3, ℓ)."""
        signal = np.stack([spectra[pair][: self.lmax + 1] for pair in _PAIRS[:3]])
        return signal + self.excess + self.white[:, None] / self.beam**2

    def response(self, spectra: dict[str, np.ndarray]) -> np.ndarray:
        from plancklens.qresp import get_response

        filters = dict(zip("teb", self.used / self.total_power(spectra)))
        return get_response(self.job["key"], self.lmax, "p", spectra, spectra, filters, lmax_qlm=self.lmax)[0]


def filter_maps(survey: Survey, tqu: np.ndarray) -> np.ndarray:
    """Inverse-variance filtered T, E and B. Noise that is not white enters its filters as if it were sky."""
    from delensalot.core.cg.multigrid import multigrid_chain
    from delensalot.core.opfilt import QE_opfilt_aniso_p as polarization
    from delensalot.core.opfilt import QE_opfilt_aniso_t as temperature
    from delensalot.utility.utils_hp import Alm, almxfl
    from delensalot.utils import cli

    lmax, limits, tolerances = survey.lmax, survey.limits, survey.job["tolerances"]
    sky = {pair: survey.lensed[pair][: lmax + 1] + excess for pair, excess in zip(_PAIRS, survey.excess)}
    wiener = np.zeros((3, Alm.getsize(*limits)), complex)
    shared = (survey.beam, limits, limits, survey.threads)
    if survey.job["key"] == "p":
        weights = temperature.alm_filter_ninv(survey.rings, survey.inverse_variance(0), *shared)
        weights._nlevt = survey.noise_level(0)
        solver = multigrid_chain(temperature, survey.chain(lmax, tolerances["temperature"]), sky, weights)
        solver.solve(wiener[0], tqu[0], dot_op=temperature.dot_op(*limits))
    weights = polarization.alm_filter_ninv(survey.rings, [survey.inverse_variance(1)], *shared)
    weights._nlevp = survey.noise_level(1)
    solver = multigrid_chain(polarization, survey.chain(lmax, tolerances["polarization"]), sky, weights)
    solver.solve(wiener[1:], tqu[1:], dot_op=polarization.dot_op(*limits))
    return np.stack([almxfl(alm, cli(power), lmax, False) for alm, power in zip(wiener, sky.values())])


def quadratic_estimate(survey: Survey, filtered: np.ndarray) -> np.ndarray:
    """Not normalized, and with its mean field."""
    from delensalot.utility.utils_hp import almxfl
    from plancklens.qest import eval_qe

    lmax, job = survey.lmax, survey.job
    legs = {name: almxfl(alm, used, lmax, False) for name, alm, used in zip("teb", filtered, survey.used)}
    return eval_qe(job["key"], lmax, survey.lensed, legs.get, job["nside"], lmax, verbose=False)[0]


def whiten_b(survey: Survey, qu: np.ndarray, filtered_b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Q and U whose B has white noise and no low ℓ, and the transfer function of that B.

    The iterator's noise is white and its sky has no B, so a transfer function is the only way to weigh B by ℓ.
    """
    from delensalot.utility.utils_hp import almxfl

    kept = survey.used[2] / np.sqrt(1 + survey.excess[2] * survey.beam**2 / survey.white[2])
    observed = survey.beam * survey.total_power(survey.lensed)[2]
    removed = almxfl(filtered_b, (1 - kept) * observed, survey.lmax, False)
    maps = survey.rings.synthesis(np.stack([0 * removed, removed]), 2, *survey.limits, survey.threads)
    return qu - maps, kept * survey.beam


def reconstruct(survey: Survey, tqu: np.ndarray, mean_field: np.ndarray) -> dict[str, Any]:
    """φ and the B template, after the job's iterations from the Wiener-filtered quadratic estimate."""
    from delensalot.core.iterator.cs_iterator import iterator_cstmf
    from delensalot.core.iterator.steps import harmonicbump
    from delensalot.core.opfilt.MAP_opfilt_aniso_p import alm_filter_ninv_wl
    from delensalot.utility.utils_hp import alm_copy, almxfl
    from lenspyx.remapping import deflection
    from lenspyx.remapping.utils_geom import Geom

    job, lmax, prior = survey.job, survey.lmax, survey.arrays["phi_power"]
    last, unlensed_limits = job["iterations"], (job["unlensed_lmax"],) * 2
    filtered = filter_maps(survey, tqu)
    wiener = prior / (1 + prior * survey.response(survey.lensed))
    start = almxfl(quadratic_estimate(survey, filtered) - mean_field, wiener, lmax, False)
    e = alm_copy(almxfl(filtered[1], survey.lensed["ee"], lmax, False), None, *unlensed_limits)
    qu, b_transfer = whiten_b(survey, tqu[1:], filtered[2])

    def no_lensing(grid: Any) -> Any:
        return deflection(grid, 0 * start, lmax, survey.threads, epsilon=_LENSING_ACCURACY, single_prec=False)

    sphere, (north, south) = Geom.get_thingauss_geometry(job["unlensed_lmax"] + 256, 3), job["colatitudes"]
    band = sphere.restrict(north - _LENSING_MARGIN, south + _LENSING_MARGIN, False, update_ringstart=True)
    noise = (survey.rings, [survey.inverse_variance(1)])
    weights = alm_filter_ninv_wl(
        *noise, no_lensing(band), survey.beam, unlensed_limits, survey.limits, survey.threads, None, b_transfer
    )
    weights._nlevp = survey.noise_level(1)
    e_power = survey.unlensed["ee"].copy()
    e_power[: lmax + 1] += survey.excess[1]
    iterator = iterator_cstmf(
        lib_dir=str(survey.folder / "iterator"),
        h="p",
        lm_max_dlm=survey.limits,
        dat_maps=qu,
        plm0=start,
        mf0=mean_field,
        pp_h0=survey.response(survey.unlensed) if last else 0 * prior,
        cpp_prior=prior * (survey.ell >= _LOWEST_ITERATED),
        cls_filt={"ee": e_power},
        ninv_filt=weights,
        k_geom=band,
        chain_descr=survey.chain(job["unlensed_lmax"], job["iterator_tolerance"]),
        stepper=harmonicbump(lmax, lmax, a=0.5, b=0.499),  # its default: half of each Newton step
        wflm0=e.copy,
    )
    for iteration in range(1, last + 1):
        iterator.iterate(iteration, "p")
    if last:  # lensing all of E, unlike its first order, would turn the band's edge into B
        weights.set_ffi(no_lensing(sphere))
    template = iterator.get_template_blm(last, last, lmaxb=lmax, lmin_plm=2, perturbative=not last)
    return {"phi": iterator.get_hlm(last, "p"), "template": template}


def main(folder: Path) -> None:
    """With no mean field in the folder, the maps are a simulation for one."""
    from delensalot.core.cg import multigrid
    from driver import adapt_to_current_libraries

    adapt_to_current_libraries()
    # delensalot fd870bb9 coarsens each stage's filter, which its masked ones cannot do. `Survey.chain` needs none.
    multigrid._degrade = lambda pixel_filter, *_: pixel_filter
    import plancklens.qest  # noqa: F401  (so that it is not timed)

    survey, tqu = Survey(folder), np.load(folder / "tqu.npy").astype(float)
    start = time.perf_counter()
    if (folder / "mean_field.npy").exists():
        result = reconstruct(survey, tqu, np.load(folder / "mean_field.npy").astype(complex))
    else:
        result = {"estimate": quadratic_estimate(survey, filter_maps(survey, tqu))}
    np.savez(folder / "result.npz", seconds=time.perf_counter() - start, **result)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
