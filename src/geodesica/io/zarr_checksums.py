"""What tells that a stored tensor field is as it was written."""

import json
import zlib
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

_SEALED = ("geodesica_tensors", "affine", "axes", "space", "chunk_checksums")


def chunk_checksum(store: Path, key: str) -> int | None:
    """The CRC-32C that ends a chunk's file, which Zarr compares with the rest. Chunks of zeros have no file."""
    try:
        with open(f"{store}/{key}", "rb", buffering=0) as stream:
            stream.seek(max(stream.seek(0, 2) - 4, 0))
            return int.from_bytes(stream.read(), "little")
    except (FileNotFoundError, NotADirectoryError):
        return None


def chunk_keys(array: Any, region: tuple[Any, ...] = ()) -> dict[int, str]:
    """The names of the chunks that a region touches, by their places in C order."""
    region = (*region, *[slice(None)] * (array.ndim - len(region)))
    touched = [
        np.unique(np.arange(length)[index] // side).tolist()
        for index, length, side in zip(region, array.shape, array.chunks, strict=True)
    ]
    grid = array.cdata_shape
    return {int(np.ravel_multi_index(at, grid)): array.metadata.encode_chunk_key(at) for at in product(*touched)}


def header_checksum(array: Any, attributes: dict[str, Any]) -> int:
    layout = [array.shape, array.chunks, array.dtype.name, float(array.fill_value)]
    return zlib.crc32(json.dumps([*layout, *map(attributes.get, _SEALED)], sort_keys=True).encode())
