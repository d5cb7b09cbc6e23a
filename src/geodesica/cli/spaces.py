"""The spaces that `--manifold` names, one row each."""

import re
from functools import partial
from typing import NamedTuple

import numpy as np

from geodesica import manifolds
from geodesica._typing import Array
from geodesica.cli.metric_names import completed, manifold_name
from geodesica.io.spaces import Expected
from geodesica.manifolds import Manifold
from geodesica.metrics.names import FAMILIES


class Space(NamedTuple):
    kind: type[Manifold]
    noun: str
    picture: str | None = None
    """The function of `plot.spaces` that draws its samples, if there is one."""


SPACES = {
    "spd": Space(manifolds.SPD, "positive-definite matrices"),
    "hpd": Space(manifolds.HPD, "Hermitian positive-definite matrices", "coherence"),
    "fixed-rank-psd": Space(manifolds.FixedRankPSD, "matrices of one rank", "matrices"),
    "correlation": Space(manifolds.Correlation, "correlation matrices", "matrices"),
    "so": Space(manifolds.SO, "rotations", "frames"),
    "se": Space(manifolds.SE, "rigid transforms", "poses"),
    "grassmann": Space(manifolds.Grassmann, "subspaces", "frames"),
    "stiefel": Space(manifolds.Stiefel, "orthonormal frames", "frames"),
    "kendall-shapes": Space(manifolds.KendallShapes, "shapes", "shapes"),
    "euclidean-space": Space(manifolds.EuclideanSpace, "vectors"),
    "sphere": Space(manifolds.Sphere, "unit vectors"),
    "torus": Space(manifolds.Torus, "sets of angles", "angles"),
    "simplex": Space(manifolds.Simplex, "probability vectors", "shares"),
    "hyperboloid": Space(manifolds.Hyperboloid, "points of hyperbolic space", "disc"),
    "poincare-ball": Space(manifolds.PoincareBall, "points of hyperbolic space", "disc"),
}
_OF_KIND = {row.kind: row for row in SPACES.values()} | {
    kind: SPACES[name]._replace(picture=None) for kind, name in [(manifolds.SO3, "so"), (manifolds.SE3, "se")]
}
_WITH_SIZES = re.compile(r"(\D*?)[ (:]*(\d{1,9}(?: *, *\d{1,9})?)?\)?")
_FEW = 50  # samples that show a rank


def space_of(manifold: Manifold) -> Space:
    return _OF_KIND[type(manifold)]


def choose_space(name: str, project: bool) -> Expected:
    """From a name or its first letters, perhaps with the sizes as a report prints them: `Grassmann(5, 2)`."""
    parts = _WITH_SIZES.fullmatch(name.strip().replace("é", "e"))
    if not parts or (chosen := completed(parts[1], SPACES)) is None:
        raise ValueError(f"There is no manifold {name!r}. Choose from: {', '.join(SPACES)}.")
    space, sizes = SPACES[chosen], [int(size) for size in re.findall(r"\d+", parts[2] or "")]
    sized = partial(_sized, name, space.kind, sizes)
    project = chosen == "kendall-shapes" or (project and chosen != "torus")  # wrapping would hide angles in degrees
    return Expected(space.kind, FAMILIES[space.kind].point_shape, sized, project)


def _sized(name: str, kind: type[Manifold], sizes: list[int], samples: Array) -> Manifold:
    family, shape = FAMILIES[kind], samples.shape[1:]
    misfit = f"The samples have shape {shape}, but points of {name} have ({family.point_shape})."
    try:
        manifold = family.sized(*shape)
    except ValueError as error:
        raise ValueError(f"{misfit} {error}") from None
    if manifold.point_shape != shape:
        raise ValueError(f"{misfit} Check that samples lie along the first axis.")
    if kind is manifolds.FixedRankPSD:
        manifold = manifolds.FixedRankPSD(shape[0], sizes[-1]) if sizes else _of_usual_rank(samples)
        sizes = [shape[0], *sizes][-2:] if sizes else []
    if sizes and sizes != [int(size) for size in re.findall(r"\d+", manifold_name(manifold))]:
        raise ValueError(
            f"Samples of shape {shape} would lie on {manifold_name(manifold)}, not {name}. Leave out the sizes."
        )
    return manifold


def _of_usual_rank(samples: Array) -> Manifold:
    """Of the ranks at which a few spectra drop most, the one that most of the samples have."""
    some = np.nan_to_num(samples[:: len(samples) // _FEW + 1], posinf=0, neginf=0)
    values = abs(np.linalg.eigvalsh(some.astype(float))[:, ::-1])
    logs = np.log(np.maximum(values, 1e-16 * values[:, :1]) + 1e-300)
    drops = -np.diff(logs, append=logs[:, -1:])
    ranks = sorted({*(drops.argmax(axis=1) + 1).tolist(), samples.shape[-1]})
    return max(
        (manifolds.FixedRankPSD(samples.shape[-1], rank) for rank in ranks), key=lambda one: one.belongs(some).sum()
    )
