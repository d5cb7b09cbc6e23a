"""Registration with neither pairs nor a starting pose."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed
from geodesica.manifolds import SE3
from geodesica.manifolds.arrays import as_real
from geodesica.registration.cloud import Cloud, scans
from geodesica.registration.feature_search import Features, is_match
from geodesica.registration.frames import register_frames
from geodesica.registration.motions import shift_origins
from geodesica.registration.partners import SPARSE, are_true_partners, fit_pairs, pose_of
from geodesica.registration.result import Matching, NoMatchError
from geodesica.registration.surface import SMALLEST_PATCH, Surface, resample
from geodesica.registration.surface_fit import fit_surfaces

_LEAST_SURFACE, _LARGEST_VOLUME = 100, 20_000  # a volume of more points takes too long to search
_NO_MATCH = "Nothing matches: at no pose do source and target have a part in common. Check that their units agree."


def match(source: ArrayLike, target: ArrayLike, *, random_state: Seed = 0) -> Matching:
    """Global registration of two point clouds or sets of frames, without correspondences or an initial alignment.

    Points that sample a surface are matched by point-pair features and then by ICP. Sparse features, of which some may
    have no partner, are matched by congruent triangles. An object with symmetries gets one of its poses, and another as
    `alternative`.

    Args:
        source: Points (N, 3) or frames (N, 4, 4), in any order.
        target: Points (M, 3) or frames (M, 4, 4), of the same kind and in the same unit.
        random_state: The seed or generator that chooses the features to try.

    Returns:
        The transform from source to target, with its covariance and the corresponding `pairs`.

    Raises:
        NoMatchError: If the sets have no part in common.

    Examples:
        >>> import numpy as np
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.registration import match
        >>> markers = np.random.default_rng(0).uniform(-50, 50, (8, 3))
        >>> seen = SE3().act(SE3().group_exp([2, 1, 0, 30, 0, 0]), markers[[5, 2, 7, 0, 3, 6]])
        >>> match(markers, seen).pairs.tolist()
        [[0, 3], [2, 1], [3, 4], [5, 0], [6, 5], [7, 2]]

    References:
        Drost, Ulrich, Navab and Ilic (2010). Model globally, match locally: efficient and robust 3D object recognition.
        CVPR.

        Pennec, Ayache and Thirion (2000). Landmark-based registration using features identified through differential
        geometry. Handbook of Medical Imaging, chapter 31.
    """
    first, second = as_real(source, "source"), as_real(target, "target")
    generator = np.random.default_rng(random_state)
    if first.ndim == 3 or second.ndim == 3:
        return _match_frames(first, second, generator)
    clouds = scans(first, second)
    if max(len(cloud.echoes) for cloud in clouds) < 4 * SMALLEST_PATCH:  # too few to show a surface
        return _match_features(*clouds, generator)
    surfaces = resample(*clouds)
    smaller, larger = sorted(surfaces, key=lambda surface: len(surface.cloud.echoes))
    is_scan = len(smaller.cloud.echoes) >= _LEAST_SURFACE and not larger.is_volume
    most = SPARSE if larger.is_surface else _LARGEST_VOLUME
    if len(larger) <= most and len(larger.cloud) <= most and not (is_scan and larger.is_planar):
        with suppress(NoMatchError):
            return _match_features(*clouds, generator, larger)
    if is_scan:
        with suppress(NoMatchError):
            return fit_surfaces(*surfaces, shift_origins(np.eye(4), clouds[0].origin, clouds[1].origin), anywhere=True)
    raise NoMatchError(_NO_MATCH)


def _match_features(
    source: Cloud, target: Cloud, generator: np.random.Generator, surface: Surface | None = None
) -> Matching:
    """`surface` is that of the larger cloud, if it may be a scan."""
    order = 1 if len(source.echoes) <= len(target.echoes) else -1
    smaller, larger = (source, target)[::order]
    pairing = Features(smaller, larger).search(generator)
    if not is_match(pairing) or (surface and not are_true_partners(smaller, surface, pairing.pairs)):
        raise NoMatchError(_NO_MATCH)
    rival = None if pairing.rival is None else pairing.rival[:, ::order]
    return fit_pairs(source, target, pairing.pairs[:, ::order], rival)


def _match_frames(source: Array, target: Array, generator: np.random.Generator) -> Matching:
    if source.ndim != target.ndim:
        raise ValueError(f"Give two sets of points or two of frames, not shapes {source.shape} and {target.shape}.")
    source, target = SE3().validate(source, "source"), SE3().validate(target, "target")
    first, second = Cloud(source[:, :3, 3], "source", 3, True), Cloud(target[:, :3, 3], "target", 3, True)
    pairing = Features(first, second, (source[first.tree.order, :3, :3], target[second.tree.order, :3, :3])).search(
        generator
    )
    if not is_match(pairing):
        raise NoMatchError(_NO_MATCH)
    pairs = first.pairs_with(second, pairing.pairs)
    return Matching.of(
        register_frames(source[pairs[:, 0]], target[pairs[:, 1]]),
        pairs=pairs,
        alternative=pose_of(first, second, pairing.rival),
    )
