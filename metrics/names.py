"""The metrics that estimators and the command line know by name."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

from geodesica._typing import Shape
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, Manifold, Sphere
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Euclidean,
    LeftInvariant,
    LogCholesky,
    LogEuclidean,
    RiemannianMetric,
    RightInvariant,
    Round,
)

MetricLike: TypeAlias = RiemannianMetric | str

# The first of each is the command line's default.
METRICS: dict[type[Manifold], dict[str, Callable[..., RiemannianMetric]]] = {
    SPD: {
        "affine-invariant": AffineInvariant,
        "log-euclidean": LogEuclidean,
        "euclidean": Euclidean,
        "bures-wasserstein": BuresWasserstein,
        "log-cholesky": LogCholesky,
    },
    SO3: {"bi-invariant": BiInvariant, "left-invariant": LeftInvariant},
    SE3: {"left-invariant": LeftInvariant, "right-invariant": RightInvariant},
    EuclideanSpace: {"euclidean": Euclidean},
    Sphere: {"round": Round},
}


class _Sizing(NamedTuple):
    point_shape: str
    manifold: Callable[[int], Manifold]
    """From the length of a point's last axis."""


_SIZINGS: dict[type[Manifold], _Sizing] = {
    SPD: _Sizing("n, n", SPD),
    SO3: _Sizing("3, 3", lambda _: SO3()),
    SE3: _Sizing("4, 4", lambda _: SE3()),
    EuclideanSpace: _Sizing("d", EuclideanSpace),
    Sphere: _Sizing("d + 1", lambda length: Sphere(max(length - 1, 1))),
}


def resolve_metric(metric: MetricLike, shape: Shape, name: str = "X") -> RiemannianMetric:
    """A metric as it is, or the one of this name for the samples `name`, whose `shape` is (n_samples, *point_shape)."""
    if isinstance(metric, RiemannianMetric):
        return metric
    if isinstance(metric, str) and metric in (suited := _metrics_for(shape[1:])):
        return suited[metric]()
    kinds = [kind for kind, offered in METRICS.items() if isinstance(metric, str) and metric in offered]
    if not kinds:
        names = ", ".join({repr(known): None for offered in METRICS.values() for known in offered})
        raise ValueError(
            f"metric must be a RiemannianMetric such as AffineInvariant(SPD(3)), or one of {names}, not {metric!r}."
        )
    expected = " or ".join(f"(n_samples, {_SIZINGS[kind].point_shape})" for kind in kinds)
    others = f" For that shape there are {', '.join(map(repr, suited))}." if suited else ""
    raise ValueError(f"Under the metric {metric!r}, {name} must have shape {expected}, but has shape {shape}.{others}")


@lru_cache(64)
def _metrics_for(point_shape: Shape) -> dict[str, Callable[[], RiemannianMetric]]:
    if not point_shape or not point_shape[-1] > 0:
        return {}
    manifolds = {kind: sizing.manifold(point_shape[-1]) for kind, sizing in _SIZINGS.items()}
    return {
        name: partial(build, manifold)
        for kind, manifold in manifolds.items()
        if manifold.point_shape == point_shape
        for name, build in METRICS[kind].items()
    }
