"""Tensors as shaded ellipsoids."""

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds import SPD
from geodesica.manifolds.arrays import as_real

_LIGHT = np.array([-0.35, 0.45, 0.82])
_OVERSAMPLING = 2  # image pixels to one of the axes on screen, which smooths the edges


def draw_ellipsoids(
    axes: Axes,
    tensors: ArrayLike,
    *,
    largest: float | None = None,
    faint: ArrayLike = False,
    colors: ArrayLike | None = None,
) -> None:
    """Draw a grid of tensors as shaded ellipsoid glyphs, whose radii are the square roots of the eigenvalues.

    Args:
        axes: The matplotlib axes to draw into.
        tensors: (rows, columns, 3, 3), seen from +z, with x along the columns and y up the rows. A cross stands for
            one that is not positive definite.
        largest: The eigenvalue that fills a cell. None means the largest of all.
        faint: (rows, columns), true for the cells to draw paler.
        colors: (rows, columns, 4), red, green, blue and opacity. With None, the colour shows the principal direction.
    """
    grid = as_real(tensors, "tensors", (3, 3))
    if grid.ndim != 4 or not grid.size:
        raise ValueError(f"tensors must have shape (rows, columns, 3, 3), but has shape {grid.shape}.")
    valid = SPD(3).belongs(grid)
    values, vectors = np.linalg.eigh(np.where(valid[..., None, None], grid, np.eye(3)))
    values = values / np.maximum(largest or values[valid].max(initial=0) or 1.0, values[..., -1:])
    quadric = (vectors / np.maximum(values, 1e-4)[..., None, :]) @ vectors.mT
    pixels = max(min(int(_OVERSAMPLING * np.divide(axes.bbox.size, grid.shape[1::-1]).min()), 300), 4)
    brightness, covered = _cast_rays(quadric, pixels)

    anisotropy = 1 - values[..., :1] / values[..., -1:]
    colour = 0.2 + 0.8 * (anisotropy * abs(vectors[..., -1]) + 0.7 * (1 - anisotropy))
    opacity = valid * np.where(np.asarray(faint), 0.22, 1.0)
    if colors is not None:
        given = as_real(colors, "colors", (*valid.shape, 4))
        colour, opacity = given[..., :3], opacity * given[..., 3]
    image = np.empty((*covered.shape, 4), np.float32)
    image[..., :3] = colour[:, None, :, None] * brightness[..., None]
    image[..., 3] = covered * opacity[:, None, :, None]
    rows, columns = valid.shape
    extent = (-0.5, columns - 0.5, -0.5, rows - 0.5)
    axes.imshow(image.reshape(rows * pixels, columns * pixels, 4).clip(0, 1), origin="lower", extent=extent)
    y, x = np.nonzero(~valid)
    axes.scatter(x, y, marker="x", color="firebrick", s=(100 / max(rows, columns)) ** 2)
    axes.set(xticks=[], yticks=[], frame_on=False)


def large_eigenvalue(tensors: Array) -> float | None:
    """A `largest` that most of these tensors stay under, so that a few huge ones do not dwarf the rest."""
    return float(np.quantile(np.linalg.eigvalsh(tensors)[..., -1], 0.8)) if tensors.size else None


def _cast_rays(quadric: Array, pixels: int) -> tuple[Array, Array]:
    """Meet pᵀ·quadric·p = 1 along −z. Results have axes (row, y, column, x)."""
    ticks = np.linspace(-1.04, 1.04, pixels)
    x, y = ticks[None, None, None, :], ticks[None, :, None, None]
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = np.moveaxis(quadric, (-2, -1), (0, 1))[..., None, :, None]
    middle = xz * x + yz * y
    discriminant = middle**2 - zz * (xx * x * x + 2 * xy * x * y + yy * y * y - 1)
    z = (np.sqrt(np.maximum(discriminant, 0)) - middle) / zz
    a, b, c = xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, middle + zz * z  # the normal
    facing = np.maximum((_LIGHT[0] * a + _LIGHT[1] * b + _LIGHT[2] * c) / np.sqrt(a * a + b * b + c * c), 0)
    return 0.35 + 0.65 * facing + 0.2 * facing**30, discriminant > 0
