"""Theory spectra, and Gaussian skies drawn from them."""

from dataclasses import dataclass, fields

import numpy as np

from delensbench.sky.harmonics import filter_alm, safe_divide, white_alm


@dataclass(frozen=True)
class Cosmology:
    """Flat wCDM with one 0.06 eV neutrino. The defaults are Planck 2018's, with r = 0.005.

    Parameters
    ----------
    As
        The amplitude of the primordial density fluctuations' power.
    ns
        The tilt of that power with scale. 1 is the same power at every scale.
    r
        The tensor-to-scalar ratio, which scales the power of primordial B.
    w
        Dark energy's pressure over its density. −1 is a cosmological constant.
    H0
        The expansion rate today, in km/s/Mpc.
    ombh2, omch2
        The densities of baryons and of cold dark matter, as Ω h².
    tau
        The optical depth to reionization.
    lensing_amplitude
        A factor on the power of φ.
    """

    As: float = 2.1e-9
    ns: float = 0.9665
    r: float = 0.005
    w: float = -1.0
    H0: float = 67.7
    ombh2: float = 0.02242
    omch2: float = 0.11933
    tau: float = 0.0561
    lensing_amplitude: float = 1.0


@dataclass(frozen=True, eq=False)
class Spectra:
    """Theory spectra, scalar plus tensor: C_ℓ from ℓ = 0, without the factor ℓ(ℓ+1)/2π.

    Parameters
    ----------
    unlensed
        TT, EE, BB and TE before lensing, (4, lmax + 1), in μK². This BB is the primordial one.
    lensed
        The same after lensing.
    potential
        φφ, φT and φE, (3, lmax + 1), for φ in rad² and T and E in μK.
    """

    unlensed: np.ndarray
    lensed: np.ndarray
    potential: np.ndarray

    @property
    def lmax(self) -> int:
        """The highest multipole."""
        return self.unlensed.shape[1] - 1

    @property
    def lensing_bb(self) -> np.ndarray:
        """The BB that lensing adds, (lmax + 1,), in μK²."""
        return self.lensed[2] - self.unlensed[2]

    def up_to(self, lmax: int) -> "Spectra":
        """Cut the spectra at a multipole.

        Parameters
        ----------
        lmax
            The highest to keep.

        Returns
        -------
        A copy.
        """
        return Spectra.from_table(self.as_table()[:, : lmax + 1])

    def as_table(self) -> np.ndarray:
        """All spectra as one array, as a store holds them.

        Returns
        -------
        The rows of `unlensed`, `lensed` and `potential` in turn, (11, lmax + 1).
        """
        return np.concatenate([getattr(self, field.name) for field in fields(self)])

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Spectra":
        """The inverse of `as_table`.

        Parameters
        ----------
        table
            An array (11, lmax + 1), such as one sky's `spectra` in `open_dataset`.

        Returns
        -------
        Spectra that share its memory.
        """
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
