"""Which pixels of a user's map are observed, and which enter the fit: from its gaps, its mask and its hits."""

from dataclasses import dataclass, replace

import ducc0
import numpy as np

from delensbench.errors import InputError
from delensbench.formats.coverage import zeroed_pixels
from delensbench.formats.maps import Maps
from delensbench.sky.footprint import FULL_SKY, Coverage
from delensbench.sky.healpix import nested_index
from delensbench.sky.survey import make_footprint, outline_of

_FITTED_MASK = 0.25  # the solver does best with hard edges, so an apodised mask is cut here
_FEWEST_PIXELS = 500
_RARE = 1e-3
_SHALLOW = 0.2  # of the median hits; noisier pixels fade from the measured spectra, which they would swamp
_WINDOW_RISE = 2  # degrees
_SAMPLED_PIXELS = 200_000
_FEWEST_AT_EDGE = 50
_FADED = 0.5


def nested(maps: Maps, name: str) -> np.ndarray:
    """One map, NESTED, with U in the COSMO convention."""
    values = maps.columns[name]
    if maps.ordering == "RING":
        values = values[nested_index(maps.nside)]
    return -values if name == "U" and maps.polarization == "IAU" else values


def mark_gaps(maps: Maps) -> None:
    """Turn zeros that stand for no data into NaN, and give Q and U the same gaps."""
    columns = {name: values for name, values in maps.columns.items() if maps.is_map(name)}
    all_zero = np.logical_and.reduce([values == 0 for values in columns.values()])
    # Several maps are not zero at one pixel by chance, unless they are rounded so coarsely that many pixels are.
    are_holes = len(columns) > 1 and all_zero.mean() < _RARE
    for name, values in columns.items():
        present = values[np.isfinite(values)]
        if not present.any():
            raise InputError(f"{name} is zero or missing everywhere; leave it out with --columns")
        if zeroed_pixels(present):
            values[values == 0] = np.nan
        elif are_holes:
            values[all_zero] = np.nan
    if "Q" in columns:
        is_missing = np.isnan(columns["Q"]) | np.isnan(columns["U"])
        columns["Q"][is_missing] = columns["U"][is_missing] = np.nan


@dataclass(frozen=True, eq=False)
class Weights:
    """NESTED maps at the map's nside, whose greatest value is 1."""

    mask: np.ndarray | None
    hits: np.ndarray | None

    def observed(self, values: np.ndarray) -> np.ndarray:
        """Where a NESTED map has data, hits and some of the mask."""
        is_observed = np.isfinite(values)
        for weights in (self.mask, self.hits):
            if weights is not None:
                is_observed &= weights > 0
        return is_observed

    def footprint(self, maps: Maps) -> Coverage:
        """The pixels that every field has, well within the mask."""
        is_used = np.logical_and.reduce([self.observed(nested(maps, n)) for n in maps.columns if maps.is_map(n)])
        if self.mask is not None:
            is_used &= self.mask >= _FITTED_MASK
        hits = is_used.astype(np.float32) * (1 if self.hits is None else self.hits)
        if hits.min() == 1:
            return FULL_SKY
        if "E" in maps.columns or not all(map(maps.is_map, maps.columns)):
            raise InputError("E, B and alm are not defined on a cut or uneven sky; give maps of T, Q and U")
        if (count := np.count_nonzero(is_used)) < _FEWEST_PIXELS:
            raise InputError(
                f"only {count} pixels are in all of its fields and in any mask and hits, and {_FEWEST_PIXELS} are "
                "needed; check that they share their coordinates and state their ordering rightly"
            )
        assert maps.nside is not None
        cells = outline_of(hits)
        footprint = make_footprint(maps.nside, cells, hits[cells], 0, _WINDOW_RISE)
        fading = np.sqrt(np.minimum(footprint.hits / (_SHALLOW * np.median(hits[is_used])), 1))
        return replace(footprint, taper=footprint.taper * fading)

    def require_untapered(self, maps: Maps) -> None:
        """Refuse a map that was multiplied by an apodised mask, whether or not that mask is given."""
        for name in filter(maps.is_map, maps.columns):
            values = nested(maps, name)
            is_observed = self.observed(values)
            pixels = np.flatnonzero(is_observed)
            pixels = np.random.default_rng(0).choice(pixels, min(len(pixels), _SAMPLED_PIXELS), replace=False)
            # Steps to the next pixel are alike all over a sky, whatever its large scales; noise only adds to them.
            pixels = pixels[is_observed[pixels ^ 1]]
            steps = np.abs(values[pixels] - values[pixels ^ 1])
            neighbours = ducc0.healpix.Healpix_Base(maps.nside, "NEST").neighbors(pixels)
            edges = {"at its edge": ~(is_observed[neighbours] | (neighbours < 0)).all(axis=1)}
            if self.mask is not None:
                edges["where the mask is below a half"] = self.mask[pixels] < 0.5
            for place, is_edge in edges.items():
                if _FEWEST_AT_EDGE < np.count_nonzero(is_edge) < len(pixels) - _FEWEST_AT_EDGE:
                    outer, inner = np.median(steps[is_edge]), np.median(steps[~is_edge])
                    if outer < _FADED * inner:
                        raise InputError(
                            f"it was evidently multiplied by an apodised mask or a weight: {place}, {name} has "
                            f"{outer / inner:.2g} of its contrast elsewhere. Give the map without it, and the mask "
                            "as --mask"
                        )
