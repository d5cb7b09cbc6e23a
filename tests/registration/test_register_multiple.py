import pickle
import warnings

import numpy as np
import pytest
from graphs import SIGMAS, G, complete, grid, relative, ring, scattered, simulate
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional

from geodesica._progress import listening
from geodesica.io import read_points, read_pose_graph
from geodesica.manifolds import from_rotvec, make_pose
from geodesica.registration import register_multiple, register_points
from geodesica.registration.graph import system

gtsam = optional("gtsam")

COVARIANCE = np.diag(SIGMAS**2)
RMS = np.sqrt(3) * SIGMAS[2:4]
# Where 30% fail, a pose is now and then left with one good pair or none.
may_lose_a_pose = pytest.mark.filterwarnings("ignore:.*could not be placed")


def sigmas(result):
    return np.array([result.sigma_rot, result.sigma_trans])


def pose_errors(result, truth):
    errors = G.group_log(G.inverse(result.poses) @ truth)[1:]
    return np.vecdot(errors, np.linalg.solve(result.covariances[1:], errors[..., None])[..., 0])


def assert_as_gtsam(pairs, transforms, covariances, atol):
    graph = gtsam.NonlinearFactorGraph()
    graph.add(gtsam.PriorFactorPose3(0, gtsam.Pose3(), gtsam.noiseModel.Isotropic.Sigma(6, 1e-7)))
    for (i, j), transform, covariance in zip(pairs, transforms, covariances, strict=True):
        noise = gtsam.noiseModel.Gaussian.Covariance(covariance)
        graph.add(gtsam.BetweenFactorPose3(i, j, gtsam.Pose3(transform), noise))
    options = gtsam.GaussNewtonParams()
    options.setRelativeErrorTol(1e-12)
    options.setAbsoluteErrorTol(0)
    values = gtsam.GaussNewtonOptimizer(graph, gtsam.InitializePose3.initialize(graph), options).optimize()
    result = register_multiple(pairs, transforms, covariances, robust=False)
    assert_allclose(result.poses, [values.atPose3(key).matrix() for key in range(values.size())], atol=atol)
    assert_allclose(result.variance_factor * result.dof / 2, graph.error(values), rtol=1e-8)
    marginals = gtsam.Marginals(graph, values)
    for key in np.linspace(1, values.size() - 1, 8).astype(int):
        expected = marginals.marginalCovariance(key)
        assert_allclose(result.covariances[key], expected, atol=1e-4 * expected.max())
    return result


@pytest.mark.parametrize("pairs", [complete(6), grid(7, 8), np.vstack([ring(30, 2), ring(30, 1)[:, ::-1]])])
def test_least_squares_and_marginals_are_gtsams(pairs, rng):
    roots = 5 * SIGMAS[:, None] * (np.eye(6) + 0.2 * rng.normal(size=(len(pairs), 6, 6)))
    assert_as_gtsam(pairs, simulate(pairs, rng, root=roots, spread=3).transforms, roots @ roots.mT, 1e-4)


@pytest.mark.parametrize("name", ["parking-garage", "sphere2500"])
def test_real_graphs(name, shared_data, rng):
    pairs, transforms, covariances = read_pose_graph(shared_data / "poses" / f"{name}.g2o")[:3]
    plain = assert_as_gtsam(pairs, transforms, covariances, 1e-3)
    wrong = rng.permutation(np.flatnonzero(np.bincount(pairs.ravel()) > 3))[:100].reshape(50, 2)
    result = register_multiple(
        np.vstack([pairs, wrong]),
        np.vstack([transforms, G.random_point(50, rng)]),
        np.vstack([covariances, covariances[:50]]),
    )
    assert_array_equal(result.inliers, np.arange(len(pairs) + 50) < len(pairs))
    assert_allclose(result.poses, plain.poses, atol=1e-3)


