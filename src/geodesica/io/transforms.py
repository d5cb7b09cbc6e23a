"""Linear transforms in ITK's files, and as plain matrices. Ours are in RAS, and keep ITK's direction."""

import re
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica._files import FilePath, whole_file
from geodesica._typing import Array
from geodesica.io.cells import is_comment
from geodesica.io.table import parse_records, parse_table
from geodesica.io.text import PADDING, Lines, read_lines
from geodesica.manifolds import from_quaternion, from_rotvec
from geodesica.manifolds.arrays import as_finite

_SWAP = np.outer([-1, -1, 1, 1], [-1, -1, 1, 1])  # between RAS and LPS, entry by entry
_AFFINE = "AffineTransform_double_3_3"
_ENTRY = re.compile(r'(?i)[\s"]*(transform|parameters|fixedparameters)\s*:(.*)')
_MAX_BINARY = 2**24
_PARAMETERS = {
    "affine": 12,
    "matrixoffsetbase": 12,
    "rigid3d": 12,
    "euler3d": 6,
    "versorrigid3d": 6,
    "similarity3d": 7,
    "quaternionrigid": 7,
    "versor": 3,
    "translation": 3,
    "scale": 3,
    "identity": 0,
}


class _Entry(NamedTuple):
    name: str
    numbers: dict[str, Array]


def read_transform(path: FilePath) -> Array:
    """A 4×4 matrix in RAS, or (N, 4, 4) if the file lists several. A composite gives one.

    ITK's .tfm, .txt and .mat files map fixed points to moving points. Rows of four numbers are returned as they are.
    """
    file = Path(path)
    with file.open("rb") as stream:
        binary = b"\0" in stream.read(64) and file.suffix.lower() in (".mat", ".h5")
    lines = Lines([], np.empty(0, int)) if binary else read_lines(file)
    entries = _read_binary(file) if binary else _parse_text(lines, file)
    if not entries:
        matrices = _parse_matrices(lines, file)
    elif entries[0].name.lower().startswith("composite"):
        matrices = np.eye(4)[None]
        for entry in entries[1:]:
            matrices = matrices @ _matrix(entry, file)
    else:
        matrices = np.array([_matrix(entry, file) for entry in entries])
    return matrices[0] if len(matrices) == 1 else matrices


def write_transform(transform: ArrayLike, path: FilePath) -> None:
    """Write a 4×4 matrix in RAS, or several: for ITK as .tfm, .txt or .mat, or as plain rows in .csv or .tsv."""
    if isinstance(transform, str | Path):
        raise ValueError("write_transform takes the matrix first, and then the path.")
    matrices = _affine(as_finite(getattr(transform, "transform", transform), "transform", (4, 4)), "transform")
    suffix = Path(path).suffix.lower()
    if suffix not in (".tfm", ".txt", ".mat", ".csv", ".tsv") or (suffix == ".mat" and len(matrices) > 1):
        raise ValueError(f"Cannot write {path}. End its name with .tfm, .txt, .csv, .tsv or, for one transform, .mat.")
    parameters = [np.append(matrix[:3, :3], matrix[:3, 3]) + 0.0 for matrix in matrices * _SWAP]
    with whole_file(path) as draft:
        if suffix == ".mat":
            from scipy.io import savemat

            savemat(draft, {_AFFINE: parameters[0], "fixed": np.zeros(3)}, False, "4", oned_as="column")
        elif suffix in (".csv", ".tsv"):
            np.savetxt(draft, matrices.reshape(-1, 4), "%.17g", "," if suffix == ".csv" else "\t")
        else:
            blocks = [
                f"#Transform {index}\nTransform: {_AFFINE}\nParameters: {' '.join(map(repr, row.tolist()))}\n"
                "FixedParameters: 0 0 0\n"
                for index, row in enumerate(parameters)
            ]
            draft.write_text("#Insight Transform File V1.0\n" + "".join(blocks), "ascii")


def _affine(matrices: Array, name: str) -> Array:
    stack = matrices.reshape(-1, 4, 4)
    if not len(stack) or abs(stack[:, 3] - [0, 0, 0, 1]).max() > 1e-6:
        raise ValueError(f"{name} must have the last row 0 0 0 1. If that row holds the translation, transpose it.")
    return stack


