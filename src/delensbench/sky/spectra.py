"""Theory spectra from CAMB, and Gaussian skies drawn from them."""

import threading
from dataclasses import dataclass, fields
from functools import lru_cache

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.harmonics import filter_alm, safe_divide, white_alm
from delensbench.sky.threads import pooled_thread_count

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
_LOWEST_CAMB_LMAX = 2500
_camb_lock = threading.Lock()  # its Fortran keeps global state


@dataclass(frozen=True)
class Cosmology:
    """Flat wCDM with one 0.06 eV neutrino. The defaults are Planck 2018's, with r = 0.005."""

    As: float = 2.1e-9
    ns: float = 0.9665
    r: float = 0.005
    w: float = -1.0
    H0: float = 67.7
    ombh2: float = 0.02242
    omch2: float = 0.11933
    tau: float = 0.0561
    lensing_amplitude: float = 1.0  # scales the power of φ


@dataclass(frozen=True, eq=False)
class Spectra:
    """Raw C_ℓ from ℓ = 0, in μK² (φ is in rad²), scalar plus tensor."""

    unlensed: np.ndarray  # TT, EE, BB, TE; BB is primordial
    lensed: np.ndarray  # TT, EE, BB, TE
    potential: np.ndarray  # φφ, φT, φE

    @property
    def lmax(self) -> int:
        return self.unlensed.shape[1] - 1

    @property
    def lensing_bb(self) -> np.ndarray:
        return self.lensed[2] - self.unlensed[2]

    def as_table(self) -> np.ndarray:
        """All spectra as one array, in the order of SPECTRUM_NAMES."""
        return np.concatenate([getattr(self, field.name) for field in fields(self)])

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Spectra":
        return cls(*np.split(table, [4, 8]))


_PAIRS = ("TT", "EE", "BB", "TE")
SPECTRUM_NAMES = (
    *(f"{kind}_{pair}" for kind in ("unlensed", "lensed") for pair in _PAIRS),
    *("PP", "PT", "PE"),
)


def theory_spectra(cosmology: Cosmology, lmax: int) -> Spectra:
    """CAMB's spectra up to `lmax`."""
    with _camb_lock:
        table = _run_camb(cosmology, max(lmax, _LOWEST_CAMB_LMAX))
    return Spectra.from_table(table[:, : lmax + 1].copy())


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


def draw_unlensed(spectra: Spectra, lmax: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """T, E and B alm (3, lm) and φ alm (lm), with the TE, Tφ and Eφ correlations."""
    tt, ee, bb, te = spectra.unlensed
    pp, pt, pe = spectra.potential
    # The Cholesky factor of the (T, E, φ) covariance, written out since it is singular at ℓ < 2.
    e_from_t = safe_divide(te, np.sqrt(tt))
    e_own = np.sqrt(ee - e_from_t**2)
    phi_from_t = safe_divide(pt, np.sqrt(tt))
    phi_from_e = safe_divide(pe - phi_from_t * e_from_t, e_own)
    phi_own = np.sqrt(pp - phi_from_t**2 - phi_from_e**2)

    t, e, b, phi = alm = white_alm(rng, 4, lmax)
    phi[:] = filter_alm(phi, phi_own) + filter_alm(t, phi_from_t) + filter_alm(e, phi_from_e)
    e[:] = filter_alm(e, e_own) + filter_alm(t, e_from_t)
    t[:] = filter_alm(t, np.sqrt(tt))
    b[:] = filter_alm(b, np.sqrt(np.maximum(bb, 0)))
    return alm[:3], phi
