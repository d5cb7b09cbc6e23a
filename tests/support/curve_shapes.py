"""Curves as functions of a parameter from 0 to 1, and random families round them."""

import numpy as np
from scipy.spatial import KDTree

DEVIATIONS = np.array([2.0, 1.5, 3.0])


def arc(t):
    return 40 * np.column_stack([np.cos(np.pi * t), np.sin(np.pi * t), 0 * t])


def ring(t):
    return arc(1.97 * t)


def line(t):
    return np.outer(t, [60, 80, 0])


def hairpin(t):
    along = t * (80 + 4 * np.pi) - 40
    angle = np.clip(along / 4, 0, np.pi)
    return np.column_stack([4 * np.cos(angle), 4 * np.sin(angle) - abs(along - 4 * angle), 0 * t])


def helix(t):
    return np.column_stack([15 * np.cos(15 * t), 15 * np.sin(15 * t), 60 * t])


def family(rng, shape=arc, count=80, deviations=DEVIATIONS, cut=0.0, noise=0.0):
    """Unevenly sampled copies under shifts of exactly this mean and covariance. Every third runs backwards."""
    draws = rng.normal(size=(count, 3))
    shifts = np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(count - 1) * deviations
    curves = []
    for k, shift in enumerate(shifts):
        t = np.linspace(0, 1, rng.integers(80, 200)) ** rng.uniform(0.7, 2)
        first, last = cut * rng.random(2)
        curve = shape(first + t * (1 - first - last)) + shift + noise * rng.normal(size=(len(t), 3))
        curves.append(curve[::-1] if k % 3 == 1 else curve)
    return curves


def nearest_on(shape, points):
    """The distances to the true curve, and its unit tangents there."""
    dense = shape(np.linspace(0, 1, 5001))
    distances, nearest = KDTree(dense).query(points)
    tangents = np.gradient(dense, axis=0)[nearest]
    return distances, tangents / np.linalg.norm(tangents, axis=1, keepdims=True)
