"""A common space for many subjects."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from geodesica._kernels.linalg.polar import polar_factors
from geodesica._kernels.registration.warps import FEATURES, USABLE
from geodesica._kernels.runtime.threads import serial_blas
from geodesica._progress import listening, report
from geodesica._typing import Array
from geodesica.imaging.deformation import Deformation
from geodesica.imaging.field import Field
from geodesica.imaging.groups import atlas
from geodesica.imaging.interpolation import resample
from geodesica.imaging.space import misplacement
from geodesica.metrics import RiemannianMetric
from geodesica.registration.deformable import affine_start, is_doubtful, require_match, require_more_than_chance
from geodesica.registration.warp_fit import Comparison, Lattice, Source, Warp, box_around, spacings
from geodesica.registration.warp_images import WarpImage

_TASK = "Building the template"


class Template(NamedTuple):
    """The result of `build_template`."""

    template: Field
    """The Fréchet mean of the warped fields, where at least half of them are usable."""
    deformations: list[Deformation]
    """For each field, the warp from its world positions to those of the template."""
    likeness: Array
    """(N,), the correlation of each warped field's fine detail with the mean of the others. Inspect the lowest."""


def build_template(fields: Iterable[Field] | Mapping[str, Field], metric: RiemannianMetric | None = None) -> Template:
    """Groupwise registration: build an unbiased template (atlas) of several subjects, and warp each onto it.

    Each field is warped, as by `register_deformable`, towards the mean of the others, and the mean of the warps is then
    taken out. So the template has the fields' mean position, size and shape, whatever their order. It lies on their
    grid if they share one, and else on one along the world's axes.

    Args:
        fields: Two or more images, of tensors or of numbers. A mapping gives them the names that errors use.
        metric: The metric that compares and averages values. None is affine-invariant for tensors, and Euclidean for
            numbers.

    Returns:
        The template, the warp from each field to it, and how well each field matches the others.

    Raises:
        NoMatchError: If a field is unlike the others even under the best warp found.

    References:
        Guimond, Meunier and Thirion (2000). Average brain models: a convergence study. Computer Vision and Image
        Understanding 77(2).
    """
    if not isinstance(fields, Iterable):
        raise ValueError(f"fields must be a list of two or more Fields, not {fields!r:.100}.")
    images: list[WarpImage] = []
    for name, field in fields.items() if isinstance(fields, Mapping) else enumerate(fields):
        images.append(WarpImage(field, metric, f"fields[{name}]" if isinstance(name, int) else name, *images[:1]))
    if len(images) < 2:
        raise ValueError(f"A template needs at least two fields, but got {len(images)}.")
    levels, size = spacings(images), float(np.median([image.size for image in images]))
    with serial_blas():
        warps = _affine_warps(images, levels[0], size)
        box, work = _box(images, warps, 2 * levels[-1]), np.cumsum(levels**-2.0)
        for index, spacing in enumerate(levels):
            lattice, coarse = Lattice(box, spacing, size), index < len(levels) - 2
            sources = [Source(image, lattice) for image in images]
            for last in False, True:
                exact, found = last and index == len(levels) - 1, []
                for comparison in _against_the_others(sources, warps):
                    found.append(comparison.improved(8, outlines=coarse, exact=exact).series)
                    to_come = (1 - (last + len(found) / len(images)) / 2) / spacing**2
                    report(_TASK, 0.1 + 0.8 * (work[index] - to_come) / work[-1])
                steps = _damped([warp.extended(lattice.orders) for warp in warps], found)
                warps = [Warp(warp.matrix, step) for warp, step in zip(warps, steps - steps.mean(axis=0), strict=True)]
        likeness = _checked(sources, warps, size)
        grid = _grid(images, box)
        deformations = [warp.deformation(box, grid, image.field) for warp, image in zip(warps, images, strict=True)]
    report(_TASK, 1)

    def aligned() -> Iterator[Field]:
        for index, (image, deformation) in enumerate(zip(images, deformations, strict=True)):
            with listening(lambda *unused: None):
                field = resample(image.field, grid, deformation, metric, labels=False)
            report("Warping", (index + 1) / len(images))
            yield field

    mean = atlas(aligned(), metric=metric).mean
    if doubtful := [index for index in likeness.argsort() if is_doubtful(images[index], float(likeness[index]))]:
        with serial_blas():
            fixed = WarpImage(mean, metric, "the template", images[0])
            for done, index in enumerate(doubtful, 1):
                require_more_than_chance(images[index], fixed, warps[index], likeness[index], "the others")
                report("Checking weak matches", done / len(doubtful))
    return Template(mean, deformations, likeness)


