import itertools

import numpy as np
import pytest
from scipy import linalg, optimize, stats
from scipy.spatial.transform import Rotation

from geodesica.io import read_points
from geodesica.manifolds import SE3
from geodesica.registration import (
    Registration,
    compare_registrations,
    estimate_bias,
    register_frames,
    register_points,
    validate_registrations,
)

G = SE3()
TRUTH = G.group_exp([0.9, -1.7, 0.6, 30, -20, 50])
TETRAHEDRON = np.vstack([np.zeros(3), np.eye(3)])


def landmarks(rng, count, noise=1.0, transform=TRUTH):
    source = rng.normal(size=(count, 3)) * 50 + 1000
    return source, G.act(transform, source) + rng.normal(size=(count, 3)) * noise


def frames(rng, count, noise=(0.05, 0.05, 0.05, 1, 1, 1)):
    source = G.random_point(count, rng)
    source[:, :3, 3] = source[:, :3, 3] * 20 + 1000
    return source, TRUTH @ source @ G.group_exp(rng.normal(size=(count, 6)) * noise)


def assert_uniform(results):
    assert stats.kstest([result.pvalue(TRUTH) for result in results], "uniform").pvalue > 0.001


@pytest.mark.parametrize("count", [3, 4, 50])
def test_weighted_fit_is_scipys_and_never_a_reflection(rng, count):
    for _ in range(30):
        (x, y), noise = rng.normal(size=(2, count, 3)), rng.uniform(0.5, 2, count)
        weights = noise**-2
        turn = Rotation.align_vectors(*(p - np.average(p, 0, weights) for p in (y, x)), weights)[0]
        result = register_points(x, y, noise)
        np.testing.assert_allclose(result.transform[:3, :3], turn.as_matrix(), atol=1e-10)
        np.testing.assert_allclose(result.residuals, y - G.act(result.transform, x), atol=1e-12)
        rows = (G.act_jacobians(result.transform, x)[0] / noise[:, None, None]).reshape(-1, 6)
        np.testing.assert_allclose(result.covariance @ rows.T @ rows, np.eye(6), atol=1e-8)


def test_anisotropic_fit_is_the_weighted_minimum(rng):
    x, y = landmarks(rng, 6)
    roots = rng.normal(size=(6, 3, 3)) + 3 * np.eye(3)
    result = register_points(x, y, roots @ roots.mT)

    def white(twist):
        return np.linalg.solve(roots, (y - G.act(result.transform @ G.group_exp(twist), x))[..., None]).ravel()

    best = optimize.least_squares(white, np.zeros(6), jac="3-point")
    assert best.cost == pytest.approx((white(np.zeros(6)) ** 2).sum() / 2, rel=1e-8)
    np.testing.assert_allclose(result.covariance, np.linalg.inv(best.jac.T @ best.jac), rtol=1e-3, atol=1e-6)


def test_estimated_covariance_follows_its_formula(rng):
    x, y = landmarks(rng, 22, [0.2, 0.2, 6])
    result = register_points(x, y)
    J, errors = G.act_jacobians(result.transform, x)[0], result.residuals
    model, variance = np.linalg.inv(np.einsum("nij,nik", J, J)), (errors**2).sum() / 60
    H = J @ model @ J.mT
    scores = np.array(
        [j.T @ np.linalg.solve(linalg.sqrtm(np.eye(3) - h), e) for j, h, e in zip(J, H, errors, strict=True)]
    )
    ratio = model @ scores.T @ scores / variance
    chance = (np.einsum("nii->n", H) ** 2).sum() + (H * H).sum()
    weight = 1 - stats.chi2.ppf(0.95, 20) / 20 * chance / np.trace((ratio - np.eye(6)) @ (ratio - np.eye(6)))
    assert weight > 0
    expected = variance * ((1 - weight) * model + weight * ratio @ model)
    np.testing.assert_allclose(result.covariance, expected, rtol=1e-3)


@pytest.mark.parametrize("noise", [None, 1.0])
def test_seven_landmarks_are_calibrated(rng, noise):
    source, probe = landmarks(rng, 7)[0], np.array([1100.0, 900, 1050])
    results = [register_points(source, G.act(TRUTH, source) + rng.normal(size=(7, 3)), noise) for _ in range(2000)]
    assert_uniform(results)
    real = ((G.act([r.transform for r in results], probe) - G.act(TRUTH, probe)) ** 2).sum(axis=1)
    assert np.sqrt(np.mean([r.target_error(probe) ** 2 for r in results]) / real.mean()) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize(("robust", "least"), [(False, 0.9), (True, 0.85)])
def test_real_placements_are_covered(shared_data, robust, least):
    sets = [read_points(path) for path in sorted((shared_data / "points/afids_colin27").glob("*.fcsv"))]
    pairs = list(itertools.combinations(sets, 2))[:: 1 + robust]
    assert least <= np.mean([register_points(a, b, robust=robust).pvalue(np.eye(4)) > 0.05 for a, b in pairs]) <= 0.98


