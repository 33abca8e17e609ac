"""What a method is given, what it returns, and the helper for methods that work on patches."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Literal

import numpy as np

from delensbench.choices import choose
from delensbench.errors import InputError, MethodError
from delensbench.sky.footprint import FULL_SKY, Coverage, Footprint
from delensbench.sky.foregrounds import Foregrounds
from delensbench.sky.harmonics import FIELDS, alm_lmax
from delensbench.sky.healpix import alm_to_maps, alm_to_tqu
from delensbench.sky.instrument import Instrument
from delensbench.sky.patches import PATCH_COUNT
from delensbench.sky.rotations import ROTATIONS, Rotation, rotation_ensemble
from delensbench.sky.spectra import Spectra

# T, E and B as an array of NESTED maps (3, pixel) or of alm (3, lm); or some of "T", "E", "B" and
# "phi" in a dict, each a map or alm.
Output = np.ndarray | Mapping[str, np.ndarray]
Prediction = dict[str, np.ndarray]  # the same keys, as complex64 alm at the dataset's lmax
Role = Literal["method", "control", "oracle"]


@dataclass(frozen=True, eq=False)
class Observation:
    """All that a method may know of a sky. Maps are NESTED, in μK, and still smoothed by the beam."""

    alm: np.ndarray  # T, E and B, (3, lm); on a cut sky, of the data times a smooth taper
    nside: int
    instrument: Instrument
    spectra: Spectra  # of the fiducial cosmology, not of this sky's
    rotations: tuple[Rotation, ...] = ROTATIONS
    footprint: Coverage = FULL_SKY
    pixels: np.ndarray | None = None  # T, Q and U at the footprint's cells
    foreground_model: Foregrounds | None = None  # the fiducial one

    @property
    def lmax(self) -> int:
        return alm_lmax(self.alm)

    @cached_property
    def maps(self) -> np.ndarray:
        """T, E and B, (3, pixel)."""
        return alm_to_maps(self.alm, self.nside)

    @cached_property
    def tqu(self) -> np.ndarray:
        """T, Q and U in the COSMO convention, (3, pixel). They have no taper, and are 0 where unobserved."""
        if isinstance(self.footprint, Footprint) and self.pixels is not None:
            return self.footprint.as_maps(self.pixels)
        return alm_to_tqu(self.alm, self.nside)

    @cached_property
    def hits(self) -> np.ndarray:
        """A map (pixel) that the noise's variance is divided by: 0 where unobserved, and all 1 on a full sky."""
        if isinstance(self.footprint, Footprint):
            return self.footprint.as_maps(self.footprint.hits)
        return np.ones(12 * self.nside**2, np.float32)

    @property
    def foregrounds(self) -> np.ndarray:
        """Their fiducial TT, EE and BB spectra without the beam, (3, ℓ)."""
        return self.foreground_model.spectra(self.lmax) if self.foreground_model else np.zeros((3, self.lmax + 1))

    @property
    def beam(self) -> np.ndarray:
        """b_ℓ up to lmax."""
        return self.instrument.beam(self.lmax)

    @property
    def noise(self) -> np.ndarray:
        """The noise spectra of T, E and B where hits = 1, (3, ℓ)."""
        return self.instrument.noise(self.lmax)

    def first_rotations(self, count: int) -> tuple[Rotation, ...]:
        if not isinstance(count, int) or not 1 <= count <= len(self.rotations):
            raise InputError(f"rotations must be from 1 to {len(self.rotations)}, not {count!r}")
        return self.rotations[:count]


@dataclass(frozen=True)
class Method:
    """A function of an Observation, with what `run` needs to know about it."""

    function: Callable[..., Output]
    name: str
    settings: dict[str, Any] = field(default_factory=dict)  # the function's keyword arguments
    role: Role = "method"  # an oracle is also given the true φ
    # Whether its digest covers all that it depends on. If not, `run` also repeats a sky before it adds to a store.
    is_self_contained: bool = False
    # Peak memory over lmax². If given, skies run side by side in threads; otherwise one at a time.
    bytes_per_mode: float | None = None
    files: tuple[Path, ...] = ()  # weights that no setting names
    modules: Mapping[str, Path] = field(default_factory=dict)  # those that loading it ran

    def configured(self, settings: Mapping[str, Any]) -> "Method":
        """With these settings, and every other default written out for the record."""
        parameters = list(inspect.signature(self.function, follow_wrapped=False).parameters.values())
        parameters = parameters[2 if self.role == "oracle" else 1 :]
        named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        known = [p.name for p in named]
        for key in settings if all(p.kind != p.VAR_KEYWORD for p in parameters) else ():
            if key not in known:
                raise InputError(f"{self.name} has no setting {key!r}; it has {', '.join(known) or 'none'}")
        defaults = {p.name: p.default for p in named if isinstance(p.default, bool | int | float | str)}
        return replace(self, settings=defaults | self.settings | dict(settings))


def as_method(function: Method | Callable[..., Output]) -> Method:
    if isinstance(function, Method):
        return function
    return Method(function, getattr(function, "__name__", type(function).__name__))


def patch_method(
    predict: Callable[[np.ndarray], np.ndarray], fields: str = "T,E,B", rotations: int = 30
) -> Callable[..., Output]:
    """Make a method of a function on patches, through the rotation ensemble.

    Parameters
    ----------
    predict
        Takes the observed patches (192, field, y, x) in μK, and returns the same shape.
    fields
        Some of T, E and B, in the order of the field axis.
    rotations
        How many rotations are averaged, unless a setting of that name says otherwise.

    Returns
    -------
    A function of an Observation, for `run`.
    """
    names = choose("field", fields, FIELDS, keep_order=True)

    def checked(patches: np.ndarray) -> np.ndarray:
        predicted = np.asarray(predict(patches))
        if predicted.shape != patches.shape:
            raise MethodError(
                f"the function on patches returned shape {predicted.shape}, "
                f"not ({PATCH_COUNT}, field, y, x) = {patches.shape}"
            )
        return predicted

    @wraps(predict, assigned=("__name__", "__doc__"), updated=())
    def method(observation: Observation, rotations: int = rotations) -> Output:
        alm = observation.alm[[FIELDS.index(name) for name in names]]
        angles = observation.first_rotations(rotations)
        return dict(zip(names, rotation_ensemble(checked, alm, observation.nside, angles)))

    return method
