"""A folder on disk, in which a file appears whole or not at all."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from delensbench.errors import InputError, StoreError

Result = TypeVar("Result")
Buffers = Sequence[bytes | memoryview]

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
# Users have files that end in .partial too. Ours have 32 random digits before it.
_PARTIAL_NAME = re.compile(r".+\.[0-9a-f]{32}\.partial(\.\w+)?")


def is_partial(name: str) -> bool:
    """Whether `Folder.replacing` gives this name to a file that it has not finished."""
    return _PARTIAL_NAME.fullmatch(name) is not None


def local_path(path: str | Path) -> Path:
    """The absolute form of a path as a user typed it, with ~ and links followed."""
    try:
        return Path(path).expanduser().resolve()
    except (RuntimeError, ValueError, OSError) as error:  # an unknown ~user, a loop of links, a null byte
        raise InputError(f"cannot use the path {str(path)!r}: {error}") from None


@dataclass(frozen=True)
class Folder:
    root: Path

    def __str__(self) -> str:
        return str(self.root)

    def read(self, path: str, check: Callable[[bytes], Result], span: tuple[int, int] | None = None) -> Result:
        """`check` of a file's bytes, or of the (offset, length) `span` of them."""
        try:
            with (self.root / path).open("rb", buffering=0) as file:
                if span is None:
                    return check(file.readall())
                file.seek(span[0])
                return check(file.read(span[1]))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise FileNotFoundError(path) from None
        except OSError as error:
            raise StoreError(f"cannot read {self.root / path}: {error.strerror}") from error

    def write(self, path: str, buffers: Buffers, durable: bool = False, mode: str = "overwrite") -> None:
        with self.replacing(path, mode=mode) as partial, partial.open("wb") as file:
            file.writelines(buffers)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def replacing(self, path: str, suffix: str = "", mode: str = "overwrite") -> Iterator[Path]:
        """An empty file that becomes `path` if the block ends well.

        Parameters
        ----------
        path
            Relative to the folder.
        suffix
            Ends the temporary name, for writers that choose a format by it.
        mode
            "create" raises FileExistsError if `path` exists. Of several writers at once, just one succeeds.
        """
        target = self.root / path
        partial = target.with_name(f"{target.name}.{uuid.uuid4().hex}.partial{suffix}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.touch()
            yield partial
            if mode == "create":
                target.touch(exist_ok=False)
            partial.replace(target)
        except OSError as error:
            if mode == "create" and isinstance(error, FileExistsError) and os.path.lexists(target):
                raise
            remedy = "; free some space and run the command again" if error.errno in DISK_FULL else ""
            raise StoreError(f"cannot write {target}: {error.strerror or error}{remedy}") from error
        finally:
            if os.path.lexists(partial):
                partial.unlink()

    def remove(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)

    def names(self) -> list[str]:
        """What is at the top level."""
        if self.root.is_file():
            raise InputError(f"{self} is a file, not a folder; choose another path")
        return [path.name for path in self.root.iterdir()] if self.root.is_dir() else []

    def size(self, path: str) -> int | None:
        try:
            return (self.root / path).stat().st_size
        except OSError:
            return None

    def free_bytes(self) -> float:
        return shutil.disk_usage(next(path for path in (self.root, *self.root.parents) if path.exists())).free

    def sweep(self, pattern: str = "**/*") -> None:
        """Remove what a killed writer left half-written, of the files that match a glob."""
        for path in self.root.glob(f"{pattern}.partial*"):
            if is_partial(path.name):
                path.unlink(missing_ok=True)
