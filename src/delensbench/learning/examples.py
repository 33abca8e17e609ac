"""What a loader reads: blocks of examples, each the patches of one sky at one rotation."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from delensbench.datasets.layout import unit_name
from delensbench.datasets.skies import fresh_sky, index_of, split_of
from delensbench.datasets.store import Store
from delensbench.learning.channels import CHANNELS, SkyChannels
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.patches import PATCH_COUNT, patch_side
from delensbench.storage.location import Remote

Batch = tuple[np.ndarray, ...]  # inputs, then targets, each (patch, channel, y, x)
BlockMaker = Callable[[str, int], Batch]  # the 192 patches of a sky at a rotation

_REMOTE_REQUESTS = 16


@dataclass
class Examples:
    """Channels computed from a store's alm."""

    store: Store
    skies: list[str]
    rotations: list[int]
    names: list[list[str]]  # of the inputs, and of any targets

    def __post_init__(self) -> None:
        self.blocks = [(sky, rotation) for sky in self.skies for rotation in self.rotations]

    def patches(self, block: int) -> np.ndarray:
        """The numbers of a block's patches. A survey has only those that touch its footprint."""
        return np.asarray(self.store.layout.patches(self.blocks[block][1]))

    def load(self, block: int, epoch: int) -> Batch:
        """The arrays of all of a block's `patches`."""
        sky, rotation = self.blocks[block]
        angles, every_name = self.store.recipe.rotations[rotation], [name for group in self.names for name in group]
        patches = self._channels(sky, epoch).patches(every_name, angles, self.patches(block))
        return tuple(np.split(patches, [len(self.names[0])], axis=1)[: len(self.names)])

    def _channels(self, sky: str, epoch: int) -> SkyChannels:
        def truth(name: str, field: int) -> np.ndarray:
            return np.atleast_2d(self.store.alm(sky, f"{name}_alm", [field]))[0]

        return SkyChannels(self.store.observation(sky), truth)


class StoredExamples(Examples):
    """The store's own patches of observed and unlensed T, E and B. Those that it lacks are computed."""

    def _holds(self, block: int) -> bool:
        sky, rotation = self.blocks[block]
        return self.store.holds(sky, "patches", rotation)

    @cached_property
    def has_random_access(self) -> bool:
        """Whether one patch costs much less than its block, so that `read` should be used in place of `load`."""
        # Web hosts limit requests, so over HTTP whole files are read.
        location = self.store.archive.location
        is_http = isinstance(location, Remote) and location.is_http
        return not is_http and all(map(self._holds, range(len(self.blocks))))

    def load(self, block: int, epoch: int) -> Batch:
        return self._read(block, range(len(self.patches(block)))) if self._holds(block) else super().load(block, epoch)

    def read(self, places: list[tuple[int, int]]) -> list[Batch]:
        """For each block and place among its `patches`, that patch's arrays (channel, y, x)."""

        def read_one(place: tuple[int, int]) -> Batch:
            block, position = place
            return tuple(values[0] for values in self._read(block, range(position, position + 1)))

        if not isinstance(self.store.archive.location, Remote):
            return list(map(read_one, places))
        with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
            return list(pool.map(read_one, places))

    def _read(self, block: int, span: range) -> Batch:
        (sky, rotation), side = self.blocks[block], patch_side(self.store.recipe.nside)
        unit, position = unit_name(sky, "patches", rotation), {"sky": index_of(sky), "rotation": rotation}
        batch = tuple(np.empty((len(span), len(group), side, side), np.float32) for group in self.names)
        for values, group in zip(batch, self.names):
            variable = self.store.layout.variable(
                split_of(sky), f"{CHANNELS[group[0]].kind}_patches", rotation=rotation
            )
            for index, name in enumerate(group):
                field = FIELDS.index(CHANNELS[name].field)
                chunks = self.store.archive.read_chunks(unit, variable, span, field=field, **position)
                values[:, index] = chunks.reshape(-1, side, side)
        return batch


@dataclass
class FreshExamples(Examples):
    """Skies that are simulated anew for each epoch, and kept in memory while it lasts."""

    seed: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = threading.Lock()
        self._kept: dict[str, tuple[int, SkyChannels]] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        """A worker process simulates its own."""
        return FreshExamples, (self.store, self.skies, self.rotations, self.names, self.seed)

    def _channels(self, sky: str, epoch: int) -> SkyChannels:
        with self._lock:
            if sky not in self._kept or self._kept[sky][0] != epoch:
                self._kept[sky] = epoch, self._simulate(epoch * len(self.skies) + index_of(sky))
            return self._kept[sky][1]

    def _simulate(self, number: int) -> SkyChannels:
        instrument, sky = fresh_sky(self.store.recipe, self.store.footprint, self.seed, number)
        observation = self.store.as_observation(instrument, sky.observed_alm)
        return SkyChannels(observation, lambda name, field: np.atleast_2d(getattr(sky, f"{name}_alm"))[field])


@dataclass
class MadeExamples(Examples):
    """Whatever a caller's function makes."""

    make_block: BlockMaker

    def load(self, block: int, epoch: int) -> Batch:
        arrays, numbers = self.make_block(*self.blocks[block]), self.patches(block)
        return arrays if len(numbers) == PATCH_COUNT else tuple(values[numbers] for values in arrays)
