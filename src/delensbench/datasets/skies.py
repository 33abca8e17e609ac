"""What each named sky is: its parameters, its instrument and its random streams."""

import hashlib
import hmac
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from delensbench.choices import choose
from delensbench.datasets.recipe import SPLITS, Recipe, Shift, load_recipe
from delensbench.datasets.theory import theory_spectra
from delensbench.errors import InputError
from delensbench.settings import read_limited
from delensbench.sky.footprint import Coverage
from delensbench.sky.foregrounds import Foregrounds
from delensbench.sky.instrument import GroundInstrument, Instrument
from delensbench.sky.simulation import Sky, simulate
from delensbench.sky.spectra import Cosmology

SEALED_SPLITS = ("test", "ood")
MIN_SECRET_BYTES = 32


@dataclass(frozen=True)
class SkyInfo:
    instrument: GroundInstrument | Instrument
    cosmology: Cosmology | None  # None in a sealed release
    shift: str | None = None
    foregrounds: Foregrounds | None = None  # None on the full sky, and in a sealed release

    def public(self) -> "SkyInfo":
        """What a sealed release shows. Anything not named here stays hidden."""
        return SkyInfo(instrument=self.instrument, cosmology=None, shift=self.shift)

    @property
    def true_cosmology(self) -> Cosmology:
        """For code that only runs where the truth is known."""
        assert self.cosmology is not None
        return self.cosmology


def split_of(sky: str) -> str:
    return sky.split("-")[0]


def index_of(sky: str) -> int:
    return int(sky.split("-")[1])


def select_skies(
    available: Iterable[str], splits: str | Iterable[str] | None, skies: int | str | Iterable[str] | None
) -> list[str]:
    """The skies of `splits`: all, the first N of each, or those named."""
    wanted = SPLITS if splits is None else choose("split", splits, SPLITS)
    names = [name for name in available if split_of(name) in wanted]
    if isinstance(skies, str) and skies.lstrip("-").isdecimal():
        skies = int(skies)
    if isinstance(skies, int):
        if skies < 1:
            raise InputError(f"the number of skies must be at least 1, not {skies}")
        first_of_each = []
        for split in wanted:
            first_of_each += [name for name in names if split_of(name) == split][:skies]
        names = first_of_each
    elif skies is not None:
        names = choose("sky", skies, tuple(names))
    if not names:
        raise InputError(f"there are no {' or '.join(wanted)} skies; choose other splits, or generate these")
    return names


def read_secret(path: str | Path) -> bytes:
    # Stripped, since editors add and change final newlines.
    secret = read_limited(Path(path), 1 << 20).strip()
    if len(secret) < MIN_SECRET_BYTES:
        raise InputError(
            f"{path} is too short to be a secret (under {MIN_SECRET_BYTES} bytes); make one with "
            'python -c "import secrets; print(secrets.token_hex(32))"'
        )
    return secret


def seal_recipe(recipe: Recipe, secret: bytes | None) -> Recipe:
    """The recipe of the sealed challenge that `secret` makes of `recipe`."""
    if secret is None:
        return recipe
    seal = hmac.new(secret, b"seal", hashlib.sha256).hexdigest()
    if recipe.seal not in (None, seal):
        raise InputError(f"this is not the secret that {recipe.name} was sealed with")
    return recipe.model_copy(update={"seal": seal})


def sky_seed(recipe: Recipe, name: str, purpose: str, secret: bytes | None = None) -> np.random.SeedSequence:
    """A seed that depends on the dataset's identity and the sky's name alone."""
    key = b""
    if recipe.seal and split_of(name) in SEALED_SPLITS:
        if secret is None:
            raise InputError(f"{name} of {recipe.name} is sealed: only its organiser can make it, with --secret")
        key = secret
    digest = hmac.digest(key, f"{recipe.identity}/{name}/{purpose}".encode(), hashlib.sha256)
    return np.random.SeedSequence(int.from_bytes(digest))


