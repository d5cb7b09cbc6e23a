"""Warps and templates."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from geodesica.imaging.deformation import Deformation
from geodesica.imaging.field import Field
from geodesica.imaging.interpolation import resample
from geodesica.imaging.maps import fractional_anisotropy
from geodesica.plot.canvas import row_below, square_panels
from geodesica.plot.field_figures import field_figure
from geodesica.plot.overlays import brightness
from geodesica.plot.slices import PLANES, Slice

_MOST_BARS = 60


def deformation_figure(source: Field, target: Field, deformation: Deformation, title: str = "") -> Figure:
    """Plot a deformable registration: the overlay of the images, and the Jacobian determinant of the warp.

    Args:
        source: The moving image, of numbers or of tensors, which are shown by their FA.
        target: The fixed image.
        deformation: The warp from `source` to `target`.
        title: The text above the figure.

    Returns:
        A figure of three planes: the warped source in magenta over the target in green, above the change of volume.
    """
    source, target = (Field(fractional_anisotropy(f), f.affine) if f.point_shape else f for f in (source, target))
    fixed = brightness(target, "target")
    moved = resample(Field(brightness(source, "source"), source.affine), target, deformation, labels=False).values
    factors = resample(Field(deformation.jacobian_determinant(), deformation.displacements.affine), target).values
    canvas = Field(fixed, target.affine, ndimage.binary_fill_holes(fixed + moved > 0.02))
    figure, grid = square_panels(2, len(PLANES), f"{title}\nwarped source in magenta, target in green".strip())
    for (above, below), plane in zip(grid.T, PLANES, strict=True):
        view = Slice(canvas, plane)
        view.draw_map(above, np.stack([moved, fixed, moved], axis=-1))
        mesh = view.draw_map(below, np.log2(factors.clip(1e-3)), cmap="RdBu_r", vmin=-1.5, vmax=1.5)
    bar = figure.colorbar(mesh, cax=grid[1, -1].inset_axes((1.04, 0, 0.04, 1)), label="change of volume")
    bar.set_ticks([-1, 0, 1], labels=["× ½", "× 1", "× 2"])
    return figure


def images_figure(images: Mapping[str, Field], title: str = "", *, labels: bool = False) -> Figure:
    """Plot scalar images or label maps in the axial, coronal and sagittal planes.

    Args:
        images: A mapping of names to fields of numbers. They share one scale, and zeros are background.
        title: The text above the figure.
        labels: Whether to give each value a colour of its own.

    Returns:
        A figure with a row for each image.
    """
    figure, grid = square_panels(len(images), len(PLANES), title)
    values = np.concatenate([image.values[image.mask & (image.values != 0)] for image in images.values()])
    names, (low, high) = np.unique(values) if labels else values, np.quantile(values if values.size else 1, [0, 0.995])
    for row, (name, image) in zip(grid, images.items(), strict=True):
        shown = Field(image.values, image.affine, image.mask & (image.values != 0))
        for axes, plane in zip(row, PLANES, strict=True):
            view = Slice(shown, plane)
            if labels:
                view.draw_map(axes, names.searchsorted(image.values[view.box]) % 20, cmap="tab20", vmin=0, vmax=19)
            else:
                view.draw_map(axes, image.values, vmin=min(low, 0), vmax=high)
        row[0].set_ylabel(name, parse_math=False)
    return figure


def template_figure(template: Field, likeness: Mapping[str, float], title: str = "") -> Figure:
    """Plot a population template, and how well each subject matches it.

    Args:
        template: A field of tensors or numbers, as from `build_template`.
        likeness: A mapping of each subject's name to its likeness, which is its correlation with the others.
        title: The text above the figure.

    Returns:
        A figure of the template in three planes, above the likenesses of the 60 subjects that match least.
    """
    figure = field_figure(template, title) if template.point_shape else images_figure({"": template}, title)
    axes, names = row_below(figure, 9, 2.6, 1), sorted(likeness, key=likeness.__getitem__)[:_MOST_BARS]
    axes.plot([likeness[name] for name in names], "o")
    axes.set_xticks(range(len(names)), [name[-24:] for name in names], rotation=90, fontsize=8, parse_math=False)
    axes.set(ylabel="likeness", ylim=(min(likeness.values()) - 0.05, 1))
    return figure
