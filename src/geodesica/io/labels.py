"""A class or a group for each sample of a data set."""

import math
from pathlib import Path

import numpy as np

from geodesica._typing import Array
from geodesica.io.arrays import is_array_file, list_arrays, read_array
from geodesica.io.table import read_lines

_LONGEST_LABEL = 4096  # bytes


def label_names(path: Path, count: int) -> list[str]:
    """The arrays of a file that have one entry for each of `count` samples."""
    entries = list_arrays(path) if is_array_file(path) else {}
    return [
        name
        for name, (shape, dtype) in entries.items()
        if math.prod(shape) == count and dtype.kind in "biufSU" and dtype.itemsize <= _LONGEST_LABEL
    ]


def read_labels(source: str, data: Path, count: int) -> Array:
    """The array of that name in `data`, or else a file: .npy, or text with one label a line and perhaps a header."""
    offered, path = label_names(data, count), Path(source)
    if source in offered:
        return read_array(data, source).ravel()
    if not path.is_file():
        raise ValueError(
            f"{source!r} is no file, and {data} has no array of that name with one number or string for each of its "
            f"{count} samples. It offers: {', '.join(offered) or 'none'}."
        )
    if is_array_file(path):
        if len(names := label_names(path, count)) != 1:
            raise ValueError(f"{path} must hold exactly one array of {count} numbers or strings, one for each sample.")
        return read_array(path, names[0]).ravel()
    labels = [text.strip(' \t,;"') for _, text in read_lines(path) if not text.startswith("#")]
    if len(labels) == count + 1 and labels[0] not in labels[1:]:
        del labels[0]
    if len(labels) != count:
        raise ValueError(f"{path} has {len(labels)} labels, but {data} has {count} samples. Give one label a line.")
    return np.array(labels)
