"""Spaces of constant curvature in coordinates, with their distances in closed form."""

import numpy as np

from geodesica.manifolds import OpenSubset
from geodesica.metrics import CoordinateMetric


def above_the_floor(x):
    return x[..., -1] > 0


class HalfSpace(CoordinateMetric):
    def __init__(self, d=3, radius=1.0):
        super().__init__(OpenSubset(d, above_the_floor))
        self.radius = radius

    def metric_matrix(self, base_point):
        assert above_the_floor(base_point).all()
        return np.eye(self.manifold.dim) * (self.radius / base_point[..., -1, None, None]) ** 2

    def exact(self, a, b):
        return 2 * self.radius * np.arcsinh(np.linalg.norm(a - b, axis=-1) / (2 * np.sqrt(a[..., -1] * b[..., -1])))


def in_the_ball(x):
    return np.sum(x**2, axis=-1) < 1


class Conformal(CoordinateMetric):
    """The Poincaré ball for the sign −1, and the stereographic sphere for +1."""

    def __init__(self, sign, d=3):
        super().__init__(OpenSubset(d, in_the_ball if sign < 0 else None))
        self.sign = sign

    def factor(self, x):
        return 1 + self.sign * np.sum(x**2, axis=-1)

    def metric_matrix(self, base_point):
        return 4 * np.eye(self.manifold.dim) / self.factor(base_point)[..., None, None] ** 2

    def exact(self, a, b):
        half_chord = np.linalg.norm(a - b, axis=-1) / np.sqrt(self.factor(a) * self.factor(b))
        return 2 * (np.arcsinh if self.sign < 0 else np.arcsin)(half_chord)


class Klein(Conformal):
    """Hyperbolic space again, with a full matrix and straight geodesics."""

    def __init__(self):
        super().__init__(-1)

    def metric_matrix(self, base_point):
        factor = self.factor(base_point)[..., None, None]
        return np.eye(3) / factor + base_point[..., None] * base_point[..., None, :] / factor**2

    def exact(self, a, b):
        return super().exact(*(x / (1 + np.sqrt(self.factor(x)))[..., None] for x in (a, b)))


class Paraboloid(CoordinateMetric):
    """z = (x² + y²)/2, whose curvature 1/(1 + r²)² varies."""

    def metric_matrix(self, base_point):
        return np.eye(2) + base_point[..., None] * base_point[..., None, :]
