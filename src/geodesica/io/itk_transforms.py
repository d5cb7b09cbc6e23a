"""ITK's files of linear transforms: text, MATLAB and HDF5. Matrices here are in LPS."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from geodesica._typing import Array
from geodesica.io.cells import is_comment
from geodesica.io.extras import formats_extra
from geodesica.io.table import parse_records
from geodesica.io.text import PADDING, Lines
from geodesica.manifolds import from_quaternion, from_rotvec

_AFFINE = "AffineTransform_double_3_3"
_ENTRY = re.compile(r'(?i)[\s"]*(transform|parameters|fixedparameters)\s*:(.*)')
_MAX_BINARY = 2**24
_PARAMETERS = {
    "affine": 12,
    "matrixoffsetbase": 12,
    "rigid3d": 12,
    "fixedcenterofrotationaffine": 12,
    "scalableaffine": 12,
    "centeredaffine": 15,
    "euler3d": 6,
    "centeredeuler3d": 9,
    "quaternionrigid": 7,
    "versor": 3,
    "versorrigid3d": 6,
    "similarity3d": 7,
    "scaleversor3d": 9,
    "composescaleskewversor3d": 12,
    "scaleskewversor3d": 15,
    "translation": 3,
    "scale": 3,
    "scalelogarithmic": 3,
    "identity": 0,
}


class Entry(NamedTuple):
    name: str
    numbers: dict[str, Array]


def parse_text(lines: Lines, path: Path) -> list[Entry]:
    """Nothing, if the text is not ITK's."""
    entries: list[Entry] = []
    for k, (number, text) in enumerate(lines):
        if not (match := _ENTRY.match(text)):
            if entries and not is_comment(text):
                raise ValueError(f"{path}, line {number}: expected Transform:, Parameters: or FixedParameters:.")
        elif match[1].lower() == "transform":
            entries.append(Entry(match[2].strip(PADDING), {}))
        elif not entries or match[1].lower() in entries[-1].numbers:
            raise ValueError(f"{path}, line {number}: these parameters need a line 'Transform:' above them.")
        elif (row := match[2].replace('"', "").strip(PADDING)) and not is_comment(row):
            records = parse_records(Lines([row], lines.numbers[k : k + 1]), path)
            entries[-1].numbers[match[1].lower()] = records.values[0]
    return entries


def read_matlab(path: Path) -> list[Entry]:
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
    return [Entry(name, {"parameters": parameters, "fixedparameters": fixed})]


def read_hdf5(path: Path, most: int = max(_PARAMETERS.values())) -> list[Entry]:
    """Lists of more than `most` parameters, such as the millions of a warp, stay unread."""
    h5py = formats_extra("h5py", path)
    try:
        with h5py.File(path, "r", locking=False) as file:
            parts = file["TransformGroup"]
            return [_hdf5_entry(parts[str(index)], most) for index in range(max(len(parts), 1))]
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise ValueError(f"{path} holds no ITK transform that can be read ({error}). Save it again.") from None


def _hdf5_entry(group: Any, most: int) -> Entry:
    numbers = {
        match[1].lower(): np.asarray(group[name], float).ravel()
        for name in group
        if (match := re.fullmatch("Trans?form((Fixed)?Parameters)", name))  # older versions of ITK drop the s
        and group[name].size <= most
    }
    return Entry(group["TransformType"][0].decode(), numbers)


def to_matrices(entries: list[Entry], path: Path) -> Array:
    """(N, 4, 4). A composite gives one."""
    if not entries[0].name.lower().startswith("composite"):
        return np.array([_matrix(entry, path) for entry in entries])
    if len(entries) == 1:
        raise ValueError(
            f"{path} names a composite transform, but holds none of its parts, which ITK leaves out of .mat files. "
            "Save it as .tfm or .h5."
        )
    matrices = np.eye(4)[None]
    for entry in entries[1:]:
        matrices = matrices @ _matrix(entry, path)
    return matrices