def describe_sky(recipe: Recipe, name: str, secret: bytes | None = None) -> SkyInfo:
    """The parameters and instrument of a sky such as test-003 or fresh-12."""
    split, index = split_of(name), index_of(name)
    fiducial = _fiducial_sky(recipe)
    grid = recipe.grid
    if split == "train":
        row, column = index % len(grid.As), index // len(grid.As) % len(grid.r)
        w = grid.w[(row + column) % len(grid.w)]
        return replace(fiducial, cosmology=replace(recipe.fiducial, As=grid.As[row], r=grid.r[column], w=w))

    *fractions, size = _uniform(sky_seed(recipe, name, "parameters", secret), 4)
    inside = {}
    for (parameter, training_values), fraction in zip(grid, fractions):
        lowest, highest = min(training_values), max(training_values)
        inside[parameter] = lowest + fraction * (highest - lowest)
    drawn = replace(fiducial, cosmology=replace(recipe.fiducial, **inside))
    if split != "ood":
        return drawn
    # Shifts take turns, so that the first few ood skies already cover them all.
    shift = recipe.shifts[index % len(recipe.shifts)]
    return _shifted(drawn, shift, 0.5 + size) if recipe.seal else _shifted(fiducial, shift, None)


def _fiducial_sky(recipe: Recipe) -> SkyInfo:
    levels, survey = recipe.instrument.model_dump(), recipe.survey
    if survey is None:
        return SkyInfo(Instrument(**levels), recipe.fiducial)
    atmosphere = survey.model_dump(include={"knee_t", "slope_t", "knee_p", "slope_p"})
    return SkyInfo(GroundInstrument(**levels, **atmosphere), recipe.fiducial, foregrounds=survey.foregrounds)


def _uniform(seed: np.random.SeedSequence, count: int) -> list[float]:
    """Straight from the seed, whose output NumPy promises to keep."""
    return [int(word) / 2**32 for word in seed.generate_state(count)]


def _shifted(sky: SkyInfo, shift: Shift, size: float | None) -> SkyInfo:
    """Apply a shift as stated, or `size` times as far."""
    instrument, foregrounds = sky.instrument, sky.foregrounds
    factors = ("noise_factor", "knee_factor", "dust_factor", "sources_factor")
    start = vars(sky.true_cosmology) | dict.fromkeys(factors, 1.0) | {"beam_fwhm": instrument.beam_fwhm}
    values = dict(start)
    for key, target in shift.model_dump(exclude={"name"}, exclude_none=True).items():
        moved = target if size is None else start[key] + size * (target - start[key])
        values[key] = moved if key == "w" else max(moved, 0.0)
    noise, knee, dust, sources = (values.pop(key) for key in factors)
    noise_t, noise_p = noise * instrument.noise_t, noise * instrument.noise_p
    instrument = replace(instrument, beam_fwhm=values.pop("beam_fwhm"), noise_t=noise_t, noise_p=noise_p)
    if isinstance(instrument, GroundInstrument):
        instrument = replace(instrument, knee_t=knee * instrument.knee_t, knee_p=knee * instrument.knee_p)
    if foregrounds:
        foregrounds = Foregrounds(dust * foregrounds.dust, sources * foregrounds.sources)
    return SkyInfo(instrument, Cosmology(**values), shift.name, foregrounds)


def simulate_sky(recipe: Recipe | str | Path, seed: int = 0, cosmology: Cosmology | None = None) -> Sky:
    """A fresh sky in memory, which repeats no sky of the dataset.

    Parameters
    ----------
    recipe
        A shipped recipe's name, a TOML file or a `Recipe`.
    seed
        Each gives another sky.
    cosmology
        By default, parameters drawn inside the training ranges, whose spectra take CAMB a few seconds.
        Those of a shipped recipe's skies, and the default `Cosmology()`, need no CAMB.

    Returns
    -------
    Its observed, lensed and unlensed alm (3, lm) in μK, and φ (lm,) in rad². For a survey it is a `SurveySky`, which
    also has the pixel data and the hits.
    """
    recipe = load_recipe(recipe)
    if seed < 0:
        raise InputError(f"the seed must not be negative, got {seed}")
    name = f"fresh-{seed}"
    info = describe_sky(recipe, name)
    spectra = theory_spectra(cosmology or info.true_cosmology, recipe.lmax_drawn)
    fields_seed = sky_seed(recipe, name, "fields")
    return simulate(spectra, info.instrument, recipe.lmax, fields_seed, recipe.footprint, info.foregrounds)


def fresh_sky(recipe: Recipe, footprint: Coverage, seed: int, number: int) -> tuple[Instrument, Sky]:
    """One of an endless series of training skies. They take the training grid's cosmologies in turn."""
    info = describe_sky(recipe, f"train-{number}")
    spectra = theory_spectra(info.true_cosmology, recipe.lmax_drawn)
    fields_seed = sky_seed(recipe, f"fresh-{seed}-{number}", "fields")
    return info.instrument, simulate(spectra, info.instrument, recipe.lmax, fields_seed, footprint, info.foregrounds)
