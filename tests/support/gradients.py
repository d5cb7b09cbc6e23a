"""Checking calls on PyTorch tensors against their NumPy forms and against differences."""

import numpy as np
from numpy.testing import assert_allclose
from optional import optional

from geodesica.manifolds import (
    HPD,
    SE,
    SE3,
    SO,
    SO3,
    SPD,
    Correlation,
    EuclideanSpace,
    FixedRankPSD,
    Grassmann,
    Hyperboloid,
    KendallShapes,
    LieGroup,
    PoincareBall,
    Simplex,
    Sphere,
    Stiefel,
    Torus,
)
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Canonical,
    Euclidean,
    EuclideanCholesky,
    FisherSimplex,
    FixedRankBuresWasserstein,
    Hyperbolic,
    LeftInvariant,
    LogCholesky,
    LogEuclidean,
    LogScaled,
    OffLog,
    OrientedPointMetric,
    PrincipalAngles,
    Procrustes,
    ProductMetric,
    QuotientMetric,
    RightInvariant,
    Round,
)

torch = optional("torch")

ON_MATRICES = [
    AffineInvariant(SPD(3), scale=0.5),
    AffineInvariant(SPD(4)),
    LogEuclidean(SPD(3)),
    LogCholesky(SPD(3)),
    BuresWasserstein(SPD(3)),
    Euclidean(SPD(2)),
]
CLOSED_FORMS = [
    *ON_MATRICES,
    Euclidean(EuclideanSpace(2)),
    Round(Sphere(2)),
    Round(Sphere(3)),
    BiInvariant(SO3()),
    LeftInvariant(SE3(), length_scale=0.7),
    RightInvariant(SE3(), length_scale=2),
    ProductMetric(Euclidean(EuclideanSpace(1)), Round(Sphere(2)), AffineInvariant(SPD(3))),
    QuotientMetric(Round(Sphere(2)), [-np.eye(3)]),
    OrientedPointMetric(2),
    OffLog(Correlation(3)),
    LogScaled(Correlation(3)),
    EuclideanCholesky(Correlation(3)),
    Euclidean(Torus(2)),
    FisherSimplex(Simplex(2)),
    BuresWasserstein(FixedRankPSD(3, 2)),
    AffineInvariant(HPD(2)),
    LogEuclidean(HPD(2)),
    Hyperbolic(Hyperboloid(2)),
    Hyperbolic(PoincareBall(2)),
    PrincipalAngles(Grassmann(4, 2)),
    Procrustes(KendallShapes(4, 2)),
    BiInvariant(SO(4)),
    LeftInvariant(SE(2), length_scale=0.5),
    Canonical(Stiefel(5, 2)),
]


def leaves(*arrays, device="cpu", dtype=None):
    types = [dtype.to_complex() if dtype and np.iscomplexobj(array) else dtype for array in arrays]
    pairs = zip(arrays, types, strict=True)
    return [torch.tensor(np.array(array), device=device, dtype=kind, requires_grad=True) for array, kind in pairs]


def real_entries(tensor):
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).ravel()


def calls_of(metric, points):
    """Each differentiable call by name, with arguments made of four points."""
    base, some, end = points[1], points[2:], points[0]
    vectors, chart = metric.log(some, base), metric.chart(base)
    coords = chart.to_coords(some)
    calls = {
        "log": (metric.log, some, base),
        "exp": (metric.exp, vectors, base),
        "inner_product": (metric.inner_product, vectors, vectors[0], base),
        "squared_dist": (metric.squared_dist, base, some),
        "dist": (metric.dist, some, points[:2]),
        "pairwise_dist": (metric.pairwise_dist, points[:3], some[1:]),
        "geodesic": (metric.geodesic, base, some, np.array([0.3, 1.1])),
        "to_coords": (lambda x, b: metric.chart(b).to_coords(x), some, base),
        "from_coords": (lambda c, b: metric.chart(b).from_coords(c), coords, base),
        "to_tangent": (lambda c, b: metric.chart(b).to_tangent(c), coords, base),
        "from_tangent": (lambda v, b: metric.chart(b).from_tangent(v), vectors, base),
        "to_coords at an array": (chart.to_coords, some),
        "from_coords at an array": (chart.from_coords, coords),
        "mean": (metric.mean, points, np.arange(1.0, 5)),
    }
    if not isinstance(metric, BuresWasserstein | FixedRankBuresWasserstein):  # its transport has no closed form
        calls["parallel_transport"] = metric.parallel_transport, vectors, base, end
        calls["translate"] = metric.translate, some, base, end
    if hasattr(metric.manifold, "align"):  # which matrix stands for the mean is the search's choice
        calls["mean"] = lambda x, w: metric.manifold.align(metric.mean(x, w), base), *calls["mean"][1:]
    if isinstance(group := metric.manifold, LieGroup):
        calls |= {"group_exp": (group.group_exp, coords), "group_log": (group.group_log, some)}
    return calls


def nearby_points(metric, seed=0):
    points = metric.manifold.random_point(4, seed)
    return metric.geodesic(points[0], points, 0.4)


def assert_differentiates(name, function, arrays, device="cpu", tolerance=1e-6):
    tensors, expected = leaves(*arrays, device=device), function(*arrays)
    result = function(*tensors)
    assert (result.dtype, result.device) == (torch.tensor(expected).dtype, tensors[0].device), name
    assert_allclose(result.numpy(force=True), expected, atol=1e-9 * max(abs(expected).max(), 1), err_msg=name)
    options = {"atol": tolerance, "rtol": tolerance, "nondet_tol": 1e-12, "fast_mode": True, "raise_exception": False}
    assert torch.autograd.gradcheck(function, tensors, **options), name
