"""The PyTorch view of a PatchLoader. Only this module needs PyTorch."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info


class TorchPatches(IterableDataset):
    """Splits a rank's batches among the DataLoader's workers. Call `set_epoch` before each pass."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # persistent workers see it change

    def set_epoch(self, epoch: int) -> None:
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[tuple[torch.Tensor, ...]]:
        worker = get_worker_info()
        index, count = (worker.id, worker.num_workers) if worker else (0, 1)
        start, stop = (len(self) * edge // count for edge in (index, index + 1))
        for batch in self.loader.epoch(int(self._epoch), start, stop):
            yield tuple(map(torch.from_numpy, batch))
