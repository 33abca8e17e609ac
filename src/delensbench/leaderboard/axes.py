"""The axes of the site's charts: from a value to a place in an SVG picture."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

_MOST_TICKS = 7
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Axis:
    """A scale, with its labelled ticks.

    Attributes
    ----------
    low, high
        The values at its ends; on a logarithmic axis, their powers of ten.
    start, end
        Where those lie in the picture, in its own units.
    step
        The distance between ticks, as `low` and `high` measure it.
    is_logarithmic
        Whether equal ratios take equal room.
    """

    low: float
    high: float
    start: float
    end: float
    step: float
    is_logarithmic: bool

    def place(self, value: float) -> float:
        """Find a value in the picture.

        Parameters
        ----------
        value
            Finite, and on a logarithmic axis positive.

        Returns
        -------
        Its coordinate, to a tenth of a unit.
        """
        return self._between(math.log10(value) if self.is_logarithmic else value)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each tick's coordinate and label."""
        ticks = []
        for multiple in range(math.ceil(self.low / self.step), math.floor(self.high / self.step + 1e-9) + 1):
            value = multiple * self.step
            ticks.append((self._between(value), _power_of_ten(round(value)) if self.is_logarithmic else f"{value:g}"))
        return ticks

    def _between(self, value: float) -> float:
        return round(self.start + (value - self.low) / (self.high - self.low) * (self.end - self.start), 1)


def _power_of_ten(exponent: int) -> str:
    return f"{10.0**exponent:g}" if abs(exponent) <= 3 else "10" + str(exponent).translate(_SUPERSCRIPTS)


def linear_axis(high: float, start: float, end: float) -> Axis:
    """Make an axis that starts at 0.

    Parameters
    ----------
    high
        The greatest value, which is positive.
    start, end
        The coordinates of its ends.

    Returns
    -------
    The axis, with ticks at multiples of 1, 2 or 5.
    """
    power = 10.0 ** math.floor(math.log10(high / _MOST_TICKS))
    step = next((power * factor for factor in (1, 2, 5) if high / (power * factor) <= _MOST_TICKS), 10 * power)
    return Axis(0, high, start, end, step, is_logarithmic=False)


def logarithmic_axis(values: Iterable[float], start: float, end: float) -> Axis:
    """Make an axis of whole powers of ten.

    Parameters
    ----------
    values
        The positive values that it must hold. There may be none.
    start, end
        The coordinates of its ends.

    Returns
    -------
    The axis, which spans at least one power of ten.
    """
    powers = [math.log10(value) for value in values] or [0.0]
    low = math.floor(min(powers))
    high = max(math.ceil(max(powers)), low + 1)
    return Axis(low, high, start, end, math.ceil((high - low) / _MOST_TICKS), is_logarithmic=True)
