"""Transforms that a command is given."""

from pathlib import Path
from typing import TYPE_CHECKING

from geodesica.cli.output import complain

if TYPE_CHECKING:
    from geodesica._typing import Array
    from geodesica.imaging import Field


def load_transform(path: Path | None, source: "Field | None" = None, target: "Field | None" = None) -> "Array | None":
    """The one that sends points of `source` to `target`."""
    if path is None:
        return None
    import numpy as np

    from geodesica.io import read_transform

    try:
        matrix = read_transform(path, source, target)
    except ValueError as error:
        if "FLIRT matrix" not in str(error):
            raise
        raise ValueError(f"{error} On the command line, use 'register images', or 'dti resample --like'.") from None
    if matrix.ndim > 2 or not np.linalg.det(matrix):
        held = f"{len(matrix)} transforms" if matrix.ndim > 2 else "a singular matrix"
        raise ValueError(f"{path} holds {held}. Give a file with one invertible transform.")
    return matrix


def note_other_places(images: "dict[Path, Field]") -> None:
    """Say why a saved transform is not the printed one."""
    import numpy as np

    from geodesica.imaging.space import space_of

    for path, field in images.items():
        if not np.array_equal(space_of(field.affine).to_itk, np.eye(4)):
            cause = "ITK reads its qform, units or orientation otherwise"
            complain("Note", f"{path} lies elsewhere in ITK: {cause}. Transforms saved for ITK allow for that.")
