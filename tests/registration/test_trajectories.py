import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation, Slerp

from geodesica.io import read_poses
from geodesica.manifolds import SE3, from_rotvec, make_pose, to_quaternion
from geodesica.registration import calibrate_hand_eye, compare_trajectories

G = SE3()
WORLD, EYE = G.group_exp([[1, -2, 0.5, 30, 10, -20], [0.3, 2, -1, 0.1, 0.05, -0.08]])
SIGMAS = np.repeat([0.005, 0.002], 3)


def wander(times):
    return G.group_exp(np.sin(np.outer(times, [1.1, 2.3, 3.1, 1.3, 1.7, 2.9])) * [0.6, 0.6, 0.6, 1, 1, 0.4])


def noisy(poses, rng, sigmas=SIGMAS):
    return poses @ G.group_exp(rng.normal(0, sigmas, (len(poses), 6)))


def test_alignment_and_errors_are_those_of_scipy(rng):
    times = np.arange(80) / 10
    truth, estimate = wander(times), G.inverse(WORLD) @ noisy(wander(times), rng)
    estimate[:, :3, 3] /= 3
    result = compare_trajectories((times, estimate), (times, truth), scale=True)
    x, y = (poses[:, :3, 3] - poses[:, :3, 3].mean(axis=0) for poses in (estimate, truth))
    turn = Rotation.align_vectors(y, x)[0]
    scale = np.vdot(turn.apply(x), y) / np.vdot(x, x)
    assert_allclose([result.scale, result.position_rmse], [scale, np.linalg.norm(scale * turn.apply(x) - y) / 80**0.5])
    assert_allclose(result.transform, WORLD, atol=0.05)
    assert_allclose(truth @ result.errors, result.estimate, atol=1e-12)
    assert_allclose(result.rotation_errors, Rotation.from_matrix(result.errors[:, :3, :3]).magnitude())
    assert_allclose(result.modes.T @ result.modes, result.covariance, atol=1e-15)
    assert_allclose(np.sqrt(result.covariance.diagonal()), SIGMAS, rtol=0.3)
    steps = [np.linalg.solve(poses[:-5], poses[5:]) for poses in (truth, result.estimate)]
    assert_allclose(result.relative(5).errors, np.linalg.solve(*steps), atol=1e-12)
    assert_array_equal(result.relative(0.5, "time").errors, result.relative(5).errors)
    with pytest.warns(UserWarning, match="3 times the size"):
        compare_trajectories((times, estimate), (times, truth))
    with pytest.raises(ValueError, match="No two poses are 80 apart"):
        result.relative(80)


def test_the_denser_is_interpolated_and_never_across_a_gap(rng):
    dense, sparse = np.delete(np.arange(300), range(101, 150)), np.arange(-8, 320, 7) + 0.25
    poses, order = wander(dense / 50), rng.permutation(len(dense))
    kept = sparse[(sparse > 0) & (sparse < 299) & (abs(sparse - 125) > 25)]
    places = np.column_stack([np.interp(kept, dense, column) for column in poses[:, :3, 3].T])
    expected = make_pose(Slerp(dense, Rotation.from_matrix(poses[:, :3, :3]))(kept).as_matrix(), places)
    first, second = (sparse, wander(sparse / 50)), (dense[order], poses[order])
    result = compare_trajectories(first, second)
    assert_array_equal(result.times, kept)
    assert_allclose(result.reference, expected, atol=1e-12)
    assert_array_equal(compare_trajectories(second, first).times, kept)
    assert len(compare_trajectories(first, second, max_gap=50).times) == len(kept) + 7


