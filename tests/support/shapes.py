"""Surfaces of about unit radius that can be sampled again and again. Each function returns `count` fresh points."""

import numpy as np

from geodesica.manifolds import SE3


def _waves(points, seed, frequency):
    generator = np.random.default_rng(seed)
    phases = points @ generator.normal(scale=frequency, size=(points.shape[1], 6)) + generator.uniform(0, 7, 6)
    return np.sin(phases).sum(axis=1) / np.sqrt(3)


def sphere(rng, count):
    points = rng.normal(size=(count, 3))
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def bumpy_ellipsoid(rng, count, seed=0):
    directions = sphere(rng, count)
    return directions * (1 + 0.1 * _waves(directions, seed, 2.5))[:, None] * [1.3, 1.0, 0.7]


def height_field(rng, count, seed=0):
    plane = rng.uniform(-1, 1, (count, 2))
    return np.column_stack([plane, 0.15 * _waves(plane, seed, 3.0)])


def gentle_hills(rng, count):
    x, y = rng.uniform(-1, 1, (2, count))
    return np.column_stack([x, y, 0.2 * np.sin(2 * x) + 0.15 * np.cos(3 * y) + 0.1 * x * y])


def box(rng, count):
    points = sphere(rng, count)
    return points / abs(points).max(axis=1, keepdims=True) * [1.0, 0.7, 0.5]


def plane(rng, count):
    return rng.uniform(-1, 1, (count, 3)) * [1, 1, 0]


def cylinder(rng, count):
    angles = rng.uniform(0, 2 * np.pi, count)
    return np.column_stack([0.6 * np.cos(angles), 0.6 * np.sin(angles), rng.uniform(-1, 1, count)])


def small_motion(rng, angle=0.1, shift=0.05):
    axis, direction = sphere(rng, 2)
    return SE3().group_exp(np.concatenate([angle * axis, shift * direction]))


def scans(rng, source, target, noise, truth):
    """Add noise to both, and move the source so that `truth` brings it back."""
    source, target = (points + rng.normal(scale=noise, size=points.shape) for points in (source, target))
    return SE3().act(SE3().inverse(truth), source), target


def features(rng, count, shared, noise, truth):
    """Two shuffled sets in a cube, with this share of their points in common."""
    common = rng.uniform(-1, 1, (round(count * shared), 3))
    sets = [rng.permutation(np.vstack([common, rng.uniform(-1, 1, (count - len(common), 3))])) for _ in "ab"]
    return scans(rng, *sets, noise, truth)
