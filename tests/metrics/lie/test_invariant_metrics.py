"""Invariant metrics with any inertia, and Jacobians."""

import numpy as np
import pytest
from geometries import Derived, assert_same_geometry
from geomstats.geometry.invariant_metric import InvariantMetric
from geomstats.geometry.special_euclidean import SpecialEuclidean
from numpy.testing import assert_allclose
from plain import PlainRotations

from geodesica.learning import RiemannianGaussian, TangentPCA
from geodesica.manifolds import SE3, SO3, SPD, LieGroup, from_rotvec, make_pose
from geodesica.metrics import BiInvariant, LeftInvariant, RightInvariant
from geodesica.testing import check_metric


class Affine(LieGroup):
    """x ↦ a·x + b, written (b, a). Its left-invariant metric is that of the hyperbolic half-plane."""

    dim, point_shape, identity = 2, (2,), np.array([0.0, 1])

    def compose(self, a, b):
        return a[..., 1:] * b + a * [1, 0]

    def inverse(self, point):
        return np.stack([-point[..., 0], np.ones(point.shape[:-1])], axis=-1) / point[..., 1:]

    def hat(self, twist):
        return twist

    vee = hat

    def _gain(self, rate):
        return np.expm1(rate + 1e-300) / (rate + 1e-300)

    def group_exp(self, twist):
        return np.stack([twist[..., 0] * self._gain(twist[..., 1]), np.exp(twist[..., 1])], axis=-1)

    def group_log(self, point):
        rate = np.log(point[..., 1])
        return np.stack([point[..., 0] / self._gain(rate), rate], axis=-1)


TOP = LeftInvariant(SO3(), inertia=[1, 2, 3])
COUPLED = SPD(6).random_point(1, 0)[0]
NUMERICAL = [
    TOP,
    LeftInvariant(SE3(), 2.0, inertia=[1, 2, 3, 1, 1, 1]),
    LeftInvariant(SE3(), inertia=COUPLED),
    RightInvariant(SO3(), inertia=[3, 1, 2]),
    LeftInvariant(Affine()),
]


def nearby(group, count, spread=0.4):
    twists = np.random.default_rng(0).normal(scale=spread, size=(count, group.dim))
    return group.compose(group.random_point(1, 1)[0], group.group_exp(twists))


@pytest.mark.parametrize("metric", NUMERICAL, ids=range(len(NUMERICAL)))
def test_laws_and_invariance(metric):
    points, group = nearby(metric.manifold, 4), metric.manifold
    check_metric(metric, points)
    moved = group.compose(points, points[0]) if isinstance(metric, RightInvariant) else group.compose(points[0], points)
    assert_allclose(metric.pairwise_dist(moved), metric.pairwise_dist(points), rtol=1e-8)


def test_closed_curvature_and_integrated_transport_match_the_numerical_route():
    assert_same_geometry(TOP, Derived(TOP), nearby(SO3(), 5), 1e-5)


@pytest.mark.parametrize("group", [SO3(), SE3(), PlainRotations()], ids=repr)
def test_unit_inertia_gives_the_closed_forms(group):
    numerical = LeftInvariant(group, inertia=np.diag(1 + 1e-13 * np.arange(group.dim)))
    exact, (a, b) = (
        LeftInvariant(SE3() if group.dim == 6 else SO3()),
        group.random_point(12, 0).reshape(2, 6, *group.point_shape),
    )
    assert_allclose(numerical.log(b, a), exact.log(b, a), atol=1e-8)
    assert_allclose(numerical.exp(exact.log(b, a), a), b, atol=1e-9)
    coords = exact.chart(a[0]).to_coords(b)
    assert_allclose(numerical.chart(a[0]).volume_density(coords), exact.chart(a[0]).volume_density(coords), rtol=1e-5)


def test_a_users_group_gives_the_hyperbolic_plane():
    metric, (a, b) = LeftInvariant(Affine()), nearby(Affine(), 16, 1.0).reshape(2, 8, 2)
    exact = 2 * np.arcsinh(np.linalg.norm(a - b, axis=1) / (2 * np.sqrt(a[:, 1] * b[:, 1])))
    assert_allclose(metric.dist(a, b), exact, rtol=1e-7)
    assert_allclose(metric.scalar_curvature(a), -2, rtol=1e-8)


