"""Rigid registration of images by their intensities."""

import itertools
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.runtime.threads import serial_blas
from geodesica._progress import report
from geodesica._typing import Array, Seed
from geodesica.imaging.field import Field
from geodesica.manifolds import SE3
from geodesica.registration.image_pair import ImagePair
from geodesica.registration.image_search import Candidates, Search
from geodesica.registration.least_squares import inverse_information
from geodesica.registration.motions import advance, moved, shift, shift_origins, twists_about
from geodesica.registration.pyramid import Pyramid
from geodesica.registration.result import Registration, starting_transform
from geodesica.registration.similarity import CRITERIA, Peak

_SE3 = SE3()
_TASK = "Registering"
_SAMPLES = 32_000
_SHARP, _FLAT, _SHAPELESS = 0.7, 1.0, 2.0  # RMS errors of a peak, in units of the resolution
_ALIKE = 1.6  # the ratio by which two estimates of one error can differ
_AT_ODDS = 22  # as μ², which chance exceeds once in 1,000
_NEARLY, _CONCEIVABLE = 0.8, 0.5  # scores of a rival pose


def register_images(
    source: Field,
    target: Field,
    criterion: str = "mi",
    init: ArrayLike | Registration | Literal["centres"] | None = None,
    *,
    search: bool = True,
    random_state: Seed = 0,
) -> Registration:
    """Intensity-based rigid registration of two volumes, of one modality or of two.

    The covariance covers noise, sampling, and misfit that varies from place to place. For a small field of view it also
    covers the distortion that its strain reveals. It cannot cover a bias that the whole overlap shares. Where another
    pose fits nearly as well, it is the result's `alternative`.

    Args:
        source: A scalar image. Its intensities explain those of the target, so against ultrasound it is the MR image.
        target: Another, on any grid. In both, voxels outside the mask are left out.
        criterion: The similarity measure. "mi" is mutual information. "cr", the correlation ratio, takes the target for
            a function of the source's intensity. "bcr", the bivariate correlation ratio, takes it for a function of
            that intensity and of the norm of its gradient.
        init: The 4×4 transform from source to target to start from, or an earlier result. None is the identity.
            "centres" lays one image's centre on the other's, for images whose world coordinates are unrelated.
        search: Also try other positions and orientations. With False, the result is the maximum nearest to `init`.
        random_state: The seed or generator that chooses the samples of the target.

    Returns:
        The transform from world positions in the source to the same anatomy in the target, with its covariance.
        `resample(source, target, result.transform)` moves the source onto the target; ITK resamples with the inverse.

    Raises:
        ValueError: If the images do not overlap at the start, or share too little structure to determine a transform.

    Examples:
        The target has inverted contrast, and its affine is shifted.

        >>> import numpy as np
        >>> from scipy.ndimage import gaussian_filter
        >>> from geodesica.imaging import Field
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.registration import register_images
        >>> values = gaussian_filter(np.random.default_rng(0).normal(size=(24, 24, 24)), 2)
        >>> target = Field(-values, SE3().group_exp([0, 0, 0, 2, -1, 1]))
        >>> register_images(Field(values), target, search=False).transform[:3, 3].round()
        array([ 2., -1.,  1.])

    References:
        Maes, Collignon, Vandermeulen, Marchal and Suetens (1997). Multimodality image registration by maximization of
        mutual information. IEEE Transactions on Medical Imaging 16(2).

        Roche, Malandain, Pennec and Ayache (1998). The correlation ratio as a new similarity measure for multimodal
        image registration. MICCAI.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}.")
    report(_TASK, 0)
    with serial_blas():
        generator = np.random.default_rng(random_state)
        pair = ImagePair(Pyramid(source, "source"), Pyramid(target, "target"), criterion, generator)
        report(_TASK, 0.1)
        searcher = Search(pair, _start(pair, init), search)
        report(_TASK, 0.3)
        found = searcher.quick()
        if found is None or (peak := _first_peak(pair, found)) is None:
            report(_TASK, 0.4)
            found = searcher.thorough()
            peak = _pooled_peak(pair, found)
            if search and pair.partial and (peak is None or peak.error > _SHARP * pair.resolution):
                found = searcher.exhaustive(found)
                peak = _pooled_peak(pair, found)
    # An error wider than the detail that makes the peak is no measure: such a peak is chance, and so is its place.
    if peak is None or peak.error > _SHAPELESS * pair.resolution:
        raise ValueError(
            "The images do not determine a transform: the criterion has no peak at the best pose found. They may "
            "share too little structure, or be symmetric. Check them and their masks, or give a closer init."
        )
    report(_TASK, 1)
    return _result(pair, found, peak)


def _first_peak(pair: ImagePair, found: Candidates) -> Peak | None:
    """The maximum in the most promising view, if it is sharp. A wrong one seldom is."""
    draw = pair.draw(pair.last, found.views[0], found.poses, _SAMPLES)
    pair.forget()
    similarity = pair.similarity_at(pair.last, found.views[0], draw)
    peak = similarity.peak(found.poses[0], hasty=True, strained=pair.partial)
    if peak is None or peak.error > _SHARP * pair.resolution:
        return None
    return peak


def _pooled_peak(pair: ImagePair, found: Candidates) -> Peak | None:
    """Of all views. Where the finest level has no sharp maximum, as between distorted images, the next joins in."""
    peaks: list[Peak] = []
    plain: list[Peak] = []
    for number, (index, view) in enumerate(itertools.product((pair.last, pair.last - 1), found.views)):
        if index < pair.last and any(peak.error < _SHARP * pair.resolution for peak in peaks):
            break
        report(_TASK, 0.6 + 0.06 * number)
        similarity = pair.similarity(index, view, found.poses[:1], 2 * _SAMPLES)
        peak = similarity.peak(found.poses[0], strained=pair.partial)
        del similarity  # the next view's levels take its place in memory
        if peak:
            peaks.append(peak)
            if view != "detail" and peak.error < _SHARP * pair.resolution:
                plain.append(peak)
    if not peaks:
        return None
    # Between unlike images, such as echoes and tissues, detail can match best a little aside. So it leads last.
    return _intersection(peaks, min(plain or peaks, key=lambda peak: peak.error))


def _intersection(peaks: list[Peak], best: Peak) -> Peak:
    """Covariance intersection, which holds for any correlation. Peaks at odds with `best` have no say."""
    weights, precisions, pulls, strains = [], [], [], []
    for peak in peaks:
        twist = _SE3.group_log(_SE3.inverse(best.pose) @ peak.pose)
        if twist @ inverse_information(peak.covariance + best.covariance) @ twist < _AT_ODDS or peak is best:
            weights.append(min(_ALIKE * best.error / peak.error, 1) ** 4)
            precisions.append(weights[-1] * inverse_information(peak.covariance))
            pulls.append(precisions[-1] @ twist)
            strains.append(peak.strain)
    inverse = inverse_information(np.sum(precisions, axis=0))
    pose, strain = advance(best.pose, inverse @ sum(pulls)), float(np.average(strains, weights=weights))
    return best._replace(pose=pose, covariance=sum(weights) * inverse, strain=strain)


def _result(pair: ImagePair, found: Candidates, peak: Peak) -> Registration:
    rivals, scores, covariance = found.poses[1:], found.scores[1:], peak.covariance
    if peak.error > _FLAT * pair.resolution:
        # A flat peak is one bump of many, and may have won by chance. The others show how far off it can be.
        twists = _SE3.group_log(_SE3.inverse(peak.pose) @ rivals)
        weights = ((scores - _CONCEIVABLE) / (1 - _CONCEIVABLE)).clip(0)
        covariance = covariance + twists.T * weights @ twists / (1 + weights.sum())
    if pair.partial:
        covariance = covariance + _distortion(pair, peak)
    origins = pair.source.origin, pair.target.origin
    second = [peak._replace(pose=pose).between(*origins).transform for pose in rivals[scores > _NEARLY][:1]]
    return replace(peak._replace(covariance=covariance).between(*origins), alternative=second[0] if second else None)


def _distortion(pair: ImagePair, peak: Peak) -> Array:
    """The covariance of a part's pose about the whole object's.

    A distortion that stretches the part also turns it by about as much, and shifts it by that share of the object's
    radius. The fit absorbs both, so they leave no misfit.
    """
    source, target = (level.moments for level in pair.levels(0, "whole"))
    if pair.source.volume < pair.target.volume:
        centre, spread = _SE3.act(_SE3.inverse(peak.pose), source[0]), target[1]
    else:
        centre, spread = target[0], source[1]
    outwards = twists_about(-centre)
    return peak.strain**2 / 3 * outwards * np.repeat([1, spread.trace()], 3) @ outwards.T


def _start(pair: ImagePair, init: ArrayLike | Registration | str | None) -> Array:
    """The pose that `init` stands for."""
    source, target = pair.levels(0, "whole")
    if isinstance(init, str):
        if init != "centres":
            raise ValueError(f"init must be a 4×4 rigid transform, 'centres' or None, not {init!r}.")
        return shift(source.moments[0] - target.moments[0])
    pose = shift_origins(_SE3.inverse(starting_transform(init)), pair.target.origin, pair.source.origin)
    positions = moved(source.to_voxels @ pose, target.cells[0])
    beyond = positions - positions.clip(1, np.subtract(source.trust.shape, 2))
    gap = np.linalg.norm(beyond @ source.affine[:3, :3].T, axis=1).min()
    if gap > np.sqrt(max(source.moments[1].trace(), target.moments[1].trace())):
        raise ValueError(
            f"The images do not overlap: at the start, a gap of about {gap:.3g} lies between them. Check their affines "
            "and units, or give init: a transform from source to target, or 'centres'."
        )
    return pose
