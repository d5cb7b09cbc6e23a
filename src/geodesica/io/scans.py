"""Diffusion-weighted scans and their gradient tables."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from geodesica._files import FilePath
from geodesica._typing import Array
from geodesica.imaging.dwi import DWI
from geodesica.io.images import read_volume
from geodesica.io.mif import rows_of
from geodesica.io.pose_columns import find_groups
from geodesica.io.table import read_table
from geodesica.io.tensors import UPPER
from geodesica.io.volume import Volume, fsl_frame
from geodesica.manifolds.arrays import as_real

_IMAGE_SUFFIX = re.compile(r"\.\w+(\.gz)?$", re.IGNORECASE)
_GRADIENT_KEYS = {"nrrd": "DWMRI_b-value", "mif": "dw_scheme"}
_NO_GRADIENT = "n/a"


@np.errstate(over="ignore", invalid="ignore", divide="ignore")  # `DWI` refuses what is not finite
def read_dwi(
    path: FilePath, bvals: FilePath | ArrayLike | None = None, bvecs: FilePath | ArrayLike | None = None
) -> DWI:
    """Read a diffusion-weighted MRI scan with its b-values and gradient directions.

    Args:
        path: A NIfTI, NRRD, .mif or .mgz file. Volumes that a NRRD marks with DWMRI_skip are left out.
        bvals: A file or an array (n,). If both this and `bvecs` are None, the table comes from the header of a NRRD or
            .mif file. Otherwise None means the .bval file that is named like the scan.
        bvecs: A file or an array, (3, n) or (n, 3), in FSL's convention. None means the .bvec file that is named like
            the scan. MRtrix's .b file, with rows x y z b in world axes, stands for both, here or beside the scan.

    Returns:
        The scan, with its directions in world RAS axes, ready for `fit_tensors`.
    """
    volume = read_volume(path, np.float32)
    count = volume.volumes.shape[3]
    if "matrix" in volume.kind.lower() or count == 1:
        held = "a single volume" if count == 1 else "tensors"
        raise ValueError(f"{path} holds {held}, so it is no diffusion-weighted scan.")
    if bvals is None and bvecs is None and _GRADIENT_KEYS.get(volume.format, "") in volume.keys:
        try:
            if volume.format == "mif":
                return _with_mrtrix_scheme(volume, rows_of(volume.keys["dw_scheme"]))
            return _with_nrrd_keys(volume)
        except ValueError as error:
            raise ValueError(f"The gradients in the header of {path} are unusable. {error}") from None
    image = Path(path)
    if bvals is None and bvecs is None and not _sidecar(image, "bvec"):
        bvecs = _sidecar(image, "b")
    if bvals is None and isinstance(bvecs, str | os.PathLike) and Path(bvecs).suffix.lower() == ".b":
        build = partial(_with_mrtrix_scheme, volume, _table(bvecs, image, "b", count, "xyzb"))
    else:
        b, vectors = _table(bvals, image, "bval", count, "b")[:, 0], _table(bvecs, image, "bvec", count, "xyz")
        build = partial(_scan, volume, b, vectors @ fsl_frame(volume.affine).T)
    try:
        return build()
    except ValueError as error:
        raise ValueError(f"The gradients of {path} are unusable. {error}") from None


def _sidecar(image: Path, kind: str) -> Path | None:
    """scan.bval or scan.bvals beside scan.nii.gz, in any letter case; else the `bvals` of FSL's data.nii.gz."""
    stem = _IMAGE_SUFFIX.sub("", image.name)
    names = [f"{stem}.{kind}", f"{stem}.{kind}s", *([f"{kind}s"] if stem == "data" else [])]
    if (exact := image.with_name(names[0])).is_file():
        return exact
    beside = {file.name.lower(): file for file in image.parent.iterdir()}
    return next((beside[name.lower()] for name in names if name.lower() in beside), None)


def _table(source: FilePath | ArrayLike | None, image: Path, kind: str, count: int, letters: str) -> Array:
    """A row for each volume and a column for each letter, from a table that lies either way."""
    width = len(letters)
    if source is None and (source := _sidecar(image, kind)) is None:
        expected = _IMAGE_SUFFIX.sub("", image.name) + "." + kind
        raise ValueError(f"{image} needs a gradient table, but has no {expected} beside it. Give the {kind}s file.")
    if isinstance(source, str | os.PathLike):
        table = read_table(Path(source), partial(_named_columns, letters))
        name, values = str(source), table.numbers(_named_columns(letters, table.names) or range(table.width))
        if table.names and len(values) == count:
            return values
    else:
        name, values = f"{kind}s", np.atleast_2d(as_real(source, f"{kind}s"))
    if values.shape == (width, count):
        return values.T
    if values.shape == (count, width):
        return values
    raise ValueError(
        f"{name} holds {'×'.join(map(str, values.shape))} numbers, but the {count} volumes of {image} need "
        f"{width}×{count} or {count}×{width}. Give the {kind}s of this scan, with decimal points."
    )


