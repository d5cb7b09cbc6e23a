"""Deformable registration of two fields."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import serial_blas
from geodesica._progress import listening, report
from geodesica._typing import Array
from geodesica.imaging.deformation import Deformation
from geodesica.imaging.field import Field
from geodesica.imaging.reorientation import check_transform
from geodesica.metrics import RiemannianMetric
from geodesica.registration.images import register_images
from geodesica.registration.motions import shift
from geodesica.registration.result import NoMatchError, Registration
from geodesica.registration.warp_fit import Comparison, Lattice, Source, Warp, box_around, spacings
from geodesica.registration.warp_images import IDENTITY, WarpImage

_TASK = "Warping"
# Correlations of detail, for one feature and for several. One alone is more easily matched by chance.
_CONVINCING = 0.95, 0.75  # which no wrong pose reaches under a coarse affine fit, nor a small image under a warp
_SURE, _SMALL = (0.85, 0.65), 10_000  # which no unrelated image of more voxels reaches under a warp
_LEAST_LIKENESS = 0.6, 0.45  # below which a match is not worth weighing against chance
_BEYOND_CHANCE = 0.3  # in Fisher's z
_CLEARLY = 0.02
_CONTRARY = 0.15  # how strongly tensors may disagree in one respect, beside their best agreement in another
_LEAST_OVERLAP = 0.3  # of the smaller object
_MOST_STRETCH = 2.0  # between the axes of the affine part
_REMEDY = "Check that both show the same anatomy in a like contrast, and their masks."


def register_deformable(
    source: Field,
    target: Field,
    metric: RiemannianMetric | None = None,
    *,
    init: ArrayLike | Registration | None = None,
) -> Deformation:
    """Deformable (non-rigid) registration of two scalar or tensor images, by a smooth and invertible warp.

    After an affine fit, it minimises a robust sum of the distances between the target's values and the source's, plus a
    penalty on stretching and bending. Tensors are reoriented by finite strain, and the gradient includes that rotation,
    as in the DT-REFinD of Yeo et al. (2009). Differences of gain and slow trends between the images do not count.

    Args:
        source: The moving image: a field of tensors, numbers or other points. Voxels outside its mask are left out, as
            are a scalar image's zeros.
        target: The fixed image, of the same kind and of similar contrast, on any grid.
        metric: The metric that compares values. None is affine-invariant for tensors, and Euclidean for numbers.
        init: A 4×4 transform from source to target, or a `Registration`. With None, any pose is found.

    Returns:
        The warp whose `apply` maps world positions in the source to the same anatomy in the target. `resample(source,
        target, warp)` moves the source onto the target.

    Raises:
        NoMatchError: If the images are not alike even under the best warp found.

    Examples:
        The second image is the first, stretched by a tenth along x.

        >>> import numpy as np
        >>> from scipy.ndimage import gaussian_filter
        >>> from geodesica.imaging import Field
        >>> from geodesica.registration import register_deformable
        >>> values = 1 + gaussian_filter(np.random.default_rng(0).normal(size=(16, 16, 16)), 1.5)
        >>> warp = register_deformable(Field(values), Field(values, np.diag([1.1, 1, 1, 1])), init=np.eye(4))
        >>> warp.apply([10, 8, 8]).round()
        array([11.,  8.,  8.])
    """
    with serial_blas():
        report(_TASK, 0)
        moving = WarpImage(source, metric, "source")
        fixed = WarpImage(target, metric, "target", moving)
        found = _fit(moving, fixed, init)
        require_match(found, "target", fixed.size)
        if is_doubtful(moving, found.likeness):
            require_more_than_chance(moving, fixed, found.warp, found.likeness, "target")
        report(_TASK, 1)
        return found.warp.deformation(found.source.lattice.box, fixed.field, moving.field)


def _fit(moving: WarpImage, fixed: WarpImage, init: ArrayLike | Registration | None) -> Comparison:
    levels = spacings([max(moving, fixed, key=lambda image: image.voxel)])
    box = box_around(fixed.positions, 1.5 * levels[-1])
    for index, spacing in enumerate(levels):
        lattice = Lattice(box, spacing, fixed.size)
        image, aim = Source(moving, lattice), Source(fixed, lattice).moved(Warp(np.eye(4)))
        if not index:
            warp = affine_start(image, fixed, aim, init)
        warp = Comparison(image, warp, aim).improved(10, outlines=index < len(levels) - 2)
        report(_TASK, 0.2 + 0.5 * (levels[-1] / spacing) ** 2)
    return Comparison(image, Comparison(image, warp, aim).improved(8, exact=True), aim)


def affine_start(source: Source, fixed: WarpImage, aim: Array, init: ArrayLike | Registration | None = None) -> Warp:
    """From `init`. Or else from where the images lie, from their centres or, if need be, from a search of all poses."""
    moving = source.image

    def fitted(transform: Array) -> Comparison:
        found = Comparison(source, Warp(np.linalg.inv(transform)), aim)
        for _ in range(2):
            found = Comparison(source, found.improved(8, affine=True, outlines=True), aim)
        return found

    def merit(found: Comparison) -> float:
        return -1 if _misshapen(found, fixed.size) else found.likeness

    if init is not None:
        return fitted(check_transform(init.transform if isinstance(init, Registration) else init)).warp
    centring = shift(fixed.positions.mean(axis=0) - moving.positions.mean(axis=0))
    best = max(map(fitted, (np.eye(4), centring)), key=merit)
    if merit(best) < _CONVINCING[moving.chart.width > 1]:
        with suppress(ValueError), listening(lambda *unused: None):  # a symmetric object has no one pose
            searched = fitted(register_images(moving.summary(), fixed.summary(), init=centring).transform)
            best = searched if merit(searched) > merit(best) + _CLEARLY else best
    return best.warp


def require_match(found: Comparison, other: str, size: float) -> None:
    """Raise unless the source now shows what the `other` does, an object of this size."""
    image, remedy = found.source.image, _REMEDY
    cause, least = _misshapen(found, size), _LEAST_LIKENESS[image.chart.width > 1]
    if not cause and found.likeness < least:
        cause = f"under the best warp, their detail has a correlation of {found.likeness:.2f}, not {least} or more"
    if image.chart.turns and found.likeness > least / 2:
        anisotropic = np.eye(6) - np.outer(IDENTITY, IDENTITY) / 3
        low, *_, high = np.linalg.eigvalsh(anisotropic @ (found.products + found.products.T) @ anisotropic)
        if low < -_CONTRARY * max(high, found.likeness / 5):
            cause = "their anatomy matches, but their tensors point different ways"
            remedy = "One has flipped or swapped axes: check its gradient table, or the convention of its file."
    if cause:
        raise NoMatchError(f"{image.name} cannot be aligned with {other}: {cause}. {remedy}")


def is_doubtful(image: WarpImage, likeness: float) -> bool:
    return likeness < (_CONVINCING if image.mask.sum() < _SMALL else _SURE)[image.chart.width > 1]


def require_more_than_chance(moving: WarpImage, fixed: WarpImage, warp: Warp, likeness: float, other: str) -> None:
    """A warp makes any two images somewhat alike. How much shows after half turns, which keep the outline."""
    centre, chances = fixed.positions.mean(axis=0), []
    for axis in np.linalg.eigh(np.cov(fixed.positions.T))[1].T:
        turn = np.eye(4)
        turn[:3, :3] = 2 * np.outer(axis, axis) - np.eye(3)
        with listening(lambda *unused: None):
            start = shift(centre) @ turn @ shift(-centre) @ np.linalg.inv(warp.matrix)
            chances.append(_fit(moving, fixed, start).likeness)
    if np.tanh(np.arctanh(likeness) - _BEYOND_CHANCE) < (chance := np.median(chances)):  # one turn may be a symmetry
        raise NoMatchError(
            f"{moving.name} cannot be aligned with {other}: under the best warp, their detail has a correlation of "
            f"{likeness:.2f}, and wrong poses give {chance:.2f}. {_REMEDY}"
        )


def _misshapen(found: Comparison, size: float) -> str:
    linear = found.warp.matrix[:3, :3]
    smaller = min(size**3, found.source.image.size**3 / abs(np.linalg.det(linear)))
    if (share := found.overlap / smaller) < _LEAST_OVERLAP:
        return f"at best, only {share:.0%} of the smaller lies in the other"
    if (stretch := np.linalg.cond(linear)) > _MOST_STRETCH:
        return f"it would have to be stretched {stretch:.1f} times more one way than another"
    return ""
