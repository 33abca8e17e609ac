import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from zarr.buffer.cpu import Buffer

from delensbench.storage.location import DamagedError
from delensbench.storage.variable import Variable
from delensbench.storage.zarr_metadata import Group, metadata_files


def example(chunks, dtype):
    variable = Variable("", "v", {"sky": 2, "patch": 6, "field": 2, "x": 3}, dtype, ("patch", "x"), chunks)
    values = np.arange(1, 19).reshape(6, 3).astype(dtype)
    return variable, values, b"".join(variable.encode(values))


@pytest.mark.parametrize("chunks", [1, 3, 6])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_zarr_reads_our_files_and_fills_the_rest_with_nan(chunks, dtype):
    variable, values, content = example(chunks, dtype)
    files = metadata_files({"": Group([variable], {})}) | {variable.file(sky=1, field=0): content}
    buffers = {path: Buffer.from_bytes(data) for path, data in files.items()}
    array = zarr.open_group(zarr.storage.MemoryStore(buffers), mode="r")["v"]
    np.testing.assert_array_equal(array[1, :, 0], values)
    assert np.isnan(array[0]).all()
    assert len(content) == variable.file_bytes


@given(st.integers(0, 3 * 28 - 1), st.integers(1, 255))
def test_any_changed_or_missing_byte_is_noticed(offset, change):
    variable, _, content = example(3, "float32")
    for damaged in (content[:offset], content[:offset] + bytes([content[offset] ^ change]) + content[offset + 1 :]):
        with pytest.raises(DamagedError):
            variable.decode(damaged, 3)
