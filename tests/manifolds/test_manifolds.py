import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional
from plain import PlainRotations, PlainRound, PlainSphere, spectral
from scipy.spatial.transform import RigidTransform, Rotation

from geodesica import manifolds
from geodesica.learning import FrechetMean, RiemannianGaussian, TangentPCA, TangentSpace
from geodesica.manifolds import SE3, SO3, SPD, EuclideanSpace, InvalidPointError, LieGroup, Manifold, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, Euclidean, LeftInvariant, LogEuclidean, ProductMetric, Round

mpmath = optional("mpmath")

A = np.array([[4.0, 1, 0], [1, 3, 1], [0, 1, 2]])
CENTRING = np.eye(3) - 1 / 3

BAD_MATRICES = [
    (CENTRING @ A @ CENTRING, "rank 2 of 3.*shrink.*project_onto_range"),
    (1e-26 * (A + np.triu(A, 1)), "not symmetric"),
    (np.diag([1, 1, -1e-12]), "negative eigenvalue"),
    (np.zeros((3, 3)), "zero"),
    (np.where(A == 0, np.nan, A), "not finite"),
    (np.diag([1, 1, np.inf]), "not finite"),
]
BAD_POINTS = [
    *[(kind(SPD(3)), *case) for kind in (AffineInvariant, LogEuclidean, Euclidean) for case in BAD_MATRICES],
    (BiInvariant(SO3()), np.diag([1.0, 1, -1]), "reflection"),
    (BiInvariant(SO3()), 1.01 * np.eye(3), "not orthogonal"),
    (BiInvariant(SO3()), np.diag([1, 1, np.inf]), "not finite"),
    (LeftInvariant(SE3()), np.eye(4) + np.eye(4, k=-3), "last row"),
    (LeftInvariant(SE3()), np.where(np.eye(4, k=3), np.inf, np.eye(4)), "not finite"),
    (Euclidean(EuclideanSpace(2)), np.array([0, np.nan]), "not finite"),
    (PlainRound(PlainSphere()), np.array([0, 0, 1.1]), "does not belong"),
    (PlainRound(PlainSphere()), np.array([0, np.nan, 1]), "not finite"),
]


@pytest.mark.parametrize(("metric", "bad", "cause"), BAD_POINTS)
def test_every_entry_names_the_first_bad_sample(metric, bad, cause):
    manifold = metric.manifold
    good = manifold.random_point(40, 0)
    good = metric.geodesic(good[0], good, 0.2)
    points, base, zero = good.copy(), good[0], np.zeros_like(bad)
    points[[11, 23]] = bad
    law = RiemannianGaussian.from_moments(metric, base, 1e-4 * np.eye(manifold.dim))
    entries = [
        manifold.validate,
        metric.mean,
        metric.chart,
        metric.pairwise_dist,
        metric.log_volume_element,
        metric.chart(base).to_coords,
        lambda X: metric.dist(X, base),
        lambda X: metric.squared_dist(good, X),
        lambda X: metric.pairwise_dist(good, X),
        lambda X: metric.geodesic(base, X, 0.5),
        lambda X: metric.norm(zero, X),
        *[kind(metric).fit for kind in (FrechetMean, TangentSpace, TangentPCA, RiemannianGaussian)],
        *[kind(metric).fit(good).transform for kind in (TangentSpace, TangentPCA)],
        law.score_samples,
        law.squared_mahalanobis,
    ]
    if not isinstance(metric, PlainRound):
        entries += [lambda X: metric.log(X, base), lambda X: metric.log(base, X), lambda X: metric.exp(zero, X)]
        entries += [lambda X: metric.inner_product(zero, zero, X), manifold.tangent_basis]
    if isinstance(manifold, LieGroup):
        entries += [manifold.inverse, manifold.group_log, manifold.adjoint, lambda X: manifold.compose(base, X)]
    for entry in entries:
        with pytest.raises(InvalidPointError, match=f"Sample 11 of .*{cause}"):
            entry(points)
    with pytest.raises(InvalidPointError, match=cause) as caught:
        metric.dist(base, bad)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert_array_equal(np.flatnonzero(~manifold.belongs(points)), [11, 23])


