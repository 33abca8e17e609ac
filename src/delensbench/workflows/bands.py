"""The bands in which a map is tested, and what a footprint's taper makes of a model's spectra in them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from delensbench.sky.couplings import spread_by_mask
from delensbench.sky.footprint import FULL_SKY, Coverage, Footprint
from delensbench.sky.harmonics import FIELDS, map_variance, power_spectrum, safe_divide
from delensbench.sky.simulation import B_LMIN

_MAX_BANDS = 14
_LMIN = 30  # lower multipoles have few modes, and the most foregrounds and filtering
_NARROWEST = 3


@dataclass(frozen=True, eq=False)
class Bands:
    """Each method turns spectra (..., field, ℓ) into band powers (..., field, band)."""

    edges: np.ndarray  # the first ℓ of each band, and one past the last: (field, band + 1)
    weights: np.ndarray  # of each ℓ in the mean of a band: (field, band, ℓ)
    kept: np.ndarray  # the same once the map is tapered
    swapped: np.ndarray | None = None  # what a taper turns from B into E, and from E into B: (2, band, ℓ)
    sky_fraction: float = 1.0  # of the modes that are left
    noise_factor: float = 1.0  # the mean of 1 / hits

    @property
    def cosmic_variance(self) -> np.ndarray:
        """Of each band's logarithm."""
        return 2 / (np.diff(self.edges**2) * self.sky_fraction)

    def mean(self, spectra: np.ndarray) -> np.ndarray:
        """Over each band's modes."""
        return _weigh(self.weights, spectra)

    def of_sky(self, spectra: np.ndarray) -> np.ndarray:
        """What is measured of a sky with these spectra."""
        powers = _weigh(self.kept, spectra)
        if self.swapped is not None:
            powers[..., -2:, :] += _weigh(self.swapped, spectra[..., [-1, -2], :])
        return powers

    def of_noise(self, spectra: np.ndarray) -> np.ndarray:
        """The same for noise, which goes on beyond the band limit, so that a taper takes none from a flat spectrum."""
        of_given, of_flat = self.of_sky(np.array([spectra, np.ones_like(spectra)]))
        return self.noise_factor * of_given / of_flat


def _weigh(weights: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    return (weights @ spectra[..., None])[..., 0]


def make_bands(
    fields: Sequence[str], lmax: int, cuts: np.ndarray | None = None, footprint: Coverage = FULL_SKY
) -> Bands:
    """Choose the bands, and find how a footprint couples them.

    Parameters
    ----------
    fields
        T; E and B; or all three.
    lmax
        The spectra's highest ℓ.
    cuts
        The lowest and highest ℓ of T, E and B that may be tested, (3, 2).
    footprint
        The spectra are those of the map times its taper, over the taper's mean square.

    Returns
    -------
    As many bands for each field, even in √ℓ.
    """
    ranges = []
    for name in fields:
        lowest, highest = (2, lmax) if cuts is None else np.minimum(cuts[FIELDS.index(name)], lmax)
        # The fitted foregrounds weight the solver's data, so the B that holds r stays out if enough is left.
        start = B_LMIN if name == "B" and highest >= 2 * B_LMIN else min(_LMIN, highest // 4)
        ranges.append((max(lowest, start), highest + 1))
    narrowest = min(stop - start for start, stop in ranges)
    count = int(min(np.clip(np.sqrt(lmax) / 1.5, 3, _MAX_BANDS), narrowest // _NARROWEST))
    first, last = np.sqrt(ranges).T
    edges = np.rint(np.linspace(first, last, count + 1, axis=1) ** 2).astype(int)

    ell = np.arange(lmax + 1)
    is_inside = (ell >= edges[:, :-1, None]) & (ell < edges[:, 1:, None])
    heights = is_inside / np.diff(edges**2)[:, :, None]
    bands = Bands(edges, heights * (2 * ell + 1), heights * (2 * ell + 1))
    return _tapered(bands, heights, fields, footprint) if isinstance(footprint, Footprint) else bands


def _tapered(bands: Bands, heights: np.ndarray, fields: Sequence[str], footprint: Footprint) -> Bands:
    """The coupling of two multipoles is symmetric, so a band draws on each ℓ as much as it would spread to it."""
    taper, lmax = footprint.taper, heights.shape[-1] - 1
    taper_power = power_spectrum(footprint.analyse(taper[None], 0, 2 * footprint.nside)[0])
    modes = (2 * np.arange(lmax + 1) + 1) * map_variance(taper_power) / footprint.tapered_fraction

    def spread(rows: np.ndarray, spins: tuple[int, int]) -> np.ndarray:
        return modes * np.array([spread_by_mask(row, taper_power, spins) for row in rows])

    kept, swapped = [], []
    for name, rows in zip(fields, heights):
        if name == "T":
            kept.append(spread(rows, (0, 0)))
        else:
            of_sum, of_difference = spread(rows, (2, 2)), spread(rows, (2, -2))
            kept.append((of_sum + of_difference) / 2)
            swapped.append((of_sum - of_difference) / 2)
    # Uneven noise has fewer modes than the sky does, since its worst places dominate.
    variances = taper**2, safe_divide(taper**2, footprint.hits)
    return replace(
        bands,
        kept=np.maximum(kept, 0),
        swapped=np.maximum(swapped, 0) if swapped else None,
        sky_fraction=min(footprint.sky_mean(values) ** 2 / footprint.sky_mean(values**2) for values in variances),
        noise_factor=footprint.tapered_noise,
    )
