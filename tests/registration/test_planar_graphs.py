import numpy as np
import pytest
from graphs import complete, ring
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional
from scipy.special import chdtri

from geodesica.io import PoseGraph, read_pose_graph, write_pose_graph
from geodesica.manifolds import SE
from geodesica.registration import register_multiple

gtsam = optional("gtsam")

G = SE(2)
SIGMAS = np.array([0.01, 0.1, 0.1])


def simulate(pairs, rng, failed=False):
    poses = G.group_exp(rng.normal(0, [2, 10, 10], (pairs.max() + 1, 3)))
    twists = rng.normal(0, SIGMAS, (len(pairs), 3)) * np.where(failed, 100, 1)[..., None]
    return G.inverse(poses[pairs[:, 0]]) @ poses[pairs[:, 1]] @ G.group_exp(twists), G.inverse(poses[0]) @ poses


def test_least_squares_and_marginals_are_gtsams(rng):
    pairs = ring(30, 2)
    transforms, truth = simulate(pairs, rng)
    roots = SIGMAS[:, None] * (np.eye(3) + 0.2 * rng.normal(size=(len(pairs), 3, 3)))
    result = register_multiple(pairs, transforms, roots @ roots.mT, robust=False)
    graph, start = gtsam.NonlinearFactorGraph(), gtsam.Values()
    graph.add(gtsam.PriorFactorPose2(0, gtsam.Pose2(), gtsam.noiseModel.Isotropic.Sigma(3, 1e-7)))

    def pose(matrix):
        return gtsam.Pose2(*matrix[:2, 2], np.arctan2(matrix[1, 0], matrix[0, 0]))

    for (i, j), transform, root in zip(pairs, transforms, np.roll(roots, -1, axis=1), strict=True):
        graph.add(gtsam.BetweenFactorPose2(i, j, pose(transform), gtsam.noiseModel.Gaussian.Covariance(root @ root.T)))
    for key, matrix in enumerate(truth):
        start.insert(key, pose(matrix))
    values = gtsam.GaussNewtonOptimizer(graph, start).optimize()
    assert_allclose(result.variance_factor * result.dof / 2, graph.error(values), rtol=1e-4)
    assert_allclose(result.poses[17], values.atPose2(17).matrix(), atol=1e-2)
    expected = np.roll(gtsam.Marginals(graph, values).marginalCovariance(17), 1, axis=(0, 1))
    assert_allclose(result.covariances[17], expected, atol=1e-2 * expected.max())


@pytest.mark.parametrize("covariance", [None, np.diag(SIGMAS**2)])
def test_every_test_has_three_degrees_of_freedom(covariance, rng):
    pairs, squares, results = complete(9), [], []
    for _ in range(30):
        transforms, truth = simulate(pairs, rng)
        results.append(result := register_multiple(pairs, transforms, covariance))
        errors = G.group_log(G.inverse(result.poses) @ truth)[1:]
        squares.append(np.vecdot(errors, np.linalg.solve(result.covariances[1:], errors[..., None])[..., 0]))
    assert result.dof == 3 * 28
    assert np.mean([result.inliers.all() for result in results]) > 0.9
    assert 0.89 < np.mean(np.array(squares) < chdtri(3, 0.05)) < 0.995
    assert_allclose(np.mean([result.squared_mahalanobis for result in results]), 3, rtol=0.06)
    sigmas = np.mean([[result.sigma_rot, result.sigma_trans] for result in results], axis=0)
    assert_allclose(sigmas, [0.01, 0.1 * np.sqrt(2)], rtol=0.06)


def test_failures_are_found_far_from_the_origin(rng):
    pairs, far = complete(14), G.group_exp([0, 1e6, 0])
    failed = rng.random(len(pairs)) < 0.3
    transforms, truth = simulate(pairs, rng, failed)
    result = register_multiple(pairs, far @ transforms @ G.inverse(far))
    assert_array_equal(result.inliers, ~failed)
    assert_allclose(G.inverse(far) @ result.poses @ far, truth, atol=0.5)


def test_a_wrong_closure_is_blamed_before_the_steps(run, rng):
    pairs = np.vstack([ring(100, 1)[:-1], [[0, 30], [20, 50], [5, 45], [60, 99]]])
    poses = G.group_exp(np.outer(np.arange(100), [0.05, 1, 0]))
    twists = rng.normal(0, SIGMAS / 10, (len(pairs), 3))
    twists[-1] = 1, 5, 0
    transforms = G.inverse(poses[pairs[:, 0]]) @ poses[pairs[:, 1]] @ G.group_exp(twists)
    write_pose_graph(PoseGraph(pairs, transforms, np.diag(SIGMAS**2) / 100), "a.g2o")
    results = run("register", "multiple", "a.g2o", "--json", "-o", "b.g2o", "--plot", "a.png")
    assert (results["failed"], results["unplaced"]) == ([[60, 99]], [])
    assert_allclose(read_pose_graph("b.g2o").poses, poses, atol=1)


@pytest.mark.parametrize(("turn", "count"), [(0.09, 5), (0.03, 12)])
def test_a_single_lap_is_not_cut_or_bent_for_false_closures(turn, count):
    poses, rng = G.group_exp(np.outer(np.arange(215), [2 * np.pi / 200, 1, 0])), np.random.default_rng(1)
    pairs, sigmas = np.vstack([ring(215, 1)[:-1], np.arange(15)[:, None] + [0, 200]]), np.array([turn, 0.05, 0.05])
    for _ in range(6):
        twists = rng.normal(0, sigmas / 3, (len(pairs), 3))
        transforms = G.inverse(poses[pairs[:, 0]]) @ poses[pairs[:, 1]] @ G.group_exp(twists)
        false = (rng.integers(200, size=(count, 1)) + rng.integers(40, 160, (count, 1)) * [0, 1]) % 200
        transforms = np.vstack([transforms, G.group_exp(rng.normal(0, 0.2, (count, 3)))])
        result = register_multiple(np.vstack([pairs, false]), transforms, np.diag(sigmas**2))
        assert_array_equal(result.inliers, np.arange(len(transforms)) < len(pairs))


def test_false_closures_in_a_real_graph(shared_data, rng):
    pairs, transforms, covariances = read_pose_graph(shared_data / "poses" / "intel.g2o")[:3]
    result = register_multiple(
        np.vstack([pairs, rng.permutation(pairs.max())[:100].reshape(50, 2)]),
        np.vstack([transforms, G.random_point(50, rng)]),
        np.vstack([covariances, covariances[:50]]),
    )
    assert_array_equal(result.inliers, np.arange(len(pairs) + 50) < len(pairs))
    assert_allclose(result.variance_factor * result.dof / 2, 22.502, atol=1e-3)
