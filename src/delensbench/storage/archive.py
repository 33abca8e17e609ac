"""A Zarr store plus the manifest that says which of its files are whole.

Work is recorded in units, such as one layer of one sky. A unit enters the manifest only after all of
its files are written, and the manifest is replaced atomically, so a kill loses only unfinished units.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np

from delensbench.errors import StoreError
from delensbench.storage.folder import Buffers, Folder, is_partial
from delensbench.storage.location import DamagedError, Location, Remote
from delensbench.storage.lock import LOCK_FILE, writer_lock
from delensbench.storage.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    METADATA_UNIT,
    FileRecord,
    Kind,
    Manifest,
    Unit,
    file_record,
    read_manifest,
)
from delensbench.storage.variable import CRC_BYTES, Variable, table_path
from delensbench.storage.zarr_metadata import Group, metadata_files

Result = TypeVar("Result")

_REPAIR = {
    "dataset": "run `delensbench generate`, `materialize` or `download` again",
    "predictions": "run `delensbench run` again",
}


def write_file(location: Location, path: str, buffers: Buffers) -> dict[str, FileRecord]:
    location.write(path, buffers)
    return {path: file_record(buffers)}


def write_array(location: Location, variable: Variable, values: np.ndarray, **position: int) -> dict[str, FileRecord]:
    """Write one file of a variable and, if it has several chunks, its CRC table.

    Parameters
    ----------
    values
        Of shape `variable.file_shape`.
    position
        The file's index along each of the other dimensions.

    Returns
    -------
    The records of what was written, for a `Unit`.
    """
    path, buffers = variable.file(**position), variable.encode(values)
    files = write_file(location, path, buffers)
    if variable.chunks_per_file > 1:
        crcs = buffers[1::2][: len(variable.held_chunks)]
        files |= write_file(location, table_path(path), crcs)
    return files


@dataclass
class Archive:
    location: Location
    manifest: Manifest
    require_lock: Callable[[], None] | None = None  # a writer's: it raises once another has taken the store
    _tables: dict[FileRecord, bytes] = field(default_factory=dict, repr=False, compare=False)  # by their file's record

    @classmethod
    def open(cls, location: Location, kind: Kind) -> "Archive":
        manifest = read_manifest(location)
        if manifest is None:
            raise StoreError(f"{location} is not a delensbench {kind} store: it has no {MANIFEST}")
        if manifest.kind != kind:
            raise StoreError(f"{location} is a {manifest.kind} store, where a {kind} store is needed")
        return cls(location, manifest)

    def only(self, units: Iterable[str]) -> "Archive":
        """A copy that knows of these units alone, and is small enough to send with each task."""
        kept = {name: self.manifest.units[name] for name in units if name in self.manifest.units}
        return Archive(self.location, self.manifest.model_copy(update={"units": kept, "pending": []}))

    def require_complete(self) -> None:
        """Refuse a store whose writer has not finished or, on disk, one that has lost a file."""
        pending = self.manifest.pending
        if pending:
            raise StoreError(
                f"{self.location} is unfinished: {len(pending)} parts are not written, {pending[0]} among them. "
                f"If nothing is writing it, {_REPAIR[self.manifest.kind]} to finish it"
            )
        for name, unit in self.manifest.units.items():
            self._require_files(name, unit)

    def _require_files(self, name: str, unit: Unit) -> None:
        if isinstance(self.location, Folder):
            for path, (size, _) in unit.files.items():
                found = self.location.size(path)
                if found != size:
                    raise self._fault(name, path, "is missing" if found is None else "has the wrong size")

    def read_bytes(self, unit: str, path: str) -> bytes:
        """A whole file, checked against its SHA-256."""

        record = self._record(unit, path)

        def check(content: bytes) -> bytes:
            if file_record([content]) != record:
                raise DamagedError("it fails its checksum")
            return content

        return self._read(unit, path, check, None)

    def copy_file(self, unit: str, path: str, target: Location) -> None:
        """It appears in `target` only once it has passed its SHA-256."""
        if not (isinstance(self.location, Remote) and isinstance(target, Folder)):
            target.write(path, [self.read_bytes(unit, path)])
            return
        size, digest = self.manifest.units[unit].files[path]

        def check(saved: Path) -> None:
            with saved.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                    raise DamagedError("it fails its checksum")

        with target.replacing(path) as partial, self._naming_faults(unit, path):
            self.location.save(path, size, partial, check)

    def read(self, unit: str, variable: Variable, **position: int) -> np.ndarray:
        """The values in one file, read-only."""
        content = self.read_bytes(unit, variable.file(**position))
        return variable.decode(content, variable.chunks_per_file).reshape(variable.file_shape)

    def read_chunks(self, unit: str, variable: Variable, chunks: range, **position: int) -> np.ndarray:
        """Consecutive chunks of one file, each checked to be whole and to belong where it is.

        That takes one range of the file and, the first time, its CRC table. A file that has no table is read
        whole the first time, since only its SHA-256 ties it to its place.

        Parameters
        ----------
        chunks
            Their places among those that the file holds.
        position
            The file's index along each dimension that is not among `variable.file_dims`.

        Returns
        -------
        The values (chunk, *variable.chunk_shape), read-only.
        """
        path = variable.file(**position)
        record = self._record(unit, path)
        start, length = chunks.start * variable.chunk_bytes, len(chunks) * variable.chunk_bytes
        if record not in self._tables:
            saves_a_request = isinstance(self.location, Remote) and len(chunks) == len(variable.held_chunks)
            if saves_a_request or table_path(path) not in self.manifest.units[unit].files:
                content = self.read_bytes(unit, path)
                self._tables[record] = variable.crc_table(content, len(variable.held_chunks))
                return variable.decode(content[start : start + length], len(chunks))
            self._tables[record] = self.read_bytes(unit, table_path(path))
        expected = self._tables[record][chunks.start * CRC_BYTES : chunks.stop * CRC_BYTES]

        def check(content: bytes) -> np.ndarray:
            values = variable.decode(content, len(chunks))
            if variable.crc_table(content, len(chunks)) != expected:
                raise DamagedError("it fails its checksum: it holds data that belong elsewhere")
            return values

        return self._read(unit, path, check, (start, length))

    def _record(self, unit: str, path: str) -> FileRecord:
        if unit not in self.manifest.units or path not in self.manifest.units[unit].files:
            raise StoreError(f"{self.location} does not hold {path} of {unit}")
        return self.manifest.units[unit].files[path]

    def _read(self, unit: str, path: str, check: Callable[[bytes], Result], span: tuple[int, int] | None) -> Result:
        with self._naming_faults(unit, path):
            return self.location.read(path, check, span)

    @contextmanager
    def _naming_faults(self, unit: str, path: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self._fault(unit, path, "is missing") from None
        except DamagedError as error:
            raise self._fault(unit, path, f"is damaged ({error})") from None

    def _fault(self, unit: str, path: str, problem: str) -> "FaultError":
        published = self.manifest.published
        remedy = "tell its publisher, or use another copy" if published else _REPAIR[self.manifest.kind]
        return FaultError(f"{unit}: {self.location}/{path} {problem}; {remedy}")

    def first_fault(self, unit: str) -> str | None:
        """Read all of a unit, and say what is wrong with it."""
        try:
            for path in self.manifest.units[unit].files:
                self.read_bytes(unit, path)
        except FaultError as error:
            return str(error)
        return None

    def begin(self, units: Iterable[str]) -> None:
        """Mark the store unfinished until these units are recorded."""
        self.manifest.pending = list(units)
        for name in self.manifest.pending:
            self.manifest.units.pop(name, None)
        self.save()

    def record(self, units: dict[str, Unit]) -> None:
        for name, unit in units.items():
            try:
                self._require_files(name, unit)
            except FaultError:
                raise StoreError(
                    f"a worker wrote {name}, but it is not in {self.location}: workers need a shared disk or S3"
                ) from None
        self.manifest.units |= units
        self.manifest.pending = [name for name in self.manifest.pending if name not in units]
        self.save()

    def record_metadata(self, groups: dict[str, Group]) -> None:
        files: dict[str, FileRecord] = {}
        contents = metadata_files(groups)
        self.confirm_lock()
        for path, content in contents.items():
            files |= write_file(self.location, path, [content])
        self.record({METADATA_UNIT: Unit(files=files)})

    def confirm_lock(self) -> None:
        """Stop a writer that stalled for so long that another took its place."""
        if self.require_lock:
            self.require_lock()

    def save(self) -> None:
        self.confirm_lock()
        self.manifest.format_version = FORMAT_VERSION
        self.manifest.units = dict(sorted(self.manifest.units.items()))
        self.location.write(MANIFEST, [self.manifest.model_dump_json().encode()], durable=True)


class FaultError(StoreError):
    """A file that the manifest lists is missing or damaged."""


def own_names(location: Location) -> list[str]:
    """What is in a folder, apart from what a killed writer leaves there."""
    return [name for name in location.names() if name != LOCK_FILE and not is_partial(name)]


def existing_or_new(location: Location, new: Manifest) -> Archive:
    """The store at `location`, or an unsaved one if nothing is there. Anything else is refused."""
    names = own_names(location)
    if not names:
        return Archive(location, new)
    if MANIFEST not in names:
        raise StoreError(f"{location} is not empty and is not a delensbench store; choose a new folder")
    archive = Archive.open(location, new.kind)
    if archive.manifest.published:
        raise StoreError(f"{location} is a published version, which never changes; choose a new folder")
    return archive


@contextmanager
def writing(location: Location, new: Manifest) -> Iterator[Archive]:
    """`existing_or_new`, held against other writers."""
    existing_or_new(location, new)  # so that not even a lock file lands in a stranger's folder
    with writer_lock(location) as require_lock:
        archive = existing_or_new(location, new)
        archive.require_lock = require_lock
        location.sweep()
        yield archive
