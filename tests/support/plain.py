"""Geometries as a user would write them, with the required members only. They are also independent references."""

import numpy as np
from scipy.spatial.transform import Rotation

from geodesica.manifolds import LieGroup, Manifold
from geodesica.metrics import RiemannianMetric


def spectral(function, matrices):
    values, vectors = np.linalg.eigh(matrices)
    result = (vectors * function(values)[..., None, :]) @ vectors.mT
    return (result + result.mT) / 2


class PlainSphere(Manifold):
    dim, point_shape = 2, (3,)

    def projection(self, array):
        return array / np.linalg.norm(array, axis=-1, keepdims=True)

    def tangent_basis(self, base_point):
        normal_space = np.linalg.svd(base_point[..., None, :])[2][..., 1:, :]
        return np.array([[2.0, 1.0], [0.0, 0.5]]) @ normal_space


class ProjectedSphere(Manifold):
    """Of any dimension, and without a basis."""

    def __init__(self, dim):
        self.dim, self.point_shape = dim, (dim + 1,)

    def projection(self, array):
        return array / np.linalg.norm(array, axis=-1, keepdims=True)

    def to_tangent(self, array, base_point):
        return array - np.sum(array * base_point, axis=-1, keepdims=True) * base_point


class PlainRound(RiemannianMetric):
    def inner_product(self, u, v, base_point):
        return np.sum(u * v, axis=-1)

    def exp(self, tangent_vec, base_point):
        angle = np.linalg.norm(tangent_vec, axis=-1, keepdims=True)
        return np.cos(angle) * base_point + np.sinc(angle / np.pi) * tangent_vec

    def log(self, point, base_point):
        cosine = np.sum(point * base_point, axis=-1, keepdims=True)
        across = point - cosine * base_point
        sine = np.linalg.norm(across, axis=-1, keepdims=True)
        return across * np.arctan2(sine, cosine) / np.maximum(sine, 1e-300)


class PlainAffine(RiemannianMetric):
    def inner_product(self, u, v, base_point):
        inverse = np.linalg.inv(base_point)
        return np.einsum("...ij,...ji", inverse @ u, inverse @ v)

    def _whitened(self, function, matrices, base_point):
        root, inverse_root = spectral(np.sqrt, base_point), spectral(lambda x: x**-0.5, base_point)
        return root @ spectral(function, inverse_root @ matrices @ inverse_root) @ root

    def exp(self, tangent_vec, base_point):
        return self._whitened(np.exp, tangent_vec, base_point)

    def log(self, point, base_point):
        return self._whitened(np.log, point, base_point)


class PlainRotations(LieGroup):
    dim, point_shape, identity = 3, (3, 3), np.eye(3)

    def projection(self, array):
        handedness = np.vecdot(np.cross(array[..., 0], array[..., 1]), array[..., 2])
        if np.all(handedness > 0) and np.all(abs(array @ array.mT.copy() - np.eye(3)) < 1e-14):
            return array.copy()  # rotations already, which spares most of the time of the tests on them
        left, _, right = np.linalg.svd(array)
        left[..., 2] *= np.linalg.det(left @ right)[..., None]
        return left @ right

    def compose(self, a, b):
        return a @ b

    def inverse(self, point):
        return point.mT

    def hat(self, twist):
        return np.cross(np.eye(3), twist[..., None, :])

    def vee(self, tangent_vec):
        return tangent_vec[..., [2, 0, 1], [1, 2, 0]]

    def group_exp(self, twist):
        return Rotation.from_rotvec(twist.reshape(-1, 3)).as_matrix().reshape(*twist.shape, 3)

    def group_log(self, point):
        return Rotation.from_matrix(point.reshape(-1, 3, 3)).as_rotvec().reshape(point.shape[:-1])


class PlainAngle(RiemannianMetric):
    def inner_product(self, u, v, base_point):
        return np.sum(u * v, axis=(-2, -1)) / 2

    def exp(self, tangent_vec, base_point):
        return base_point @ self.manifold.group_exp(self.manifold.vee(base_point.mT @ tangent_vec))

    def log(self, point, base_point):
        return base_point @ self.manifold.hat(self.manifold.group_log(base_point.mT @ point))


class HalfLine(Manifold):
    def __init__(self):
        self.dim, self.point_shape = 1, (1,)

    def projection(self, array):
        return np.abs(array)

    def tangent_basis(self, base_point):
        return np.ones((*base_point.shape, 1))


def scattered_spd(rng, count, n, spread):
    """exp(W), where the off-diagonal entries of W have the standard deviation `spread`."""
    noise = rng.normal(scale=spread, size=(count, n, n))
    return spectral(np.exp, (noise + noise.mT) / np.sqrt(2))


def conditioned_spd(rng, n, kappa):
    axes = np.linalg.qr(rng.normal(size=(n, n))).Q
    exponents = np.concatenate([[0, 1], rng.random(n - 2)])
    matrix = (axes * kappa**-exponents) @ axes.T
    return (matrix + matrix.T) / 2