def symmetric_top(twists, axial):
    """Geodesics of the inertia (1, 1, axial): a precession about the momentum, times a spin."""
    return from_rotvec(twists * [1, 1, axial]) @ from_rotvec(twists * [0, 0, 1 - axial])


@pytest.mark.parametrize("axial", [0.3, 6.0])
def test_the_symmetric_top_and_its_cut_locus(rng, axial):
    metric, twists = (
        LeftInvariant(SO3(), inertia=[1, 1, axial]),
        rng.normal(size=(60, 3)) * [1.3, 1.3, 1.3 / axial**0.5],
    )
    vectors, ends = SO3().hat(twists), symmetric_top(twists, axial)
    assert_allclose(metric.exp(vectors, np.eye(3)), ends, atol=1e-9)
    logs = metric.log(ends, np.eye(3))
    assert_allclose(symmetric_top(SO3().vee(logs), axial), ends, atol=1e-7)
    saving = metric.norm(vectors, np.eye(3)) - metric.norm(logs, np.eye(3))
    assert saving.min() > -1e-8
    assert saving.max() > 0.1


def test_a_turn_about_a_heavy_axis_is_shorter_along_a_spiral():
    metric = LeftInvariant(SO3(), inertia=[1, 1, 10])
    assert metric.dist(from_rotvec([0, 0, 2]), np.eye(3)) < 0.9 * 2 * 10**0.5


def test_right_invariant_distances_agree_with_geomstats(rng):
    space = SpecialEuclidean(3, point_type="vector", equip=False)
    space.equip_with_metric(InvariantMetric, left=False)
    vectors = rng.normal(scale=0.5, size=(2, 10, 6))
    a, b = make_pose(from_rotvec(vectors[..., :3]), vectors[..., 3:])
    assert_allclose(RightInvariant(SE3()).dist(a, b), space.metric.dist(*vectors), rtol=1e-9)
    assert_allclose(
        RightInvariant(SO3()).log(a[:, :3, :3], b[:, :3, :3]),
        BiInvariant(SO3()).log(a[:, :3, :3], b[:, :3, :3]),
        atol=1e-13,
    )


def test_estimators_with_inertia():
    points = nearby(SO3(), 30, 0.2)
    law = RiemannianGaussian(TOP).fit(points)
    assert_allclose(TangentPCA(TOP).fit(points).explained_variance_.sum(), law.covariance_.trace())
    ricci = law.chart_.ricci_matrix()
    assert_allclose(law.concentration_, np.linalg.inv(law.covariance_) - ricci / 3, atol=0.03)


@pytest.mark.parametrize("inertia", [[1, 2], [1, 0, 1], [[1, 2, 0], [0, 1, 0], [0, 0, 1]]])
def test_bad_inertia(inertia):
    with pytest.raises(ValueError, match="inertia"):
        LeftInvariant(SO3(), inertia=inertia)


@pytest.mark.parametrize("group", [SO3(), SE3(), Affine()], ids=repr)
def test_jacobians_predict_small_perturbations(group, rng):
    (a, b), twist, small = group.random_point(2, 0), rng.normal(size=group.dim), 1e-7 * rng.normal(size=group.dim)

    def nudged(point):
        return group.compose(point, group.group_exp(small))

    def assert_predicts(jacobian, before, after):
        assert_allclose(group.group_log(group.compose(group.inverse(before), after)), jacobian @ small, atol=1e-12)

    by_a, by_b = group.compose_jacobians(a, b)
    assert_predicts(by_a, group.compose(a, b), group.compose(nudged(a), b))
    assert_predicts(by_b, group.compose(a, b), group.compose(a, nudged(b)))
    assert_predicts(group.inverse_jacobian(a), group.inverse(a), group.inverse(nudged(a)))
    for size in (0, 1e-5, 0.05, 2):
        assert_predicts(
            group.right_jacobian(size * twist), group.group_exp(size * twist), group.group_exp(size * twist + small)
        )
    if not isinstance(group, Affine):
        points = rng.normal(size=(4, 3))
        by_transform, by_points = group.act_jacobians(a, points)
        assert_allclose(group.act(a, points), (np.c_[points, np.ones(4)][:, : len(a)] @ a.T)[:, :3])
        assert_allclose(group.act(nudged(a), points) - group.act(a, points), by_transform @ small, atol=1e-12)
        assert_allclose(group.act(a, points + small[:3]) - group.act(a, points), by_points @ small[:3], atol=1e-14)
