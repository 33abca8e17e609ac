"""Making a footprint: an invented one around the south pole, or the one that a hits map shows."""

import ducc0
import numpy as np

from delensbench.sky.footprint import Footprint
from delensbench.sky.healpix import map_nside
from delensbench.sky.instrument import ARCMIN
from delensbench.sky.random import uniforms
from delensbench.sky.threads import thread_count

_LOBES = {2: 0.12, 3: 0.07, 4: 0.04, 5: 0.03, 7: 0.015}  # how far the outline strays from a circle, by harmonic
_EDGE_HITS = 0.1
_FALLING_PART = 0.3  # of the way from the edge to the pole
_STRIPE_DEPTH = 0.25
_STRIPES = 14  # across the footprint
_LARGEST_HOLE = 10 * np.radians(1) ** 2  # steradians; an unobserved region that is larger is outside
_COARSE_NSIDE = 128
_EDGE_TAPER = np.radians(2)
_HOLE_TAPER = 3  # pixels


def _base(nside: int) -> ducc0.healpix.Healpix_Base:
    return ducc0.healpix.Healpix_Base(nside, "NEST")


def smooth_step(x: np.ndarray) -> np.ndarray:
    """0 below 0, and 1 above 1."""
    return np.sin(np.pi / 2 * np.clip(x, 0, 1)) ** 2


def polar_survey(nside: int, sky_fraction: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The NESTED pixels of an irregular patch around the south pole, and their hits."""
    *phases, direction = 2 * np.pi * uniforms(rng, len(_LOBES) + 1)

    def reach(longitude: np.ndarray) -> np.ndarray:
        """1 − cos(distance from the pole) at the edge. Area is even in that, so the lobes add none."""
        lobes = np.sum([size * np.cos(k * longitude + phase) for (k, size), phase in zip(_LOBES.items(), phases)], 0)
        return 2 * sky_fraction * (1 + 2 * (1 - sky_fraction) * lobes)

    # RING numbers rise with area from the north, so the pixels near the south pole are the last.
    pixels, ring_base = 12 * nside**2, ducc0.healpix.Healpix_Base(nside, "RING")
    farthest = reach(np.linspace(0, 2 * np.pi, 1000)).max()
    candidates = np.arange(max(0, int(pixels * (1 - farthest / 2)) - 8 * nside), pixels)
    cells = np.sort(ring_base.ring2nest(candidates))
    x, y, z = _base(nside).pix2vec(cells).T
    longitude = np.arctan2(y, x)
    outwards = np.sqrt((1 + z) / reach(longitude))  # 0 at the pole and 1 at the edge

    radius = np.sqrt((1 + z) / (2 * sky_fraction))
    along, across = radius * np.cos(longitude - direction), radius * np.sin(longitude - direction)
    stripes = 1 + _STRIPE_DEPTH * np.sin(np.pi * _STRIPES * (across + 0.2 * along**2))  # arcs, as scans are
    hits = _EDGE_HITS + (stripes - _EDGE_HITS) * smooth_step((1 - outwards) / _FALLING_PART)
    return cells[outwards < 1], hits[outwards < 1].astype(np.float32)


def with_holes(
    nside: int, cells: np.ndarray, hits: np.ndarray, count: int, radii: tuple[float, float], rng: np.random.Generator
) -> np.ndarray:
    """The hits with discs cut out at random, as around bright sources. `radii` are in arcmin."""
    base, hits = _base(nside), hits.copy()
    centres = base.pix2ang(cells[(uniforms(rng, count) * len(cells)).astype(int)])
    for centre, size in zip(centres, uniforms(rng, count)):
        for span in base.query_disc(centre, (radii[0] + size * (radii[1] - radii[0])) * ARCMIN):
            hits[slice(*np.searchsorted(cells, span))] = 0
    return hits


def outline_of(hits: np.ndarray) -> np.ndarray:
    """The NESTED pixels that a NESTED hits map observes or encloses in a small hole."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nside = map_nside(len(hits))
    coarse = min(nside, _COARSE_NSIDE)
    unobserved = (hits == 0).reshape(12 * coarse**2, -1)
    is_empty = unobserved.mean(axis=1) > 0.5
    pixels = np.arange(len(is_empty))
    neighbours = _base(coarse).neighbors(pixels)
    neighbours = np.where(neighbours < 0, pixels[:, None], neighbours)
    first, side = np.nonzero(is_empty[:, None] & is_empty[neighbours])
    links = coo_array((np.ones(len(first)), (first, neighbours[first, side])), shape=(len(pixels),) * 2)
    _, region = connected_components(links, directed=False)
    size = np.bincount(region)[region]
    is_outside = is_empty & (size > max(1, _LARGEST_HOLE * len(pixels) / (4 * np.pi)))
    is_near_outside = is_outside | is_outside[neighbours].any(axis=1)
    return np.flatnonzero(~(unobserved & is_near_outside[:, None]))


def _distances(nside: int, cells: np.ndarray, limit: float) -> np.ndarray:
    """From each of these pixels to the nearest that is not among them, in radians; infinite beyond `limit`."""
    from scipy.spatial import KDTree

    base = _base(nside)
    is_inside = np.zeros(12 * nside**2 + 1, bool)
    is_inside[cells] = is_inside[-1] = True  # a missing neighbour is numbered −1
    blocks = np.array_split(cells, len(cells) // 2**18 + 1)
    border = np.unique(np.concatenate([around[~is_inside[around]] for around in map(base.neighbors, blocks)]))
    if not len(border):
        return np.full(len(cells), np.inf)
    tree = KDTree(base.pix2vec(border), leafsize=32)
    options = {"distance_upper_bound": limit, "workers": thread_count()}
    chords = np.concatenate([tree.query(base.pix2vec(block), **options)[0] for block in blocks])
    return np.where(np.isfinite(chords), 2 * np.arcsin(np.minimum(chords / 2, 1)), np.inf)


def make_footprint(nside: int, cells: np.ndarray, hits: np.ndarray, margin: float, rise: float) -> Footprint:
    """The window is 0 within `margin` degrees of the edge, and rises to 1 over the next `rise`."""
    margin, rise = np.radians([margin, rise])
    from_edge = _distances(nside, cells, max(margin + rise, _EDGE_TAPER))
    hole_taper = _HOLE_TAPER * np.sqrt(np.pi / 3) / nside
    from_hole = np.zeros(len(cells))
    from_hole[hits > 0] = _distances(nside, cells[hits > 0], hole_taper)
    window = smooth_step((from_edge - margin) / rise)
    taper = smooth_step(from_edge / _EDGE_TAPER) * smooth_step(from_hole / hole_taper)
    return Footprint(nside, cells, hits, window.astype(np.float32), taper.astype(np.float32))
