"""One rigid transform for each subject, that brings all its curves onto those of the others."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from geodesica import _progress
from geodesica._kernels.registration.rigid_fit import fit_rigid
from geodesica._typing import Array
from geodesica.curves.matching import match_family
from geodesica.curves.polylines import Polylines
from geodesica.registration.motions import moved

Subject = Mapping[Any, ArrayLike] | Sequence[ArrayLike]

_SAMPLES = 17
_MOST_ROUNDS = 10
_TOLERANCE = 0.03  # of the RMS distance that remains
_TIE_BREAK = 1e-10
_CLEARLY_BETTER = 0.25


class Alignment(NamedTuple):
    """The result of `align_subjects`."""

    subjects: list[Any]
    """The moved curves: for each subject a dict or a list, as it was given."""
    transforms: Array
    """(n_subjects, 4, 4), from each subject's world to the common one."""


def align_subjects(subjects: Iterable[Subject]) -> Alignment:
    """Generalised Procrustes analysis of curves: move each subject rigidly onto the mean curves, from any pose.

    Curves count in proportion to their length. The group as a whole stays where it was.

    Args:
        subjects: For each subject, a dict from names to curves (n, 3), some of which may be missing, or a list of
            curves in a common order.

    Returns:
        The moved curves, and the transform from each subject's coordinates to the common ones.

    Examples:
        >>> import numpy as np
        >>> from geodesica.curves import align_subjects
        >>> t = np.linspace(0, 1, 20)
        >>> curve = np.column_stack([t, t**2, t**3])
        >>> align_subjects([{"arc": curve}, {"arc": curve + [2, 4, 6]}]).transforms[:, :3, 3].round(2)
        array([[ 1.,  2.,  3.],
               [-1., -2., -3.]])

    References:
        Gower (1975). Generalized Procrustes analysis. Psychometrika 40(1).
    """
    given = list(subjects)
    named: list[dict[Any, ArrayLike]]
    named = [dict(subject) if isinstance(subject, Mapping) else dict(enumerate(subject)) for subject in given]
    if not named or not all(named):
        raise ValueError("subjects must hold at least one subject, and each subject at least one curve.")
    owners: dict[Hashable, list[int]] = {}
    for number, subject in enumerate(named):
        for name in subject:
            owners.setdefault(name, []).append(number)
    families = [Polylines.check([named[k][name] for k in ks], f"the family {name!r}") for name, ks in owners.items()]
    transforms = align_families(families, [np.array(numbers) for numbers in owners.values()], len(named))
    placed = [
        {name: moved(transform, np.asarray(curve, float)) for name, curve in subject.items()}
        for subject, transform in zip(named, transforms, strict=True)
    ]
    kept = [new if isinstance(old, Mapping) else list(new.values()) for old, new in zip(given, placed, strict=True)]
    return Alignment(kept, transforms)