@pytest.mark.parametrize("n", [3, 8, 32, 100])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_average_reference_is_refused_and_both_remedies_work(rng, n, dtype):
    signals = rng.normal(size=(n, n)) @ rng.normal(size=(40, n, 3 * n)) * 1e-6
    signals -= signals.mean(axis=1, keepdims=True)
    covariances = (signals @ signals.mT).astype(dtype)
    assert not SPD(n).belongs(covariances).any()
    with pytest.raises(ValueError, match=f"rank {n - 1} of {n}"):
        SPD(n).validate(covariances)

    shrunk = SPD(n).validate(manifolds.shrink(covariances, 0.1))
    assert_allclose(np.trace(shrunk, axis1=1, axis2=2), np.trace(covariances, axis1=1, axis2=2), rtol=1e-5)
    basis = manifolds.common_range(covariances)
    reduced = SPD(n - 1).validate(manifolds.project_onto_range(covariances))
    assert_allclose(basis @ reduced @ basis.T, covariances, atol=1e-6 * covariances.max())


def test_common_range_keeps_channels_in_other_units(rng):
    signals = rng.normal(size=(20, 6, 50))
    signals[:, 3:] -= signals[:, 3:].mean(axis=1, keepdims=True)
    signals *= np.repeat([1e-13, 1e-5], 3)[:, None]
    assert SPD(5).belongs(manifolds.project_onto_range(signals @ signals.mT)).all()


def test_remedies_do_not_hide_other_faults():
    for remedy in (manifolds.shrink, manifolds.project_onto_range):
        with pytest.raises(ValueError, match=r"Sample 1 .* negative eigenvalue"):
            remedy([A, np.diag([1, 1, -0.1])])


@pytest.mark.parametrize("group", [SO3(), SE3()], ids=repr)
def test_rounded_rotations_are_accepted_and_projected(group):
    exact = group.random_point(500, 0)
    for rounded in (exact.astype(np.float32), exact.round(4), exact.round(3)):
        before = rounded.copy()
        assert_allclose(group.validate(rounded), group.projection(rounded), atol=1e-14)
        assert_array_equal(rounded, before)
    assert group.validate(exact) is exact


def test_integers_work_and_other_input_is_refused():
    metric = AffineInvariant(SPD(2))
    assert_allclose(metric.dist(np.eye(2, dtype=int), [[4, 0], [0, 1]]), np.log(4))
    for wrong, message in [(np.eye(2) + 0j, "real"), ([[1, 0], [0]], "rectangular"), (np.eye(3), r"\(\.\.\., 2, 2\)")]:
        with pytest.raises(ValueError, match=message):
            metric.dist(wrong, np.eye(2))


@pytest.mark.parametrize(
    "build",
    [
        lambda: SPD(0),
        lambda: SPD(2.5),
        lambda: AffineInvariant(SO3()),
        lambda: AffineInvariant(SPD(3), scale=0),
        lambda: BiInvariant(SE3()),
        lambda: LeftInvariant(SE3(), length_scale=np.nan),
        lambda: Euclidean(SO3()),
        lambda: PlainRound(PlainSphere),
    ],
)
def test_impossible_geometries(build):
    with pytest.raises(ValueError, match=r"must be|needs|no metric"):
        build()


def test_vectors_that_are_not_tangent_are_refused():
    with pytest.raises(ValueError, match="not tangent"):
        BiInvariant(SO3()).exp(SO3().hat([1, 0, 0]), manifolds.from_rotvec([0, 1, 0]))
    with pytest.raises(ValueError, match="not tangent"):
        AffineInvariant(SPD(3)).exp(np.triu(A), A)


def test_a_subclass_may_narrow_what_belongs():
    class Correlations(SPD):
        def belongs(self, points):
            return super().belongs(points) & np.isclose(np.trace(points, axis1=-2, axis2=-1), self.n)

    with pytest.raises(ValueError, match="does not belong to Correlations"):
        AffineInvariant(Correlations(3)).dist(np.eye(3), A)