def test_sparse_inverse_is_the_dense_one(rng):
    pairs = scattered(40, 4, rng)
    jacobians, targets = rng.normal(size=(len(pairs), 2, 6, 6)), rng.normal(size=(len(pairs), 6))
    dense = np.zeros((len(pairs), 40, 6, 6))
    dense[np.arange(len(pairs))[:, None], pairs] = jacobians
    dense[:, 0] = 0
    pseudo_inverse = np.linalg.pinv(dense.transpose(0, 2, 1, 3).reshape(-1, 240), rtol=1e-10)
    inverse = (pseudo_inverse @ pseudo_inverse.T).reshape(40, 6, 40, 6)
    solver = system.GraphSystem(pairs, 40)
    solver.factorise(jacobians)
    assert_allclose(solver.solve(jacobians, targets)[0].ravel(), pseudo_inverse @ targets.ravel(), atol=1e-12)
    own, shared = solver.invert()
    assert_allclose(own, inverse[range(40), :, range(40)], atol=1e-12)
    assert_allclose(shared, inverse[pairs[:, 0], :, pairs[:, 1]], atol=1e-12)


@may_lose_a_pose
@pytest.mark.parametrize("failure", [None, 10])
@pytest.mark.parametrize(
    "pairs",
    [
        complete(8),
        complete(30),
        ring(40, 4),
        scattered(50, 6, np.random.default_rng(0)),
        np.vstack([complete(6), complete(6)[:, ::-1], complete(6)]),
    ],
)
def test_failures_are_found_and_the_noise_recovered(pairs, failure, rng):
    truths = [simulate(pairs, rng, failed=0.3, failure=failure) for _ in range(3 + 400 // len(pairs))]
    results = [register_multiple(pairs, truth.transforms) for truth in truths]
    assert np.mean([result.inliers == truth.good for result, truth in zip(results, truths, strict=True)]) > 0.98
    assert_allclose(np.mean([sigmas(result) for result in results], axis=0), RMS, rtol=0.12)


@pytest.mark.parametrize("covariance", [None, COVARIANCE])
def test_clean_data_keep_their_pairs_and_marginals_are_calibrated(covariance, rng):
    truths = [simulate(ring(12, 3), rng) for _ in range(100)]
    results = [register_multiple(truth.pairs, truth.transforms, covariance) for truth in truths]
    assert np.mean([result.inliers.all() for result in results]) >= 0.96
    squares = np.array([pose_errors(result, truth.poses) for result, truth in zip(results, truths, strict=True)])
    assert 0.91 < np.mean(squares < 12.592) < 0.98
    assert_allclose(np.mean([result.squared_mahalanobis for result in results]), 6, rtol=0.04)
    assert_allclose(np.mean([sigmas(result) for result in results], axis=0), RMS, rtol=0.03)


@pytest.mark.parametrize("unit", [1e-9, 1e6])
def test_units_do_not_matter(unit, rng):
    pairs, transforms, *_ = simulate(complete(10), rng, failed=0.3, failure=8)
    scaled = make_pose(transforms[:, :3, :3], unit * transforms[:, :3, 3])
    a, b = register_multiple(pairs, transforms), register_multiple(pairs, scaled)
    assert_array_equal(a.inliers, b.inliers)
    assert_allclose(sigmas(b) / [1, unit], sigmas(a), rtol=1e-6)
    assert_allclose(b.poses[:, :3, 3] / unit, a.poses[:, :3, 3], atol=1e-6)


@pytest.mark.parametrize("distance", [200, 1e7])
def test_an_object_far_from_the_origin(distance, rng):
    truth, far = simulate(complete(14), rng, failed=0.3, failure=12), make_pose(np.eye(3), [distance, 0, 0])
    result = register_multiple(truth.pairs, far @ truth.transforms @ G.inverse(far))
    assert_array_equal(result.inliers, truth.good)
    assert_allclose(sigmas(result), np.linalg.norm((G.adjoint(far) * SIGMAS).reshape(2, -1), axis=1), rtol=0.2)
    assert_allclose(G.inverse(far) @ result.poses @ far, truth.poses, atol=0.8)


def test_poses_far_apart_do_not_pass_for_noisy_translations(rng):
    truth = simulate(complete(20), rng, failed=0.3, spread=1e4)
    assert_allclose(sigmas(register_multiple(truth.pairs, truth.transforms)), RMS, rtol=0.2)


def test_correlated_noise_is_learnt(rng):
    root = SIGMAS[:, None] * rng.normal(size=(6, 6))
    truth = simulate(complete(20), rng, failed=0.3, root=root)
    result = register_multiple(truth.pairs, truth.transforms)
    assert_array_equal(result.inliers, truth.good)
    known = register_multiple(truth.pairs, truth.transforms, root @ root.T)
    assert_allclose(np.linalg.eigvals(np.linalg.solve(known.covariances[1:], result.covariances[1:])), 1, atol=0.6)


@pytest.mark.parametrize("factor", [0.01, 1, 1e3])
def test_covariances_of_the_wrong_size(factor, rng):
    truth = simulate(complete(14), rng, failed=0.3)
    result = register_multiple(truth.pairs, truth.transforms, factor * COVARIANCE)
    assert_array_equal(result.inliers, truth.good)
    assert_allclose(result.variance_factor, 1 / factor, rtol=0.25)
    assert_allclose(sigmas(result), RMS, rtol=0.2)


def test_failures_that_return_their_start_do_not_outvote_the_rest(rng):
    pairs, transforms, _, good = simulate(complete(12), rng, failed=0.3)
    transforms[~good] = np.eye(4)
    assert_array_equal(register_multiple(pairs, transforms).inliers, good)


def test_an_inverse_is_no_second_opinion(rng):
    pairs, transforms, *_ = simulate(complete(9), rng, failed=0.2)
    once = register_multiple(pairs, transforms)
    twice = register_multiple(np.vstack([pairs, pairs[:, ::-1]]), np.vstack([transforms, G.inverse(transforms)]))
    assert_array_equal(twice.inliers, np.tile(once.inliers, 2))
    assert_allclose(twice.covariances, once.covariances, atol=1e-9)


@pytest.mark.parametrize("failed", [0, 0.3])
def test_noiseless_input(failed, rng):
    truth = simulate(complete(10), rng, failed=failed, root=np.zeros((6, 6)))
    result = register_multiple(truth.pairs, truth.transforms)
    assert_array_equal(result.inliers, truth.good)
    assert_allclose(result.poses, truth.poses, atol=1e-10)
    assert sigmas(result).max() < 1e-7


def test_a_tree_has_poses_but_shows_no_noise(rng):
    pairs, transforms, *_ = simulate(np.array([[1, 0], [1, 2], [3, 2], [1, 4]]), rng)
    result = register_multiple(pairs, transforms)
    assert_allclose(relative(result.poses, pairs), transforms, atol=1e-10)
    assert result.inliers.all()
    assert np.isnan([*sigmas(result), *result.covariances[1:].ravel(), result.loop_consistency.rotation]).all()
    chain = register_multiple([[0, 1]], transforms[:1], COVARIANCE)
    assert_allclose(chain.covariances, [np.zeros((6, 6)), COVARIANCE], atol=1e-12)
    assert_allclose(sigmas(chain), RMS)


@pytest.mark.parametrize("lost", [0, 4])
def test_a_pose_whose_every_pair_fails_is_not_trusted(lost, rng):
    pairs, transforms, poses, _ = simulate(complete(10), rng)
    good = (pairs != lost).all(axis=1)
    transforms[~good] = G.random_point(9, rng)
    with pytest.warns(UserWarning, match=f"first pose {lost}, could not be placed"):
        result = register_multiple(pairs, transforms)
    assert_array_equal(result.inliers, good)
    assert_array_equal(result.placed, np.arange(10) != lost)
    assert_allclose(relative(result.poses, pairs[good]), relative(poses, pairs[good]), atol=1.5)
    assert pose_errors(result, poses).max() < 30


def test_groups_tied_by_long_loops_follow_the_pairs_that_agree(rng):
    ties = np.column_stack([np.arange(11, 6, -1), np.arange(12, 62, 10)])
    pairs, transforms, *_ = simulate(np.vstack([ties, complete(12), 12 + ring(60, 3)]), rng)
    transforms[[0, 1, 3]] = G.random_point(3, rng)
    assert np.flatnonzero(~register_multiple(pairs, transforms).inliers).tolist() == [0, 1, 3]


def test_loop_consistency_adds_three_errors(rng):
    truth = simulate(complete(25), rng, failed=0.2, spread=0.1)
    loops = register_multiple(truth.pairs, truth.transforms).loop_consistency
    assert (loops.n_pairs, loops.length) == (truth.good.sum(), 3)
    assert_allclose([loops.rotation, loops.translation], np.sqrt(3) * RMS, rtol=0.15)


def test_any_array_will_do_and_results_pickle(rng):
    pairs, transforms, *_ = simulate(complete(7), rng)
    narrow = np.asfortranarray(transforms, np.float32)
    narrow.setflags(write=False)
    result = pickle.loads(pickle.dumps(register_multiple(pairs.astype(np.uint8), narrow)))
    expected = register_multiple(pairs.tolist(), list(transforms))
    assert_allclose(result.covariances, expected.covariances, atol=1e-5)
    assert_allclose(transforms @ G.group_exp(expected.residuals), relative(expected.poses, pairs), atol=1e-10)


@pytest.mark.parametrize(
    ("pairs", "count", "covariances", "message"),
    [
        ([[0, 1], [2, 3]], 2, None, "not connected, but form 2 groups: no chain of pairs leads from pose 0 to pose 2"),
        ([[1, 2], [2, 3]], 2, None, "none names pose 0"),
        ([[0, 1], [1, 10**12]], 2, None, "Sample 1 of pairs .* without gaps"),
        ([[0, 1], [1, 1]], 2, None, "Sample 1 of pairs .* to itself"),
        ([[0, -1]], 1, None, "whole numbers"),
        ([[0, 1.5]], 1, None, "whole numbers"),
        ([], 0, None, "at least one"),
        ([[0, 1]], 2, None, "one a pair"),
        ([[0, 1]], 1, [np.eye(6)] * 3, "covariances must have shape"),
        ([[0, 1], [0, 1]], 2, [np.eye(6), -np.eye(6)], "Sample 1 of covariances"),
    ],
)
def test_bad_input(pairs, count, covariances, message):
    with pytest.raises(ValueError, match=message):
        register_multiple(pairs, np.tile(np.eye(4), (count, 1, 1)), covariances)


def test_a_factor_too_large_is_refused(monkeypatch, rng):
    monkeypatch.setattr(system, "MAX_BLOCKS", 100)
    with pytest.raises(ValueError, match="too densely tied"):
        register_multiple(*simulate(complete(20), rng)[:2])


@pytest.mark.parametrize("covariance", [None, COVARIANCE])
@pytest.mark.parametrize("twist", [[0, 0, np.pi, 0, 0, 0], [0, 0, 0, 0, 0, 30 * SIGMAS[5]]], ids=["half turn", "shift"])
def test_failures_that_are_all_alike_are_outvoted(twist, covariance, rng):
    pairs, right = complete(20), []
    for _ in range(6):
        transforms, failed = simulate(pairs, rng, spread=1).transforms, rng.random(len(pairs)) < 0.3
        transforms[failed] = transforms[failed] @ G.group_exp(twist)
        result = register_multiple(pairs, transforms, covariance)
        right.append(np.mean(result.inliers != failed))
        assert_allclose(sigmas(result), RMS, rtol=0.2)
    assert np.mean(right) > 0.95


@pytest.mark.parametrize(("count", "share"), [(4, 0.85), (6, 0.95)])
def test_small_graphs_without_failures_keep_their_pairs(count, share, rng):
    results = [register_multiple(complete(count), simulate(complete(count), rng).transforms) for _ in range(100)]
    assert np.mean([result.inliers.all() for result in results]) > share


@pytest.mark.parametrize("pairs", [complete(12), ring(16, 4)])
def test_errors_of_the_images_cancel_round_loops_and_are_still_covered(pairs, rng):
    squares, count = [], pairs.max() + 1
    for _ in range(25):
        poses = simulate(pairs, rng, spread=1).poses
        seen = poses @ G.group_exp(rng.normal(0, SIGMAS, (count, 6)))
        transforms = relative(seen, pairs) @ G.group_exp(rng.normal(0, SIGMAS / 4, (len(pairs), 6)))
        back = G.adjoint(G.inverse(transforms))
        covariances = back @ COVARIANCE @ back.mT + 17 / 16 * COVARIANCE
        squares.append(pose_errors(register_multiple(pairs, transforms, covariances), poses))
    assert 4 < np.mean(squares) < 7.5


def test_all_pairs_of_real_placements(shared_data):
    sets = [read_points(path) for path in sorted((shared_data / "points/afids_colin27").glob("*.fcsv"))]
    pairs = complete(32)
    fits = [register_points(sets[j], sets[i]) for i, j in pairs]
    transforms = [fit.transform for fit in fits]
    result = register_multiple(pairs, transforms, [fit.covariance for fit in fits])
    assert np.mean(pose_errors(result, np.eye(4)) < 12.592) >= 0.8
    assert register_multiple(pairs, transforms).inliers.mean() > 0.9
    dozens = (np.isin(pairs, range(first, first + 24, 2)).all(axis=1) for first in range(8))
    assert np.mean([register_multiple(complete(12), np.array(transforms)[kept]).inliers for kept in dozens]) > 0.9


@pytest.mark.parametrize("of_images", [True, False])
def test_a_few_noisy_images_are_told_from_pairs_that_fail_narrowly(of_images, rng):
    pairs, right = complete(12), []
    for _ in range(10):
        failed = rng.random(len(pairs)) < (0 if of_images else 0.3)
        sizes = np.exp(rng.normal(0, 0.7, 12))[pairs].prod(axis=1) if of_images else np.where(failed, 5, 1)
        transforms = simulate(pairs, rng, root=sizes[:, None, None] * np.diag(SIGMAS) / 10).transforms
        right.append(register_multiple(pairs, transforms).inliers != failed)
    assert np.mean(right) > 0.95


def test_pairs_of_very_unequal_noise_are_not_failures(rng):
    pairs = complete(20)
    roots = np.exp(rng.normal(0, 1, (len(pairs), 1, 1))) * np.diag(SIGMAS) / 30
    transforms, failed = simulate(pairs, rng, root=roots).transforms, rng.random(len(pairs)) < 0.2
    transforms[failed] = G.random_point(failed.sum(), rng)
    inliers = register_multiple(pairs, transforms).inliers
    assert not inliers[failed].any()
    assert inliers[~failed].mean() > 0.95


@pytest.mark.parametrize("seed", [0, 4])
def test_a_loose_chain_bends_to_its_closures(seed):
    rng = np.random.default_rng(seed)
    steps = make_pose(from_rotvec(np.outer(rng.normal(0, 0.1, 44), [0, 0, 1])), [1, 0, 0])
    pairs = np.vstack([np.column_stack([np.arange(44), np.arange(1, 45)]), [[30, 11], [28, 9]]])
    transforms = np.concatenate([steps, G.group_exp(rng.normal(0, 0.3, (2, 6)))])
    with warnings.catch_warnings(action="error"):
        plain, robust = (register_multiple(pairs, transforms, 0.4 * np.eye(6), robust) for robust in (False, True))
    assert plain.variance_factor < 1
    assert robust.inliers.all()


def test_a_large_factor_is_made_in_parts_between_which_a_call_can_be_stopped(monkeypatch, rng):
    pairs, transforms, *_ = simulate(scattered(40, 4, rng), rng)
    expected, shares = register_multiple(pairs, transforms, COVARIANCE, robust=False), {}
    monkeypatch.setattr(system, "_EFFORT", 200)
    monkeypatch.setattr(system, "_EDGES", 7)
    with listening(lambda task, share: shares.setdefault(task, []).append(share)):
        covariances = register_multiple(pairs, transforms, COVARIANCE, robust=False).covariances
    monkeypatch.undo()
    assert_array_equal(covariances, expected.covariances)
    assert len(shares["Factorising"]) > len(shares["Inverting"]) > 3
    assert shares["Inverting"] == sorted(shares["Inverting"])
    assert shares["Inverting"][-1] == 1


def test_pairs_in_the_wrong_direction_are_noticed(rng):
    landmarks = rng.normal(scale=50, size=(10, 3))
    scans = G.act(G.group_exp(rng.normal(0, [0.2] * 3 + [20] * 3, (5, 1, 6))), landmarks) + rng.normal(size=(5, 10, 3))
    pairs = complete(5)
    transforms = [register_points(scans[i], scans[j]).transform for i, j in pairs]
    with pytest.warns(UserWarning, match="swap the columns"):
        register_multiple(pairs, transforms)
    poses = register_multiple(pairs[:, ::-1], transforms).poses
    assert abs(G.act(poses[:, None], scans) - scans[0]).max() < 6
