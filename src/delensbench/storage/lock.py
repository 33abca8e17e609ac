"""One writer per store. A killed writer never leaves it locked."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from delensbench.errors import StoreError
from delensbench.storage.location import Folder, Location, Remote

LOCK_FILE = ".writer.lock"
HEARTBEAT_SECONDS = 3.0
_MISSED_BEATS = 10


def _in_use(location: Location) -> StoreError:
    return StoreError(f"another process is writing {location}; wait for it to end, then run the command again")


@contextmanager
def writer_lock(location: Location) -> Iterator[None]:
    with _file_lock(location) if isinstance(location, Folder) else _lease(location):
        yield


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


@contextmanager
def _lease(remote: Remote) -> Iterator[None]:
    """Object stores have no locks, so the writer keeps changing a file to show that it is alive."""

    def beat(mode: str = "overwrite") -> None:
        remote.write(LOCK_FILE, [uuid.uuid4().bytes], mode=mode)

    def keep_beating() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            with suppress(StoreError):  # the job's own writes report an outage
                beat()

    _clear_dead_lease(remote)
    try:
        beat(mode="create")
    except FileExistsError:
        raise _in_use(remote) from None
    done = threading.Event()
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        remote.remove(LOCK_FILE)


def _clear_dead_lease(remote: Remote) -> None:
    with suppress(FileNotFoundError):
        first = remote.read(LOCK_FILE, bytes)
        for _ in range(_MISSED_BEATS):
            time.sleep(HEARTBEAT_SECONDS)
            if remote.read(LOCK_FILE, bytes) != first:
                raise _in_use(remote)
        remote.remove(LOCK_FILE)
