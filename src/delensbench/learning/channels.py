"""The named maps that a network may take or predict. docs/learning.md defines them."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from typing import NamedTuple

import ducc0
import numpy as np

from delensbench.choices import choose
from delensbench.sky.footprint import Footprint
from delensbench.sky.harmonics import FIELDS, filter_alm, map_variance, safe_divide
from delensbench.sky.healpix import healpix_grid
from delensbench.sky.lensing import phi_to_kappa
from delensbench.sky.observation import Observation
from delensbench.sky.patch_frames import PatchNumbers, pixel_directions, pixel_metric, stokes_patches
from delensbench.sky.patches import PATCH_COUNT, patch_index, patch_side
from delensbench.sky.rotations import Rotation, rotate_alm, rotation_matrix
from delensbench.sky.simulation import B_LMIN
from delensbench.sky.spectra import Spectra

Source = tuple[str, int]  # a set of alm, and a field's index
TruthReader = Callable[[str, int], np.ndarray]  # one field (lm,) of "unlensed", "lensed" or "phi"


class Channel(NamedTuple):
    kind: str
    field: str = ""  # T, E, B, Q or U
    mirror_sign: int = 1  # when x and y are swapped
    is_temperature: bool = False  # it changes sign with the CMB's fields; φ and the survey do not


def _family(kind: str) -> dict[str, Channel]:
    return {f"{kind}_{field}": Channel(kind, field, -1 if field in "BQ" else 1, True) for field in "TEBQU"}


INPUTS = {
    **_family("observed"),
    **_family("filtered"),
    **_family("whitened"),
    "hits": Channel("hits"),
    "pixel_stretch": Channel("pixel_stretch", mirror_sign=-1),
    "pixel_skew": Channel("pixel_skew"),
}
TARGETS = {
    **_family("unlensed"),
    "kappa": Channel("kappa"),
    "phi": Channel("phi"),
    "template": Channel("template", mirror_sign=-1, is_temperature=True),
}
CHANNELS = INPUTS | TARGETS


def input_names(names: str | Iterable[str]) -> list[str]:
    return choose("input", names, tuple(INPUTS), keep_order=True)


def target_names(names: str | Iterable[str]) -> list[str]:
    return choose("target", names, tuple(TARGETS), keep_order=True)


def fiducial_scales(names: list[str], spectra: Spectra, lmax: int) -> np.ndarray:
    """About the rms (channel,) of each. They depend on no sky or instrument, so training and running agree."""
    spectra = spectra.up_to(lmax)
    lensed, phi = spectra.lensed[:3], spectra.potential[0]
    families = {"observed": lensed, "filtered": lensed, "whitened": np.ones_like(lensed), "unlensed": spectra.unlensed}
    others = {"kappa": phi * phi_to_kappa(lmax) ** 2, "phi": phi, "template": spectra.lensing_bb}
    variances = []
    for kind, field, *_ in map(CHANNELS.__getitem__, names):
        if kind in families:
            t, e, b = map_variance(families[kind][:3])
            variances.append({"T": t, "E": e, "B": b}.get(field, (e + b) / 2))
        else:
            variances.append(map_variance(others[kind]) if kind in others else 1)
    return np.sqrt(variances, dtype=np.float32)


class SkyChannels:
    """Cuts any channel of one sky into patches, at any rotation."""

    def __init__(self, observation: Observation, truth: TruthReader | None = None) -> None:
        self._observation, self._truth = observation, truth

    def patches(self, names: list[str], rotation: Rotation, numbers: PatchNumbers) -> np.ndarray:
        """The channels (patch, channel, y, x) of these patches, in their own units."""
        nside, side = self._observation.nside, patch_side(self._observation.nside)
        channels = [CHANNELS[name] for name in names]
        # Filters commute with rotations, so each field is rotated once, however many channels are made of it.
        sources = list(dict.fromkeys(source for channel in channels for source in _sources(channel)))
        rotated = dict(zip(sources, self._rotated(sources, rotation)))
        pixels = patch_index(nside).reshape(PATCH_COUNT, side, side)[numbers]

        def alm(channel: Channel) -> np.ndarray:
            return np.stack([self._filtered(rotated[source], channel.kind, source[1]) for source in _sources(channel)])

        @lru_cache(maxsize=1)  # U usually follows Q
        def stokes(kind: str) -> np.ndarray:
            return stokes_patches(alm(Channel(kind, "Q")), nside, numbers)

        patches = np.empty((len(pixels), len(names), side, side), np.float32)
        for index, channel in enumerate(channels):
            if channel.field in ("Q", "U"):
                patches[:, index] = stokes(channel.kind).real if channel.field == "Q" else stokes(channel.kind).imag
            elif channel.kind == "hits":
                patches[:, index] = self._hits(rotation, numbers)
            elif channel.kind in ("pixel_stretch", "pixel_skew"):
                xx, xy, yy = pixel_metric(nside, numbers).swapaxes(0, 1)
                patches[:, index] = xy if channel.kind == "pixel_skew" else (xx - yy) / 2
            else:
                patches[:, index] = healpix_grid(nside).sample(alm(channel), 0).take(pixels)
        return patches

    def _rotated(self, sources: list[Source], rotation: Rotation) -> np.ndarray:
        alm = np.array([self._alm(*source) for source in sources])
        return rotate_alm(alm, rotation) if sources and rotation != (0, 0) else alm

    def _alm(self, name: str, field: int) -> np.ndarray:
        if name == "observed":
            return self._observation.alm[field]
        assert self._truth is not None
        if name == "template":
            return self._truth("lensed", field) - self._truth("unlensed", field)
        return self._truth(name, field)

    def _filtered(self, alm: np.ndarray, kind: str, field: int) -> np.ndarray:
        if kind == "kappa":
            return filter_alm(alm, phi_to_kappa(self._observation.lmax))
        return filter_alm(alm, self._filters[kind][field]) if kind in ("filtered", "whitened") else alm

    @cached_property
    def _filters(self) -> dict[str, np.ndarray]:
        """Each (3, ℓ). They drop the B that is scored, which a network could otherwise copy into its template."""
        observation = self._observation
        lensed = observation.spectra.lensed[:3, : observation.lmax + 1]
        total = (lensed + observation.foregrounds) * observation.beam**2 + observation.noise
        kept = np.arange(observation.lmax + 1) >= np.array([[2], [2], [B_LMIN]])
        wiener = safe_divide(kept * lensed * observation.beam, total)
        return {"filtered": wiener, "whitened": safe_divide(kept, np.sqrt(total))}

    def _hits(self, rotation: Rotation, numbers: PatchNumbers) -> np.ndarray | float:
        """Those of the nearest pixel, so that holes keep their sharp edges."""
        footprint = self._observation.footprint
        if not isinstance(footprint, Footprint):
            return 1.0
        base, hits = ducc0.healpix.Healpix_Base(footprint.nside, "NEST"), []
        for patch in numbers:
            pixels = base.vec2pix(pixel_directions(footprint.nside, patch) @ rotation_matrix(rotation))
            hits.append(self._observation.hits[pixels])
        return np.array(hits)


def _sources(channel: Channel) -> list[Source]:
    """The fields on the sphere that a channel is made of."""
    if channel.field:
        name = "unlensed" if channel.kind == "unlensed" else "observed"
        return [(name, FIELDS.index(channel.field))] if channel.field in FIELDS else [(name, 1), (name, 2)]
    return {"kappa": [("phi", 0)], "phi": [("phi", 0)], "template": [("template", 2)]}.get(channel.kind, [])
