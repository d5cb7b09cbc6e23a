"""Against geomstats and pyRiemann, on inputs where they are accurate."""

import numpy as np
import pytest
from geomstats.datasets.utils import load_connectomes, load_poses
from geomstats.geometry import spd_matrices
from geomstats.geometry.special_euclidean import SpecialEuclidean
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from geomstats.learning.frechet_mean import FrechetMean as TheirMean
from geomstats.learning.pca import TangentPCA as TheirPCA
from numpy.testing import assert_allclose
from optional import optional

from geodesica.learning import TangentPCA, TangentSpace
from geodesica.manifolds import SE3, SO3, SPD, from_rotvec, make_pose
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LeftInvariant, LogEuclidean

tangent_space = optional("pyriemann.geometry.tangentspace").tangent_space


def their_spd(n, kind):
    space = spd_matrices.SPDMatrices(n, equip=False)
    space.equip_with_metric(kind)
    return space


def their_mean(space, points, weights=None):
    return TheirMean(space, method="adaptive").set(epsilon=1e-12, max_iter=500).fit(points, weights=weights).estimate_


# geomstats counts an angle twice on SE(3): its squared distances are double ours with a length scale of √2.
PAIRS = [
    *[(AffineInvariant(SPD(n)), their_spd(n, spd_matrices.SPDAffineMetric), 1) for n in (2, 3, 6)],
    (LogEuclidean(SPD(3)), their_spd(3, spd_matrices.SPDLogEuclideanMetric), 1),
    (Euclidean(SPD(3)), their_spd(3, spd_matrices.SPDEuclideanMetric), 1),
    (BiInvariant(SO3()), SpecialOrthogonal(3), 1),
    (LeftInvariant(SE3(), length_scale=2**0.5), SpecialEuclidean(3), 2),
]


@pytest.mark.parametrize(("metric", "space", "factor"), PAIRS, ids=[repr(pair[0]) for pair in PAIRS])
def test_geometry_and_mean(metric, space, factor, rng):
    base, *others = metric.manifold.random_point(16, rng)
    points = metric.geodesic(base, np.array(others), 0.4)
    logs = metric.log(points, base)
    assert_allclose(logs, space.metric.log(points, base), atol=1e-12)
    assert_allclose(metric.exp(logs / 2, base), space.metric.exp(logs / 2, base), atol=1e-12)
    assert_allclose(factor * metric.squared_dist(points, base), space.metric.squared_dist(points, base), rtol=1e-11)
    products = space.metric.inner_product(logs, logs[::-1], base)
    assert_allclose(factor * metric.inner_product(logs, logs[::-1], base), products, rtol=1e-10)
    assert_allclose(metric.geodesic(base, points[0], [0.3]), space.metric.geodesic(base, points[0])(0.3), atol=1e-12)
    weights = rng.random(15)
    estimator = TheirMean(space)
    flat = isinstance(metric, LogEuclidean | Euclidean)
    theirs = estimator.fit(points, weights=weights).estimate_ if flat else their_mean(space, points, weights)
    assert_allclose(metric.mean(points, weights), theirs, atol=1e-8)


@pytest.mark.parametrize(("metric", "space", "factor"), [(*PAIRS[-2][:2], 2), PAIRS[-1]], ids=["SO3", "SE3"])
def test_principal_variances_of_real_poses(metric, space, factor):
    vectors = load_poses(only_rotations=False)[0]
    points = make_pose(from_rotvec(vectors[:, :3]), vectors[:, 3:])[:, : len(space.identity), : len(space.identity)]
    ours = TangentPCA(metric).fit(points)
    theirs = TheirPCA(space).fit(points, base_point=ours.mean_).explained_variance_[: ours.n_components_]
    assert_allclose(factor * ours.explained_variance_, theirs * (len(points) - 1) / len(points), rtol=1e-8, atol=1e-14)


def test_screw_logarithm():
    poses = SE3().group_exp(np.random.default_rng(0).normal(scale=0.6, size=(10, 6)))
    assert_allclose(SE3().hat(SE3().group_log(poses)), SpecialEuclidean(3).log(poses), atol=1e-12)


def test_real_connectomes():
    matrices = load_connectomes()[0]
    matrices = matrices[np.linalg.eigvalsh(matrices)[:, 0] > 1e-3]
    model = TangentSpace(AffineInvariant(SPD(28))).fit(matrices)
    assert_allclose(model.base_point_, their_mean(spd_matrices.SPDMatrices(28), matrices), atol=1e-8)
    assert_allclose(model.transform(matrices), tangent_space(matrices, model.base_point_), atol=1e-11)