@pytest.mark.parametrize("manifold", [SPD(3), SPD(5), SO3(), SE3(), EuclideanSpace(3)], ids=repr)
def test_projection(manifold, rng):
    assert manifold.belongs(manifold.projection(rng.normal(size=(50, *manifold.point_shape)))).all()
    points = manifold.random_point(5, rng)
    assert_allclose(manifold.projection(points), points, atol=1e-14)


@pytest.mark.parametrize("group", [SO3(), SE3(), PlainRotations()], ids=repr)
def test_group_laws(group, rng):
    points, twists = group.random_point(20, rng), rng.normal(scale=0.5, size=(20, group.dim))
    assert_allclose(group.compose(points, group.inverse(points)) - group.identity, 0, atol=1e-14)
    assert_allclose(group.vee(group.hat(twists)), twists)
    moved = group.group_exp(np.einsum("nij,nj->ni", group.adjoint(points), twists))
    assert_allclose(group.compose(points, group.group_exp(twists)), group.compose(moved, points), atol=1e-13)
    assert_allclose(LieGroup.tangent_basis(group, points), points[:, None] @ group.hat(np.eye(group.dim)), atol=1e-12)


@pytest.mark.parametrize("group", [SO3(), SE3()], ids=repr)
def test_group_operations_are_those_of_matrices(group, rng):
    a, b, places = group.random_point(3, rng)[:, None], group.random_point(5, rng), rng.normal(size=(5, 3))
    for first, second in [(a, b), (b, a), (b, b[0]), (b[0], b), (b[:0], b[0])]:
        assert_allclose(group.compose(first, second), first @ second, atol=2e-15)
    assert_allclose(group.inverse(a), np.linalg.inv(a), atol=5e-15)
    lifted = np.column_stack([places, np.ones(5)])[:, : len(group.identity), None]
    assert_allclose(group.act(a, places), (a @ lifted)[..., :3, 0], atol=2e-15)
    vector = b @ group.hat(rng.normal(size=(5, group.dim)))
    vector[2, 0, -1] = np.inf
    with pytest.raises(InvalidPointError, match="Sample 2 of tangent_vec is not finite"):
        group.body_twist(vector, b)


@pytest.mark.parametrize("angle", [1e-9, 0.1, 1, 3, np.pi, 3.162, 3.163, 10])
def test_the_exponential_of_a_rotation_vector_is_exact(angle):
    twist = angle * np.array([2, -3, -6, 1, 1, 1]) / 7
    with mpmath.workdps(40):
        exact = np.array(mpmath.expm(mpmath.matrix(SE3().hat(twist).tolist())).tolist(), float)
    tolerance = 5e-16 * max(angle, 1)
    assert_allclose(SE3().group_exp(twist), exact, rtol=0, atol=tolerance)
    assert_allclose(SO3().group_exp(twist[:3]), exact[:3, :3], rtol=0, atol=tolerance)


@pytest.mark.parametrize("group", [SO3(), SE3()], ids=repr)
def test_closed_form_jacobians_equal_the_series(group, rng):
    twists = rng.normal(size=(40, group.dim))
    twists[:, :3] *= np.geomspace(1e-9, 3, 40)[:, None]
    for twist in twists:
        assert_allclose(group.right_jacobian(twist), LieGroup.right_jacobian(group, twist), rtol=0, atol=1e-14)


def test_norm_names_its_own_argument():
    with pytest.raises(InvalidPointError, match="tangent_vec is not tangent"):
        BiInvariant(SO3()).norm(np.eye(3), np.eye(3))


def test_the_projection_onto_rotations_is_the_nearest_one(rng):
    degenerate = [np.zeros((3, 3)), np.ones((3, 3)), -np.eye(3), np.diag([2.0, 1, 0]), np.diag([1, 1e-14, 1e-15])]
    matrices = np.concatenate([rng.normal(size=(200, 3, 3)), degenerate])
    singular = np.linalg.svd(matrices, compute_uv=False)
    best = singular[:, 0] + singular[:, 1] + np.sign(np.linalg.det(matrices)) * singular[:, 2]
    for scale in (1e-200, 1, 1e200):
        nearest = SO3().projection(scale * matrices)
        assert SO3().validate(nearest) is nearest
        assert_allclose((nearest * matrices).sum(axis=(1, 2)), best, atol=1e-14)
    assert SO3().belongs(SO3().projection(degenerate[0]))


