"""Poses at which two surfaces may fit, by geometric hashing of pairs of oriented points."""

import math

import numpy as np

from geodesica._kernels.registration import patches, votes
from geodesica._kernels.registration.kdtree import build_tree, nearest
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._typing import Array
from geodesica.manifolds import SE3
from geodesica.registration.cloud import Cloud, spread_indices
from geodesica.registration.contact import approach, touch
from geodesica.registration.motions import moved

_MODEL, _LARGEST_SCENE, _TRIED = 400, 6000, 8


def _oriented_points(cloud: Cloud, step: float, most: int) -> tuple[Array, Array]:
    """About one point of the surface in each cell of a grid, and the normals there at that scale."""
    points = cloud.sample(int(min(8 * _area(cloud) / step**2, 8 * most)) + 20)
    cells = np.floor(points / step) @ [1.0, 2.0**17, 2.0**34]
    seeds = points[np.unique(cells, return_index=True)[1]]
    fits = patches.fit_patches(build_tree(points), seeds, min(24, len(points)))
    fits = fits[fits[:, patches.RADIUS] <= 2 * np.median(fits[:, patches.RADIUS])]  # not at stray points
    fits = fits[spread_indices(len(fits), most)]
    return fits[:, :3].copy(), fits[:, patches.NORMAL : patches.NORMAL + 3].copy()


def _area(cloud: Cloud) -> float:
    return len(cloud) * math.pi * cloud.patch_radius**2 / cloud.patch_size


def _hash_table(points: Array, normals: Array, step: float) -> tuple[Array, Array, Array]:
    keys, bearings = np.empty((len(points),) * 2, np.int64), np.empty((len(points),) * 2)
    votes.hash_pairs(points.ravel(), normals.ravel(), step, keys, bearings)
    order = np.argsort(keys.astype(np.uint16), axis=None, kind="stable")  # a radix sort, which puts -1 last
    starts = np.append(0, np.bincount(keys[keys >= 0], minlength=votes.KEYS).cumsum())
    return starts, order // len(points), bearings.ravel()[order]


def surface_poses(source: Cloud, target: Cloud, effort: int) -> list[Array]:
    """The likeliest poses, best first. More `effort` lets more points vote."""
    small, large = sorted((source, target), key=_area)
    step = math.sqrt(1.4 * _area(small) / _MODEL)
    model, model_normals = _oriented_points(small, step, 2 * _MODEL)
    scene, normals = _oriented_points(large, step, _LARGEST_SCENE)
    anchors = spread_indices(len(scene), 24 * effort * max(len(scene) // len(model), 1))
    poses = np.empty((2 * len(anchors), 4, 4))
    hashed = model.ravel(), model_normals.ravel(), _hash_table(model, model_normals, step)
    run_kernel(votes.pair_votes, len(poses), 32, *hashed, scene.ravel(), normals.ravel(), anchors, step, poses.ravel())

    tree, chosen = build_tree(scene), spread_indices(len(model), 100)
    distances, partners = nearest(tree, moved(poses, model[chosen]), 1.5 * step)
    parallel = np.vecdot(model_normals[chosen] @ poses[:, :3, :3].mT, normals[tree.order[partners]]) ** 2
    poses = poses[np.argsort(-(parallel**4 * (1 - (distances / (1.5 * step)) ** 2)).sum(axis=1))]
    if small is target:
        poses = SE3().inverse(poses)

    points, reach = source.sample(200 * min(max(round(_area(source) / _area(small)), 1), 16)), 1.5 * step
    scored: list[tuple[float, Array]] = []
    tolerance = 2.5 * math.hypot(source.roughness, target.roughness, step / 30)
    while len(poses) and len(scored) < _TRIED * effort:
        pose = approach(points, target, poses[0], reach, steps=15)
        contact = touch(points, target, pose, 3 * reach)
        heights = contact.rows[patches.HEIGHT][contact.over]
        # A point that hovers over the other surface speaks against the pose.
        scored.append(((np.exp(-((heights / tolerance) ** 2)) - 0.4).sum(), pose))
        places = moved(poses, points[::16])
        poses = poses[np.linalg.norm(places - places[0], axis=-1).mean(axis=1) > step]
    return [pose for _, pose in sorted(scored, key=lambda entry: -entry[0])]