def test_few_landmarks_that_agree_by_chance_are_not_taken_at_their_word(rng):
    results = [register_points(*landmarks(rng, 6, rng.chisquare(2, (6, 1)) ** -0.5), robust=True) for _ in range(300)]
    covered = [result.pvalue(TRUTH) > 0.05 for result in results if not result.inliers.all()]
    assert len(covered) > 30
    assert np.mean(covered) > 0.87


@pytest.mark.parametrize(("draw", "register"), [(landmarks, register_points), (frames, register_frames)])
def test_two_groups_of_nearly_one_size_give_two_poses(rng, draw, register):
    (x, y), other = draw(rng, 21), G.group_exp([0, 0, 0, 60, 0, 0])
    y[:10] = G.act(other, y[:10]) if y.ndim == 2 else other @ y[:10]
    result = register(x, y, robust=True)
    assert result.pvalue(TRUTH) > 0.001
    np.testing.assert_allclose(result.alternative, register(x[:10], y[:10]).transform)
    assert register(x[6:], y[6:], robust=True).alternative is None
    y[:10] = y[:10][rng.permutation(10)]
    assert register(x, y, robust=True).alternative is None


@pytest.mark.parametrize(("count", "clustered", "noise"), [(10, False, None), (30, True, None), (5, False, 1.0)])
def test_forty_percent_of_outliers(rng, count, clustered, noise):
    results, wrong = [], np.arange(count) < 0.4 * count
    for _ in range(100):
        x, y = landmarks(rng, count)
        y[wrong] += [20, -20, 10] if clustered else rng.normal(size=(wrong.sum(), 3)) * 80
        results.append(register_points(x, y, noise, robust=True))
    assert np.mean([(result.inliers != wrong).all() for result in results]) > 0.9
    assert_uniform(results)


def test_a_robust_fit_allows_for_its_choice_under_heavy_tails(rng):
    squares = []
    for _ in range(500):
        x, y = landmarks(rng, 30, rng.chisquare(2, (30, 1)) ** -0.5)
        robust = register_points(x, y, robust=True)
        alone = register_points(x[robust.inliers], y[robust.inliers])
        squares.append([robust.squared_mahalanobis(TRUTH), alone.squared_mahalanobis(TRUTH)])
    allowing, ignoring = np.mean(squares, axis=0)
    assert allowing == pytest.approx(6, abs=0.8)
    assert ignoring > 7