def test_random_rotations_are_uniform():
    angles = np.linalg.norm(manifolds.to_rotvec(SO3().random_point(100_000, 0)), axis=1)
    assert_allclose(np.mean(angles < np.pi / 2), 0.5 - 1 / np.pi, atol=0.004)


def test_conversions_agree_with_scipy(rng):
    rotation, shifts = Rotation.random(200, rng), rng.normal(size=(200, 3))
    matrices, transform = rotation.as_matrix(), RigidTransform.from_components(shifts, rotation)
    for first in (False, True):
        quaternions = rotation.as_quat(canonical=True, scalar_first=first)
        assert_allclose(manifolds.to_quaternion(matrices, scalar_first=first), quaternions, atol=1e-15)
        assert_allclose(manifolds.from_quaternion(-3 * quaternions, scalar_first=first), matrices, atol=2e-15)
    assert_allclose(manifolds.to_rotvec(matrices), rotation.as_rotvec(), atol=1e-14)
    assert_allclose(manifolds.from_rotvec(rotation.as_rotvec()), matrices, atol=1e-14)
    poses = manifolds.make_pose(matrices, shifts)
    assert_allclose(SE3().group_log(poses), transform.as_exp_coords(), atol=1e-12)
    for ours, theirs in [(matrices, rotation), (poses, transform)]:
        assert_allclose(manifolds.from_scipy(theirs), ours, atol=1e-15)
        assert_allclose(manifolds.to_scipy(ours).as_matrix(), ours, atol=2e-15)
    with pytest.raises(ValueError, match="Sample 1 of quaternion is zero"):
        manifolds.from_quaternion([[0, 0, 0, 1], [0, 0, 0, 0]])


def test_a_projection_that_clips_does_not_hide_invalid_points():
    class Cone(Manifold):
        dim, point_shape = 6, (3, 3)

        def projection(self, array):
            return spectral(lambda values: np.maximum(values, 1e-12), (array + array.mT) / 2)

        def tangent_basis(self, base_point):
            return SPD(3).tangent_basis(np.eye(3) + 0 * base_point)

    class ExactCone(Cone):
        def belongs(self, points):
            return np.linalg.eigvalsh(points)[..., 0] > 0

    points = [A, A + 1e-8 * np.eye(3, k=1), np.diag([1, 1, 0]), np.diag([1, 1, -1e-7])]
    assert_array_equal(Cone().belongs(points), [True, True, False, False])
    assert ExactCone().validate(np.diag([1, 1, 1e-15]))[2, 2] == 1e-15


def test_single_precision_counts_in_a_list_too():
    deficient = (CENTRING @ SPD(3).random_point(50, 0) @ CENTRING).astype(np.float32)
    assert not SPD(3).belongs(list(deficient)).any()
    assert not SPD(3).belongs(deficient.astype(">f4")).any()


@pytest.mark.parametrize("kind", [AffineInvariant, LogEuclidean])
def test_exp_does_not_overflow_in_silence(kind):
    with pytest.raises(ValueError, match="overflows"):
        kind(SPD(3)).exp(1e4 * np.eye(3), np.eye(3))


@pytest.mark.parametrize(
    "metric", [Round(Sphere(2)), LeftInvariant(SE3()), ProductMetric(Round(Sphere(2)), BiInvariant(SO3()))]
)
def test_tangent_checks_and_resolution_convert_their_points(metric):
    manifold = metric.manifold
    point = manifold.random_point(1, 0)[0]
    vector = manifold.tangent_basis(point)[0]
    for given in (point.tolist(), point.astype(">f8")):
        assert_array_equal(manifold.validate_tangent(vector, given), vector)
        assert metric.resolution(given) == metric.resolution(point)
    with pytest.raises(ValueError, match="base_point must have shape"):
        manifold.validate_tangent(vector, np.ones(9))
    with pytest.raises(ValueError, match="points must have shape"):
        metric.resolution(np.ones(1))


def test_a_rotation_of_scipy_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"not a Rotation.*from_scipy"):
        SO3().validate(Rotation.identity(2))