def align_families(families: list[Polylines], owners: list[Array], n_subjects: int) -> Array:
    """Generalised Procrustes analysis, with the curves matched anew in each round. `owners` numbers their subjects."""
    points, weights = (
        np.zeros((n_subjects, len(families), _SAMPLES, 3)),
        np.zeros((n_subjects, len(families), _SAMPLES)),
    )
    for k, (lines, rows) in enumerate(zip(families, owners, strict=True)):
        points[rows, k], weights[rows, k] = lines.evenly(_SAMPLES), lines.lengths.mean()
    transforms, present = _first_poses(points, weights), weights > 0
    for done in range(_MOST_ROUNDS):
        for k, (lines, rows) in enumerate(zip(families, owners, strict=True)):
            matching = match_family(lines.moved(transforms[rows]))
            points[rows, k] = matching.lines.at(matching.places[:, :: matching.places.shape[1] // (_SAMPLES - 1)])
            _progress.report("Aligning", 1 - (1 - (k + 1) / len(families) / 2) / 2**done)
        means = np.average(points, axis=0, weights=np.broadcast_to(weights[..., None], points.shape))
        steps = _fit(points, means, weights)
        placed = moved(steps[:, None], points)
        transforms = steps @ transforms
        rest = np.square(placed - means)[present].mean()
        if np.square(placed - points)[present].mean() <= _TOLERANCE**2 * rest + (1e-7 * weights.max()) ** 2:
            break
    _progress.report("Aligning", 1)
    originals = moved(np.linalg.inv(transforms)[:, None], placed)
    return _fit(*(part.reshape(1, -1, *part.shape[2:]) for part in (placed, originals, weights)))[0] @ transforms


def _first_poses(points: Array, weights: Array) -> Array:
    """Fit subjects to an atlas, which begins as the most complete of them and gains curves from those fitted."""
    first = np.argmax(weights.sum(axis=(1, 2)))
    atlas, known = points[first].copy(), weights[first, :, 0] > 0
    transforms, waiting = np.tile(np.eye(4), (len(points), 1, 1)), np.ones(len(points), bool)
    while waiting.any():
        ready = np.flatnonzero(waiting & weights[:, known, 0].any(axis=1))
        if not len(ready):
            raise ValueError(
                f"Subject {np.argmax(waiting)} has no curve in common with subject {first} or those aligned to it. "
                "Give the same curve the same name in every subject."
            )
        transforms[ready] = _fit_either_way(points[ready][:, known], atlas[known], weights[ready][:, known])
        waiting[ready] = False
        for k in np.flatnonzero(~known & weights[ready, :, 0].any(axis=0)):
            owner = ready[np.argmax(weights[ready, k, 0])]
            atlas[k], known[k] = moved(transforms[owner], points[owner, k]), True
    return transforms


def _fit_either_way(points: Array, atlas: Array, weights: Array) -> Array:
    """The best of several starts, since it is not known which way each curve runs.

    A nearly symmetric curve fits about as well after a half turn, so the start that does not turn is preferred.
    """
    longest = weights * (np.arange(len(atlas)) == weights[..., 0].argmax(axis=1)[:, None])[..., None]
    backward = points[:, :, ::-1]
    starts = [
        np.tile(np.eye(4), (len(points), 1, 1)),
        _fit((points + backward) / 2, (atlas + atlas[:, ::-1]) / 2, weights),
        _fit(points, atlas, longest),
        _fit(backward, atlas, longest),
    ]
    costs = np.empty((len(starts), len(points)))
    for k in range(len(starts)):
        for _ in range(2):
            turned = points @ starts[k][:, None, :3, :3].mT
            against = np.einsum("nfki,fki->nf", turned, atlas - atlas[:, ::-1]) < 0
            oriented = np.where(against[..., None, None], backward, points)
            starts[k] = _fit(oriented, atlas, weights)
        costs[k] = np.einsum("nfki,nfk->n", np.square(moved(starts[k][:, None], oriented) - atlas), weights)
    costs += 1e-12 * weights.max() ** 3  # rounding must not choose between exact fits
    costs[0] *= _CLEARLY_BETTER
    return np.array(starts)[costs.argmin(axis=0), np.arange(len(points))]


def _fit(source: Array, target: Array, weights: Array) -> Array:
    """`fit_rigid` over curves (N, F, K, 3). Where a turn is free, as about a straight line, none is made."""
    shares = weights.reshape(len(source), -1)
    shares = shares / shares.sum(axis=1, keepdims=True)
    axes, sets = weights.max() * np.vstack([np.eye(3), -np.eye(3)]), []
    for points in (source, np.broadcast_to(target, source.shape)):
        rows = points.reshape(len(source), -1, 3)
        sets.append(np.concatenate([rows, shares[:, None] @ rows + axes], axis=1))
    transforms = fit_rigid(sets[0], sets[1], np.pad(shares, [(0, 0), (0, 6)], constant_values=_TIE_BREAK))
    return np.where(np.isnan(transforms).any(axis=(1, 2), keepdims=True), np.eye(4), transforms)
