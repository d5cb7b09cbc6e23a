"""Registration with neither pairs nor a starting pose."""

from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array, Seed
from geodesica.manifolds import SE3
from geodesica.manifolds.arrays import as_real
from geodesica.registration.closest_points import fit_pairs, fit_surfaces
from geodesica.registration.cloud import Cloud
from geodesica.registration.feature_search import Features, is_match
from geodesica.registration.frames import register_frames
from geodesica.registration.result import Matching, NoMatchError
from geodesica.registration.surface_search import surface_poses

# A surface of fewer points may be a set of landmarks that lie on one. A volume of more takes too long to search.
_SPARSE, _LARGEST_VOLUME = 600, 20_000
_NO_MATCH = "Nothing matches: at no pose do source and target have a part in common. Check that their units agree."


def match(source: ArrayLike, target: ArrayLike, *, random_state: Seed = 0) -> Matching:
    """Register two sets of points or of frames, in any order and at any pose.

    Points may sample a surface, or be features of which some have no partner. An object with symmetries gets one of
    its poses.

    Args:
        source: Points (N, 3) or frames (N, 4, 4).
        target: Of the same kind, and any number.
        random_state: Draws the features that are tried.

    Raises:
        NoMatchError: If the sets have no part in common.
    """
    first, second = as_real(source, "source"), as_real(target, "target")
    generator = np.random.default_rng(random_state)
    if first.ndim == 3 or second.ndim == 3:
        return _match_frames(first, second, generator)
    clouds = Cloud(first, "source"), Cloud(second, "target")
    smaller, larger = sorted(clouds, key=len)
    if len(larger) <= (_SPARSE if larger.is_surface else _LARGEST_VOLUME):
        pairing = Features(smaller, larger).search(generator)
        if is_match(pairing):
            return fit_pairs(*clouds, pairing.pairs if smaller is clouds[0] else pairing.pairs[:, ::-1])
    if len(smaller) >= 100 and not larger.is_volume:
        for effort in (1, 5):
            for pose in surface_poses(*clouds, effort)[:3]:
                with suppress(NoMatchError):
                    return fit_surfaces(*clouds, pose, strict=True)
    raise NoMatchError(_NO_MATCH)


def _match_frames(source: Array, target: Array, generator: np.random.Generator) -> Matching:
    if source.ndim != target.ndim:
        raise ValueError(f"Give two sets of points or two of frames, not shapes {source.shape} and {target.shape}.")
    source, target = SE3().validate(source, "source"), SE3().validate(target, "target")
    first, second = Cloud(source[:, :3, 3], "source", 3), Cloud(target[:, :3, 3], "target", 3)
    pairing = Features(first, second, (source[first.order, :3, :3], target[second.order, :3, :3])).search(generator)
    if not is_match(pairing):
        raise NoMatchError(_NO_MATCH)
    pairs = first.pairs_with(second, pairing.pairs)
    return Matching.of(register_frames(source[pairs[:, 0]], target[pairs[:, 1]]), pairs)