def _parse_matrices(lines: Lines, path: Path) -> Array:
    if not any(len(re.findall(r"\d+", text)) >= 4 for text in lines.texts):
        raise ValueError(f"{path} holds no transform. Expected an ITK transform file, or four rows of four numbers.")
    table = parse_table(lines, path)
    values = table.finite(range(table.width))
    if values.shape == (3, 4):
        values = np.vstack([values, [0, 0, 0, 1]])
    if values.shape[1] != 4 or len(values) % 4:
        raise ValueError(f"{path} has {len(values)} rows of {values.shape[1]} numbers. A transform is 4 rows of 4.")
    if path.suffix.lower() == ".mat":
        raise ValueError(
            f"{path} looks like a FLIRT matrix, which is not in world coordinates. Convert it with both images' "
            "headers. If it is in RAS already, rename it to .txt."
        )
    return _affine(values, str(path))


def _parse_text(lines: Lines, path: Path) -> list[_Entry]:
    entries: list[_Entry] = []
    for k, (number, text) in enumerate(lines):
        if not (match := _ENTRY.match(text)):
            if entries and not is_comment(text):
                raise ValueError(f"{path}, line {number}: expected Transform:, Parameters: or FixedParameters:.")
        elif match[1].lower() == "transform":
            entries.append(_Entry(match[2].strip(PADDING), {}))
        elif not entries or match[1].lower() in entries[-1].numbers:
            raise ValueError(f"{path}, line {number}: these parameters need a line 'Transform:' above them.")
        elif (row := match[2].replace('"', "").strip(PADDING)) and not is_comment(row):
            entries[-1].numbers[match[1].lower()] = parse_records(Lines([row], lines.numbers[k : k + 1]), path).values[
                0
            ]
    return entries


def _read_binary(path: Path) -> list[_Entry]:
    from scipy.io.matlab import loadmat, matfile_version

    try:
        data = BytesIO(path.read_bytes() if path.stat().st_size <= _MAX_BINARY else b"")
        if matfile_version(data)[0] != 0:
            raise ValueError("not version 4")
        variables = {name: np.asarray(value, float).ravel() for name, value in loadmat(data).items()}
        fixed = variables.pop("fixed")
        ((name, parameters),) = variables.items()
        if len(data.getvalue()) > 8 * (len(fixed) + len(parameters)) + 2 * 20 + len(name) + len("fixed") + 2:
            raise ValueError("several transforms under one name")
    except Exception as error:  # SciPy raises many kinds on a damaged file
        raise ValueError(f"{path} is not an ITK .mat file of one linear transform. Save it as .tfm.") from error
    return [_Entry(name, {"parameters": parameters, "fixedparameters": fixed})]


def _matrix(entry: _Entry, path: Path) -> Array:
    kind = entry.name.partition("_")[0].lower().replace("transform", "")
    if kind not in _PARAMETERS or not entry.name.endswith("_3_3"):
        raise ValueError(f"{path} holds a {entry.name[:60]}. Save it as a three-dimensional AffineTransform.")
    values, fixed = (entry.numbers.get(key, np.empty(0)) for key in ("parameters", "fixedparameters"))
    centred = kind not in ("translation", "identity")
    if len(values) != _PARAMETERS[kind] or (centred and len(fixed) not in (3, 4)):
        raise ValueError(
            f"{path}: a {entry.name} has {_PARAMETERS[kind]} parameters and {3 * centred} fixed ones, not "
            f"{len(values)} and {len(fixed)}. If the file was cut short, save it again."
        )
    if not np.isfinite(np.append(values, fixed)).all():
        raise ValueError(f"{path}: the parameters of {entry.name} are not finite. Save it again.")
    linear, shift = _linear_part(kind, values, fixed, path)
    matrix, centre = np.eye(4), fixed[:3] if centred else np.zeros(3)
    matrix[:3, :3], matrix[:3, 3] = linear, shift + centre - linear @ centre
    return matrix * _SWAP + 0.0


def _linear_part(kind: str, values: Array, fixed: Array, path: Path) -> tuple[Array, Array]:
    if len(values) == 12:
        return values[:9].reshape(3, 3), values[9:]
    if kind == "euler3d":
        x, y, z = from_rotvec(np.diag(values[:3]))
        return z @ y @ x if fixed[3:].any() else z @ x @ y, values[3:]
    if kind == "quaternionrigid":
        return from_quaternion(values[:4]), values[4:]
    if kind in ("versor", "versorrigid3d", "similarity3d"):
        if (square := values[:3] @ values[:3]) > 1.001:
            raise ValueError(f"{path}: the versor is longer than 1, so it is no rotation. Save it again.")
        turn = from_quaternion(np.append(values[:3], np.sqrt(max(1 - square, 0))))
        return turn * values[6:].prod(), np.append(values, np.zeros(3))[3:6]
    return np.diag(values) if kind == "scale" else np.eye(3), values if kind == "translation" else np.zeros(3)
