"""Theory spectra, and Gaussian skies drawn from them."""

from dataclasses import dataclass, fields

import numpy as np

from delensbench.sky.harmonics import filter_alm, safe_divide, white_alm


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

    def up_to(self, lmax: int) -> "Spectra":
        """A copy, cut at `lmax`."""
        return Spectra.from_table(self.as_table()[:, : lmax + 1])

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
