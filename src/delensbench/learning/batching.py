"""How examples become batches: their order, the ranks' shares, views and crops, and the threads that work ahead."""

import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from delensbench.errors import InputError
from delensbench.learning.examples import Batch, Examples, StoredExamples
from delensbench.learning.views import Symmetry
from delensbench.sky.threads import thread_count, thread_map, use_threads

View = Callable[[Batch], Batch]  # of one patch's arrays, each (channel, y, x)
Row = tuple[Batch, np.ndarray]  # one patch's arrays, and the sample that is to be made of them

# Where whole blocks are loaded, this many pixels of each channel are mixed.
_WINDOW_PIXELS = 4 * 12 * 512**2
# A sample is a row: its block, which symmetry and view it is seen through, its place in the block, and its crop.
_BLOCK, _VARIANT, _PLACE, _CROP = range(4)
_CROP_STEPS = 1 << 12  # along each axis


@dataclass(frozen=True)
class Batching:
    batch_size: int
    shuffle: bool
    seed: int
    rank: int
    world_size: int
    drop_remainder: bool
    prefetch: int

    def __post_init__(self) -> None:
        if self.batch_size < 1 or self.prefetch < 0 or self.seed < 0 or not 0 <= self.rank < self.world_size:
            raise InputError("a loader needs batch_size ≥ 1, prefetch ≥ 0, seed ≥ 0 and 0 ≤ rank < world_size")

    def share(self, total: int) -> range:
        """This rank's part of an epoch's samples."""
        if self.drop_remainder:
            total -= total % (self.batch_size * self.world_size)
        return range(total * self.rank // self.world_size, total * (self.rank + 1) // self.world_size)


class Variants:
    """The ways in which each patch is seen. Each is divided by `scales`, moved, cropped and then viewed."""

    def __init__(
        self,
        names: list[list[str]],
        scales: list[np.ndarray] | None,
        symmetries: list[Symmetry],
        views: Sequence[View],
        crop: int | None,
    ) -> None:
        self._crop, self._variants = crop, []
        for symmetry, view in itertools.product(symmetries, views or [tuple]):
            factors = None
            if scales or any(symmetry):
                signs = [symmetry.signs(group) for group in names]
                factors = [(sign / scale)[:, None, None] for sign, scale in zip(signs, scales or map(np.abs, signs))]
            self._variants.append((symmetry, factors, view))

    def __len__(self) -> int:
        return len(self._variants)

    def stack(self, rows: list[Row]) -> Batch:
        batch: Batch = ()
        for row, (arrays, sample) in enumerate(rows):
            symmetry, factors, view = self._variants[sample[_VARIANT]]
            arrays = tuple(self._cropped(symmetry.move(values), sample[_CROP]) for values in arrays)
            if factors and list(map(len, arrays)) != list(map(len, factors[: len(arrays)])):
                raise InputError("normalize=True needs make_block to give the loader's channels")
            if view is not tuple:
                arrays, factors = view(tuple(map(np.multiply, arrays, factors)) if factors else arrays), None
            batch = batch or tuple(np.empty((len(rows), *values.shape), np.float32) for values in arrays)
            for stacked, values, factor in zip(batch, arrays, factors or itertools.repeat(1)):
                np.multiply(values, factor, out=stacked[row])  # the one pass over the pixels
        return batch

    def _cropped(self, values: np.ndarray, position: int) -> np.ndarray:
        if self._crop is None:
            return values
        corners = values.shape[-1] - self._crop + 1
        top, left = (step * corners // _CROP_STEPS for step in divmod(position, _CROP_STEPS))
        return values[..., top : top + self._crop, left : left + self._crop]


class Batches:
    """An epoch has each patch once through each variant, in an order that the seed and the epoch set."""

    def __init__(self, examples: Examples, variants: Variants, batching: Batching) -> None:
        self.examples, self._variants, self.batching = examples, variants, batching
        self._stored = examples if isinstance(examples, StoredExamples) and examples.has_random_access else None
        self._patch_counts = [len(examples.patches(block)) for block in range(len(examples.blocks))]
        self.share = batching.share(sum(self._patch_counts) * len(variants))

    def __len__(self) -> int:
        return -(-len(self.share) // self.batching.batch_size)

    def epoch(self, epoch: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        size, prefetch = self.batching.batch_size, self.batching.prefetch
        span = self.share[start * size : None if stop is None else stop * size]
        windows = self._windows(epoch, span)
        if self._stored:
            batches = (part for window in windows for part in np.split(window, range(size, len(window), size)))
            return _ahead((partial(self._read, self._stored, samples) for samples in batches), prefetch)
        loaded = _ahead((partial(self._load, window, epoch) for window in windows), min(1, prefetch))
        rows = itertools.chain.from_iterable(loaded)
        groups = iter(lambda: list(itertools.islice(rows, size)), [])
        return _ahead((partial(self._variants.stack, group) for group in groups), prefetch)

    def _windows(self, epoch: int, span: range) -> Iterator[np.ndarray]:
        """The samples (sample, 4) within `span` of each group of blocks that are mixed together."""
        shuffle, count = self.batching.shuffle, len(self._patch_counts)
        rng, crop_rng = (np.random.default_rng([self.batching.seed, epoch, *stream]) for stream in ((), (1,)))
        block_pixels = 12 * self.examples.store.recipe.nside**2
        width = count if self._stored else max(1, _WINDOW_PIXELS // block_pixels)
        blocks, first = rng.permutation(count) if shuffle else np.arange(count), 0
        for group in np.split(blocks, range(width, count, width)):
            if first >= span.stop:
                return
            samples = np.concatenate([self._samples(block) for block in group])
            samples = samples[rng.permutation(len(samples))] if shuffle else samples
            samples[:, _CROP] = crop_rng.integers(_CROP_STEPS**2, size=len(samples))
            if len(kept := samples[max(span.start - first, 0) : span.stop - first]):
                yield kept
            first += len(samples)

    def _samples(self, block: int) -> np.ndarray:
        variants, places = np.indices((len(self._variants), self._patch_counts[block])).reshape(2, -1)
        return np.column_stack([np.full_like(places, block), variants, places, np.zeros_like(places)])

    def _read(self, stored: StoredExamples, samples: np.ndarray) -> Batch:
        patches = stored.read(samples[:, [_BLOCK, _PLACE]].tolist())
        return self._variants.stack(list(zip(patches, samples)))

    def _load(self, samples: np.ndarray, epoch: int) -> list[Row]:
        numbers = np.unique(samples[:, _BLOCK]).tolist()
        threads = max(1, thread_count() // len(numbers))

        def load(block: int) -> Batch:
            with use_threads(threads):
                return self.examples.load(block, epoch)

        blocks = dict(zip(numbers, thread_map(load, numbers)))
        return [(tuple(values[sample[_PLACE]] for values in blocks[sample[_BLOCK]]), sample) for sample in samples]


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
