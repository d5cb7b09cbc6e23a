"""FreeSurfer's .mgh and .mgz images, with nibabel's headers."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from geodesica.io.volume import NOT_ITS_FORMAT, Unreadable, Volume, open_bytes, read_block, warn_unoriented

_CORONAL = [[-1, 0, 0], [0, 0, -1], [0, 1, 0]]  # the axes that FreeSurfer assumes


def read(path: Path, scaled_type: DTypeLike) -> Volume:
    """In the scanner's RAS, not in the "surface RAS" of FreeSurfer's meshes."""
    from nibabel.freesurfer import mghformat

    with open_bytes(path) as stream:
        block = stream.read(mghformat.DATA_OFFSET)
    if len(block) < mghformat.DATA_OFFSET or block[:4] != b"\0\0\0\1":
        raise Unreadable(f"it has no MGH header. {NOT_ITS_FORMAT}")
    stored = np.frombuffer(block, mghformat.header_dtype, 1)[0]
    header: Any = mghformat.MGHHeader(stored.tobytes())
    if int(stored["type"]) not in mghformat.data_type_codes.value_set("code"):
        raise Unreadable(f"its values have the unknown type {stored['type']}. Convert it with mri_convert -odt float.")
    data = read_block(path, len(block), tuple(stored["dims"].tolist()), header.get_data_dtype())
    if stored["goodRASFlag"] <= 0:
        header["Mdc"], header["delta"], header["Pxyz_c"] = _CORONAL, 1, 0
        warn_unoriented(path, "left, inferior and anterior")
    return Volume(data, header.get_affine().astype(float), "mgh")


def write(volume: Volume, path: Path) -> None:
    from nibabel.freesurfer.mghformat import MGHImage

    data = volume.data
    if data.dtype == float:  # only where single precision would not do, or where there is no finite value to judge by
        if np.any(data[np.isfinite(data)]):
            raise ValueError(
                f"{path.name} can hold only float32, and these values are too large or small. Save a .nii."
            )
        data = data.astype(np.float32)
    with open_bytes(path, "wb") as stream:
        MGHImage(data[..., 0] if data.shape[3:] == (1,) else data, np.asarray(volume.affine)).to_stream(stream)
