"""Synthetic fields for the tests of interpolation, filtering and extrapolation."""

import numpy as np
from plain import PlainAffine, PlainRound, PlainSphere, spectral
from scipy.spatial.transform import Rotation

from geodesica.manifolds import SO3, SPD, EuclideanSpace, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, BuresWasserstein, Euclidean, LogEuclidean, Round

TENSORS = AffineInvariant(SPD(3))
D0 = np.diag([1.7, 0.3, 0.3]) * 1e-3
MIXING = np.array([[30.0, 4, -7], [0.2, 1, 0.5], [-0.1, 0.03, 0.2]])
METRICS = [
    TENSORS,
    AffineInvariant(SPD(2), scale=0.5),
    LogEuclidean(SPD(3)),
    Euclidean(SPD(3)),
    BuresWasserstein(SPD(3)),
    Euclidean(EuclideanSpace(3)),
    BiInvariant(SO3()),
    Round(Sphere(2)),
    PlainAffine(SPD(3)),
    PlainRound(PlainSphere()),
]


def affine(steps, shear=0.0, turn=(0.3, -0.2, 0.5)):
    matrix = np.eye(4)
    slanted = np.array([[1, shear, -shear / 2], [0, 1, shear], [0, 0, 1]]) * steps
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(turn).as_matrix() @ slanted, [5, -8, 2]
    return matrix


def scattered(metric, shape, rng):
    """Points near a random one."""
    centre = metric.manifold.random_point(1, 3)[0]
    others = metric.manifold.random_point(int(np.prod(shape)), rng)
    return metric.geodesic(centre, others, 0.3).reshape(*shape, *centre.shape)


def with_noise(tensors, level, rng):
    """Each off-diagonal entry of the whitened logarithm has this standard deviation."""
    noise, root = rng.normal(scale=level, size=tensors.shape), spectral(np.sqrt, tensors)
    return root @ spectral(np.exp, (noise + noise.mT) / np.sqrt(2)) @ root


def fibres(angles):
    turns = Rotation.from_rotvec(np.reshape(angles, (-1, 1)) * [0, 0, 1]).as_matrix()
    return (turns @ D0 @ turns.mT).reshape(*np.shape(angles), 3, 3)


def crossing(shape):
    """Two halves of slowly turning fibres, at right angles to each other."""
    x, y, _ = np.indices(shape)
    return fibres(0.6 * y / shape[1] + np.pi / 2 * (2 * x >= shape[0]))
