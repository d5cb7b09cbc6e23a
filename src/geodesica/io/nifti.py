"""NIfTI files, with nibabel's headers."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import DTypeLike

from geodesica._typing import Array, Shape
from geodesica.imaging.field import check_affine
from geodesica.imaging.space import Space, in_space, is_unoriented, misplacement, space_of
from geodesica.io.volume import NOT_ITS_FORMAT, Unreadable, Volume, open_bytes, read_block, rescale, warn_unoriented

SYMMETRIC_MATRIX = "symmetric matrix"
VECTOR, DISPLACEMENT = "vector", "displacement vector"
_INTENTS = {1005: SYMMETRIC_MATRIX, 1006: DISPLACEMENT, 1007: VECTOR}
_CIFTI_CODES = range(3000, 3100)
_MILLIMETRES = {0: 1.0, 1: 1e3, 2: 1.0, 3: 1e-3}  # by the code of the unit: unstated, metres, millimetres, microns
_SCANNER, _ALIGNED, _LAST_SPACE = 1, 2, 5
_NIFTI1_LONGEST_AXIS = 32767
_PAIR = re.compile(r"(.*\.)(hdr|img)(\.gz|)", re.IGNORECASE)


def read(path: Path, scaled_type: DTypeLike) -> Volume:
    header = _read_header(_of_pair(path, "hdr"))
    offset = header.get_data_offset()
    if not _PAIR.fullmatch(path.name):
        offset = max(offset, header.single_vox_offset)
    data = read_block(_of_pair(path, "img"), offset, header.get_data_shape(), header.get_data_dtype())
    data = data.reshape(data.shape + (1,) * (3 - data.ndim))
    if data.dtype.names:
        data = recfunctions.structured_to_unstructured(data)
    if is_unoriented(affine := _affine(header, data.shape[:3])):
        warn_unoriented(path, "right, anterior and superior")
    slope, intercept = header.get_slope_inter()
    return Volume(
        rescale(data, slope or 1, intercept or 0, scaled_type),
        affine,
        "nifti",
        _INTENTS.get(int(header["intent_code"]), ""),
        keys={"descrip": header["descrip"].item().decode(errors="replace")},
    )


def _of_pair(path: Path, part: str) -> Path:
    """The .hdr or the .img of a pair, of which either may be gzipped. A .nii is both."""
    if not (match := _PAIR.fullmatch(path.name)) or match[2].lower() == part:
        return path
    name = match[1] + (part.upper() if match[2].isupper() else part)
    for ending in match[3], "", ".gz":
        if (other := path.with_name(name + ending)).is_file():
            return other
    raise Unreadable(f"there is no {name} beside it. Copy the two files together.")


def _read_header(path: Path) -> Any:
    import nibabel

    with open_bytes(path) as stream:
        block = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    version = next((v for v in (nibabel.Nifti1Header, nibabel.Nifti2Header) if v.may_contain_header(block)), None)
    if version is None and _PAIR.fullmatch(path.name) and nibabel.AnalyzeHeader.may_contain_header(block):
        raise Unreadable("it is an Analyze 7.5 image, which does not tell left from right. Convert it to NIfTI.")
    if version is None:
        raise Unreadable(f"it has no NIfTI header. {NOT_ITS_FORMAT}")
    header = version(block[: version.sizeof_hdr], check=False)
    if int(header["intent_code"]) in _CIFTI_CODES:
        raise Unreadable("it is a CIFTI file, not a grid of voxels. Save its volume as NIfTI.")
    for name in "sform_code", "qform_code":  # nibabel would set it to 0
        if not 0 <= header[name] <= _LAST_SPACE:
            raise Unreadable(f"its {name} is {header[name]}, which names no space. Set it to 1 for the scanner's.")
    try:
        header.check_fix()
        header.get_slope_inter()
    except nibabel.spatialimages.HeaderDataError as error:
        raise ValueError(f"its header is not valid ({error})") from None
    return header


def _affine(header: Any, shape: Shape) -> Array:
    """The sform, or else the qform, or else the voxel sizes, as the standard has it."""
    if (unit_code := int(header["xyzt_units"]) & 7) not in _MILLIMETRES:
        raise Unreadable(f"its unit of length has the code {unit_code}, which NIfTI does not define. Set xyzt_units.")
    unit, sizes = _MILLIMETRES[unit_code], header["pixdim"][1:4].astype(float)
    to_mm, sform_code, qform_code, qform = np.diag([unit, unit, unit, 1]), int(header["sform_code"]), 0, None
    if header["qform_code"]:
        with suppress(*[ValueError] if sform_code else []):  # a sound sform needs no qform
            qform, qform_code = check_affine(to_mm @ header.get_qform()), int(header["qform_code"])
    if not sform_code:
        code, to_itk = qform_code, np.eye(4) if qform_code else np.diag([-1.0, -1, 1, 1])
        affine = to_mm @ np.diag([*sizes, 1]) if qform is None else qform
        return in_space(affine, Space(code, code, to_itk=to_itk, unit=unit))
    sform = check_affine(to_mm @ header.get_sform())
    # ITK takes the sform only if it is the scanner's or the only one, and has no shear. Its voxel sizes are pixdim's.
    axes = sform[:3, :3] / np.linalg.norm(sform[:3, :3], axis=0)
    resized = sform.copy()
    if np.isfinite(sizes).all():
        resized[:3, :3] = unit * sizes * axes
    qform = resized if qform is None else qform
    itk = resized if sform_code == _SCANNER and abs(axes @ axes.T - np.eye(3)).max() <= 1e-4 else qform
    to_qform, to_itk = (
        other @ np.linalg.inv(sform) if misplacement(sform, other, shape) else np.eye(4) for other in (qform, itk)
    )
    return in_space(sform, Space(sform_code, qform_code or sform_code, to_qform, to_itk, unit))


def write(volume: Volume, path: Path) -> None:
    import nibabel

    data, affine, space = volume.data, np.asarray(volume.affine), space_of(volume.affine)
    if volume.kind == "RGB-color":
        data = recfunctions.unstructured_to_structured(np.ascontiguousarray(data), None, names=["R", "G", "B"])
    version = nibabel.Nifti1Image if max(data.shape) <= _NIFTI1_LONGEST_AXIS else nibabel.Nifti2Image
    image = version(data, None)
    # Programs differ in which of the two transforms they prefer, so both stay as the input had them.
    unnamed = 0 if is_unoriented(volume.affine) else _ALIGNED
    image.header.set_qform(space.to_qform @ affine, space.qform_code or unnamed)
    image.header.set_sform(affine, space.sform_code or unnamed)
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = volume.keys.get("descrip", "")
    if volume.kind == SYMMETRIC_MATRIX:
        image.header.set_intent(SYMMETRIC_MATRIX, (3,))
    elif volume.kind == VECTOR:
        image.header.set_intent(VECTOR)
    with open_bytes(path, "wb") as stream:
        image.to_stream(stream)
