"""Reading .npy files, without ever loading a pickle."""

from math import prod
from pathlib import Path

import numpy as np

from delensbench.errors import InputError
from delensbench.formats.maps import require_size


def load_npy(path: Path, nside: int) -> np.ndarray:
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
            if path.stat().st_size < file.tell() + prod(shape) * dtype.itemsize:
                raise InputError("the file is truncated")
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(f"it cannot be read as .npy; it may be truncated ({error})") from None
