"""The Zarr metadata and coordinates through which xarray reads a store without this package."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from delensbench.storage.variable import Variable

Coordinates = dict[str, tuple[tuple[str, ...], np.ndarray, dict[str, Any]]]  # name: dims, values, attributes
_FILL_VALUES = {"c": complex(np.nan, np.nan), "f": np.nan, "i": -1}
_COORDINATE_CHUNK = 1 << 22


@dataclass
class Group:
    variables: list[Variable]
    coordinates: Coordinates
    attributes: dict[str, Any] = field(default_factory=dict)


def metadata_files(groups: dict[str, Group]) -> dict[str, bytes]:
    """Every file of the store but the variables' chunks. The root group, named "", comes first."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    files: dict[str, Any] = {}
    store = zarr.storage.MemoryStore(files)
    for path, content in groups.items():
        labels = [name for name, (dims, _, _) in content.coordinates.items() if dims != (name,)]
        attributes = content.attributes | ({"coordinates": " ".join(labels)} if labels else {})
        group = zarr.create_group(store, path=path, attributes=attributes)
        for name, (dims, values, attributes) in content.coordinates.items():
            group.create_array(
                name,
                shape=values.shape,
                dtype=str if values.dtype == object else values.dtype,
                chunks=tuple(min(size, _COORDINATE_CHUNK) for size in values.shape),
                compressors=[BloscCodec(cname="lz4", shuffle="shuffle"), Crc32cCodec()],
                dimension_names=dims,
                attributes=attributes,
                config={"write_empty_chunks": True},
            )[...] = values
        for variable in content.variables:
            group.create_array(
                variable.name,
                shape=tuple(variable.sizes.values()),
                dtype=variable.dtype,
                chunks=variable.in_all_dims(variable.chunk_shape),
                shards=variable.in_all_dims(variable.file_shape) if variable.chunks_per_file > 1 else None,
                compressors=[Crc32cCodec()],
                # Other readers fill what a copy does not hold; NaN cannot pass for data.
                fill_value=_FILL_VALUES[np.dtype(variable.dtype).kind],
                dimension_names=tuple(variable.sizes),
                attributes=variable.attributes,
            )
    with warnings.catch_warnings():
        # Not yet in the v3 specification, but without it a store opens empty over HTTP.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)
    return {path: buffer.to_bytes() for path, buffer in files.items()}
