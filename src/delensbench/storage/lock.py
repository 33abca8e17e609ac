"""One writer per store. A killed writer never leaves it locked."""

import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from delensbench.errors import StoreError
from delensbench.storage.folder import Folder
from delensbench.storage.location import Location, Remote

LOCK_FILE = ".writer.lock"
HEARTBEAT_SECONDS = 3.0
_MISSED_BEATS = 10


def _in_use(location: Location) -> StoreError:
    return StoreError(f"another process is writing {location}; wait for it to end, then run the command again")


@contextmanager
def writer_lock(location: Location) -> Iterator[Callable[[], None]]:
    """Hold a folder or a remote store against other writers.

    Yields
    ------
    A function to call before each write that must have one writer. It raises if the lock has been lost.
    """
    if isinstance(location, Folder):
        with _file_lock(location):
            yield lambda: None  # the system holds it for as long as the process lives
    else:
        with _Lease(location) as lease:
            yield lease.require_held


@contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    import filelock

    try:
        folder.root.mkdir(parents=True, exist_ok=True)
        held = filelock.FileLock(folder.root / LOCK_FILE).acquire(blocking=False)
    except filelock.Timeout:
        raise _in_use(folder) from None
    except OSError as error:
        raise StoreError(f"cannot write {folder}: {error.strerror}") from error
    with held:
        yield


class _Lease:
    """Object stores have no locks, so the writer keeps changing a file, which names it, to show that it is alive."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._owner = uuid.uuid4().bytes
        self._lost = False
        self._done = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)
        self._turn = threading.Lock()  # some servers show a file as absent or empty while it is replaced

    def __enter__(self) -> "_Lease":
        _clear_dead_lease(self._remote)
        try:
            self._beat("create")
        except FileExistsError:
            raise _in_use(self._remote) from None
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._heart.join()
        with suppress(StoreError):  # it is another's by now, or will lapse
            self.require_held()
            self._remote.remove(LOCK_FILE)

    def require_held(self) -> None:
        with self._turn:
            try:
                self._lost = self._lost or not self._remote.read(LOCK_FILE, bytes).startswith(self._owner)
            except FileNotFoundError:
                self._lost = True
        if self._lost:
            raise StoreError(
                f"this process stalled and lost its lock on {self._remote}, which another may now be writing; "
                "wait for that one to end, then run the command again"
            )

    def _beat(self, mode: str) -> None:
        with self._turn:
            self._remote.write(LOCK_FILE, [self._owner, uuid.uuid4().bytes], mode=mode)

    def _keep_beating(self) -> None:
        while not (self._done.wait(HEARTBEAT_SECONDS) or self._lost):
            with suppress(StoreError):  # the job's own writes report an outage or a lost lease
                began = time.time()  # unlike the monotonic clock, it runs on while a machine is suspended
                self.require_held()
                self._beat("overwrite")
                # After a stall between the two, that beat may have overwritten the lease of a successor.
                if time.time() - began > _MISSED_BEATS * HEARTBEAT_SECONDS:
                    self._lost = True


def _clear_dead_lease(remote: Remote) -> None:
    with suppress(FileNotFoundError):
        first = remote.read(LOCK_FILE, bytes)
        for _ in range(_MISSED_BEATS):
            time.sleep(HEARTBEAT_SECONDS)
            if remote.read(LOCK_FILE, bytes) != first:
                raise _in_use(remote)
        remote.remove(LOCK_FILE)
