"""What several test modules share."""

import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np

from delensbench import Cosmology, Spectra, theory_spectra
from delensbench.datasets.recipe import Recipe
from delensbench.sky.harmonics import degrees, filter_alm, inner_product, white_alm

TINY = Recipe(
    name="tiny",
    nside=64,
    lmax=128,
    lmax_drawn=256,
    stored_rotations=2,
    skies={"train": 2, "val": 1, "test": 2, "ood": 2},
    # Most skies then share a cosmology, and CAMB runs once for them.
    grid={"As": [2.1e-9], "r": [0.005], "w": [-1.0]},
    shifts=[{"name": "no-tensors", "r": 0}, {"name": "more-noise", "noise_factor": 2}],
)
# A quarter of the sky, with a band limit just above the B that a survey withholds.
TINY_SURVEY = Recipe(
    name="tiny-survey",
    nside=128,
    lmax=256,
    lmax_drawn=400,
    stored_rotations=2,
    rotations=[(0, 0), (60, 30), (120, -60)],
    survey={"sky_fraction": 0.25, "holes": 30, "hole_radius": (30, 60), "knee_t": 300, "knee_p": 50},
    skies={"train": 1, "val": 1, "test": 2, "ood": 2},
    grid={"As": [2.1e-9], "r": [0.005], "w": [-1.0]},
    shifts=[{"name": "brighter-dust", "dust_factor": 3}, {"name": "higher-knee", "knee_factor": 1.5}],
)
SHRINK = 3
CARD = 'name = "{}"\ndescription = "A test."\ntraining_data = "none"\n'
COMMAND = [sys.executable, "-m", "delensbench"]


def miniature_spectra(shrink=SHRINK, real_lmax=2500):
    """Every multipole is its real value over `shrink`, and κ is unchanged."""
    table = theory_spectra(Cosmology(), real_lmax).as_table()[:, ::shrink] * shrink**2
    table[8:] *= np.array([[shrink**4], [shrink**2], [shrink**2]])
    table[:, :2] = 0
    return Spectra.from_table(table)


def variant(recipe, **changes):
    return Recipe.model_validate(recipe.model_dump() | changes)


def random_alm(seed, count, lmax, slope=0):
    alm = filter_alm(white_alm(np.random.default_rng(seed), count, lmax), (np.arange(lmax + 1) + 1.0) ** -slope)
    alm[:, degrees(lmax) < 2] = 0
    return alm


def relative_error(found, expected):
    return np.linalg.norm(np.ravel(found - expected)) / np.linalg.norm(np.ravel(expected))


def amplitude(found, expected):
    """The regression of one set of alm on another."""
    return inner_product(found, expected) / inner_product(expected, expected)


def digests(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and not path.name.startswith("."))
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def flip_byte(path, offset=100):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def command(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def write_recipe(recipe, path):
    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + "}"
        return "[" + ", ".join(map(inline, value)) + "]" if isinstance(value, list) else repr(value)

    fields = recipe.model_dump(mode="json", exclude_none=True)
    path.write_text("".join(f"{key} = {inline(value)}\n" for key, value in fields.items()))
    return path
