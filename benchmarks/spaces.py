"""Spheres, products, quotients and oriented points, beside geomstats."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from geomstats.geometry.euclidean import Euclidean as GeomstatsEuclidean
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.product_manifold import ProductManifold
from geomstats.learning.frechet_mean import FrechetMean as GeomstatsMean
from timing import race, table

from geodesica.manifolds import SO3, EuclideanSpace, Sphere, axis_symmetries, crystal_symmetries
from geodesica.metrics import (
    BiInvariant,
    Euclidean,
    OrientedPointMetric,
    ProductMetric,
    QuotientMetric,
    RiemannianMetric,
    Round,
)


def _cells(metric: RiemannianMetric, space: object, count: int) -> Iterator[str]:
    """For exp, log, dist and mean: our time, and how many times longer geomstats takes."""
    base, dim = metric.manifold.random_point(1, 0)[0], metric.manifold.dim
    points = metric.chart(base).from_coords(np.random.default_rng(0).normal(0, 0.5 / dim**0.5, (count, dim)))
    vectors = metric.log(points, base)
    for name, first in [("exp", vectors), ("log", points), ("dist", points), ("mean", points)]:
        arguments = (first,) if name == "mean" else (first, base)
        if space is None:
            theirs = None
        elif name == "mean":  # with its defaults, which stop at a step of about 1e-2 where we go on to 1e-10
            theirs = partial(GeomstatsMean(space).fit, points)
        else:
            theirs = partial(getattr(space.metric, name), *arguments)
        time, ratio = race(partial(getattr(metric, name), *arguments), theirs)
        yield f"{time} ({ratio})" if ratio else time


def table_of_spaces() -> str:
    sphere = Round(Sphere(2))
    pairs = ProductManifold([GeomstatsEuclidean(3), Hypersphere(2)], point_ndim=1)
    cases = [
        ("Sphere(2)", sphere, Hypersphere(2), 100),
        ("Sphere(2)", sphere, Hypersphere(2), 100_000),
        ("Sphere(100)", Round(Sphere(100)), Hypersphere(100), 10_000),
        ("R³ × Sphere(2)", ProductMetric(Euclidean(EuclideanSpace(3)), sphere), pairs, 100),
        ("R³ × Sphere(2)", ProductMetric(Euclidean(EuclideanSpace(3)), sphere), pairs, 100_000),
        ("oriented points", OrientedPointMetric(), pairs, 100_000),
        ("axes", QuotientMetric(sphere, axis_symmetries()), None, 100_000),
        ("cubic crystals", QuotientMetric(BiInvariant(SO3()), crystal_symmetries("cubic")), None, 10_000),
    ]
    rows = ([f"{name}, {count:,} points", *_cells(metric, space, count)] for name, metric, space, count in cases)
    return table(["time (how many times longer geomstats takes)", "exp", "log", "dist", "mean"], rows)