def test_nanoseconds_keep_their_digits():
    start, steps = 1403715524907143168, np.arange(50) * 100
    path = wander(steps / 1e4)
    result = compare_trajectories((start + steps[:-1] + 50, path[:-1]), (start + steps, path))
    assert_allclose(result.reference[:, :3, 3], (path[1:, :3, 3] + path[:-1, :3, 3]) / 2)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (1e9 * (1.4e9 + np.arange(50) / 100), "different units.* the reference by 1e9"),
        (1e3 * np.arange(50) / 100, "different units.* by 1e3"),
        (1.5e9 + np.arange(50) / 10, "no overlap"),
        (np.arange(50), "row numbers"),
        (np.arange(5000), "row numbers"),
        (np.append(np.arange(25), 1e10 + np.arange(25)), "gap"),
        (np.full(50, np.nan), "times of the reference"),
        (np.arange(49), "a time for each"),
    ],
)
def test_times_that_cannot_be_paired(times, message):
    reference = times, wander(np.arange(max(len(times), 50)))
    with pytest.raises(ValueError, match=message):
        compare_trajectories((1.4e9 + np.arange(50) / 100, wander(np.arange(50))), reference)


@pytest.mark.parametrize("jitter", [0, 1])
@pytest.mark.parametrize(("speed", "aligned_by"), [(0.1, "both"), (0, "orientations")])
def test_straight_and_motionless_runs(speed, aligned_by, jitter, rng):
    times = np.arange(100)
    truth = EYE @ make_pose(np.eye(3), np.outer(times, [speed, 0, 0]))
    estimate, reference = (noisy(truth, rng, jitter * SIGMAS) for _ in range(2))
    result = compare_trajectories((times, G.inverse(WORLD) @ estimate), (times, reference))
    assert result.aligned_by == aligned_by
    assert_allclose([result.rotation_rmse, result.position_rmse], jitter * 6**0.5 * SIGMAS[2:4], rtol=0.15, atol=1e-12)
    assert np.isfinite(result.modes).all()
    assert not np.isnan(result.intervals().position_rmse).any()
    if speed:
        assert len(result.relative(1, "distance").times) in (90, 91)


def test_intervals_allow_for_correlation(rng):
    times, hits = np.arange(400), []
    truth = wander(times / 10)
    for _ in range(120):
        twists = SIGMAS * lfilter([0.19**0.5], [1, -0.9], rng.normal(size=(450, 6)), axis=0)[50:]
        found = compare_trajectories((times, truth @ G.group_exp(twists)), (times, truth)).intervals(0.9)
        hits.append([np.prod(found.rotation_rmse - 3**0.5 * SIGMAS[0]) < 0, np.prod(found.mean[:, 0]) < 0])
    assert_allclose(np.mean(hits, axis=0), 0.9, atol=0.07)


def test_kitti_as_evo(shared_data):
    result = compare_trajectories(*(read_poses(shared_data / f"poses/KITTI_00_{name}.txt") for name in ("ORB", "gt")))
    assert_allclose(
        [result.position_rmse, result.relative(1).position_rmse], [1.30344971, 0.02812038], atol=1e-6
    )  # evo 1.38


@pytest.mark.parametrize(("count", "unit", "far"), [(3, 1, 0), (12, 1e3, 0), (40, 1, 5e6)])
def test_exact_poses_give_both_transforms(count, unit, far):
    a, x, y = (make_pose(each[..., :3, :3], unit * each[..., :3, 3]) for each in (wander(np.arange(count)), EYE, WORLD))
    a[:, 0, 3] += far
    for robust in False, True:
        result = calibrate_hand_eye(a, y @ a @ x, robust)
        assert result.inliers.all()
        assert_allclose(result.transform, x, atol=1e-7)
        assert_allclose(result.world.transform @ a @ x, y @ a @ x, rtol=0, atol=1e-6)


def test_regions_cover_with_ten_poses(rng):
    squares = []
    for _ in range(100):
        a = wander(rng.uniform(0, 100, 10))
        result = calibrate_hand_eye(a, noisy(WORLD @ a @ EYE, rng))
        squares.append([result.pvalue(EYE), result.world.pvalue(WORLD)])
    assert_allclose(np.mean(np.array(squares) > 0.05, axis=0), 0.95, atol=0.045)
    assert_allclose(np.mean(squares), 0.5, atol=0.1)


def test_turns_about_the_target_are_weighed_as_such(rng):
    a = wander(np.arange(30))
    b = G.inverse(noisy(G.inverse(a @ EYE), rng, np.repeat([0.02, 1e-5], 3)))
    result = calibrate_hand_eye(a, b)
    assert abs(result.transform - EYE).max() < 1e-4
    assert result.pvalue(EYE) > 0.001


