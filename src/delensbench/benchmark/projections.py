"""Flat, equal-area images of NESTED maps. healpy is slow to import, so only the figures that show maps import it."""

from typing import Any

import numpy as np

from delensbench.sky.footprint import Footprint

Projection = Any  # one of healpy's
_SAMPLED_CELLS = 100_000
_MARGIN = 1.04


def whole_sky(width: int) -> Projection:
    import healpy

    return healpy.projector.MollweideProj(xsize=width)


def sampled_directions(footprint: Footprint) -> tuple[slice, np.ndarray]:
    """Enough of its cells to show its shape, and their unit vectors (3, cell)."""
    import healpy

    sample = slice(None, None, len(footprint.cells) // _SAMPLED_CELLS + 1)
    return sample, np.array(healpy.pix2vec(footprint.nside, footprint.cells[sample], nest=True))


def close_up(footprint: Footprint, width: int, widest: float = np.inf) -> Projection:
    """A square centred on a footprint, or the whole sky if that reaches over `widest` degrees from its centre."""
    import healpy

    _, points = sampled_directions(footprint)
    centre = points.mean(axis=1)
    centre = centre / np.linalg.norm(centre) if centre.any() else points[:, 0]
    if np.degrees(np.arccos(np.clip(centre @ points, -1, 1))).max() > widest:
        return whole_sky(width)
    # In an equal-area projection, distance from the centre is the chord.
    reach = _MARGIN * np.linalg.norm(points - centre[:, None], axis=0).max()
    rotation = np.ravel(healpy.vec2ang(centre, lonlat=True)).tolist()
    return healpy.projector.AzimuthalProj(rot=rotation, xsize=width, reso=60 * np.degrees(2 * reach) / width, lamb=True)


def project(projection: Projection, values: np.ndarray, turn: np.ndarray | None = None) -> np.ma.MaskedArray:
    """The image of a map, as it lies after the rotation that `turn` undoes. What is off the sky is masked."""
    import healpy

    def pixels(*xyz: np.ndarray) -> np.ndarray:
        return healpy.vec2pix(healpy.get_nside(values), *(xyz if turn is None else turn @ xyz), nest=True)

    return np.ma.masked_invalid(projection.projmap(values, pixels))
