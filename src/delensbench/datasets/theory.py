"""Where theory spectra come from: the shipped files, or the installed CAMB.

CAMB's output moves a little from release to release, so each store names one version and keeps to it.
"""

from collections.abc import Collection
from importlib.metadata import version
from pathlib import Path

from delensbench import resources
from delensbench.datasets.spectrum_files import holds_spectra, read_spectra
from delensbench.errors import InputError, StoreError
from delensbench.sky.boltzmann import camb_spectra
from delensbench.sky.spectra import Cosmology, Spectra

SHIPPED_CAMB = "2.0.5"
SPECTRA = resources.DATASETS / "spectra"
MAX_LMAX = 20000


def _shipped_file(cosmologies: Collection[Cosmology], lmax: int) -> Path | None:
    path = SPECTRA / f"{lmax}.npz"
    return path if path.exists() and holds_spectra(path, cosmologies) else None


def theory_spectra(cosmology: Cosmology, lmax: int) -> Spectra:
    """The CMB and lensing spectra of a cosmology.

    Those of the shipped recipes' skies, and of the default cosmology, are read from files made with camb 2.0.5.
    Any other takes a few seconds of the installed CAMB.

    Parameters
    ----------
    cosmology
        The parameters.
    lmax
        The highest multipole, from 2 to 20000.

    Returns
    -------
    The C_ℓ from ℓ = 0 to `lmax`, in μK²; φ is in rad².
    """
    if not 2 <= lmax <= MAX_LMAX:
        raise InputError(f"lmax must be from 2 to {MAX_LMAX}, not {lmax}")
    for limit in sorted(int(path.stem) for path in SPECTRA.glob("*.npz")):
        if limit >= lmax and (path := _shipped_file([cosmology], limit)):
            return read_spectra(path, cosmology).up_to(lmax)
    return camb_spectra(cosmology, lmax)


def camb_version_for(cosmologies: Collection[Cosmology], lmax: int) -> str:
    """The version that a new store of these cosmologies takes its spectra from."""
    return SHIPPED_CAMB if _shipped_file(cosmologies, lmax) else version("camb")


def require_camb_version(wanted: str, cosmologies: Collection[Cosmology], lmax: int) -> Path | None:
    """The shipped file that has this version's spectra, or None if the installed CAMB is that version."""
    if wanted == SHIPPED_CAMB and (path := _shipped_file(cosmologies, lmax)):
        return path
    if wanted != version("camb"):
        raise StoreError(
            f"this store was begun with the spectra of camb {wanted}, and camb {version('camb')} is installed. Their "
            f"skies differ slightly, so run `pip install camb=={wanted}`, or generate into a new folder"
        )
    return None


def spectra_of_version(wanted: str, cosmology: Cosmology, lmax: int) -> Spectra:
    path = require_camb_version(wanted, [cosmology], lmax)
    return read_spectra(path, cosmology) if path else camb_spectra(cosmology, lmax)
