"""Shuffled batches of patches for NumPy, tf.data and PyTorch, over one reader."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np

from delensbench.choices import SkyChoice, choose
from delensbench.datasets.layout import SOURCES, unit_name
from delensbench.datasets.skies import index_of
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError, StoreError
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.patches import PATCH_COUNT, patch_side
from delensbench.sky.rotations import rotated_patches
from delensbench.sky.threads import thread_map
from delensbench.storage.location import Remote

Batch = tuple[np.ndarray, ...]  # inputs, then targets, each (batch, channel, y, x)
BlockMaker = Callable[[str, int], Batch]  # the 192 patches of a sky at a rotation
View = Callable[[Batch], Batch]  # of one patch's arrays, each (channel, y, x)

# Where patches are computed, a rotated sky at a time, this many pixels of each channel are mixed.
_WINDOW_PIXELS = 4 * 12 * 512**2
_REMOTE_REQUESTS = 16


class PatchLoader:
    """Batches of (observed, unlensed) float32 patches, each (batch, field, y, x). A sealed split has no second.

    Across the ranks, an epoch has each patch once, in an order set by the seed and the epoch. Of a survey, only
    the patches that touch the footprint are given.

    Parameters
    ----------
    store, split, skies
        The dataset, one of its splits, and the first N skies or their names.
    fields
        Some of T, E and B, in the order wanted.
    rotations
        The first N, or a list. By default, those that the recipe stores.
    normalize
        Divide each field by its rms over the training skies; `scales` has the divisors. It is on by default,
        unless there is a `make_block`.
    rank, world_size, drop_remainder
        For distributed training. `drop_remainder` gives every rank the same number of whole batches.
    prefetch
        How many batches are made ahead, each by a thread.
    make_block
        Gives the arrays (192, channel, y, x) of a sky's name and a rotation, in place of the store's patches.
    views
        Functions of one patch's arrays, such as flips. An epoch has each patch once through each.
        They and `make_block` are called from several threads.
    """

    def __init__(
        self,
        store: StorePath,
        split: str = "train",
        batch_size: int = 64,
        fields: str = "T,E,B",
        rotations: int | list[int] | None = None,
        skies: SkyChoice = None,
        shuffle: bool = True,
        seed: int = 0,
        normalize: bool | None = None,
        rank: int = 0,
        world_size: int = 1,
        drop_remainder: bool = False,
        prefetch: int = 4,
        make_block: BlockMaker | None = None,
        views: Sequence[View] = (),
    ) -> None:
        if batch_size < 1 or prefetch < 0 or seed < 0 or not 0 <= rank < world_size:
            raise InputError("a loader needs batch_size ≥ 1, prefetch ≥ 0, seed ≥ 0 and 0 ≤ rank < world_size")
        if "," in split:
            raise InputError(f"a loader reads one split, not {split!r}")
        self.store = Store.open(store)
        recipe = self.store.recipe
        rotations = recipe.stored_rotations if rotations is None else rotations
        indices = list(range(rotations) if isinstance(rotations, int) else dict.fromkeys(rotations))
        if not indices or not all(0 <= k < len(recipe.rotations) for k in indices):
            raise InputError(f"rotations must be among the recipe's {len(recipe.rotations)}, not {rotations}")
        self.blocks = [(sky, k) for sky in self.store.skies(split, skies) for k in indices]
        self.fields = [FIELDS.index(name) for name in choose("field", fields, FIELDS, keep_order=True)]
        self.batch_size, self.shuffle, self.seed, self.prefetch = batch_size, shuffle, seed, prefetch
        self.rank, self.world_size, self.drop_remainder = rank, world_size, drop_remainder
        layout = self.store.layout
        self._variables = {
            k: [layout.variable(split, name, rotation=k) for name in layout.names(split, "patches")] for k in indices
        }
        self._make_block = make_block or self._load_block
        self._views = views or [tuple]
        self._per_block = PATCH_COUNT * len(self._views)
        # The samples of each block, as view·192 + patch. A survey has only the patches that touch its footprint.
        views_start = PATCH_COUNT * np.arange(len(self._views))[:, None]
        self._samples = [(views_start + layout.patches(k)).ravel() for _, k in self.blocks]
        held = (self.store.holds(sky, "patches", k) for sky, k in self.blocks)
        # Web hosts limit requests, so over HTTP whole files are read and mixed, not a patch at a time.
        location = self.store.archive.location
        is_http = isinstance(location, Remote) and location.is_http
        self._is_stored = not (make_block or views or is_http) and all(held)
        self._next_epoch = 0
        # What each array was divided by, (field,): multiply a prediction by the last to get μK.
        self.scales = self._training_scales() if (not make_block if normalize is None else normalize) else None

    def _training_scales(self) -> list[np.ndarray]:
        statistics = self.store.training_statistics
        if statistics is None:
            raise StoreError(f"{self.store} has no training skies to normalise by; add some, or pass normalize=False")
        rms = [np.array(statistics[source], np.float32)[self.fields] for source in SOURCES]
        return [np.where(values > 0, values, 1) for values in rms]

    def _share(self) -> range:
        total = sum(map(len, self._samples))
        if self.drop_remainder:
            total -= total % (self.batch_size * self.world_size)
        return range(total * self.rank // self.world_size, total * (self.rank + 1) // self.world_size)

    def __len__(self) -> int:
        return -(-len(self._share()) // self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        """Each pass is the next epoch."""
        self._next_epoch += 1
        return self.epoch(self._next_epoch - 1)

    def epoch(self, epoch: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        """This rank's batches of an epoch, from number `start` to `stop`."""
        share = self._share()
        order, windows = self._order(epoch)
        stop = len(self) if stop is None else stop
        order = order[share.start : share.stop][start * self.batch_size : stop * self.batch_size]
        batches = (order[first : first + self.batch_size] for first in range(0, len(order), self.batch_size))
        if self._is_stored:
            return _ahead((partial(self._read_batch, samples) for samples in batches), self.prefetch)
        return _ahead(self._mix_blocks(order, windows), self.prefetch)

    def _order(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Samples, as (block·views + view)·192 + patch, and the window within which each block's are mixed."""
        rng = np.random.default_rng([self.seed, epoch])
        count = len(self.blocks)
        width = count if self._is_stored else max(1, _WINDOW_PIXELS // (12 * self.store.recipe.nside**2))
        blocks = rng.permutation(count) if self.shuffle else np.arange(count)
        windows = np.argsort(blocks) // width
        mixed = []
        for first in range(0, count, width):
            window = [block * self._per_block + self._samples[block] for block in blocks[first : first + width]]
            mixed.append(rng.permutation(np.concatenate(window)) if self.shuffle else np.concatenate(window))
        return np.concatenate(mixed), windows

    def _read_batch(self, samples: np.ndarray) -> Batch:
        side = patch_side(self.store.recipe.nside)
        sources = len(self._variables[self.blocks[0][1]])
        batch = np.empty((sources, len(samples), len(self.fields), side, side), np.float32)

        def read(place: tuple[int, ...]) -> None:
            source, row, channel = place
            block, patch = divmod(int(samples[row]), PATCH_COUNT)
            sky, rotation = self.blocks[block]
            position = {"sky": index_of(sky), "rotation": rotation, "field": self.fields[channel]}
            unit = unit_name(sky, "patches", rotation)
            variable = self._variables[rotation][source]
            held_at = variable.held_chunks.index(patch)
            batch[place] = self.store.archive.read_chunks(unit, variable, range(held_at, held_at + 1), **position)

        places = np.ndindex(batch.shape[:3])
        if isinstance(self.store.archive.location, Remote):
            with ThreadPoolExecutor(_REMOTE_REQUESTS) as pool:
                list(pool.map(read, places))
        else:
            for place in places:
                read(place)
        return self._normalized(tuple(batch))

    def _normalized(self, batch: Batch) -> Batch:
        """Of a batch, or of one patch's arrays."""
        if not self.scales:
            return batch
        if len(batch) > len(self.scales) or any(values.shape[-3] != len(self.fields) for values in batch):
            raise InputError("normalize=True needs make_block to give inputs and targets of the loader's fields")
        return tuple(values / scale[:, None, None] for values, scale in zip(batch, self.scales))

    def _load_block(self, sky: str, rotation: int) -> Batch:
        """Indexed by all 192 patches, though those outside a footprint may be left empty."""
        store, recipe, side = self.store, self.store.recipe, patch_side(self.store.recipe.nside)
        block = []
        for variable in self._variables[rotation]:
            if store.holds(sky, "patches", rotation):
                held = np.array(variable.held_chunks)
                block.append(np.empty((PATCH_COUNT, len(self.fields), side, side), np.float32))
                for channel, field in enumerate(self.fields):
                    block[-1][held, channel] = store.chunks(sky, variable.name, field, held, rotation)[:, 0]
            else:
                alm = store.alm(sky, variable.name.replace("patches", "alm"), self.fields)
                block.append(next(rotated_patches(alm, recipe.nside, [recipe.rotations[rotation]]))[1])
        return tuple(block)

    def _mix_blocks(self, order: np.ndarray, windows: np.ndarray) -> Iterator[Callable[[], Batch]]:
        def load(samples: np.ndarray) -> list[tuple[Batch, int]]:
            numbers = np.unique(samples // self._per_block)
            blocks = dict(zip(numbers, thread_map(lambda number: self._make_block(*self.blocks[number]), numbers)))
            return [(blocks[sample // self._per_block], sample % self._per_block) for sample in samples]

        groups = np.split(order, np.flatnonzero(np.diff(windows[order // self._per_block])) + 1)
        loaded = _ahead((partial(load, group) for group in groups), min(1, self.prefetch))
        rows = itertools.chain.from_iterable(loaded)
        while batch := list(itertools.islice(rows, self.batch_size)):
            yield partial(self._gather, batch)

    def _gather(self, rows: list[tuple[Batch, int]]) -> Batch:
        batch = tuple(np.empty((len(rows), *values.shape[1:]), np.float32) for values in rows[0][0])
        for row, (block, sample) in enumerate(rows):
            view, patch = divmod(sample, PATCH_COUNT)
            example = self._normalized(tuple(values[patch] for values in block))
            for stacked, values in zip(batch, self._views[view](example)):
                stacked[row] = values
        return batch

    def to_tensorflow(self) -> Any:
        """A `tf.data.Dataset` of (batch, y, x, field) patches. Each pass is the next epoch."""
        import tensorflow as tf

        example = _channels_last(next(self.epoch(0, 0, 1)))
        signature = tuple(tf.TensorSpec((None, *values.shape[1:]), tf.float32) for values in example)
        dataset = tf.data.Dataset.from_generator(lambda: map(_channels_last, self), output_signature=signature)
        return dataset.apply(tf.data.experimental.assert_cardinality(len(self)))

    def to_torch(self) -> Any:
        """An `IterableDataset` of whole batches, for `DataLoader(..., batch_size=None)`."""
        from delensbench.learning.torch_dataset import TorchPatches

        return TorchPatches(self)


def _channels_last(batch: Batch) -> Batch:
    return tuple(np.moveaxis(values, 1, -1) for values in batch)


def _ahead(tasks: Iterator[Callable[[], Any]], count: int) -> Iterator[Any]:
    """The tasks' results in order, with `count` threads working ahead. Their errors are raised here."""
    if not count:
        yield from (task() for task in tasks)
        return
    pool = ThreadPoolExecutor(count)
    try:
        queue = deque(map(pool.submit, itertools.islice(tasks, count)))
        while queue:
            result = queue.popleft().result()
            queue.extend(map(pool.submit, itertools.islice(tasks, 1)))
            yield result
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
