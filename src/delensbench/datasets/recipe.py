"""Recipes: everything that defines a dataset. The defaults are those of the shipped ones."""

import hashlib
import json
import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from delensbench import resources
from delensbench.datasets.survey import SurveySettings, survey_footprint
from delensbench.errors import InputError
from delensbench.redaction import without_credentials
from delensbench.settings import Settings, read_toml, validate
from delensbench.sky.footprint import FULL_SKY, Coverage
from delensbench.sky.instrument import Instrument
from delensbench.sky.rotations import ROTATIONS
from delensbench.sky.spectra import Cosmology

# Raise this with any change that alters the skies made from a recipe.
GENERATOR_VERSION = 1
SPLITS = ("train", "val", "test", "ood")
LAYERS = ("alm", "maps", "patches")
MAX_NSIDE = 8192

Amplitude = Annotated[float, Field(ge=1e-10, le=1e-8)]
TensorRatio = Annotated[float, Field(ge=0, le=1)]
DarkEnergy = Annotated[float, Field(ge=-2, le=-0.4)]
Tilt = Annotated[float, Field(ge=0.7, le=1.3)]
Beam = Annotated[float, Field(ge=0, le=600)]
Factor = Annotated[float, Field(ge=0, le=100)]
Count = Annotated[int, Field(ge=0, le=1000, strict=True)]
ShiftName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.=+-]{0,39}$")]


class CosmologySettings(Settings):
    As: Amplitude = Cosmology.As
    ns: Tilt = Cosmology.ns
    r: TensorRatio = Field(Cosmology.r, gt=0)  # A_lens is weighted by the fiducial tensor spectrum
    w: DarkEnergy = Cosmology.w
    H0: float = Field(Cosmology.H0, ge=40, le=100)
    ombh2: float = Field(Cosmology.ombh2, ge=0.01, le=0.04)
    omch2: float = Field(Cosmology.omch2, ge=0.05, le=0.25)
    tau: float = Field(Cosmology.tau, ge=0.01, le=0.2)


class InstrumentSettings(Settings):
    beam_fwhm: Beam = Instrument.beam_fwhm
    noise_t: float = Field(Instrument.noise_t, ge=0, le=1e4)
    noise_p: float = Field(Instrument.noise_p, ge=0, le=1e4)


class SkyCounts(Settings):
    train: Count = 30
    val: Count = 3
    test: Count = 6
    ood: Count = 24


class TrainingGrid(Settings):
    """Train takes As × r, with w in a Latin square. Val and test are drawn inside these ranges."""

    As: tuple[Amplitude, ...] = Field((2.0e-9, 2.1e-9, 2.2e-9), min_length=1)
    r: tuple[TensorRatio, ...] = Field(tuple(step / 1000 for step in range(1, 11)), min_length=1)
    w: tuple[DarkEnergy, ...] = Field((-1.025, -1.0, -0.975), min_length=1)


class Shift(Settings):
    """How an ood sky differs from the fiducial one."""

    name: ShiftName
    As: Amplitude | None = None
    ns: Tilt | None = None
    r: TensorRatio | None = None
    w: DarkEnergy | None = None
    lensing_amplitude: float | None = Field(None, gt=0, le=4)
    noise_factor: Factor | None = None
    beam_fwhm: Beam | None = None
    # For a survey. Each multiplies the recipe's value.
    dust_factor: Factor | None = None
    sources_factor: Factor | None = None
    knee_factor: Factor | None = Field(None, le=10)


SHIFTS = (
    Shift(name="no-tensors", r=0),
    Shift(name="high-r", r=0.03),
    Shift(name="high-As", As=2.5e-9),
    Shift(name="low-ns", ns=0.93),
    Shift(name="high-w", w=-0.8),
    Shift(name="more-lensing", lensing_amplitude=1.3),
    Shift(name="more-noise", noise_factor=2),
    Shift(name="wider-beam", beam_fwhm=8.3),
)
_NOT_IN_IDENTITY = {"name", "layers", "stored_rotations", "mirrors"}


