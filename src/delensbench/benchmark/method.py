"""What a method is given, and what it returns."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from delensbench.errors import InputError
from delensbench.sky.footprint import Coverage, Footprint

# T, E and B as an array of NESTED maps (3, pixel) or of alm (3, lm); or a dict of fields, each a map or alm.
# The fields are those of formats/fields.py. A template may also be its Q and U maps, (2, pixel).
Output = np.ndarray | Mapping[str, np.ndarray]
Role = Literal["method", "control", "oracle"]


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
    on_rings: float = 0  # the part of that memory which is maps of only the rings that cross the footprint
    files: tuple[Path, ...] = ()  # weights that no setting names
    modules: Mapping[str, Path] = field(default_factory=dict)  # those that loading it ran

    def peak_memory(self, lmax: int, footprint: Coverage) -> float:
        """In bytes, for one sky; 0 if it is not known."""
        crossed = footprint.grid.size / (12 * footprint.nside**2) if isinstance(footprint, Footprint) else 1
        return (self.bytes_per_mode or 0) * lmax**2 * (1 - self.on_rings * (1 - crossed))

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
