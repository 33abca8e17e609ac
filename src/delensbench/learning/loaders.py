"""Shuffled batches of patches for NumPy, tf.data and PyTorch."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from delensbench.choices import Names, SkyChoice, choose
from delensbench.datasets.layout import SOURCES
from delensbench.datasets.store import Store, StorePath
from delensbench.errors import InputError, StoreError
from delensbench.learning.batching import Batches, Batching, Variants, View
from delensbench.learning.channels import CHANNELS, fiducial_scales, input_names, target_names
from delensbench.learning.examples import Batch, BlockMaker, Examples, FreshExamples, MadeExamples, StoredExamples
from delensbench.learning.views import combinations
from delensbench.sky.harmonics import FIELDS
from delensbench.sky.patches import patch_side

FRESH = "fresh"
_FRESH_SKIES, _MAX_FRESH_SKIES = 4, 100


class PatchLoader:
    """Batches of (inputs, targets) as float32 arrays, each (batch, channel, y, x). A sealed split has no targets.

    Each pass is the next epoch. Across the ranks, an epoch has each patch once through each symmetry and view, in an
    order set by the seed and the epoch. Of a survey, only the patches that touch the footprint are given.

    Parameters
    ----------
    store
        The dataset: a folder or a URL.
    split
        One of its splits, or "fresh" for skies that are simulated anew in every epoch.
    batch_size
        Patches in a batch, on this rank.
    fields
        Some of T, E and B, all by default: short for those observed as `inputs` and those unlensed as `targets`.
    rotations
        The first N, or a list. By default, those that the recipe stores.
    skies
        The first N skies, or their names. For "fresh", how many are in an epoch (4).
    shuffle, seed
        Whether to shuffle, and the seed of the order, the crops and any fresh skies.
    normalize
        Divide each channel by about its rms. It is on by default, unless there is a `make_block`.
    rank, world_size, drop_remainder
        For distributed training. `drop_remainder` gives every rank the same number of whole batches.
    prefetch
        How many batches are made ahead, each by a thread.
    make_block
        Gives your own arrays (192, channel, y, x) of a sky's name and a rotation's number.
    views
        Your own functions of one patch's arrays (channel, y, x). They and `make_block` are called from several threads.
    inputs, targets
        Channels by name, such as "filtered_Q,filtered_U,hits" and "kappa". The manual's page on learning lists them.
    symmetries
        Any of "mirror", "turn" and "negate". Each doubles the epoch, and every channel gets its right sign.
    crop
        The side, in pixels, of a square that is cut from each patch at random.

    Attributes
    ----------
    scales
        What the inputs and the targets are divided by, each (channel,) in its unit; None if they are not.
    description
        Its channels, rotations, number of views and seed, as a training record keeps them.
    """

    def __init__(
        self,
        store: StorePath,
        split: str = "train",
        batch_size: int = 64,
        fields: str | None = None,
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
        *,
        inputs: Names = None,
        targets: Names = None,
        symmetries: Names = None,
        crop: int | None = None,
    ) -> None:
        batching = Batching(batch_size, shuffle, seed, rank, world_size, drop_remainder, prefetch)
        if "," in split:
            raise InputError(f"a loader reads one split, not {split!r}")
        if make_block and symmetries:
            raise InputError("the signs of make_block's channels are not known; give views in place of symmetries")
        self.store, self.split, self.batch_size = Store.open(store), split, batch_size
        side = patch_side(self.store.recipe.nside)
        if crop is not None and not (isinstance(crop, int) and 1 <= crop <= side):
            raise InputError(f"crop must be from 1 to the patch's side, {side} pixels, not {crop!r}")

        names = channel_names(fields, inputs, targets)
        if inputs is None and self.store.layout.is_sealed(split):
            names = names[:1]
        examples = _examples(self.store, split, skies, _rotations(self.store, rotations), names, seed, make_block)
        self.scales: list[np.ndarray] | None = None
        if not make_block if normalize is None else normalize:
            self.scales = self._training_scales(names[0]) if inputs is None else self._fiducial_scales(names)
        variants = Variants(names, self.scales, combinations(symmetries), views, crop)
        self._batches, self._next_epoch = Batches(examples, variants, batching), 0
        self.skies, self.crop = examples.skies, crop
        seen = {"channels": names, "rotations": examples.rotations, "views": len(variants)}
        self.description: dict[str, Any] = seen | {"seed": seed}

    def _fiducial_scales(self, names: list[list[str]]) -> list[np.ndarray]:
        return [fiducial_scales(group, self.store.fiducial_spectra(), self.store.recipe.lmax) for group in names]

    def _training_scales(self, observed: list[str]) -> list[np.ndarray]:
        statistics = self.store.training_statistics
        if statistics is None:
            raise StoreError(f"{self.store} has no training skies to normalise by; add some, or pass normalize=False")
        fields = [FIELDS.index(name[-1]) for name in observed]
        rms = [np.array(statistics[source], np.float32)[fields] for source in SOURCES]
        return [np.where(values > 0, values, 1) for values in rms]

    def __len__(self) -> int:
        return len(self._batches)

    @property
    def whole_batches(self) -> int:
        """How many of an epoch's batches are full."""
        return len(self._batches.share) // self.batch_size

    def __iter__(self) -> Iterator[Batch]:
        self._next_epoch += 1
        return self.epoch(self._next_epoch - 1)

    def epoch(self, epoch: int, start: int = 0, stop: int | None = None) -> Iterator[Batch]:
        """This rank's batches of one epoch.

        Parameters
        ----------
        epoch
            Its number, from 0.
        start, stop
            The first batch wanted, and the first not wanted. By default, all.

        Returns
        -------
        An iterator of (inputs, targets).
        """
        return self._batches.epoch(epoch, start, stop)

    def to_tensorflow(self) -> Any:
        """The same batches for TensorFlow.

        Returns
        -------
        A `tf.data.Dataset` of (batch, y, x, channel) patches. Each pass is the next epoch.
        """
        import tensorflow as tf

        example = _channels_last(next(self.epoch(0, 0, 1)))
        signature = tuple(tf.TensorSpec((None, *values.shape[1:]), tf.float32) for values in example)
        dataset = tf.data.Dataset.from_generator(lambda: map(_channels_last, self), output_signature=signature)
        return dataset.apply(tf.data.experimental.assert_cardinality(len(self)))

    def to_torch(self) -> Any:
        """The same batches for PyTorch.

        Returns
        -------
        An `IterableDataset` of whole batches, for `DataLoader(..., batch_size=None)`. Call its `set_epoch` before
        each pass.
        """
        from delensbench.learning.torch_dataset import TorchPatches

        return TorchPatches(self)