def survey_shifts(beam_fwhm: float) -> tuple[Shift, ...]:
    """A survey withholds the B that r changes, and has foregrounds and an atmosphere."""
    return (
        *(shift for shift in SHIFTS if shift.name in ("high-As", "low-ns", "more-lensing", "more-noise")),
        Shift(name="wider-beam", beam_fwhm=min(round(1.05 * beam_fwhm, 1), 600)),
        Shift(name="brighter-dust", dust_factor=3),
        Shift(name="higher-knee", knee_factor=1.5),
        Shift(name="brighter-sources", sources_factor=3),
    )


def default_lmax_drawn(lmax: int) -> int:
    """Lensing makes B from E and φ of much higher ℓ."""
    return max(lmax + 1024, 2560)


class Recipe(Settings):
    """Everything that defines a dataset. `load_recipe` reads one from TOML, whose keys are these attributes.

    Only `name`, `nside` and `lmax` are required.

    Attributes
    ----------
    name
        A label of at most 60 characters.
    seed
        Each gives another dataset.
    nside
        The HEALPix resolution, a power of two from 16 to 8192. A map has 12·nside² pixels.
    lmax
        The highest multipole of the data, from 32 to 2·nside.
    lmax_drawn
        The highest multipole that is drawn and lensed. By default, max(lmax + 1024, 2560).
    cosmology
        The fiducial parameters: those of `Cosmology`, without `lensing_amplitude`.
    instrument
        `beam_fwhm` in arcmin, and `noise_t` and `noise_p` in μK·arcmin.
    survey
        The footprint, 1/f noise and foregrounds of a cut sky. Without it, the full sky has white noise.
    skies
        How many there are in `train`, `val`, `test` and `ood`.
    grid
        The training skies' values of `As`, `r` and `w`. Val and test are drawn inside their ranges.
    shifts
        The ways in which ood skies differ from the fiducial one. The skies take them in turn.
    rotations
        The (lon, lat) of each, in degrees. The first is (0, 0).
    seal
        For a sealed challenge, a one-way hash of the organiser's secret. `generate` sets it.
    layers
        Those that `generate` stores by default.
    stored_rotations
        How many rotations the patches layer holds by default.
    mirrors
        The addresses of published copies, for `download`.
    """

    name: str = Field(min_length=1, max_length=60)
    seed: int = Field(0, ge=0, strict=True)
    nside: int = Field(ge=16, le=MAX_NSIDE, strict=True)
    lmax: int = Field(ge=32, strict=True)
    lmax_drawn: int = Field(0, ge=0, le=20000, strict=True)  # 0 stands for the default
    cosmology: CosmologySettings = CosmologySettings()
    instrument: InstrumentSettings = InstrumentSettings()
    survey: SurveySettings | None = None
    skies: SkyCounts = SkyCounts()
    grid: TrainingGrid = TrainingGrid()
    shifts: tuple[Shift, ...] = Field(SHIFTS, min_length=1, max_length=100)
    rotations: tuple[tuple[float, float], ...] = Field(ROTATIONS, min_length=1, max_length=360)
    seal: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    layers: tuple[Literal["alm", "maps", "patches"], ...] = ("alm", "maps", "patches")
    stored_rotations: int = Field(1, ge=1, strict=True)
    mirrors: tuple[str, ...] = Field((), repr=False)

    @field_validator("nside")
    @classmethod
    def _power_of_two(cls, nside: int) -> int:
        if nside.bit_count() != 1:
            raise ValueError(f"must be a power of two, not {nside}")
        return nside

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.lmax > 2 * self.nside:
            raise ValueError(f"lmax: {self.lmax} is above 2·nside = {2 * self.nside}; lower lmax or raise nside")
        if not self.lmax_drawn:
            self.__dict__["lmax_drawn"] = default_lmax_drawn(self.lmax)
        if self.lmax_drawn < self.lmax:
            raise ValueError(f"lmax_drawn: {self.lmax_drawn} is below lmax = {self.lmax}")
        if self.rotations[0] != (0, 0):
            raise ValueError("rotations: the first must be the identity, [0, 0]")
        if self.stored_rotations > len(self.rotations):
            raise ValueError(f"stored_rotations: the recipe lists only {len(self.rotations)} rotations")
        if self.survey:
            self.__dict__["survey"] = self.survey.with_hits_read(self.nside)
            if "shifts" not in self.model_fields_set:
                self.__dict__["shifts"] = survey_shifts(self.instrument.beam_fwhm)
        elif any({s.dust_factor, s.sources_factor, s.knee_factor} != {None} for s in self.shifts):
            raise ValueError("shifts: dust_factor, sources_factor and knee_factor need a [survey] section")
        if len({shift.name for shift in self.shifts}) < len(self.shifts):
            raise ValueError("shifts: two have the same name")
        widest = max(self.instrument.beam_fwhm, *(shift.beam_fwhm or 0 for shift in self.shifts))
        if Instrument(widest).beam(self.lmax)[-1] < 1e-15:
            raise ValueError(f"beam_fwhm: {widest}′ leaves no signal at lmax = {self.lmax}; lower lmax")
        return self

    @property
    def identity(self) -> str:
        """A hash of 16 hex digits, the same for every copy of the dataset, however much of it is stored."""
        physics = self.model_dump(mode="json", exclude=_NOT_IN_IDENTITY, exclude_none=True)
        canonical = json.dumps([GENERATOR_VERSION, physics], sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:16]

    @property
    def fiducial(self) -> Cosmology:
        """The cosmology whose spectra methods are given."""
        return Cosmology(**self.cosmology.model_dump())

    @property
    def footprint(self) -> Coverage:
        """The part of the sky that is observed: all of it, or a survey's pixels with their hits and score window."""
        return survey_footprint(self.survey, self.nside, self.seed) if self.survey else FULL_SKY

    def sky_names(self, split: str) -> list[str]:
        """The skies of one split.

        Parameters
        ----------
        split
            "train", "val", "test" or "ood".

        Returns
        -------
        Their names, such as "test-000", in order.
        """
        return [f"{split}-{index:03d}" for index in range(getattr(self.skies, split))]

    def all_skies(self) -> list[str]:
        """The skies of every split.

        Returns
        -------
        Their names, in the order train, val, test, ood.
        """
        return [name for split in SPLITS for name in self.sky_names(split)]


# A recipe as a store records it. Any part of a mirror's address may be private, and no store needs it.
StoredRecipe = Annotated[Recipe, AfterValidator(lambda recipe: recipe.model_copy(update={"mirrors": ()}))]


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in resources.DATASETS.glob("*.toml"))


def load_recipe(recipe: "Recipe | str | Path") -> Recipe:
    """Read and check a recipe.

    Parameters
    ----------
    recipe
        A shipped recipe's name, such as "lite", or a TOML file. A `Recipe` is returned as it is.

    Returns
    -------
    The recipe, with its defaults filled in.
    """
    if isinstance(recipe, Recipe):
        return recipe
    path = resources.DATASETS / f"{recipe}.toml" if recipe in shipped_recipes() else Path(recipe)
    if not path.is_file():
        name = without_credentials(recipe)
        raise InputError(f"no recipe {name!r}: give a TOML file or one of {', '.join(shipped_recipes())}")
    content = {"name": path.stem} | read_toml(path)
    survey = content.get("survey")
    if isinstance(survey, dict) and isinstance(survey.get("hits"), str):
        survey["hits"] = path.parent / os.path.expanduser(survey["hits"])  # noqa: PTH111 (it never raises)
    return validate(Recipe, content, path)
