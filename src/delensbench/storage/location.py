"""A folder or URL holding files, with atomic writes and bounded retries."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from delensbench.errors import InputError, StoreError

Result = TypeVar("Result")
Buffers = Sequence[bytes | memoryview]

PARTIAL_SUFFIX = ".partial"
ATTEMPTS = 5
_FIRST_PAUSE = 0.25  # seconds; it doubles with each attempt
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_SILENCE_LIMIT = 60  # seconds without a byte before a request counts as failed


class DamagedError(Exception):
    """Bytes that fail their check."""


def locate(url: "str | Path | Location") -> "Location":
    if isinstance(url, Location):
        return url
    text = str(url).removeprefix("file://")
    return Remote(text.rstrip("/")) if "://" in text else Folder(Path(text).expanduser().resolve())


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9)):
        if size >= scale:
            return f"{size / scale:.2f} {unit}"
    return f"{size / 1e6:.1f} MB"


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

    def write(self, path: str, buffers: Buffers, durable: bool = False) -> None:
        with self.replacing(path) as partial, partial.open("wb") as file:
            file.writelines(buffers)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    @contextmanager
    def replacing(self, path: str, suffix: str = "") -> Iterator[Path]:
        """An empty file that becomes `path` if the block ends well. `suffix` is for writers that go by it."""
        target = self.root / path
        partial = target.with_name(f"{target.name}.{uuid.uuid4().hex}{PARTIAL_SUFFIX}{suffix}")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.touch()
            yield partial
            partial.replace(target)
        except OSError as error:
            remedy = "; free some space and run the command again" if error.errno in _DISK_FULL else ""
            raise StoreError(f"cannot write {target}: {error.strerror or error}{remedy}") from error
        finally:
            if partial.exists():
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

    def sweep(self) -> None:
        """Remove what a killed writer left half-written."""
        for path in self.root.rglob(f"*{PARTIAL_SUFFIX}"):
            path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Remote:
    url: str

    def __str__(self) -> str:
        # Messages end up in logs, so they leave out any password.
        parts = urlsplit(self.url)
        return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()

    @property
    def is_http(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def filesystem(self) -> Any:
        try:
            return _connect(self, os.getpid())
        except (ImportError, ValueError) as error:
            raise InputError(f"cannot open {self}: {error} (S3 needs delensbench's `s3` extra)") from error

    def read(self, path: str, check: Callable[[bytes], Result], span: tuple[int, int] | None = None) -> Result:
        def fetch() -> Result:
            if span is None:
                return check(self.filesystem.cat_file(f"{self.url}/{path}"))
            start, length = span
            content = self.filesystem.cat_file(f"{self.url}/{path}", start=start, end=start + length)
            # A plain server may ignore the range and send the whole file.
            return check(content[start : start + length] if len(content) > length else content)

        return self._retry(fetch, f"read {self}/{path}")

    def save(self, path: str, size: int, target: Path, check: Callable[[Path], None]) -> None:
        """Stream a file to disk. Filling fresh memory with it first would take longer than all the rest."""
        from fsspec.callbacks import Callback

        def limit(_: int | None, received: int) -> None:
            if received > size:
                raise DamagedError("it is too long")

        def fetch() -> None:
            self.filesystem.get_file(f"{self.url}/{path}", str(target), callback=Callback(hooks={"limit": limit}))
            check(target)

        self._retry(fetch, f"read {self}/{path}")

    def write(self, path: str, buffers: Buffers, durable: bool = False, mode: str = "overwrite") -> None:
        content = b"".join(buffers)

        def put() -> None:
            try:
                self.filesystem.pipe_file(f"{self.url}/{path}", content, mode=mode)
            except OSError:
                # Servers differ in how they report a lost race to create a file.
                if mode == "create" and self.filesystem.exists(f"{self.url}/{path}"):
                    raise FileExistsError(path) from None
                raise

        try:
            self._retry(put, f"write {self}/{path}")
        except FileNotFoundError as error:
            raise StoreError(f"cannot write {self}/{path}: {error}") from error

    def remove(self, path: str) -> None:
        if self.filesystem.exists(f"{self.url}/{path}"):
            self._retry(lambda: self.filesystem.rm_file(f"{self.url}/{path}"), f"remove {self}/{path}")

    def names(self) -> list[str]:
        if self.is_http:
            raise InputError(f"{self} is read-only; write to a folder or to S3")
        try:
            paths = self._retry(lambda: self.filesystem.ls(self.url, detail=False), f"list {self}")
        except FileNotFoundError:
            return []
        return [path.rstrip("/").rpartition("/")[2] for path in paths]

    def free_bytes(self) -> float:
        return float("inf")

    def sweep(self) -> None:
        """An object appears whole or not at all, so there is nothing to remove."""

    def _retry(self, action: Callable[[], Result], what: str) -> Result:
        for attempt in range(ATTEMPTS):
            time.sleep(_FIRST_PAUSE * 2 ** (attempt - 1) if attempt else 0)
            try:
                return action()
            except (FileNotFoundError, FileExistsError, InputError):
                raise
            except Exception as error:  # each of fsspec's backends has its own kinds
                if getattr(error, "errno", None) in _DISK_FULL:
                    raise
                failure = error
        if isinstance(failure, DamagedError):
            raise failure
        reason = getattr(failure, "message", None) or str(failure) or type(failure).__name__
        raise StoreError(
            f"cannot {what} after {ATTEMPTS} attempts: {reason}. What is finished is kept; run the command again"
        ) from failure


@lru_cache(maxsize=32)
def _connect(remote: Remote, process: int) -> Any:
    """Once for each process, since a connection does not survive a fork."""
    import aiohttp
    import fsspec

    # Listings would go stale: other processes write the same store.
    options: dict[str, Any] = {"use_listings_cache": False}
    if remote.is_http:
        timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_LIMIT, sock_read=_SILENCE_LIMIT)
        options["client_kwargs"] = {"timeout": timeout, "trust_env": True}
    return fsspec.url_to_fs(remote.url, **options)[0]


Location = Folder | Remote
