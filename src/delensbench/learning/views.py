"""Symmetries that make one example into others that are as likely."""

import itertools
from typing import NamedTuple

import numpy as np

from delensbench.choices import Names, choose
from delensbench.learning.channels import CHANNELS

SYMMETRIES = ("mirror", "turn", "negate")


class Symmetry(NamedTuple):
    """A quarter turn is not among them: it would give pixels a shape that HEALPix does not have."""

    mirror: bool = False  # swap x and y
    turn: bool = False  # by half a turn
    negate: bool = False  # the CMB's fields, which φ lenses all the same

    def move(self, patches: np.ndarray) -> np.ndarray:
        """A view of (..., y, x), without a copy."""
        patches = patches.swapaxes(-1, -2) if self.mirror else patches
        return patches[..., ::-1, ::-1] if self.turn else patches

    def signs(self, names: list[str]) -> np.ndarray:
        """What each channel is multiplied by."""
        signs = np.ones(len(names), np.float32)
        for index, channel in enumerate(map(CHANNELS.__getitem__, names)):
            signs[index] *= channel.mirror_sign if self.mirror else 1
            signs[index] *= -1 if self.negate and channel.is_temperature else 1
        return signs


def combinations(symmetries: Names) -> list[Symmetry]:
    """Every combination of those named, starting with none of them."""
    chosen = choose("symmetry", symmetries, SYMMETRIES) if symmetries else []
    choices = [(False, True) if name in chosen else (False,) for name in SYMMETRIES]
    return [Symmetry(*flags) for flags in itertools.product(*choices)]
