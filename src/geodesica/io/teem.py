"""NRRD images, the format of Teem, ITK and Slicer."""

import re
import shlex
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from geodesica._typing import Array, Shape
from geodesica.imaging.space import Space, in_space, nearest_orthogonal
from geodesica.io.nrrd_file import read_header, read_values
from geodesica.io.volume import Unreadable, Volume

_TO_RAS = {
    "rightanteriorsuperior|rast?": np.eye(3),
    "leftanteriorsuperior|last?": np.diag([-1.0, 1.0, 1.0]),
    # ITK takes a space that has no anatomical axes for its own, and names none in images of two or four dimensions.
    "leftposteriorsuperior|lpst?|scannerxyzt?|3d(right|left)handed|": np.diag([-1.0, -1.0, 1.0]),
}
_METRE = "(m|met(er|re)s?)"
_MILLIMETRES = {
    f"(m|milli){_METRE}|": 1.0,
    _METRE: 1e3,
    f"(c|centi){_METRE}": 10.0,
    f"(u|μ|micro){_METRE}|microns?": 1e-3,
    f"(n|nano){_METRE}": 1e-6,
    "å|angstroms?": 1e-7,
    "in|inch(es)?": 25.4,
}
_SPATIAL_KINDS = ("space", "domain", "???", "none")


def read(path: Path, scaled_type: DTypeLike) -> Volume:
    header = read_header(path)
    fields, data = header.fields, read_values(header, path)
    kinds = _per_axis(fields, "kinds", "???", data.ndim)
    to_ras = _to_ras(fields.get("space", ""))
    axes, grid, units = (
        _directed_grid(fields) if "spacedirections" in fields else _aligned_grid(fields, kinds, data.shape)
    )
    if not 0 < len(axes) <= 3:
        raise Unreadable(f"it has {len(axes)} axes of space, and an image has up to three. Set its kinds.")
    if axes[-1] >= data.ndim:
        raise ValueError("its header gives more space directions than axes")
    scales = [_millimetres(unit) for unit in [*units, *units[-1:] * 2][:3]]
    affine = np.eye(4)
    affine[:3] = to_ras @ np.diag(scales) @ grid
    if scales != [1, 1, 1]:  # which ITK ignores
        affine = in_space(affine, Space(to_itk=np.diag([*np.reciprocal(scales), 1]), unit=scales[0]))

    frame = np.eye(3)
    if stated := _vectors(fields.get("measurementframe", ""))[:3]:
        frame[:, : len(stated)] = np.transpose(stated)
    if not abs(np.linalg.det(frame)) > 0:
        raise ValueError("its measurement frame is singular")
    kind = next((kind for axis, kind in enumerate(kinds) if axis not in axes and data.shape[axis] > 1), "")
    data = np.expand_dims(np.moveaxis(data, axes, range(len(axes))), tuple(range(len(axes), 3)))
    return Volume(data, affine, "nrrd", kind, to_ras @ nearest_orthogonal(frame), header.keys)


def _to_ras(space: str) -> Array:
    bare = re.sub(r"[-_ ]|time$", "", space.lower())
    for names, matrix in _TO_RAS.items():
        if re.fullmatch(names, bare):
            return matrix
    raise Unreadable(f"its space {space!r} is unknown. Set it to RAS, LPS or LAS.")


def _millimetres(unit: str) -> float:
    for names, size in _MILLIMETRES.items():
        if re.fullmatch(names, unit.strip().casefold()):  # which also makes one letter of the two µ
            return size
    raise Unreadable(f"its unit of length {unit!r} is unknown. Set it to m, cm, mm, um or nm.")


def _per_axis(fields: dict[str, str], name: str, default: str, count: int) -> list[str]:
    words = shlex.split(fields[name]) if name in fields else [default] * count
    if len(words) != count:
        raise ValueError(f"its header gives {len(words)} {name} for {count} axes")
    return words


def _vectors(text: str) -> list[Array]:
    """Their parts in space: a plane's are padded, time is dropped, and `none` is zero."""
    rows = [np.array(row.split(",") if row else [], float) for row in re.findall(r"none|\(([^)]*)\)", text)]
    return [np.append(np.where(np.isnan(row), 0, row), np.zeros(3))[:3] for row in rows]


def _directed_grid(fields: dict[str, str]) -> tuple[list[int], Array, list[str]]:
    """The axes of space; their steps and the origin, as columns; and the unit of each row."""
    directions = _vectors(fields["spacedirections"])
    axes = [axis for axis, step in enumerate(directions) if step.any()]
    steps = [directions[axis] for axis in axes]
    while 0 < len(steps) < 3:  # a slice or a line is one unit thick
        across = np.eye(3) - np.linalg.pinv(steps) @ steps
        step = across[np.diag(across).argmax()]
        steps.append(step / np.linalg.norm(step))
    origin = _vectors(fields.get("spaceorigin", "")) or [np.zeros(3)]
    units = shlex.split(fields.get("spaceunits", "")) or [""]
    return axes, np.column_stack([*steps, origin[0]]), units[: int(fields.get("spacedimension", 3))]


def _aligned_grid(fields: dict[str, str], kinds: list[str], shape: Shape) -> tuple[list[int], Array, list[str]]:
    """The same, from the older fields, which describe each axis by itself."""
    steps, low, high = (
        np.array(_per_axis(fields, name, "nan", len(shape)), float) for name in ("spacings", "axismins", "axismaxs")
    )
    centres = _per_axis(fields, "centerings" if "centerings" in fields else "centers", "cell", len(shape))
    node = np.char.lower(centres) == "node"
    steps = np.where(np.isnan(steps), (high - low) / np.maximum(np.subtract(shape, node), 1), steps)
    axes = [axis for axis, kind in enumerate(kinds) if kind.lower() in _SPATIAL_KINDS]
    if len(axes) > 3:  # those with a spacing come first
        axes = sorted(sorted(axes, key=lambda axis: np.isnan(steps[axis]))[:3])
    steps = np.where(np.isnan(steps), 1, steps)
    grid, rows = np.eye(3, 4), range(len(axes))
    grid[rows, rows], grid[rows, 3] = steps[axes], np.nan_to_num(low + np.where(node, 0, steps / 2))[axes]
    units = _per_axis(fields, "units", "", len(shape))
    return axes, grid, [units[axis] for axis in axes]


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