def _named_columns(letters: str, names: list[str]) -> list[int]:
    """Only in a table with directions. Elsewhere "b" may be the title of a row."""
    directions = next(iter(find_groups(names, "xyz")), ())
    weights = [k for k, name in enumerate(names) if re.fullmatch(r"b(_?val(ue)?s?)?", name)]
    columns = dict(zip("xyzb", [*directions, *weights], strict=False)) if directions else {}
    return [columns[letter] for letter in letters] if set(letters) <= set(columns) else []


def _with_mrtrix_scheme(volume: Volume, scheme: Array) -> DWI:
    if scheme.shape[1] < 4:
        raise ValueError("Each dw_scheme must hold x, y, z and b.")
    vectors, b = scheme[:, :3], scheme[:, 3]
    lengths = np.linalg.norm(vectors, axis=1)
    lengths = np.where(lengths > 0, lengths, 1.0)
    if abs(np.log(lengths**2)).max() > 0.01:  # MRtrix's rule for when lengths encode shells
        b = b * lengths**2
    return _scan(volume, b, vectors / lengths[:, None])


def _scan(volume: Volume, b: Array, directions: Array) -> DWI:
    kept = _kept(volume)
    return DWI(volume.volumes[..., kept], b[kept], directions[kept], volume.affine)


def _kept(volume: Volume) -> Array | slice:
    """The volumes that a NRRD neither tells Teem to skip nor leaves without a gradient."""
    kept = np.ones(volume.volumes.shape[3], bool)
    for key, value in volume.keys.items():
        if not (match := re.fullmatch(r"DWMRI_(skip|gradient|B-matrix)_(\d+)", key)):
            continue
        if match[1] != "skip":
            kept[int(match[2]) : int(match[2]) + _repeats(volume, int(match[2]))] &= value != _NO_GRADIENT
        elif value.lower() not in ("true", "false") or int(match[2]) >= len(kept):
            raise ValueError(f"{key} must be true or false, and name one of the {len(kept)} volumes.")
        else:
            kept[int(match[2])] &= value.lower() == "false"
    if not kept.any():
        raise ValueError("Every volume is marked to be skipped.")
    return slice(None) if kept.all() else kept


def _with_nrrd_keys(volume: Volume) -> DWI:
    """The one b-value belongs to the longest gradient or the largest B-matrix, and the others scale it."""
    kept = _kept(volume)
    signal, largest_b = volume.volumes[..., kept], float(volume.keys["DWMRI_b-value"])
    if "DWMRI_B-matrix_0000" in volume.keys:
        matrices = volume.frame @ _numbered(volume, "DWMRI_B-matrix", 6)[kept][:, UPPER] @ volume.frame.T
        scale = np.linalg.norm(matrices, axis=(1, 2)).max() or 1
        return DWI.from_b_matrices(signal, largest_b / scale * matrices, volume.affine)
    vectors = _numbered(volume, "DWMRI_gradient", 3)[kept] @ volume.frame.T
    lengths = np.linalg.norm(vectors, axis=1)
    b = largest_b * (lengths / (lengths.max() or 1)) ** 2
    return DWI(signal, b, vectors / np.where(lengths > 0, lengths, 1)[:, None], volume.affine)


def _repeats(volume: Volume, index: int) -> int:
    return int(volume.keys.get(f"DWMRI_NEX_{index:04d}", 1))


def _numbered(volume: Volume, prefix: str, width: int) -> Array:
    count = volume.volumes.shape[3]
    rows: list[Array] = []
    while len(rows) < count:
        key = f"{prefix}_{len(rows):04d}"
        text, repeats = volume.keys.get(key, ""), _repeats(volume, len(rows))
        row = np.zeros(width) if text == _NO_GRADIENT else np.array(text.split(), float)
        if len(row) != width or np.isinf(row).any():
            raise ValueError(f"{key} is missing, or is not {width} numbers.")
        if not 0 < repeats <= count - len(rows):
            raise ValueError(f"{key} cannot be repeated {repeats} times in {count} volumes.")
        rows += [np.nan_to_num(row)] * repeats
    if f"{prefix}_{count:04d}" in volume.keys:
        raise ValueError(f"There are more of them than the {count} volumes.")
    return np.array(rows)
