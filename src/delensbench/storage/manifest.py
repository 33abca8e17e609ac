"""The manifest: which units a store holds, and the size and SHA-256 of each of their files."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from delensbench.errors import InputError, StoreError
from delensbench.settings import validate
from delensbench.storage.folder import Buffers
from delensbench.storage.location import DamagedError, Location

MANIFEST = "manifest.json"
FORMAT_VERSION = 2  # format 1 has no CRC tables
METADATA_UNIT = "metadata"

Kind = Literal["dataset", "predictions"]
# No part may start with a dot, so a path cannot leave the store.
SafePath = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*(/[A-Za-z0-9][\w.-]*)*$", max_length=200)]
FileRecord = tuple[Annotated[int, Field(ge=0)], Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]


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
