"""The metrics that estimators and the command line know by name."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from geodesica import manifolds, metrics
from geodesica._typing import Shape
from geodesica.manifolds import Manifold
from geodesica.metrics import RiemannianMetric

MetricLike: TypeAlias = RiemannianMetric | str

_FEW = 16  # samples that tell manifolds of one shape apart
_CONE = {"affine-invariant": metrics.AffineInvariant, "log-euclidean": metrics.LogEuclidean}
_POSES = {"left-invariant": metrics.LeftInvariant, "right-invariant": metrics.RightInvariant}
_EUCLIDEAN = {"euclidean": metrics.Euclidean}
_BURES = {"bures-wasserstein": metrics.BuresWasserstein}


class Family(NamedTuple):
    """Manifolds of all sizes, and their metrics, of which the first is the command line's default."""

    point_shape: str
    sized: Callable[..., Manifold]
    """From the lengths of a point's axes."""
    metrics: Mapping[str, Callable[..., RiemannianMetric]]
    is_implied: bool = True
    """False if a metric's name is no reason to take the samples for points of this manifold."""


FAMILIES: dict[type[Manifold], Family] = {
    manifolds.SPD: Family(
        "n, n", lambda n, _: manifolds.SPD(n), _CONE | _EUCLIDEAN | _BURES | {"log-cholesky": metrics.LogCholesky}
    ),
    manifolds.HPD: Family("n, n", lambda n, _: manifolds.HPD(n), _CONE),
    manifolds.FixedRankPSD: Family("n, n", lambda n, _: manifolds.FixedRankPSD(n, n), _BURES, is_implied=False),
    manifolds.Correlation: Family(
        "n, n",
        lambda n, _: manifolds.Correlation(n),
        {"off-log": metrics.OffLog, "log-scaled": metrics.LogScaled, "euclidean-cholesky": metrics.EuclideanCholesky},
    ),
    manifolds.SO3: Family(
        "3, 3",
        lambda *_: manifolds.SO3(),
        {"bi-invariant": metrics.BiInvariant, "left-invariant": metrics.LeftInvariant},
    ),
    manifolds.SE3: Family("4, 4", lambda *_: manifolds.SE3(), _POSES),
    manifolds.SO: Family("n, n", lambda n, _: manifolds.SO(n), {"bi-invariant": metrics.BiInvariant}),
    manifolds.SE: Family("n + 1, n + 1", lambda n, _: manifolds.SE(n - 1), _POSES),
    manifolds.Grassmann: Family("n, p", manifolds.Grassmann, {"principal-angles": metrics.PrincipalAngles}),
    manifolds.Stiefel: Family("n, p", manifolds.Stiefel, {"canonical": metrics.Canonical}),
    manifolds.KendallShapes: Family("n_landmarks, d", manifolds.KendallShapes, {"procrustes": metrics.Procrustes}),
    manifolds.EuclideanSpace: Family("d", manifolds.EuclideanSpace, _EUCLIDEAN),
    manifolds.Torus: Family("d", manifolds.Torus, _EUCLIDEAN, is_implied=False),
    manifolds.Sphere: Family("d + 1", lambda n: manifolds.Sphere(n - 1), {"round": metrics.Round}),
    manifolds.Simplex: Family("d + 1", lambda n: manifolds.Simplex(n - 1), {"fisher-simplex": metrics.FisherSimplex}),
    manifolds.Hyperboloid: Family("d + 1", lambda n: manifolds.Hyperboloid(n - 1), {"hyperbolic": metrics.Hyperbolic}),
    manifolds.PoincareBall: Family("d", manifolds.PoincareBall, {"hyperbolic": metrics.Hyperbolic}),
}
_IMPLIED = [family for family in FAMILIES.values() if family.is_implied]
_NAMES = list({name: None for family in _IMPLIED for name in family.metrics})
_PYRIEMANN = {
    "riemann": "affine-invariant",
    "logeuclid": "log-euclidean",
    "logchol": "log-cholesky",
    "wasserstein": "bures-wasserstein",
    "euclid": "euclidean",
}


def resolve_metric(metric: MetricLike, samples: Any, name: str = "X") -> RiemannianMetric:
    """A metric as it is, or the one of this name for an array (n_samples, *point_shape), which is called `name`."""
    if isinstance(metric, RiemannianMetric):
        return metric
    if not isinstance(metric, str) or metric not in _NAMES:
        raise ValueError(
            "metric must be a RiemannianMetric such as AffineInvariant(SPD(3)), "
            f"or one of {', '.join(map(repr, _NAMES))}, not {metric!r}."
            + (f" pyRiemann's {metric!r} is {own!r} here." if (own := _PYRIEMANN.get(str(metric))) else "")
        )
    shape = tuple(samples.shape)
    if not (suited := _suited(metric, shape[1:])):
        shapes = {f"(n_samples, {family.point_shape})": None for family in _IMPLIED if metric in family.metrics}
        others = ", ".join(repr(other) for other in _NAMES if _suited(other, shape[1:]))
        raise ValueError(
            f"Under the metric {metric!r}, {name} must have shape {' or '.join(shapes)}, but has shape {shape}."
            + (f" For that shape there are {others}." if others else "")
        )
    is_complex = np.iscomplexobj(samples)
    alike = [one for one in suited if one.manifold.is_complex == is_complex]
    if len(alike) > 1:  # such as the two models of hyperbolic space
        with suppress(ValueError):  # the fit names the fault
            first = np.asarray(samples[:_FEW])
            return max(alike, key=lambda one: one.manifold.belongs(first).sum())
    return (alike or suited)[0]


@lru_cache(256)
def _suited(metric: str, point_shape: Shape) -> list[RiemannianMetric]:
    found = {}
    for family in _IMPLIED:
        if metric in family.metrics and len(point_shape) == family.point_shape.count(",") + 1:
            with suppress(ValueError):  # there is none of that size
                if (manifold := family.sized(*point_shape)).point_shape == point_shape:
                    found[repr(manifold)] = family.metrics[metric](manifold)
    return list(found.values())