def test_target_covariance_is_that_of_the_moved_points(rng):
    result, probes = register_points(*landmarks(rng, 9)), rng.normal(size=(2, 4, 3)) * 80 + 1000
    slopes = G.act_jacobians(result.transform, probes)[0]
    found = result.target_covariance(probes)
    np.testing.assert_allclose(found, slopes @ result.covariance @ slopes.mT, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(np.linalg.trace(found), result.target_error(probes) ** 2)


def test_inverse_and_composition_carry_the_covariance_by_the_adjoint(rng):
    first, second = (register_points(*landmarks(rng, 9, 1, transform)) for transform in G.random_point(2, rng))
    there, back = G.adjoint(first.transform), G.adjoint(G.inverse(first.transform))
    np.testing.assert_allclose(first.inverse().covariance, there @ first.covariance @ there.T, rtol=1e-6)
    both = second.compose(first)
    np.testing.assert_allclose(both.transform, second.transform @ first.transform)
    np.testing.assert_allclose(both.covariance, back @ second.covariance @ back.T + first.covariance, rtol=1e-6)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("scale", [1e-9, 1, 1000])
def test_lines_are_refused_and_exact_fits_solved_at_any_scale(scale, robust):
    line = np.arange(5)[:, None] * [1, 2, 2] * scale
    with pytest.raises(ValueError, match="not unique"):
        register_points(line, line @ TRUTH[:3, :3].T, robust=robust)
    turn = linalg.block_diag(TRUTH[:3, :3], 1)
    for points in TETRAHEDRON * scale, TETRAHEDRON[:3] * scale:
        result = register_points(points, G.act(turn, points), robust=robust)
        np.testing.assert_allclose(result.transform[:3, :3], TRUTH[:3, :3], atol=1e-13)
        assert result.inliers.all()
        assert result.pvalue(turn) > 0.5 > 1e-4 > result.pvalue(np.eye(4))


def test_a_far_origin_changes_nothing(rng):
    target = TETRAHEDRON @ TRUTH[:3, :3].T + rng.normal(size=(4, 3)) / 100
    near, far = register_points(TETRAHEDRON, target), register_points(TETRAHEDRON + 1e7, target + 1e7)
    moved = linalg.block_diag(TRUTH[:3, :3], 1)
    expected = near.pvalue(moved)
    moved[:3, 3] = 1e7 - TRUTH[:3, :3] @ np.full(3, 1e7)
    np.testing.assert_allclose(far.transform[:3, :3], near.transform[:3, :3], atol=1e-8)
    assert far.pvalue(moved) == pytest.approx(expected, rel=1e-4)
    assert far.inverse().pvalue(G.inverse(moved)) == pytest.approx(expected, rel=1e-3)
    np.testing.assert_allclose(far.target_error(TETRAHEDRON + 1e7), near.target_error(TETRAHEDRON), rtol=1e-5)


@pytest.mark.parametrize(
    ("target", "noise", "message"),
    [
        (TETRAHEDRON[:3], None, "row for row"),
        (TETRAHEDRON * [[1], [1], [np.nan], [1]], None, "Sample 2 of target"),
        (TETRAHEDRON, [1, 0, 1, 1], "Sample 1 of noise"),
        (TETRAHEDRON, [1, 1], "noise has shape"),
        (TETRAHEDRON, -np.eye(3), "noise"),
    ],
)
def test_bad_input(target, noise, message):
    with pytest.raises(ValueError, match=message):
        register_points(TETRAHEDRON.astype(int), target, noise)


@pytest.mark.parametrize("noise", [None, np.diag([0.01, 0.01, 0.1, 2, 2, 0.3]) ** 2])
def test_semi_oriented_frames_are_calibrated(rng, noise):
    results = []
    for _ in range(150):
        x, y = frames(rng, 7) if noise is None else frames(rng, 7, np.sqrt(noise.diagonal()))
        y[rng.random(7) < 0.5, :3, :2] *= -1
        results.append(register_frames(x, y, noise, symmetries="semi-oriented"))
    assert_uniform(results)


def test_frames_of_known_noise_reach_the_weighted_minimum(rng):
    (x, y), sigmas = frames(rng, 5, 0.02), np.array([0.01, 0.02, 0.04, 0.01, 0.03, 0.02])
    result = register_frames(x, y, np.diag(sigmas**2))

    def white(twist):
        left = G.inverse(y) @ result.transform @ G.group_exp(twist) @ x
        return (np.hstack([Rotation.from_matrix(left[:, :3, :3]).as_rotvec(), left[:, :3, 3]]) / sigmas).ravel()

    best = optimize.least_squares(white, np.zeros(6), jac="3-point", x_scale="jac")
    assert best.cost == pytest.approx((white(np.zeros(6)) ** 2).sum() / 2, rel=1e-5)
    np.testing.assert_allclose(result.covariance.diagonal(), np.linalg.inv(best.jac.T @ best.jac).diagonal(), rtol=1e-2)


def test_frames_with_outliers_alone_and_exact(rng):
    x, y = frames(rng, 20)
    y[:8] = y[:8] @ G.group_exp(rng.normal(size=(8, 6)) * np.repeat([1, 30], 3))
    result = register_frames(x, y, robust=True)
    assert (result.inliers == (np.arange(20) >= 8)).all()
    np.testing.assert_allclose(result.transform, register_frames(x[8:], y[8:]).transform)
    np.testing.assert_allclose(register_frames(x[0], TRUTH @ x[0], (0.1, 1)).transform, TRUTH, atol=1e-9)
    np.testing.assert_allclose(register_frames(x, TRUTH @ x, robust=True).transform, TRUTH, atol=1e-9)
    with pytest.raises(ValueError, match="not unique"):
        register_frames(x[0], y[0], (0.1, 1), symmetries="semi-oriented")


def test_comparison_adds_both_covariances():
    first, twist = Registration(TRUTH, 1e-6 * np.eye(6)), np.array([1, 0, 2, 0, 1, 0]) * 1e-3
    square, pvalue = compare_registrations(first, Registration(TRUTH @ G.group_exp(twist), 2e-6 * np.eye(6)))
    assert (square, pvalue) == pytest.approx((2, stats.chi2.sf(2, 6)), rel=1e-2)


@pytest.mark.parametrize("size", [0, 1])
def test_double_echo(rng, size):
    bias, motions = G.group_exp(np.array([0, 0, 0, 0, 1.5, 0]) * size), G.random_point(100, rng)
    first, second = ([register_points(*landmarks(rng, 15, 1, T @ B)) for T in motions] for B in (np.eye(4), bias))
    found = estimate_bias(first, second)
    assert (validate_registrations(first, second).ks_pvalue < 0.001) == (found.pvalue < 0.001) == bool(size)
    assert found.registration.pvalue(bias) > 0.001
    corrected = validate_registrations(first, [found.remove(result) for result in second])
    assert corrected.mean == pytest.approx(6, abs=1.1)
    assert corrected.ks_pvalue > 0.001
