"""How a variable maps to the files of a Zarr v3 array: one file per map, CRC32C on every chunk.

Simulated skies are nearly incompressible, so chunks are raw. That fixes every offset: a size is known
before it is written, and one patch is one range request, with no shard index to fetch first.

A chunk's own CRC shows that it is whole, but not that it is in the right place. So a file of several chunks
has a CRC table, a small file that lists its chunks' CRCs in order and whose SHA-256 is in the manifest.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import google_crc32c
import numpy as np

from delensbench.storage.folder import Buffers
from delensbench.storage.location import DamagedError

CRC_BYTES = 4
_INDEX_ENTRY_BYTES = 16


def _crc(data: np.ndarray) -> bytes:
    return google_crc32c.value(data).to_bytes(CRC_BYTES, "little")


def table_path(path: str) -> str:
    """Where the CRC table of a file goes: beside its array's chunks, where Zarr readers do not look."""
    return "/crc/".join(path.rsplit("/c/", 1))


@dataclass(frozen=True, eq=False)
class Variable:
    group: str
    name: str
    sizes: dict[str, int]
    dtype: str
    file_dims: tuple[str, ...]  # each file holds these whole, and one position of the others
    chunks_per_file: int = 1  # along the first of `file_dims`; above 1, a file is a Zarr shard
    attributes: dict[str, Any] = field(default_factory=dict)
    held: Sequence[int] | None = None  # if a shard has only some of its chunks, their numbers in order

    @property
    def path(self) -> str:
        return f"{self.group}/{self.name}".lstrip("/")

    @cached_property
    def file_shape(self) -> tuple[int, ...]:
        return tuple(self.sizes[dim] for dim in self.file_dims)

    @cached_property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.file_shape[0] // self.chunks_per_file, *self.file_shape[1:])

    @cached_property
    def chunk_bytes(self) -> int:
        return prod(self.chunk_shape) * np.dtype(self.dtype).itemsize + CRC_BYTES

    @property
    def held_chunks(self) -> Sequence[int]:
        return range(self.chunks_per_file) if self.held is None else self.held

    @property
    def file_bytes(self) -> int:
        index = _INDEX_ENTRY_BYTES * self.chunks_per_file + CRC_BYTES if self.chunks_per_file > 1 else 0
        return len(self.held_chunks) * self.chunk_bytes + index

    def in_all_dims(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """A shape over `file_dims`, with 1 in the other dimensions."""
        own = dict(zip(self.file_dims, shape))
        return tuple(own.get(dim, 1) for dim in self.sizes)

    def file(self, **position: int) -> str:
        """The path of the file at a position along the dimensions that are not `file_dims`."""
        indices = (0 if dim in self.file_dims else position[dim] for dim in self.sizes)
        return f"{self.path}/c/" + "/".join(map(str, indices))

    def encode(self, values: np.ndarray) -> Buffers:
        """A file's content: each chunk and then its CRC, with a shard's index and its CRC last."""
        if values.shape != self.file_shape:
            raise ValueError(f"{self.path} takes {self.file_shape}, not {values.shape}")
        rows = np.ascontiguousarray(values, self.dtype).reshape(self.chunks_per_file, -1).view(np.uint8)
        chunks = [rows[number] for number in self.held_chunks]
        if self.chunks_per_file > 1:
            index = np.full((self.chunks_per_file, 2), -1)  # Zarr's mark of an absent chunk
            index[self.held_chunks] = [(place * self.chunk_bytes, self.chunk_bytes) for place in range(len(chunks))]
            chunks.append(index.astype("<u8").ravel().view(np.uint8))
        return [part for chunk in chunks for part in (chunk.data, _crc(chunk))]

    def crc_table(self, content: bytes, count: int) -> bytes:
        """The CRCs that end each of `count` consecutive chunks, joined."""
        return self._rows(content, count)[:, -CRC_BYTES:].tobytes()

    def _rows(self, content: bytes, count: int) -> np.ndarray:
        if len(content) < count * self.chunk_bytes:
            raise DamagedError("it is truncated")
        return np.frombuffer(content, np.uint8, count * self.chunk_bytes).reshape(count, -1)

    def decode(self, content: bytes, count: int) -> np.ndarray:
        """The values of `count` consecutive chunks, as a read-only view of shape (count, ...)."""
        rows = self._rows(content, count)
        if any(_crc(row[:-CRC_BYTES]) != row[-CRC_BYTES:].tobytes() for row in rows):
            raise DamagedError("it fails its checksum")
        return rows[:, :-CRC_BYTES].view(self.dtype).reshape(count, *self.chunk_shape)
