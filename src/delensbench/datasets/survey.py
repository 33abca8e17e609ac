"""A recipe's `[survey]` section, and the footprint that it describes. The defaults are those of `survey-lite`."""

import hashlib
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from delensbench.errors import InputError
from delensbench.formats.weight_maps import read_hits
from delensbench.settings import Settings
from delensbench.sky.footprint import Footprint
from delensbench.sky.foregrounds import Foregrounds
from delensbench.sky.survey import make_footprint, outline_of, polar_survey, with_holes

Knee = Annotated[float, Field(ge=0, le=10000)]
Slope = Annotated[float, Field(gt=0, le=6)]
Radius = Annotated[float, Field(gt=0, le=300)]


class SurveySettings(Settings):
    sky_fraction: float = Field(0.1, gt=0, le=0.9)
    # A FITS map that takes the place of the invented footprint. Only its content is recorded.
    hits: Path | None = Field(None, exclude=True)
    hits_sha256: str | None = Field(None, pattern="^[0-9a-f]{64}$")
    holes: int = Field(400, ge=0, le=100_000, strict=True)
    hole_radius: tuple[Radius, Radius] = (8.0, 16.0)  # arcmin, from and to
    knee_t: Knee = 1200.0
    slope_t: Slope = 3.5
    knee_p: Knee = 200.0
    slope_p: Slope = 2.0
    dust: float = Field(0.01, ge=0, le=100)
    sources: float = Field(10.0, ge=0, le=1e4)
    window_margin: float = Field(3.0, ge=0, le=90)  # degrees
    window_rise: float = Field(5.0, gt=0, le=90)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.hole_radius[0] > self.hole_radius[1]:
            raise ValueError("hole_radius: give the smaller radius first")
        return self

    def with_hits_read(self, nside: int) -> "SurveySettings":
        """With the digest of its hits map, if it names one. That map has its own holes, unless more are asked for."""
        if self.hits is None:
            return self
        if "sky_fraction" in self.model_fields_set:
            raise InputError("survey: a hits map sets the footprint, so leave out sky_fraction")
        holes = self.holes if "holes" in self.model_fields_set else 0
        changes = {"hits": self.hits.resolve(), "hits_sha256": _digest(read_hits(self.hits, nside)), "holes": holes}
        return self.model_copy(update=changes)

    @property
    def foregrounds(self) -> Foregrounds:
        return Foregrounds(self.dust, self.sources)


def _digest(hits: np.ndarray) -> str:
    return hashlib.sha256(hits.astype("<f4").tobytes()).hexdigest()


@lru_cache(maxsize=2)
def survey_footprint(survey: SurveySettings, nside: int, seed: int) -> Footprint:
    """The same for every sky of a recipe."""
    rng = np.random.Generator(np.random.PCG64(seed))
    if survey.hits_sha256 is None:
        cells, hits = polar_survey(nside, survey.sky_fraction, rng)
    elif survey.hits is None:
        raise InputError("this recipe records only the digest of its hits map; use the recipe file that names the map")
    elif _digest(hits_map := read_hits(survey.hits, nside)) != survey.hits_sha256:
        raise InputError(f"{survey.hits} has changed since the recipe was loaded")
    else:
        cells = outline_of(hits_map)
        hits = hits_map[cells]
    if len(cells):
        hits = with_holes(nside, cells, hits, survey.holes, survey.hole_radius, rng)
    if not hits.any():
        cause = "its holes cover all of it" if len(cells) else f"at nside {nside}, no pixel lies within sky_fraction"
        raise InputError(f"survey: the footprint is empty: {cause}")
    footprint = make_footprint(nside, cells, hits, survey.window_margin, survey.window_rise)
    if not footprint.window.any():
        raise InputError(
            f"survey: the score window has no pixels, since none lies more than {survey.window_margin:g}° inside the "
            "footprint. Lower window_margin, or widen the footprint"
        )
    return footprint
