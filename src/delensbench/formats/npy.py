"""Reading .npy files, without ever loading a pickle."""

from functools import partial
from math import prod
from pathlib import Path
from tokenize import TokenError

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.conventions import Conventions
from delensbench.formats.fields import Column, field_named, name_rows, read_columns
from delensbench.formats.maps import Maps, maps_from_arrays
from delensbench.formats.values import require_size


def read_npy(path: Path, stated: Conventions, nside: int) -> Maps:
    """Read one array of maps, alm or patches.

    Parameters
    ----------
    path
        A plain array with a field axis, or a structured one whose names are fields.
    stated
        What the user says of it. The defaults are T, E and B, NESTED and μK.
    nside
        The dataset's, which limits the array's size.

    Returns
    -------
    Its fields in μK, with NaN for missing pixels.
    """
    array = _load(path, nside)
    if not array.dtype.names:
        return maps_from_arrays(name_rows(array, stated.columns), stated)
    columns = [Column(name, field_named(name), partial(_member, array, name)) for name in array.dtype.names]
    values, left_out = read_columns(columns, stated.columns)
    return maps_from_arrays(values, stated, left_out)


def _member(array: np.ndarray, name: str, field: str) -> np.ndarray:
    return array[name]


def _load(path: Path, nside: int) -> np.ndarray:
    try:
        with path.open("rb") as file:
            start = file.read(6)
            if start != np.lib.format.MAGIC_PREFIX:
                kind = "a pickle, which is never loaded" if start[:1] == b"\x80" else "not a .npy file"
                raise InputError(f"it is {kind}; save one plain array with numpy.save")
            file.seek(0)
            version = np.lib.format.read_magic(file)
            read = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
            shape, _, dtype = read(file)
            if dtype.hasobject:
                raise InputError("it holds a pickle, which is never loaded; save one plain array with numpy.save")
            require_size(shape, nside)
            extra_bytes = path.stat().st_size - file.tell() - prod(shape) * dtype.itemsize
            if extra_bytes < 0:
                raise InputError("the file is truncated")
            if extra_bytes:
                raise InputError(f"{extra_bytes:,} bytes follow its first array; stack the fields and save them once")
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except InputError:
        raise
    except (OSError, ValueError, TokenError) as error:
        raise InputError(f"it cannot be read as .npy; it may be truncated ({error})") from None
