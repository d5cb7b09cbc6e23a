"""NRRD files, the format of Teem, ITK and Slicer, through pynrrd."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from geodesica._typing import Array
from geodesica.io.volume import Volume, check_size, nearest_orthogonal

_LPS = np.diag([-1.0, -1.0, 1.0])
_TO_RAS = {
    **dict.fromkeys(["right-anterior-superior", "ras", "3d-right-handed", ""], np.eye(3)),
    **dict.fromkeys(["left-posterior-superior", "lps", "scanner-xyz"], _LPS),
    **dict.fromkeys(["left-anterior-superior", "las", "3d-left-handed"], np.diag([-1.0, 1.0, 1.0])),
}
_MILLIMETRES = {"m": 1e3, "cm": 10.0, "um": 1e-3, "micron": 1e-3, "microns": 1e-3}
_SPATIAL_KINDS = ("space", "domain", "???", "none")
_MOST_SKIPPED_LINES = 10**5  # pynrrd goes on skipping past the end of the file


def read(path: Path, scaled_type: DTypeLike) -> Volume:
    import nrrd

    with path.open("rb") as stream:
        if stream.peek(4)[:4] != b"NRRD":
            raise ValueError("it does not start with NRRD")
        try:
            header = nrrd.read_header(stream)
            check_size(tuple(header["sizes"]))
            detached = header.get("data file", header.get("datafile"))
            if detached is not None and not (path.parent / detached).is_file():
                raise ValueError(f"its data file {detached!r} is missing, or is a list of files")
            if (skipped := header.get("lineskip", header.get("line skip", 0))) > _MOST_SKIPPED_LINES:
                raise ValueError(f"its header claims {skipped:,} lines before the data")
            data = nrrd.read_data(header, stream, str(path))
        except nrrd.NRRDError as error:
            raise ValueError(str(error)) from None
    space = header.get("space", "").lower()
    if space not in _TO_RAS:
        raise ValueError(f"its space is {space!r}, not RAS, LPS or LAS")
    kinds = header.get("kinds", ["???"] * data.ndim)
    axes, steps = _grid(header, kinds)
    affine = np.eye(4)
    affine[:3] = _TO_RAS[space] @ np.column_stack([*steps, header.get("space origin", np.zeros(3))])
    affine[:3] *= [[_MILLIMETRES.get(unit, 1.0)] for unit in header.get("space units", ["mm"] * 3)]
    frame = np.transpose(header.get("measurement frame", np.eye(3)))
    if not abs(np.linalg.det(frame)) > 0:
        raise ValueError("its measurement frame is singular")
    kind = next((kind for axis, kind in enumerate(kinds) if axis not in axes), "")
    return Volume(
        np.moveaxis(data, axes, range(3)), affine, "nrrd", kind, _TO_RAS[space] @ nearest_orthogonal(frame), header
    )


def _grid(header: Mapping[str, Any], kinds: list[str]) -> tuple[list[int], list[Array]]:
    """The axes of space, and the step along each."""
    if "space directions" in header:
        steps = [np.array(step, float) for step in header["space directions"]]
        axes = [axis for axis, step in enumerate(steps) if np.isfinite(step).all()]
        steps = [steps[axis] for axis in axes]
    else:
        axes = [axis for axis, kind in enumerate(kinds) if kind.lower() in _SPATIAL_KINDS]
        steps = list(np.diag(np.nan_to_num(header.get("spacings", np.ones(len(kinds))), nan=1.0)[axes]))
    if np.shape(steps) != (3, 3):
        raise ValueError("its header does not name three axes of space, by `space directions` or `kinds`")
    return axes, steps


def write(volume: Volume, path: Path) -> None:
    """In RAS, with the components first. Slicer converts them only if there is a measurement frame."""
    import nrrd

    data, steps, kinds = volume.data, volume.affine[:3, :3].T, ["domain"] * 3
    header: dict[str, Any] = {"space": "right-anterior-superior", "space origin": volume.affine[:3, 3]}
    if data.ndim > 3:
        data, steps = np.moveaxis(data, 3, 0), np.vstack([np.full(3, np.nan), steps])
        kinds = [volume.kind or "list", *kinds]
        header["measurement frame"] = np.eye(3)
    header |= {"space directions": steps, "kinds": kinds, "space units": ["mm"] * 3}
    nrrd.write(str(path), data, header, compression_level=1)