def _matrix(entry: Entry, path: Path) -> Array:
    kind = entry.name.partition("_")[0].lower().replace("transform", "")
    if kind not in _PARAMETERS or not entry.name.endswith("_3_3"):
        raise ValueError(
            f"{path} holds a {entry.name[:60]}, but only linear transforms of three dimensions are read. "
            "Read a warp with read_deformation or --warp, or save its linear part as a 3-D AffineTransform."
        )
    values, fixed = (entry.numbers.get(key, np.empty(0)) for key in ("parameters", "fixedparameters"))
    centred = kind not in ("translation", "identity") and not kind.startswith("centered")
    if len(values) != _PARAMETERS[kind] or (centred and len(fixed) not in (3, 4)):
        raise ValueError(
            f"{path}: a {entry.name} has {_PARAMETERS[kind]} parameters and {3 * centred} fixed ones, not "
            f"{len(values)} and {len(fixed)}. If the file was cut short, save it again."
        )
    if not np.isfinite(np.append(values, fixed)).all():
        raise ValueError(f"{path}: the parameters of {entry.name} are not finite. Save it again.")
    matrix, centre = np.eye(4), fixed[:3] if centred else np.zeros(3)
    if kind.startswith("centered"):  # the centre is a parameter, just before the translation
        kind, centre, values = kind.removeprefix("centered"), values[-6:-3], np.delete(values, np.s_[-6:-3])
    linear, shift = _linear_part(kind, values, fixed, path)
    matrix[:3, :3], matrix[:3, 3] = linear, shift + centre - linear @ centre
    return matrix


def _linear_part(kind: str, values: Array, fixed: Array, path: Path) -> tuple[Array, Array]:
    if "versor" in kind or kind == "similarity3d":
        if (square := values[:3] @ values[:3]) > 1.001:
            raise ValueError(f"{path}: the versor is longer than 1, so it is no rotation. Save it again.")
        turn = from_quaternion(np.append(values[:3], np.sqrt(max(1 - square, 0))))
        return _stretched(kind, turn, values[6:9], values[9:]), np.append(values, np.zeros(3))[3:6]
    if len(values) == 12:
        return values[:9].reshape(3, 3), values[9:]
    if kind == "euler3d":
        x, y, z = from_rotvec(np.diag(values[:3]))
        return z @ y @ x if fixed[3:].any() else z @ x @ y, values[3:]
    if kind == "quaternionrigid":
        return from_quaternion(values[:4]), values[4:]
    if kind.startswith("scale"):
        return np.diag(values if kind == "scale" else np.exp(values)), np.zeros(3)
    return np.eye(3), values if kind == "translation" else np.zeros(3)


def _stretched(kind: str, turn: Array, scales: Array, skews: Array) -> Array:
    if len(scales) < 3:
        return turn * scales.prod()
    shear = np.zeros((3, 3))
    if kind == "composescaleskewversor3d":
        shear[np.triu_indices(3, 1)] = skews
        return turn @ np.diag(scales) @ (np.eye(3) + shear)
    shear[~np.eye(3, dtype=bool)] = skews if len(skews) else 0
    return turn + np.diag(scales - 1) + shear  # the other two add to the rotation, and do not multiply it


def write(matrices: Array, path: Path) -> None:
    """As affine transforms, in the format that the suffix names."""
    parameters = [np.append(matrix[:3, :3], matrix[:3, 3]) + 0.0 for matrix in matrices]
    if path.suffix.lower() == ".mat":
        from scipy.io import savemat

        savemat(path, {_AFFINE: parameters[0], "fixed": np.zeros(3)}, False, "4", oned_as="column")
    elif path.suffix.lower() in (".h5", ".hdf5"):
        content = BytesIO()  # on a full disk, HDF5 would crash the process
        with formats_extra("h5py", Path(path.name)).File(content, "w") as file:
            for index, row in enumerate(parameters):
                group = file.create_group(f"TransformGroup/{index}")
                group.update(TransformType=[_AFFINE.encode()], TransformParameters=row)
                group.update(TransformFixedParameters=np.zeros(3))
        path.write_bytes(content.getvalue())
    else:
        blocks = [
            f"#Transform {index}\nTransform: {_AFFINE}\nParameters: {' '.join(map(repr, row.tolist()))}\n"
            "FixedParameters: 0 0 0\n"
            for index, row in enumerate(parameters)
        ]
        path.write_text("#Insight Transform File V1.0\n" + "".join(blocks), "ascii")
