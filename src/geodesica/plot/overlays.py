"""Two images in one picture, before and after registration."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import ndimage

from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.imaging.reorientation import check_transform
from geodesica.plot.canvas import square_panels
from geodesica.plot.slices import PLANES, Slice


def overlay_figure(
    source: Field, target: Field, transform: ArrayLike, init: ArrayLike | None = None, title: str = ""
) -> Figure:
    """Overlay two scalar images before and after a rigid or affine registration.

    Args:
        source: The moving image, which is magenta.
        target: The fixed image, which is green. Where both agree, the picture is grey.
        transform: (4, 4) in world RAS, from the source to the target.
        init: (4, 4), the transform before registration. None means the identity.
        title: The text above the figure.

    Returns:
        A figure with a row of three planes for each transform.
    """
    moving, fixed = brightness(source, "source"), brightness(target, "target")
    figure, grid = square_panels(2, len(PLANES), f"{title}\nsource in magenta, target in green".strip())
    centre = target.to_world(ndimage.center_of_mass(fixed)) if fixed.any() else None
    canvas = Field(fixed, target.affine)
    views = [Slice(canvas, plane, centre) for plane in PLANES]
    for row, name, move in zip(grid, ("before", "after"), (init, transform), strict=True):
        to_source = np.linalg.inv(check_transform(move) @ source.affine)
        for axes, view in zip(row, views, strict=True):
            layer = fixed[view.box]
            steps = to_source @ target.affine_of(view.box)
            moved = ndimage.affine_transform(moving, steps, output_shape=layer.shape, order=1, mode="grid-constant")
            view.draw_map(axes, np.stack([moved, layer, moved], axis=-1))
        row[0].set_ylabel(name)
    return figure


def brightness(field: Field, name: str) -> Array:
    """From 0 to 1, and 0 outside the mask."""
    if not isinstance(field, Field) or field.point_shape or not field.mask.any():
        raise ValueError(f"{name} must be a Field of numbers with usable voxels.")
    values = field.values[field.mask]
    low = values.min()
    high = np.quantile(values[values > low], 0.99) if values.max() > low else np.inf
    return np.where(field.mask, (field.values - low) / (high - low), 0).clip(0, 1)
