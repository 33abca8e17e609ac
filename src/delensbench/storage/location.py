"""A folder or URL holding files, with atomic writes and bounded retries."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from delensbench.errors import InputError, StoreError
from delensbench.log import log
from delensbench.redaction import without_credentials
from delensbench.storage.folder import DISK_FULL, Buffers, Folder, local_path
from delensbench.storage.throttling import requested_pause

Result = TypeVar("Result")

ATTEMPTS = 5
_FIRST_PAUSE = 0.25  # seconds; it doubles with each attempt
_SILENCE_LIMIT = 60  # seconds without a byte before a request counts as failed
# For one request to a server that limits its rate. Hugging Face counts requests in windows of five minutes.
_MAX_WAITS = 8
_MAX_WAIT_SECONDS = 900
_LOGGED_WAIT_SECONDS = 5
_HTTP_HEADERS = {"Accept-Encoding": "identity"}  # a server that compresses would take a range of the compressed file


class DamagedError(Exception):
    """Bytes that fail their check."""


def locate(url: "str | Path | Location") -> "Location":
    """The folder or remote place that a user's path or URL names.

    Parameters
    ----------
    url
        A path, or any fsspec URL. The query of an HTTP URL, such as a token, is sent with every request.
    """
    if isinstance(url, Location):
        return url
    scheme, separator, rest = str(url).partition("://")
    scheme = scheme.lower()
    if not separator:
        return Folder(local_path(url))
    if scheme == "file":
        return Folder(local_path(unquote(re.sub("^localhost/", "/", rest))))
    if scheme == "local":
        return Folder(local_path(rest))
    if scheme not in ("http", "https"):
        return Remote(str(url).rstrip("/"))
    try:
        parts = urlsplit(str(url).strip())
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:  # whose message may quote the password
        is_valid = False
    if not is_valid:
        raise InputError(
            f"{without_credentials(url)} is not a valid URL: check its host and port, and percent-encode any password"
        )
    return Remote(f"{scheme}://{parts.netloc}{parts.path.rstrip('/')}", parts.query)


def format_size(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9)):
        if size >= scale:
            return f"{size / scale:.2f} {unit}"
    return f"{size / 1e6:.1f} MB"


@dataclass(frozen=True)
class Remote:
    url: str
    query: str = ""

    def __repr__(self) -> str:
        # Messages end up in logs, so they leave out any password or token.
        return without_credentials(self.url)

    def _address(self, path: str) -> str:
        return f"{self.url}/{path}?{self.query}" if self.query else f"{self.url}/{path}"

    @property
    def is_http(self) -> bool:
        return self.url.startswith(("http://", "https://"))

    @property
    def filesystem(self) -> Any:
        try:
            return _connect(self, os.getpid())
        except (ImportError, ValueError) as error:
            reason = without_credentials(error)
            raise InputError(f"cannot open {self}: {reason} (S3 needs delensbench's `s3` extra)") from None

    def read(self, path: str, check: Callable[[bytes], Result], span: tuple[int, int] | None = None) -> Result:
        def fetch() -> Result:
            if span is None:
                return check(self.filesystem.cat_file(self._address(path)))
            start, length = span
            if not self.is_http:
                return check(self.filesystem.cat_file(self._address(path), start=start, end=start + length))
            # A plain server ignores the range and sends the whole file, which fsspec refuses if it knows of the range.
            headers = _HTTP_HEADERS | {"Range": f"bytes={start}-{start + length - 1}"}
            content = self.filesystem.cat_file(self._address(path), headers=headers)
            return check(content[start : start + length] if len(content) > length else content)

        return self._retry(fetch, f"read {self}/{path}")

    def save(self, path: str, size: int, target: Path, check: Callable[[Path], None]) -> None:
        """Stream a file to disk. Filling fresh memory with it first would take longer than all the rest."""
        from fsspec.callbacks import Callback

        def limit(_: int | None, received: int) -> None:
            if received > size:
                raise DamagedError("it is too long")

        def fetch() -> None:
            self.filesystem.get_file(self._address(path), str(target), callback=Callback(hooks={"limit": limit}))
            check(target)

        self._retry(fetch, f"read {self}/{path}")

    def write(self, path: str, buffers: Buffers, durable: bool = False, mode: str = "overwrite") -> None:
        content = b"".join(buffers)

        def put() -> None:
            if not self.filesystem.async_impl:  # such as SFTP; object stores have no folders, and would make a bucket
                self.filesystem.makedirs(self._address(path).rpartition("/")[0], exist_ok=True)
            try:
                self.filesystem.pipe_file(self._address(path), content, mode=mode)
            except OSError:
                # Servers differ in how they report a lost race to create a file.
                if mode == "create" and self.filesystem.exists(self._address(path)):
                    raise FileExistsError(path) from None
                raise

        try:
            self._retry(put, f"write {self}/{path}")
        except FileNotFoundError as error:
            raise StoreError(f"cannot write {self}/{path}: {without_credentials(error)}") from None

    def remove(self, path: str) -> None:
        if self.filesystem.exists(self._address(path)):
            self._retry(lambda: self.filesystem.rm_file(self._address(path)), f"remove {self}/{path}")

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
        """Errors are raised without their cause, which would put the whole URL in a traceback."""
        failures, waits = 0, list[float]()
        while True:
            try:
                return action()
            except (FileNotFoundError, FileExistsError, InputError, MemoryError):
                raise
            except Exception as error:  # each of fsspec's backends has its own kinds
                if getattr(error, "errno", None) in DISK_FULL:
                    raise
                failure = error
            if (asked := requested_pause(failure)) is not None:
                self._wait_our_turn(asked, waits, what)
                continue
            failures += 1
            if failures == ATTEMPTS:
                break
            time.sleep(_FIRST_PAUSE * 2 ** (failures - 1))
        if isinstance(failure, DamagedError):
            raise failure
        reason = without_credentials(getattr(failure, "message", None) or str(failure) or type(failure).__name__)
        raise StoreError(
            f"cannot {what} after {ATTEMPTS} attempts: {reason}. What is finished is kept; run the command again"
        )

    def _wait_our_turn(self, asked: float, waits: list[float], what: str) -> None:
        """Wait as a rate limit asks, and add the seconds to this request's `waits`."""
        waits.append(max(asked, _FIRST_PAUSE * 2 ** len(waits)))
        if len(waits) > _MAX_WAITS or sum(waits) > _MAX_WAIT_SECONDS:
            raise StoreError(
                f"cannot {what}: the server limits its rate, and asks for a wait of {waits[-1]:.0f} s. "
                "What is finished is kept; run the command again later"
            )
        if waits[-1] >= _LOGGED_WAIT_SECONDS:
            log.info("%s limits its rate: waiting %.0f s", self, waits[-1])
        time.sleep(waits[-1])


@lru_cache(maxsize=32)
def _connect(remote: Remote, process: int) -> Any:
    """Once for each process, since a connection does not survive a fork."""
    import aiohttp
    import fsspec

    if not remote.is_http:
        # Listings would go stale: other processes write the same store.
        return fsspec.url_to_fs(remote.url, use_listings_cache=False)[0]
    timeout = aiohttp.ClientTimeout(sock_connect=_SILENCE_LIMIT, sock_read=_SILENCE_LIMIT)
    client = {"timeout": timeout, "trust_env": True}
    # fsspec's own retries would multiply ours, cut short a rate limit's wait, and log the URL with its password.
    return fsspec.filesystem("http", client_kwargs=client, headers=_HTTP_HEADERS, retries=0)


Location = Folder | Remote
