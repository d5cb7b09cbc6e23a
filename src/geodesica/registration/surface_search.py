"""Poses at which two surfaces may fit, by geometric hashing of pairs of oriented points."""

import numpy as np

from geodesica._kernels.registration import votes
from geodesica._kernels.registration.kdtree import build_tree, nearest
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.cloud import spread_indices
from geodesica.registration.motions import moved
from geodesica.registration.surface import Surface

_MODEL, _LARGEST_SCENE, _MOST_ANCHORS = 700, 6000, 1000


def _oriented_points(surface: Surface, step: float, most: int) -> tuple[Array, Array]:
    """About one point of the surface in each cell of a grid, and the normals there at that scale."""
    if surface.patch_radius < 0.4 * step:
        surface = Surface(surface.cloud, step / 3)
    sample = surface.sample(surface.thinned(step), most)
    return sample.points, surface.skin.normals[sample.cells]


def _hash_table(points: Array, normals: Array, step: float) -> tuple[Array, Array, Array]:
    keys, bearings = np.empty((len(points),) * 2, np.int64), np.empty((len(points),) * 2)
    votes.hash_pairs(points.ravel(), normals.ravel(), step, keys, bearings)
    order = np.argsort(keys.astype(np.uint16), axis=None, kind="stable")  # a radix sort, which puts -1 last
    starts = np.append(0, np.bincount(keys[keys >= 0], minlength=votes.KEYS).cumsum())
    return starts, order // len(points), bearings.ravel()[order]


def surface_poses(source: Surface, target: Surface, effort: int) -> tuple[Array, float]:
    """Poses (K, 4, 4), the likeliest first, and how far off they may be. More `effort` lets more points vote."""
    small, large = sorted((source, target), key=lambda surface: surface.outline_step)
    step = 0.7 * small.outline_step
    model, model_normals = _oriented_points(small, step, _MODEL)
    scene, normals = _oriented_points(large, step, _LARGEST_SCENE)
    anchors = spread_indices(len(scene), min(24 * effort * max(len(scene) // len(model), 1), _MOST_ANCHORS))
    poses = np.empty((2 * len(anchors), 4, 4))
    hashed = model.ravel(), model_normals.ravel(), _hash_table(model, model_normals, step)
    run_kernel(votes.pair_votes, len(poses), 32, *hashed, scene.ravel(), normals.ravel(), anchors, step, poses.ravel())

    tree, chosen = build_tree(scene), spread_indices(len(model), 100)
    distances, partners = nearest(tree, moved(poses, model[chosen]), 1.5 * step)
    parallel = np.vecdot(model_normals[chosen] @ poses[:, :3, :3].mT, normals[tree.order[partners]]) ** 2
    poses = poses[np.argsort(-(parallel**4 * (1 - (distances / (1.5 * step)) ** 2)).sum(axis=1))]
    return SE3().inverse(poses) if small is target else poses, step
