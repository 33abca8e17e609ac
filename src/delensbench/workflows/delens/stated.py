"""The beam, the noise and the multipole cuts that a user states."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from delensbench.datasets.recipe import InstrumentSettings
from delensbench.datasets.survey import SurveySettings
from delensbench.errors import InputError
from delensbench.formats.multipole_tables import read_beam, read_noise
from delensbench.log import log
from delensbench.settings import validate
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.instrument import GroundInstrument, Instrument

Numbers = float | Sequence[float]

MIN_LMAX = 32
_DEFAULT_LMAX = 3000
_FAINTEST_BEAM = 1e-6  # beyond this a map holds nothing but noise
_FILTERED_OUT = 0.01  # a b_ℓ that starts below this includes a high-pass filter
_FEWEST_MULTIPOLES = 20


@dataclass(frozen=True, eq=False)
class Stated:
    instrument: Instrument  # the Gaussian beam and the noise levels, where no table takes their place
    beam_table: np.ndarray | None
    noise_table: np.ndarray | None
    lmin: np.ndarray  # of T, E and B
    lmax: np.ndarray | None
    pixel_window: bool | None  # None leaves it to the map's spectra
    cards: dict[str, Any]  # the beam and the noise, for a header

    def beam(self, lmax: int) -> np.ndarray:
        """b_ℓ (ℓ,), without the pixel window."""
        return self.instrument.beam(lmax) if self.beam_table is None else self.beam_table[: lmax + 1]

    def noise(self, lmax: int) -> np.ndarray:
        """N_ℓ (3, ℓ) at the greatest hits."""
        if self.noise_table is None:
            return self.instrument.noise(lmax)
        return self.noise_table[:, : lmax + 1] * (np.arange(lmax + 1) >= 2)

    def cuts(self, nside: int, band_limit: int | None = None) -> np.ndarray:
        """The lowest and highest ℓ to use of T, E and B, (3, 2), in a map that may end at `band_limit`."""
        beam = self.beam(2 * nside)
        peak = int(np.argmax(beam))
        highest = peak + int(np.argmin(np.append(beam[peak:], 0) > _FAINTEST_BEAM)) - 1
        reason = "at this nside and beam"
        if self.noise_table is not None and self.noise_table.shape[1] <= highest:
            highest, reason = self.noise_table.shape[1] - 1, "where the noise file ends"
        if band_limit is not None:
            highest, reason = band_limit, "above which the map has no power"
        lmax = np.full(3, min(highest, _DEFAULT_LMAX)) if self.lmax is None else self.lmax
        for limit in lmax:
            if not MIN_LMAX <= limit <= highest:
                raise InputError(f"lmax must be from {MIN_LMAX} to {highest}, {reason}, not {limit}")
        lmin = np.maximum(self.lmin, np.argmax(beam > _FILTERED_OUT))
        for name, low, high in zip(FIELDS, lmin, lmax):
            if high - low < _FEWEST_MULTIPOLES:
                raise InputError(f"{name}'s lmin, {low}, must be {_FEWEST_MULTIPOLES} or more below its lmax, {high}")
        return np.stack([lmin, lmax], axis=1)


def is_file(value: object) -> bool:
    return isinstance(value, str | PathLike)


def read_stated(
    beam: Any,
    noise: Any,
    pixel_window: bool | None,
    knee: Numbers | None,
    slope: Numbers | None,
    lmin: Numbers | None,
    lmax: Numbers | None,
) -> Stated:
    """Check these arguments of `delens`, and read the files that they name."""
    beam_table = read_beam(Path(beam)) if is_file(beam) else None
    noise_table = read_noise(Path(noise)) if is_file(noise) else None
    values = {} if is_file(beam) else {"beam_fwhm": beam}
    if not is_file(noise):
        levels = np.atleast_1d(noise).tolist()
        if len(levels) not in (1, 2):
            raise InputError("noise takes one level (T) or two (T and polarization)")
        values["noise_t"], values["noise_p"] = levels if len(levels) == 2 else (levels[0], levels[0] * 2**0.5)
    instrument = Instrument(**validate(InstrumentSettings, values, "the instrument").model_dump())

    cards: dict[str, Any] = {"BEAM": Path(beam).name if is_file(beam) else (instrument.beam_fwhm, "[arcmin] FWHM")}
    if is_file(noise):
        cards["NOISE"] = Path(noise).name
    else:
        cards["NOISE_T"] = instrument.noise_t, "[uK arcmin] at the greatest hits"
        cards["NOISE_P"] = instrument.noise_p, "[uK arcmin] at the greatest hits"
    if knee is not None:
        if is_file(noise):
            raise InputError("a noise file has its own 1/f noise, so leave out --knee")
        atmosphere = _atmosphere(knee, slope)
        instrument = GroundInstrument(**asdict(instrument), **atmosphere)
        cards |= {key.upper(): value for key, value in atmosphere.items()}
    elif slope is not None:
        raise InputError("--slope is that of the 1/f noise, and needs --knee")

    for kind, table in (("beam", beam_table), ("noise", noise_table)):
        if table is not None and table.shape[-1] <= _DEFAULT_LMAX:
            log.info("The %s file ends at ℓ = %d", kind, table.shape[-1] - 1)
    lowest = np.maximum(_multipoles(2 if lmin is None else lmin, "lmin"), 2)
    highest = None if lmax is None else _multipoles(lmax, "lmax")
    return Stated(instrument, beam_table, noise_table, lowest, highest, pixel_window, cards)


def _atmosphere(knee: Numbers, slope: Numbers | None) -> dict[str, float]:
    values = {}
    for name, pair in (("knee", knee), ("slope", slope)):
        if pair is not None:
            # The two differ so much that one number cannot stand for both.
            if np.shape(pair) != (2,):
                raise InputError(f"--{name} takes two numbers, T's and polarization's")
            values[f"{name}_t"], values[f"{name}_p"] = np.asarray(pair).tolist()
    if min(values.get("slope_t", 0), values.get("slope_p", 0)) < 0:
        raise InputError("the noise rises as (knee / ℓ)^slope, so give the slopes as positive numbers")
    return validate(SurveySettings, values, "the 1/f noise").model_dump(
        include={"knee_t", "knee_p", "slope_t", "slope_p"}
    )


def _multipoles(given: Numbers, name: str) -> np.ndarray:
    values = np.atleast_1d(np.asarray(given, float))
    if values.shape not in ((1,), (3,)) or not np.all((values >= 0) & (values < 1e6) & (values == np.rint(values))):
        raise InputError(f"{name} takes one whole number, or three: T's, E's and B's")
    return np.broadcast_to(values, 3).astype(int)
