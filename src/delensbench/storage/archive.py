"""A Zarr store plus the manifest that says which of its files are whole.

Work is recorded in units, such as one layer of one sky. A unit enters the manifest only after all of
its files are written, and the manifest is replaced atomically, so a kill loses only unfinished units.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import AfterValidator, BaseModel, Field

from delensbench.errors import InputError, StoreError
from delensbench.settings import validate
from delensbench.storage.location import PARTIAL_SUFFIX, Buffers, DamagedError, Folder, Location, Remote
from delensbench.storage.lock import LOCK_FILE, writer_lock
from delensbench.storage.variable import Variable
from delensbench.storage.zarr_metadata import Group, metadata_files

Result = TypeVar("Result")

MANIFEST = "manifest.json"
FORMAT_VERSION = 1
METADATA_UNIT = "metadata"

Kind = Literal["dataset", "predictions"]
# No part may start with a dot, so a path cannot leave the store.
SafePath = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*(/[A-Za-z0-9][\w.-]*)*$", max_length=200)]
FileRecord = tuple[Annotated[int, Field(ge=0)], Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]

_REPAIR = {
    "dataset": "run `delensbench generate`, `materialize` or `download` again",
    "predictions": "run `delensbench run` again",
}


class Unit(BaseModel):
    # Size and SHA-256. Sorted, so that equal stores have equal manifests.
    files: Annotated[dict[SafePath, FileRecord], AfterValidator(lambda files: dict(sorted(files.items())))]
    notes: dict[str, Any] = {}

    @property
    def size(self) -> int:
        return sum(size for size, _ in self.files.values())


class Manifest(BaseModel):
    kind: Kind
    format_version: int = FORMAT_VERSION
    header: dict[str, Any]
    published: bool = False
    pending: list[SafePath] = []  # asked for and not finished
    units: dict[SafePath, Unit] = {}


def file_record(buffers: Buffers) -> FileRecord:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return sum(map(len, buffers)), digest.hexdigest()


def write_file(location: Location, path: str, buffers: Buffers) -> dict[str, FileRecord]:
    location.write(path, buffers)
    return {path: file_record(buffers)}


@dataclass
class Archive:
    location: Location
    manifest: Manifest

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

        def check(content: bytes) -> bytes:
            if file_record([content]) != self.manifest.units[unit].files[path]:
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
        """Consecutive chunks of one file, each checked against its CRC."""
        span = (chunks.start * variable.chunk_bytes, len(chunks) * variable.chunk_bytes)
        return self._read(unit, variable.file(**position), lambda data: variable.decode(data, len(chunks)), span)

    def _read(self, unit: str, path: str, check: Callable[[bytes], Result], span: tuple[int, int] | None) -> Result:
        if unit not in self.manifest.units or path not in self.manifest.units[unit].files:
            raise StoreError(f"{self.location} does not hold {path} of {unit}")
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
        for path, content in metadata_files(groups).items():
            files |= write_file(self.location, path, [content])
        self.record({METADATA_UNIT: Unit(files=files)})

    def save(self) -> None:
        self.manifest.units = dict(sorted(self.manifest.units.items()))
        self.location.write(MANIFEST, [self.manifest.model_dump_json().encode()], durable=True)


class FaultError(StoreError):
    """A file that the manifest lists is missing or damaged."""


def read_manifest(location: Location) -> Manifest | None:
    def parse(content: bytes) -> Any:
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            raise DamagedError from None

    try:
        data = location.read(MANIFEST, parse)
    except FileNotFoundError:
        return None
    except DamagedError:
        raise StoreError(f"{location}/{MANIFEST} is damaged, or is not delensbench's") from None
    version = data.get("format_version") if isinstance(data, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StoreError(f"{location} has format version {version}; upgrade delensbench to read it")
    try:
        return validate(Manifest, data, f"{location}/{MANIFEST} is not a valid manifest")
    except InputError as error:
        raise StoreError(str(error)) from None


def own_names(location: Location) -> list[str]:
    """What is in a folder, apart from what a killed writer leaves there."""
    return [name for name in location.names() if name != LOCK_FILE and not name.endswith(PARTIAL_SUFFIX)]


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
    with writer_lock(location):
        archive = existing_or_new(location, new)
        location.sweep()
        yield archive