def _affine_warps(images: list[WarpImage], spacing: float, size: float) -> list[Warp]:
    """Towards the image of middle size, which only brings them near each other, and then towards their mean."""
    middle = sorted(images, key=lambda image: (image.size, image.features[0, 0]))[len(images) // 2]
    lattice, warps = Lattice(box_around(middle.positions, spacing), spacing, size), []
    aim = Source(middle, lattice).moved(Warp(np.eye(4)))
    for image in images:
        warps.append(Warp(np.eye(4)) if image is middle else affine_start(Source(image, lattice), middle, aim))
        report(_TASK, 0.1 * len(warps) / len(images))
    for _ in range(2):
        warps = _centred(np.array([warp.matrix for warp in warps]), lattice.box.mean(axis=0))
        lattice = Lattice(_box(images, warps, spacing), spacing, size)
        comparisons = _against_the_others([Source(image, lattice) for image in images], warps)
        found = [comparison.improved(8, affine=True, outlines=True).matrix for comparison in comparisons]
        warps = list(map(Warp, _damped([warp.matrix for warp in warps], found)))
    return _centred(np.array([warp.matrix for warp in warps]), lattice.box.mean(axis=0))


def _against_the_others(sources: list[Source], warps: list[Warp]) -> Iterator[Comparison]:
    """A mean that included the subject would hold it where it is."""

    def weighted(source: Source, warp: Warp) -> Array:
        volume = source.moved(warp)
        volume[:FEATURES] *= volume[USABLE]
        return volume

    total = sum(map(weighted, sources, warps))
    for source, warp in zip(sources, warps, strict=True):
        others = total - weighted(source, warp)
        others[:FEATURES] /= others[USABLE].clip(1e-3)
        others[FEATURES:] /= len(sources) - 1
        yield Comparison(source, warp, others)


def _damped(old: list[Array], new: list[Array]) -> Array:
    """The others move too: of two subjects, each goes half of the way."""
    return np.array(new) + (np.array(old) - new) / len(old)


def _centred(matrices: Array, centre: Array) -> list[Warp]:
    """From a space in which their mean stretch, turn and shift of the centre are none."""
    change, linear = np.eye(4), matrices[:, :3, :3]
    for _ in range(3):
        turns = polar_factors(current := linear @ change[:3, :3])
        mean_turn = polar_factors(turns.mean(axis=0))
        change[:3, :3] @= np.linalg.inv((turns.mT @ current).mean(axis=0)) @ (
            mean_turn.T if np.linalg.det(mean_turn) > 0 else np.eye(3)
        )
    change[:3, 3] = centre - change[:3, :3] @ (matrices.mean(axis=0) @ [*centre, 1])[:3]
    return list(map(Warp, matrices @ change))


def _box(images: list[WarpImage], warps: list[Warp], margin: float) -> Array:
    """Half of the images end within each face, so one that is astray does not swell it."""
    boxes = [
        box_around(image.positions @ inverse[:3, :3].T + inverse[:3, 3], margin)
        for image, inverse in zip(images, np.linalg.inv([warp.matrix for warp in warps]), strict=True)
    ]
    low, high = np.sort(boxes, axis=0).swapaxes(0, 1)
    return np.array([low[(len(images) - 1) // 2], high[len(images) // 2]])


def _checked(sources: list[Source], warps: list[Warp], size: float) -> Array:
    """The likeness of each to the others. Of those that do not match, the least like is named."""
    likeness, errors = [], []
    for comparison in _against_the_others(sources, warps):
        likeness.append(comparison.likeness)
        try:
            require_match(comparison, "the others", size)
        except ValueError as error:
            errors.append((comparison.likeness, error))
    if errors:
        raise min(errors, key=lambda entry: entry[0])[1]
    return np.array(likeness)


def _grid(images: list[WarpImage], box: Array) -> Field:
    first, *others = (image.field for image in images)
    if all(one.shape == first.shape and not misplacement(first.affine, one.affine, one.shape) for one in others):
        return Field(np.zeros(first.shape), first.affine)
    voxel = float(f"{np.median([image.voxel for image in images]):.2g}")
    counts, affine = np.ceil((box[1] - box[0]) / voxel).astype(int), np.diag([voxel, voxel, voxel, 1])
    affine[:3, 3] = box.mean(axis=0) - voxel * (counts - 1) / 2
    return Field(np.zeros(counts), affine)
