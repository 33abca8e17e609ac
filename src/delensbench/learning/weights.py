"""Weights and checkpoints on disk: plain arrays and JSON, so that loading them runs no code."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from delensbench.errors import InputError, StoreError
from delensbench.learning.config import TrainingRecord
from delensbench.settings import read_limited, validate
from delensbench.storage.location import Folder

RECORD = "weights.json"
_MAX_RECORD_BYTES = 256 << 20

Arrays = dict[str, np.ndarray]
Record = TypeVar("Record", bound=TrainingRecord)


def save_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, **arrays)
    Folder(path.parent).write(path.name, [content.getbuffer()], durable=True)


def load_arrays(path: Path) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except FileNotFoundError:
        raise StoreError(f"{path} is missing; run `delensbench train` again to finish training") from None
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise StoreError(f"{path} is damaged: {error}") from None


def assign(variables: Mapping[str, Any], arrays: Mapping[str, np.ndarray], source: Path) -> None:
    for name, variable in variables.items():
        if name not in arrays or arrays[name].shape != tuple(variable.shape):
            raise StoreError(f"{source} does not fit its config: {name} is missing or has another shape")
        variable.assign(arrays[name])


def save_record(folder: Path, record: TrainingRecord) -> None:
    Folder(folder).write(RECORD, [record.model_dump_json().encode(), b"\n"], durable=True)


def load_record(folder: Path, kind: type[Record]) -> Record:
    if not (folder / RECORD).is_file():
        raise InputError(f"{folder} has no {RECORD}; give the folder that `delensbench train` wrote")
    content = read_limited(folder / RECORD, _MAX_RECORD_BYTES)
    return validate(kind, content, f"{folder / RECORD} is damaged, or is another method's")