def channel_names(fields: str | None, inputs: Names, targets: Names) -> list[list[str]]:
    """The names of the inputs and of any targets, however they were asked for."""
    if inputs is None and targets is None:
        chosen = choose("field", "T,E,B" if fields is None else fields, FIELDS, keep_order=True)
        return [[f"{source}_{field}" for field in chosen] for source in SOURCES]
    if inputs is None or fields is not None:
        raise InputError("give inputs with their targets, or else fields")
    return [input_names(inputs)] if targets is None else [input_names(inputs), target_names(targets)]


def _rotations(store: Store, rotations: int | list[int] | None) -> list[int]:
    recipe = store.recipe
    rotations = recipe.stored_rotations if rotations is None else rotations
    indices = list(range(rotations) if isinstance(rotations, int) else dict.fromkeys(rotations))
    if not indices or not all(0 <= k < len(recipe.rotations) for k in indices):
        raise InputError(f"rotations must be among the recipe's {len(recipe.rotations)}, not {rotations}")
    return indices


def _examples(
    store: Store,
    split: str,
    skies: SkyChoice,
    rotations: list[int],
    names: list[list[str]],
    seed: int,
    make_block: BlockMaker | None,
) -> Examples:
    if split == FRESH:
        count = _FRESH_SKIES if skies is None else skies
        if make_block or not isinstance(count, int) or not 1 <= count <= _MAX_FRESH_SKIES:
            raise InputError(f"fresh skies take no make_block, and skies must be from 1 to {_MAX_FRESH_SKIES}")
        return FreshExamples(store, [f"{FRESH}-{index}" for index in range(count)], rotations, names, seed)
    chosen = store.skies(split, skies)
    if make_block:
        return MadeExamples(store, chosen, rotations, names, make_block)
    if len(names) > 1:
        store.require_truth(chosen)
    channels = [CHANNELS[name] for group in names for name in group]
    are_stored = all(channel.kind in SOURCES and channel.field in FIELDS for channel in channels)
    return (StoredExamples if are_stored else Examples)(store, chosen, rotations, names)


def _channels_last(batch: Batch) -> Batch:
    return tuple(np.moveaxis(values, 1, -1) for values in batch)
