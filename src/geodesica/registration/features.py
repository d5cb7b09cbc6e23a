"""Rigid registration of images by their extremal points."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from geodesica._kernels.runtime.threads import parallel_map, serial_blas
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.manifolds import SE3
from geodesica.registration.extremal import ExtremalPoints, checked_level, extract
from geodesica.registration.frame_hashing import FEWEST, FrameSets, Pose
from geodesica.registration.frame_noise import fit_frames
from geodesica.registration.result import Matching, NoMatchError
from geodesica.registration.smooth_image import SmoothImage, default_scale, scalar_volume

_TASK = "Registering"
_ALIGNED, _SHARED = 0.9, 0.6  # the cosine between normals that agree, and the share of frames at which they must
_APART = 0.05  # in scales: surfaces that lie further apart get one level
_NO_MATCH = (
    "Nothing matches: at no pose do the {:,} extremal points of source (level {:.4g}) and the {:,} of target (level "
    "{:.4g}) coincide. Check that the images show one object, in like contrast and the same units, and that neither is "
    "mirrored. Give levels that pick the same surface, or use register_images."
)
_MIRRORED = (
    "One image is the mirror image of the other: {:,} frames coincide if source is mirrored, and {:,} at the best "
    "rigid pose. Check left and right in both affines, and the order of the slices."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureMatching(Matching):
    """The result of `register_features`: a `Matching` whose `pairs` index the two sets of extremal points."""

    source_points: ExtremalPoints
    """The extremal points of the source."""
    target_points: ExtremalPoints
    """The extremal points of the target."""
    noise: Array = field(repr=False)
    """(6, 6), the covariance of the residuals along their frames' axes: rotation in radians, then translation."""
    object_error: float
    """The RMS of `target_error` over the source's extremal points, in world units."""
    corner_error: float
    """The same over the eight corners of its grid."""

    @property
    def n_matched(self) -> int:
        """How many pairs of frames the fit used."""
        return len(np.asarray(self.pairs))

    def summary(self, unit: str = "mm") -> str:
        """Describe the result in three lines.

        Args:
            unit: The name of the images' unit of length. Nothing is converted.

        Returns:
            The number of matched frames, and the predicted error on the object and at the corners of the image.
        """
        return (
            f"{self.n_matched:,} matched frames among {len(self.source_points):,} and {len(self.target_points):,}\n"
            f"Typical object accuracy: {self.object_error:.2g} {unit}\n"
            f"Typical corner accuracy: {self.corner_error:.2g} {unit}"
        )


