"""The shipped theory spectra: one file for each band limit, which holds them to one part in a million.

A spectrum over a reference cosmology's is a smooth function of ℓ. Rounded to whole steps and differenced,
it leaves small integers, which compress well.
"""

import hashlib
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import astuple
from pathlib import Path

import numpy as np

from delensbench.sky.harmonics import safe_divide
from delensbench.sky.spectra import Cosmology, Spectra

_STEP = 2.0**-22
_DIFFERENCES = 3
_REFERENCE = "reference"


def _member(cosmology: Cosmology) -> str:
    """Rounded, since another processor may draw a sky's parameters with other last bits."""
    parameters = " ".join(f"{value:.9e}" for value in astuple(cosmology))
    return hashlib.sha256(parameters.encode()).hexdigest()[:16]


def _scales(reference: np.ndarray) -> np.ndarray:
    """Each row's natural size. A cross-spectrum passes through zero, so it takes the root of two others."""
    scales = np.abs(reference).astype(float)
    for cross, first, second in ((3, 0, 1), (7, 4, 5), (9, 8, 0), (10, 8, 1)):
        scales[cross] = np.sqrt(scales[first] * scales[second])
    return scales


def write_spectra(path: Path, spectra: Mapping[Cosmology, Spectra]) -> None:
    """The first is the reference, and must have tensors."""
    reference = next(iter(spectra.values())).as_table().astype(np.float32)
    arrays = {_REFERENCE: reference}
    for cosmology, one in spectra.items():
        steps = np.rint(safe_divide(one.as_table() - reference, _scales(reference)) / _STEP).astype(np.int32)
        for _ in range(_DIFFERENCES):
            steps = np.diff(steps, prepend=np.int32(0))
        arrays[_member(cosmology)] = steps
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")  # undated, so that the same spectra make the same file
            member.compress_type = zipfile.ZIP_BZIP2
            with archive.open(member, "w") as file:
                np.save(file, values)


def read_spectra(path: Path, cosmology: Cosmology) -> Spectra:
    with np.load(path) as arrays:
        reference, steps = arrays[_REFERENCE], arrays[_member(cosmology)]
    for _ in range(_DIFFERENCES):
        steps = np.cumsum(steps, axis=1)
    return Spectra.from_table(reference + steps * _STEP * _scales(reference))


def holds_spectra(path: Path, cosmologies: Iterable[Cosmology]) -> bool:
    with np.load(path) as arrays:
        return all(_member(cosmology) in arrays for cosmology in cosmologies)
