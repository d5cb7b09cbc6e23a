"""Simulated pose graphs."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from geodesica.manifolds import SE3

G = SE3()
SIGMAS = np.repeat([0.01, 0.3], 3)


class Simulation(NamedTuple):
    pairs: np.ndarray
    transforms: np.ndarray
    poses: np.ndarray
    good: np.ndarray


def complete(n):
    return np.array(list(combinations(range(n), 2)))


def ring(n, reach):
    return np.array([(i, (i + step) % n) for step in range(1, reach + 1) for i in range(n)])


def scattered(n, degree, rng):
    """Random rings through all nodes: few loops are short."""
    return np.vstack([rng.permutation(n)[ring(n, 1)] for _ in range(degree // 2)])


def grid(rows, columns):
    nodes = np.arange(rows * columns).reshape(rows, columns)
    return np.column_stack([np.append(nodes[:, :-1], nodes[:-1]), np.append(nodes[:, 1:], nodes[1:])])


def relative(poses, pairs):
    return G.inverse(poses[pairs[:, 0]]) @ poses[pairs[:, 1]]


def simulate(pairs, rng, failed=0.0, failure=None, root=None, spread=20.0):
    """Noise is `root` times a normal vector. A failure is any transform, or else `failure` times the noise."""
    poses = G.random_point(pairs.max() + 1, rng)
    poses[:, :3, 3] *= spread
    poses = G.inverse(poses[0]) @ poses
    root = np.diag(SIGMAS) if root is None else root
    good = rng.permutation(len(pairs)) >= round(failed * len(pairs))
    noise = (root @ rng.normal(size=(len(pairs), 6, 1)))[..., 0]
    if failure is not None:
        noise[~good] *= failure
    transforms = relative(poses, pairs) @ G.group_exp(noise)
    if failure is None and not good.all():
        transforms[~good] = G.random_point(len(pairs), rng)[~good]
        transforms[~good, :3, 3] *= spread
    return Simulation(pairs, transforms, poses, good)
