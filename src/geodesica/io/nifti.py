"""NIfTI files, through nibabel."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import recfunctions
from numpy.typing import DTypeLike

from geodesica.io.volume import Volume, open_bytes, read_block, rescale

SYMMETRIC_MATRIX = "symmetric matrix"
_SYMMETRIC_MATRIX_CODE = 1005
_MILLIMETRES = {1: 1e3, 3: 1e-3}  # by the code of the unit: metres and microns
_NIFTI1_LONGEST_AXIS = 32767


def read(path: Path, scaled_type: DTypeLike) -> Volume:
    import nibabel

    try:
        image: Any = nibabel.load(path)
    except (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError) as error:
        raise ValueError(f"it has no valid NIfTI header ({error})") from None
    header, proxy = image.header, image.dataobj
    if not isinstance(header, nibabel.Nifti1Header):
        raise ValueError("it has no NIfTI header, so its orientation is unknown")
    data = read_block(Path(proxy.file_like), proxy.offset, proxy.shape, proxy.dtype)
    data = data.reshape(data.shape + (1,) * (3 - data.ndim))
    if data.dtype.names:
        data = recfunctions.structured_to_unstructured(data)
    affine = image.affine.copy()
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    return Volume(
        rescale(data, proxy.slope, proxy.inter, scaled_type),
        affine,
        "nifti",
        SYMMETRIC_MATRIX if header["intent_code"] == _SYMMETRIC_MATRIX_CODE else "",
        keys={"descrip": header["descrip"].item().decode(errors="replace")},
    )


def write(volume: Volume, path: Path) -> None:
    import nibabel

    data = volume.data
    if volume.kind == "RGB-color":
        data = recfunctions.unstructured_to_structured(np.ascontiguousarray(data), None, names=["R", "G", "B"])
    version = nibabel.Nifti1Image if max(data.shape) <= _NIFTI1_LONGEST_AXIS else nibabel.Nifti2Image
    image = version(data, volume.affine)
    # Programs differ in which of the two transforms they prefer.
    image.set_qform(volume.affine, "scanner")
    image.set_sform(volume.affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = volume.keys.get("descrip", "")
    if volume.kind == SYMMETRIC_MATRIX:
        image.header.set_intent(SYMMETRIC_MATRIX, (3,))
    with open_bytes(path, "wb") as stream:
        image.to_stream(stream)
