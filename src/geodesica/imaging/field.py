"""A grid of points, placed in the world."""

import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from geodesica._chunks import is_chunked, unlabelled
from geodesica._typing import Array, Shape
from geodesica.imaging.space import in_space, misplacement, regridded, space_of
from geodesica.manifolds import SO3, SPD, EuclideanSpace, InvalidPointError
from geodesica.manifolds.arrays import as_finite, as_real, first_false, flatten_items, unmasked
from geodesica.metrics import AffineInvariant, Euclidean, RiemannianMetric


class Field:
    """An image whose voxels are points of a manifold, such as diffusion tensors in world RAS axes, or plain numbers.

    Voxels that are not finite leave the mask, and so do those of a tensor field that are not positive definite. A Dask
    or Zarr array gives a `ChunkedField`, which is processed out of core.

    Args:
        values: (X, Y, Z, *point_shape). Give a slice or a line further axes of length 1.
        affine: (4, 4), from voxel indices to world RAS positions, usually in millimetres. None makes voxels unit cubes.
        mask: (X, Y, Z), true or nonzero in the voxels to use. None uses all, except for tensors that are zero.
        flagged: (X, Y, Z), the voxels to mark as doubtful. None marks none.

    Attributes:
        values: The points in float64. Outside `mask` they mean nothing.
        affine: (4, 4). One that comes from a file carries the name of its space, such as MNI, on to any field that it
            is given to.
        mask: (X, Y, Z), the usable voxels.
        flagged: (X, Y, Z), the voxels of `mask` whose fit needed the positivity constraint.
        n_invalid: How many voxels left the mask. Without a given mask, all-zero background is not counted.

    Examples:
        >>> import numpy as np
        >>> from geodesica.imaging import Field
        >>> tensors = np.tile(1e-3 * np.eye(3), (4, 4, 2, 1, 1))
        >>> tensors[0, 0, 0] *= -1
        >>> field = Field(tensors, affine=np.diag([2, 2, 3, 1]))
        >>> field.shape, field.point_shape, field.n_invalid
        ((4, 4, 2), (3, 3), 1)
        >>> field.to_world([1, 1, 1])
        array([2., 2., 3.])
    """

    def __new__(cls, values: object = None, *arguments: object, **options: object) -> "Field":
        values = unlabelled(values)
        if cls is Field and is_chunked(values) and not isinstance(values, np.ndarray):
            from geodesica.imaging.chunked_field import ChunkedField

            return super().__new__(ChunkedField)
        return super().__new__(cls)

    def __init__(
        self,
        values: ArrayLike,
        affine: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        *,
        flagged: ArrayLike | None = None,
    ) -> None:
        self.values = as_real(unlabelled(values), "values")
        check_grid_shape(self.values.shape)
        self.affine = check_affine(affine)
        self.mask = np.ones(self.shape, bool) if mask is None else self.check_volume(mask, "mask")
        self.flagged = np.zeros(self.shape, bool) if flagged is None else self.check_volume(flagged, "flagged")
        self.n_invalid = 0
        if self._holds_tensors():
            valid = SPD(self.point_shape[0]).belongs(self.values)
            if mask is None and not valid.all():
                self.mask = np.einsum("...ij->...", self.values != 0)
            self._keep(valid)
        elif not (finite := np.isfinite(self.values)).all():
            self._keep(np.all(flatten_items(finite, self.point_shape), axis=-1))
        self.flagged &= self.mask

    @property
    def shape(self) -> Shape:
        """The shape (X, Y, Z) of the grid."""
        return self.values.shape[:3]

    @property
    def point_shape(self) -> Shape:
        """The shape of one voxel's value: (3, 3) for tensors, and () for numbers."""
        return self.values.shape[3:]

    @property
    def voxel_size(self) -> Array:
        """The voxel spacing (3,) along the axes of the grid, in world units."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    def to_world(self, indices: ArrayLike) -> Array:
        """Convert voxel indices to world positions.

        Args:
            indices: (..., 3), which may be fractional.

        Returns:
            (..., 3), in world RAS.
        """
        return as_finite(indices, "indices", (3,)) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_voxel(self, positions: ArrayLike) -> Array:
        """Convert world positions to voxel indices.

        Args:
            positions: (..., 3), in world RAS.

        Returns:
            Fractional indices (..., 3). Round them to get the nearest voxel.
        """
        return (as_finite(positions, "positions", (3,)) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def compute(self, region: tuple[slice, slice, slice] = (slice(None),) * 3) -> "Field":
        """Load this field into memory, or crop it.

        Args:
            region: A slice for each axis of the grid. By default, the whole grid.

        Returns:
            A field in memory whose voxels keep their world positions. It may share its values with this one.
        """
        return Field(self.values[region], self.affine_of(region), self.mask[region], flagged=self.flagged[region])

    def affine_of(self, region: tuple[slice, slice, slice]) -> Array:
        """The affine of a cropped or subsampled grid.

        Args:
            region: A slice for each axis of this grid.

        Returns:
            (4, 4), from indices into `values[region]` to the world.
        """
        first, _, step = np.transpose([axis.indices(length) for axis, length in zip(region, self.shape, strict=True)])
        return regridded(self.affine, np.block([[np.diag(step), first[:, None]], [np.zeros(3), 1]]))

    def check_volume(self, volume: "ArrayLike | Field", name: str) -> Array:
        """Turn a mask or a region of interest into a boolean volume on this grid.

        Args:
            volume: An array (X, Y, Z), or a scalar image with the same voxels in any order. Zero and NaN are false.
            name: What an error calls it.

        Returns:
            A new boolean array (X, Y, Z).
        """
        if isinstance(volume, Field):
            volume = self.reorder(volume, name).values
        array = unmasked(volume)
        if array.shape != self.shape:
            raise ValueError(f"{name} must have the shape {self.shape} of the grid, but has shape {array.shape}.")
        return array.copy() if array.dtype == bool else abs(as_real(array, name)) > 0

    def require_same_grid(self, other: "Field", name: str) -> None:
        """Raise a `ValueError` unless two fields have their voxels at the same places, to a hundredth of a voxel.

        Args:
            other: The field to compare with this one.
            name: What the error calls it.
        """
        if other.shape != self.shape:
            cause = f"its shape is {other.shape}, not {self.shape}"
        elif np.array_equal(other.affine, self.affine):
            return
        elif shift := misplacement(self.affine, other.affine, self.shape):
            cause = f"its affine puts voxels up to {shift:.3g} away"
        else:
            return
        raise ValueError(f"{name} is on another grid: {cause}. Resample it first.")

    def reorder(self, other: "Field", name: str) -> "Field":
        """Flip and transpose another field into this grid's voxel order, such as from LAS to RAS.

        Vectors are not reordered, since their components may follow the axes of their grid.

        Args:
            other: A field with the same voxels, in whatever order. Any other grid raises a `ValueError`.
            name: What the error calls it.

        Returns:
            `other` on this grid, with nothing interpolated.
        """
        steps = np.linalg.solve(other.affine[:3, :3], self.affine[:3, :3])
        axes = abs(steps).argmax(axis=0).tolist()
        signs = np.sign(steps[axes, range(3)]).astype(int).tolist()
        if sorted(axes) == [0, 1, 2] and (axes, signs) != ([0, 1, 2], [1, 1, 1]) and other.point_shape != (3,):
            flips, indices = tuple(slice(None, None, sign) for sign in signs), np.eye(4)
            indices[:3] = np.eye(3, 4)[np.argsort(axes)] * [*signs, 0]
            indices[axes, 3] = [
                other.shape[axis] - 1 if sign < 0 else 0 for axis, sign in zip(axes, signs, strict=True)
            ]
            values, mask, flagged = (
                array.transpose(*axes, *range(3, array.ndim))[flips]
                for array in (other.values, other.mask, other.flagged)
            )
            other = Field(values, regridded(other.affine, indices), mask, flagged=flagged)
        self.require_same_grid(other, name)
        return other

    def on(self, metric: RiemannianMetric | None) -> tuple[Self, RiemannianMetric]:
        """Restrict the mask to the voxels that are points of a metric's manifold.

        Args:
            metric: None means affine-invariant.

        Returns:
            The restricted field, which shares its values with this one, and the metric.
        """
        metric = metric_for(self.point_shape, metric)
        manifold = metric.manifold
        require_point_shape(self.point_shape, metric)
        if not self.mask.any():
            raise ValueError(
                "The field has no usable voxel. Check its mask, and that its tensors are positive definite."
            )
        field = copy.copy(self)
        field._keep(manifold.belongs(self.values))  # noqa: SLF001
        if not field.mask.any():
            voxel = first_false(~self.mask)
            cause = manifold.diagnose(self.values[voxel])
            raise InvalidPointError(f"No voxel is a point of {manifold!r}. Voxel {voxel}", (), cause)
        return field, metric

    def _keep(self, valid: Array) -> None:
        self.n_invalid += int(np.count_nonzero(self.mask & ~valid))
        self.mask = self.mask & valid
        self.flagged = self.flagged & self.mask

    def _holds_tensors(self) -> bool:
        """Square matrices, most of them symmetric, and not all rotations: half turns are symmetric too."""
        if len(self.point_shape) != 2 or self.point_shape[0] != self.point_shape[1]:
            return False
        voxels = np.flatnonzero(self.mask & np.isfinite(self.values[..., 0, 0]))
        some = self.values[np.unravel_index(voxels[:: len(voxels) // 5000 + 1], self.shape)]
        entries = np.moveaxis(some, 0, -1).copy()  # reductions are fast along long rows
        sizes = abs(entries).max(axis=(0, 1))
        usable = (sizes > 0) & (sizes < np.inf)
        if not usable.any():
            return True
        entries = entries[..., usable]
        symmetric = abs(entries - entries.swapaxes(0, 1)).max(axis=(0, 1)) <= 1e-4 * sizes[usable]
        # A rotation's largest entry lies between 1/√3 and 1.
        may_be_rotations = self.point_shape == (3, 3) and bool((abs(sizes[usable] - 0.8) < 0.25).all())
        return symmetric.mean() > 0.9 and not (may_be_rotations and SO3().belongs(some[usable]).all())

    def __repr__(self) -> str:
        sizes = "×".join(f"{size:.3g}" for size in self.voxel_size)
        return (
            f"<Field of {'×'.join(map(str, self.shape))} voxels of size {sizes}, point shape {self.point_shape}, "
            f"{np.count_nonzero(self.mask):,} usable>"
        )


def require_field(field: Field, name: str) -> None:
    if not isinstance(field, Field):
        raise ValueError(
            f"{name} must be a Field, not {type(field).__name__}. Wrap an array as Field(values, affine), or read a "
            "file with read_image or read_tensors."
        )


def with_point_axis(field: Field) -> Field:
    """An image of numbers as one of points of shape (1,). Any other field as it is."""
    if field.point_shape:
        return field
    points = copy.copy(field)
    points.values = field.values[..., None]
    return points


def require_point_shape(point_shape: Shape, metric: RiemannianMetric) -> None:
    if tuple(metric.manifold.point_shape) != point_shape:
        raise ValueError(
            f"The voxels have shape {point_shape}, but points of {metric.manifold!r} have shape "
            f"{tuple(metric.manifold.point_shape)}. Pass a metric on the voxels' manifold."
        )


def metric_for(point_shape: Shape, metric: RiemannianMetric | None) -> RiemannianMetric:
    """`metric` or else the default: affine-invariant for matrices, and Euclidean for plain numbers."""
    if isinstance(metric, RiemannianMetric):
        return metric
    if metric is not None:
        raise ValueError(f"metric must be a RiemannianMetric such as AffineInvariant(SPD(3)), not {metric!r}.")
    if not point_shape:
        return Euclidean(EuclideanSpace(1))
    if point_shape != point_shape[:1] * 2:
        raise ValueError(f"Points of shape {point_shape} are no tensors. Pass a metric.")
    return AffineInvariant(SPD(point_shape[0]))


def check_grid_shape(shape: Shape) -> None:
    if len(shape) < 3 or not all(shape):
        raise ValueError(
            f"values must have shape (X, Y, Z, *point_shape), but has shape {shape}. "
            "Give a slice or a line axes of length 1."
        )


def check_affine(affine: ArrayLike | None) -> Array:
    """A 4×4 map from voxel indices to the world."""
    if affine is None:
        return np.eye(4)
    matrix = as_finite(affine, "affine", (4, 4)).copy()
    if matrix.ndim != 2 or abs(matrix[3] - [0, 0, 0, 1]).max() > 1e-6:
        raise ValueError("affine must be one 4×4 matrix whose last row is [0, 0, 0, 1].")
    if not abs(np.linalg.det(matrix[:3, :3])) > 1e-6 * np.linalg.norm(matrix[:3, :3], axis=0).prod():
        raise ValueError("affine is singular: its first three columns must be the independent steps of the grid.")
    return in_space(matrix, space_of(affine))