def register_features(
    source: Field, target: Field, level: float | tuple[float, float] | None = None, scale: float | None = None
) -> FeatureMatching:
    """Feature-based rigid registration of two images by their extremal points, from any initial pose.

    The images must have similar contrast, though gain and offset may differ. An object with symmetries gets one of its
    poses, and another as `alternative`.

    Args:
        source: A scalar volume, such as a CT or T1 scan.
        target: Another, on any grid.
        level: The intensity of the iso-surface in both images, or one for each. With None they are found, and made to
            pick the same surface.
        scale: The standard deviation of the Gaussian that smooths both, in world units. None takes the default of
            `extremal_points` for the coarser image.

    Returns:
        The transform from world positions in the source to those in the target, with its covariance, the extremal
        points and their matches.

    Raises:
        NoMatchError: If an image has too few extremal points, the two have nothing in common, or one is mirrored.

    Examples:
        >>> import numpy as np
        >>> from scipy.ndimage import gaussian_filter
        >>> from geodesica.imaging import Field
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.registration import register_features
        >>> values = gaussian_filter(np.random.default_rng(0).normal(size=(32, 32, 32)), 3)
        >>> motion = SE3().group_exp([2, -1, 1, 40, 0, 0])
        >>> result = register_features(Field(values), Field(values, motion))
        >>> np.allclose(result.transform, motion, atol=1e-3)
        True

    References:
        Pennec and Thirion (1997). A framework for uncertainty and validation of 3D registration methods based on points
        and frames. International Journal of Computer Vision 25(3).

        Pennec, Ayache and Thirion (2000). Landmark-based registration using features identified through differential
        geometry. Handbook of Medical Imaging, chapter 31.
    """
    images = {"source": scalar_volume(source, "source"), "target": scalar_volume(target, "target")}
    levels = np.array(level)
    if levels.shape not in ((), (2,)):
        raise ValueError(f"level must be one intensity, or one for each image, but has shape {levels.shape}.")
    scale = max(map(default_scale, images.values())) if scale is None else scale
    with serial_blas():
        smooth: list[SmoothImage] = []
        points = []
        for (name, image), given in zip(images.items(), np.broadcast_to(levels, 2), strict=True):
            report(_TASK, 0.4 * len(smooth))
            smooth.append(SmoothImage(image, scale, name))
            points.append(extract(smooth[-1], checked_level(smooth[-1], given, name)))
        report(_TASK, 0.8)
        sets = FrameSets(*points)
        sets, poses = _search_levels(smooth, sets) if level is None else (sets, _search(smooth, sets))
        if not poses:
            raise NoMatchError(_refusal(*points))
        steps: list[Callable[[FrameSets, Pose], Any]] = [fit_frames, FrameSets.mirror_beats]
        (fit, noise), count = parallel_map(lambda step: step(sets, poses[0]), steps)
        if count:  # a head is symmetric enough to match its mirror image too
            raise NoMatchError(_MIRRORED.format(count, len(poses[0].pairs)))
    report(_TASK, 1)
    corners = source.to_world(np.indices((2, 2, 2)).reshape(3, -1).T * source.shape - 0.5)
    on_object, at_corners = (
        float(np.sqrt(np.mean(fit.target_error(places) ** 2))) for places in (sets.source.frames[:, :3, 3], corners)
    )
    return FeatureMatching.of(
        fit,
        pairs=fit.pairs,
        alternative=poses[1].transform if len(poses) > 1 else None,
        source_points=sets.source,
        target_points=sets.target,
        noise=noise,
        object_error=on_object,
        corner_error=at_corners,
    )


def _search(smooth: list[SmoothImage], sets: FrameSets) -> list[Pose]:
    """The poses at which most of one image's surface, where the other can see it, is an edge there too.

    A part can match by itself, such as a head holder that slides along its length.
    """

    def holds(pose: Pose) -> bool:
        there, back = pose.transform @ sets.source.frames, SE3().inverse(pose.transform) @ sets.target.frames
        share = max(_on_edges(smooth[1], there)[0], _on_edges(smooth[0], back)[0])
        return share > _SHARED

    return sets.search(holds) if min(len(sets.source), len(sets.target)) >= FEWEST else []


def _on_edges(image: SmoothImage, frames: Array) -> tuple[float, Array, Array]:
    """The share of frames in view whose normals the image has too, and at those its intensities and slopes."""
    seen, values, gradients = image.sample(frames[:, :3, 3])
    slopes = np.linalg.norm(gradients, axis=1)
    aligned = -np.vecdot(gradients, frames[seen, :3, 2]) > _ALIGNED * slopes
    return np.count_nonzero(aligned) / max(len(aligned), 1), values[aligned], slopes[aligned]


def _search_levels(smooth: list[SmoothImage], own: FrameSets) -> tuple[FrameSets, list[Pose]]:
    """What an image shows sways its default level. So each also tries the other's, and a match sets the target's."""
    sets, poses = own, _search(smooth, own)
    if not poses:
        sets = FrameSets(own.source, extract(smooth[1], own.source.level))
        poses = _search(smooth, sets)
    if not poses:
        sets = FrameSets(extract(smooth[0], own.target.level), own.target)
        poses = _search(smooth, sets)
    if poses:
        _, values, slopes = _on_edges(smooth[1], poses[0].transform @ sets.source.frames)
        if abs(np.median((values - sets.target.level) / slopes)) > _APART * sets.scale:
            closer = FrameSets(sets.source, extract(smooth[1], float(np.median(values))))
            if found := _search(smooth, closer):
                return closer, found
    return sets, poses


def _refusal(source: ExtremalPoints, target: ExtremalPoints) -> str:
    for name, points in (("source", source), ("target", target)):
        if len(points) < FEWEST:
            return (
                f"Too few frames: {name} has {len(points)} extremal points at level {points.level:.4g} and scale "
                f"{points.scale:.3g}, and at least {FEWEST} must match. Give another level, or use register_images."
            )
    return _NO_MATCH.format(len(source), source.level, len(target), target.level)
