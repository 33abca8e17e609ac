"""Finding the skies in a Zarr store that other software wrote, and noticing what it has lost."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from delensbench.errors import InputError

_METADATA_FILES = ("zarr.json", ".zgroup", ".zarray")
_MAX_LABELS = 10_000


def is_zarr(folder: Path) -> bool:
    """Whether a folder is a Zarr group or array, of format 2 or 3, or is a store that has lost its root's metadata."""
    return _has_metadata(folder) or (folder.suffix == ".zarr" and any(map(_has_metadata, folder.iterdir())))


def _has_metadata(folder: Path) -> bool:
    return any((folder / name).exists() for name in _METADATA_FILES)


@contextmanager
def one_line_errors(problem: str) -> Iterator[None]:
    """xarray, zarr and each codec raise errors of their own kinds for a bad store, so all are caught."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        detail = " ".join(str(error).split())[:200]
        raise InputError(f"{problem} ({type(error).__name__}: {detail})") from None


def open_group(group: Path) -> Any:
    """A group as a lazy xarray Dataset of the stored numbers, neither masked nor scaled."""
    import xarray as xr

    with one_line_errors(f"{group} cannot be read as a Zarr store that xarray wrote"):
        for path in group.glob("*/.zarray"):
            if "pickle" in str(json.loads(path.read_bytes())):
                raise InputError(f"{group} holds a pickle, which is never loaded")
        undecoded: dict[str, Any] = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
        dataset = xr.open_zarr(group, consolidated=False, chunks=None, create_default_indexes=False, **undecoded)
    # zarr passes over such a folder, so its field would be dropped.
    for folder in subfolders(group):
        if not _has_metadata(folder):
            raise InputError(f"{folder} has no Zarr metadata: it is damaged, or does not belong in the store")
    return dataset


def subfolders(group: Path) -> list[Path]:
    return sorted(path for path in group.iterdir() if path.is_dir() and not path.name.startswith("."))


def labels_of(coordinate: Any) -> list[str]:
    """The values of a coordinate as text, whether they were stored as bytes or as strings."""
    if coordinate.size > _MAX_LABELS:
        raise InputError(f"its {coordinate.name} coordinate has more than {_MAX_LABELS:,} labels")
    return [value.decode() if isinstance(value, bytes) else str(value) for value in coordinate.values.ravel().tolist()]


def sky_labels(root: Path, group_names: tuple[str, ...]) -> dict[Path, list[str]]:
    """List the skies of a store.

    Parameters
    ----------
    root
        The store's folder.
    group_names
        The groups to look in, besides the root.

    Returns
    -------
    For each group that has skies, its `sky` coordinate.
    """
    labels = {}
    for group in (root, *(root / name for name in group_names if (root / name).is_dir())):
        dataset = open_group(group)
        if "sky" in dataset.variables:
            with one_line_errors(f"{group}: its sky coordinate is damaged"):
                labels[group] = labels_of(dataset["sky"])
    if not labels:
        raise InputError(f"{root} has no `sky` coordinate of names such as test-000, at its root or in a split's group")
    _require_listed_members(root)
    return labels


def _require_listed_members(root: Path) -> None:
    """Consolidated metadata remember a variable whose whole folder has been lost."""
    import zarr

    with one_line_errors(f"{root}: its consolidated metadata are damaged"):
        consolidated = zarr.open_group(root, mode="r").metadata.consolidated_metadata
    for name in consolidated.flattened_metadata if consolidated else ():
        if not (root / name).exists():
            raise InputError(f"{root} has lost {name}, which its consolidated metadata list")