def test_correlated_errors_widen_the_region(rng):
    a = wander(np.arange(600) / 10)
    b = a @ EYE @ G.group_exp(SIGMAS * lfilter([0.2], [1, -0.98], rng.normal(size=(600, 6)), axis=0))
    order = rng.permutation(600)
    assert calibrate_hand_eye(a, b).pvalue(EYE) > 0.01 > calibrate_hand_eye(a[order], b[order]).pvalue(EYE)


def test_correlated_errors_of_few_poses_are_covered(rng):
    a, covered = wander(np.arange(12)), []
    for _ in range(40):
        twists = SIGMAS * lfilter([0.6], [1, -0.8], rng.normal(size=(42, 6)), axis=0)[30:]
        covered.append(calibrate_hand_eye(a, a @ EYE @ G.group_exp(twists)).pvalue(EYE) > 0.05)
    assert np.mean(covered) >= 0.8  # a third are, if the errors are taken to be independent


@pytest.mark.parametrize("resting", [0, 60])
def test_outliers_are_left_out_even_if_the_robot_mostly_rests(resting, rng):
    a = wander(np.arange(-resting, 30).clip(0))
    b, wrong = noisy(WORLD @ a @ EYE, rng), np.arange(resting + 1, resting + 30, 4)
    b[wrong] = noisy(b[wrong], rng, 100 * SIGMAS)
    result = calibrate_hand_eye(a, b, robust=True)
    assert_array_equal(np.flatnonzero(~result.inliers), wrong)
    assert result.pvalue(EYE) > 0.001


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("noise", [0, 1])
def test_motions_about_one_axis_are_refused(noise, robust, rng):
    a = make_pose(from_rotvec(np.outer(rng.normal(size=20), [0, 0.6, 0.8])), rng.normal(size=(20, 3)))
    with pytest.raises(ValueError, match=r"not unique.* \(-?0[.\d]*, 0.(6|59)\d*, 0.(8|79)\d*\) in the moving frame"):
        calibrate_hand_eye(noisy(a, rng, noise * SIGMAS), noisy(WORLD @ a @ EYE, rng, noise * SIGMAS), robust)
    a[:, :3, :3] = np.eye(3)
    with pytest.raises(ValueError, match="hardly turn"):
        calibrate_hand_eye(noisy(a, rng, noise * SIGMAS), noisy(WORLD @ a @ EYE, rng, noise * SIGMAS), robust)


def test_millimetres_beside_metres_are_refused(rng):
    a = wander(np.arange(12))
    with pytest.raises(ValueError, match=r"0\.00(1|09).* times as long"):
        calibrate_hand_eye(make_pose(a[:, :3, :3], 1000 * a[:, :3, 3]), noisy(WORLD @ a @ EYE, rng))


def test_commands(run, rng):
    times = np.arange(60) / 10
    a, b = wander(times), noisy(WORLD @ wander(times) @ EYE, rng)
    for name, stamps, poses in (
        ("a", times + 1.4e9, a),
        ("b", 1e9 * (times + 1.4e9), G.inverse(b)),
        ("c", times, WORLD @ a),
    ):
        np.savetxt(f"{name}.tum", np.column_stack([stamps, poses[:, :3, 3], to_quaternion(poses[:, :3, :3])]), "%.9f")
    assert "--invert" in run("register", "hand-eye", "a.tum", "b.tum", status=1)
    results = run("register", "hand-eye", "a.tum", "b.tum", "--invert", "--json", "--plot", "a.png")
    assert_allclose([results["transform"], results["world"]["transform"]], [EYE, WORLD], atol=0.01)
    assert "no overlap" in run("register", "trajectories", "a.tum", "c.tum", status=1)
    results = run("register", "trajectories", "a.tum", "c.tum", "--offset", -1.4e9, "--json", "--plot", "b.png")
    assert_allclose(results["transform"], WORLD, atol=1e-5)
    assert (results["n"], results["relative"]["n"]) == (60, 59)
