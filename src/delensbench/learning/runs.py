"""The folder of one training run, which only that run may resume."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from delensbench.errors import StoreError
from delensbench.learning.weights import RECORD, Record, load_record, save_record
from delensbench.storage.archive import own_names
from delensbench.storage.location import Folder
from delensbench.storage.lock import writer_lock

# These may change when a run is resumed; anything else would make it another run.
_RESUMABLE = {"epochs", "minutes", "validation_minutes", "xla"}


@contextmanager
def training_run(folder: Path, record: Record) -> Iterator[Record]:
    """Hold the folder, and give `record` with any progress that the folder has made."""
    names = own_names(Folder(folder))
    if names and RECORD not in names:
        raise StoreError(f"{folder} is not empty and is not a training run; choose a new folder")
    with writer_lock(Folder(folder)):
        if (folder / RECORD).exists():
            record = _resumed(folder, record)
        save_record(folder, record)
        yield record


def _resumed(folder: Path, record: Record) -> Record:
    earlier = load_record(folder, type(record))
    changed = [key for key, value in record.config if key not in _RESUMABLE and value != getattr(earlier.config, key)]
    changed += [key for key in ("identity", "training_skies") if getattr(record, key) != getattr(earlier, key)]
    if changed:
        raise StoreError(f"{folder} holds a run with another {', '.join(changed)}; choose a new folder")
    hardware = earlier.hardware if record.hardware in earlier.hardware else f"{earlier.hardware}; {record.hardware}"
    return earlier.model_copy(update={"config": record.config, "hardware": hardware})
