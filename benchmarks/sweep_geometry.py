"""Manifolds and metrics on three sizes of input, beside the fastest of pyRiemann, geomstats and SciPy."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from geomstats.geometry.euclidean import Euclidean as GeomstatsEuclidean
from geomstats.geometry.hypersphere import Hypersphere
from geomstats.geometry.product_manifold import ProductManifold
from geomstats.geometry.spd_matrices import (
    SPDAffineMetric,
    SPDBuresWassersteinMetric,
    SPDEuclideanMetric,
    SPDLogEuclideanMetric,
    SPDMatrices,
)
from geomstats.geometry.special_euclidean import SpecialEuclidean
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from matrices import covariances
from pyriemann.geometry import distance, geodesic, tangentspace
from scipy.spatial.distance import cdist
from scipy.spatial.transform import RigidTransform, Rotation, Slerp
from timing import Call, Case, sweep

from geodesica import manifolds, metrics
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, OrientedPoints, Sphere

Contenders = tuple[Call, dict[str, Call]]

ON_MATRICES = {
    "affine-invariant": (metrics.AffineInvariant, SPDAffineMetric, "riemann"),
    "log-Euclidean": (metrics.LogEuclidean, SPDLogEuclideanMetric, "logeuclid"),
    "Bures–Wasserstein": (metrics.BuresWasserstein, SPDBuresWassersteinMetric, "wasserstein"),
    "log-Cholesky": (metrics.LogCholesky, None, "logchol"),
    "Euclidean": (metrics.Euclidean, SPDEuclideanMetric, "euclid"),
}


def _calls(metric: metrics.RiemannianMetric, method: str, count: int, space: Any, pyriemann: str = "") -> Contenders:
    """For `pairwise_dist`, `count` is the number of distances. Otherwise that many items share their base point."""
    size = math.isqrt(count) if method == "pairwise_dist" else count
    if pyriemann:
        points = covariances(2 * size + 2, metric.manifold.point_shape[0])
    else:
        chart = metric.chart(metric.manifold.random_point(1, 0)[0])
        points = chart.from_coords(np.random.default_rng(0).normal(0, 0.5 / chart.dim**0.5, (2 * size + 2, chart.dim)))
    base, end, stack = points[0], points[1], points[2 : size + 2]
    a, b = (stack, points[size + 2 :]) if count > 1 else points[2:]
    u, v = metric.log(a, base), metric.log(b, base)
    ours, geomstats, theirs = {
        "inner_product": ((u, v, base), None, lambda: tangentspace.innerproduct(u, v, base, pyriemann)),
        "exp": ((u, base), None, lambda: tangentspace.exp_map(u, base, metric=pyriemann, Cm12=True)),
        "log": ((a, base), None, lambda: tangentspace.log_map(a, base, metric=pyriemann, C12=True)),
        "dist": ((a, base), None, lambda: distance.distance(a, base, pyriemann)),
        "curvature": ((u, v, v, base), None, None),
        "geodesic": (
            (a, b, 0.3),
            lambda: space.metric.geodesic(a, b)(0.3),
            lambda: geodesic.geodesic(a, b, 0.3, pyriemann),
        ),
        "parallel_transport": (
            (u, base, end),
            lambda: space.metric.parallel_transport(u, base, end_point=end),
            lambda: tangentspace.transport(u, base, end, pyriemann),
        ),
        "pairwise_dist": ((stack,), None, lambda: distance.pairwise_distance(stack, metric=pyriemann)),
    }[method]
    peers: dict[str, Call] = {}
    if pyriemann and not (pyriemann == "wasserstein" and method in ("inner_product", "parallel_transport")):
        peers["pyRiemann"] = theirs
    if method != "pairwise_dist" and space is not None:
        peers["geomstats"] = geomstats or partial(getattr(space.metric, method), *ours)
    if method == "pairwise_dist" and isinstance(metric.manifold, Sphere):
        peers["SciPy"] = lambda: np.arccos(np.clip(1 - cdist(stack, stack, "cosine"), -1, 1))
    if method == "pairwise_dist" and isinstance(metric.manifold, EuclideanSpace):
        peers["SciPy"] = partial(cdist, stack, stack)
    return partial(getattr(metric, method), *ours), peers


def _on_matrices(name: str, method: str, n: int, usual: int) -> Case:
    kind, their_kind, pyriemann = ON_MATRICES[name]
    space = their_kind and SPDMatrices(n, equip=False).equip_with_metric(their_kind)
    prepare = partial(_calls, kind(SPD(n)), method, space=space, pyriemann=pyriemann)
    return Case(f"{name} `{method}`, {n}×{n}", usual, prepare, 4 if method == "pairwise_dist" else 1)


def _on_space(name: str, metric: metrics.RiemannianMetric, space: Any, method: str, usual: int) -> Case:
    prepare = partial(_calls, metric, method, space=space)
    return Case(f"{name} `{method}`", usual, prepare, 4 if method == "pairwise_dist" else 1)


def _of_manifold(manifold: manifolds.Manifold, space: Any, method: str, usual: int) -> Case:
    def prepare(count: int) -> Contenders:
        points = manifold.random_point(count, 0)[0 if count == 1 else slice(None)]
        noisy = points + np.random.default_rng(0).normal(scale=0.03, size=points.shape)
        special = {"projection": (noisy,), "to_tangent": (noisy, points), "compose": (points, points.copy())}
        arguments = (count,) if method == "random_point" else special.get(method, (points,))
        return partial(getattr(manifold, method), *arguments), {
            "geomstats": partial(getattr(space, method), *arguments)
        }

    return Case(f"`{manifold!r}.{method}`", usual, prepare)


def _beside_scipy(name: str, draw: Callable[[int], np.ndarray], ours: Callable, theirs: Callable) -> Case:
    def prepare(count: int) -> Contenders:
        items = draw(count)[0 if count == 1 else slice(None)]
        return partial(ours, items), {"SciPy": partial(theirs, items)}

    return Case(name, 10_000, prepare)


def _rigid_cases() -> Iterator[Case]:
    def normal(width: int) -> Callable[[int], np.ndarray]:
        return lambda count: np.random.default_rng(0).normal(size=(count, width))

    ends, pose, turns = SO3().random_point(2, 0), SE3().random_point(1, 0)[0], metrics.BiInvariant(SO3())
    yield _beside_scipy(
        "`from_quaternion`", normal(4), manifolds.from_quaternion, lambda q: Rotation.from_quat(q).as_matrix()
    )
    yield _beside_scipy(
        "`from_rotvec`", normal(3), manifolds.from_rotvec, lambda w: Rotation.from_rotvec(w).as_matrix()
    )
    yield _beside_scipy(
        "`SE3().act`", normal(3), partial(SE3().act, pose), lambda x: RigidTransform.from_matrix(pose).apply(x)
    )
    yield _beside_scipy(
        "SO(3) `geodesic`, at many times",
        lambda count: np.linspace(0.1, 1, count),
        partial(turns.geodesic, *ends),
        lambda t: Slerp([0, 1], Rotation.from_matrix(ends))(t).as_matrix(),
    )
    yield _beside_scipy(
        "`SO3().random_point`",
        np.arange,
        lambda k: SO3().random_point(k.size),
        lambda k: Rotation.random(k.size).as_matrix(),
    )
    for method in ("projection", "compose", "inverse"):
        yield _of_manifold(SO3(), SpecialOrthogonal(3), method, 10_000)
    yield _of_manifold(SE3(), SpecialEuclidean(3), "belongs", 10_000)
    yield _on_space("SO(3)", turns, SpecialOrthogonal(3), "inner_product", 10_000)
    yield _on_space("SE(3)", metrics.LeftInvariant(SE3()), SpecialEuclidean(3), "parallel_transport", 100)


def matrices() -> str:
    rows = [
        ("affine-invariant", "inner_product", 5, 1000),
        ("affine-invariant", "parallel_transport", 10, 300),
        ("affine-invariant", "pairwise_dist", 30, 400),
        ("log-Euclidean", "log", 2, 2000),
        ("log-Euclidean", "inner_product", 10, 300),
        ("log-Euclidean", "geodesic", 30, 50),
        ("log-Euclidean", "pairwise_dist", 10, 10_000),
        ("Bures–Wasserstein", "dist", 5, 1000),
        ("Bures–Wasserstein", "exp", 10, 300),
        ("Bures–Wasserstein", "log", 30, 50),
        ("Bures–Wasserstein", "dist", 150, 6),
        ("Bures–Wasserstein", "parallel_transport", 5, 50),
        ("Bures–Wasserstein", "parallel_transport", 30, 10),
        ("log-Cholesky", "dist", 5, 1000),
        ("log-Cholesky", "parallel_transport", 30, 50),
        ("log-Cholesky", "log", 150, 6),
        ("Euclidean", "log", 10, 300),
        ("Euclidean", "dist", 2, 2000),
    ]
    checks = [
        _of_manifold(SPD(10), SPDMatrices(10), method, 300) for method in ("belongs", "random_point", "to_tangent")
    ]
    return sweep([*checks, *(_on_matrices(*row) for row in rows)])


def other_spaces() -> str:
    sphere, large = ((f"Sphere({d})", metrics.Round(Sphere(d)), Hypersphere(d)) for d in (2, 500))
    vectors = "R¹⁰", metrics.Euclidean(EuclideanSpace(10)), GeomstatsEuclidean(10)
    pairs = ProductManifold([GeomstatsEuclidean(3), Hypersphere(2)], point_ndim=1)
    product = "R³ × Sphere(2)", metrics.ProductMetric(metrics.Euclidean(EuclideanSpace(3)), sphere[1]), pairs
    return sweep(
        [
            *_rigid_cases(),
            _of_manifold(Sphere(10), Hypersphere(10), "projection", 5000),
            _on_space(*sphere, "inner_product", 10_000),
            _on_space(*sphere, "curvature", 10_000),
            _on_space(*sphere, "pairwise_dist", 100_000),
            _on_space(*large, "parallel_transport", 300),
            _on_space(*large, "pairwise_dist", 100_000),
            _on_space(*vectors, "exp", 5000),
            _on_space(*vectors, "dist", 5000),
            _on_space(*vectors, "pairwise_dist", 100_000),
            _on_space(*product, "dist", 10_000),
            _on_space("`HomogeneousMetric`", metrics.HomogeneousMetric(OrientedPoints()), pairs, "log", 10_000),
        ]
    )
