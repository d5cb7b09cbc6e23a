"""Against arithmetic with 60 digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optional import optional
from plain import conditioned_spd, scattered_spd
from scipy.spatial.transform import Rotation

from geodesica.manifolds import SE3, SO3, SPD
from geodesica.metrics import AffineInvariant, BiInvariant, LogEuclidean

mp = optional("mpmath")

mp.mp.dps = 60
EPS = np.finfo(float).eps


def exact_distance(a, b):
    whitener = mp.cholesky(mp.matrix(a.tolist()), tol=0) ** -1
    values = mp.eigsy(whitener * mp.matrix(b.tolist()) * whitener.T, eigvals_only=True)
    return float(mp.sqrt(sum(mp.log(value) ** 2 for value in values)))


def distances_by_every_route(a, b):
    """One pair and a batch take different kernels, and charts find eigenvectors too."""
    metric, batch = AffineInvariant(SPD(len(a))), np.stack([b] * 4)
    coords = metric.chart(a).to_coords(batch)[0], metric.chart(b).to_coords(a)
    return [metric.dist(a, b), metric.dist(b, a), metric.dist(batch, a)[0], *np.linalg.norm(coords, axis=1)]


@pytest.mark.parametrize("kappa", [2, 1e2, 1e4, 1e6, 1e8, 1e11])
@pytest.mark.parametrize(("n", "repeats"), [(2, 10), (3, 20), (5, 5), (8, 3), (18, 1)])
def test_affine_distance_loses_only_the_first_power_of_the_condition_number(rng, n, repeats, kappa):
    for _ in range(repeats):
        a = conditioned_spd(rng, n, kappa)
        factor = np.linalg.cholesky(a)
        related = [factor @ scattered_spd(rng, 1, n, spread / n**0.5)[0] @ factor.T for spread in (1e-3, 0.5)]
        for b in [conditioned_spd(rng, n, kappa) * 10 ** rng.uniform(-1, 1), *((m + m.T) / 2 for m in related)]:
            bound = 50 * EPS * max(np.linalg.cond(a), np.linalg.cond(b))
            assert_allclose(distances_by_every_route(a, b), exact_distance(a, b), rtol=bound)


@pytest.mark.parametrize("kappa", [3, 1e3, 1e7, 1e11])
def test_affine_distance_of_large_matrices(rng, kappa):
    """Interleaved copies of a small pair, whose distance is known exactly."""
    a, b = conditioned_spd(rng, 12, kappa), conditioned_spd(rng, 12, kappa)
    order = rng.permutation(108)
    large = [np.kron(np.eye(9), matrix)[order][:, order] for matrix in (a, b)]
    assert_allclose(distances_by_every_route(*large), 3 * exact_distance(a, b), rtol=50 * EPS * kappa)


@pytest.mark.parametrize("n", [1, 2, 3, 6, 18])
def test_affine_distance_of_close_points(rng, n):
    a, noise = scattered_spd(rng, 1, n, 0.7 / n**0.5)[0], rng.normal(size=(n, n))
    b = a + 1e-10 * (noise + noise.T) / n
    assert_allclose(distances_by_every_route(a, b), exact_distance(a, b), rtol=1e-12)
    assert not np.any(distances_by_every_route(a, a))


def test_ill_conditioned_pair():
    turn = Rotation.from_euler("ZX", [np.pi / 4, 0.7]).as_matrix()
    b = turn @ np.diag([1e-10, 1e-5, 1]) @ turn.T
    assert_allclose(distances_by_every_route(np.diag([1, 1e-5, 1e-10]), b), 31.694813, atol=2e-6)


@pytest.mark.parametrize("n", [3, 4, 20])
@pytest.mark.parametrize(("first", "second"), [(1e-26, 4e-26), (1e-300, 3e-300), (1e300, 1e299), (1e-200, 1e200)])
def test_distances_do_not_depend_on_units(rng, n, first, second):
    a = scattered_spd(rng, 1, n, 0.1)[0]
    expected = n**0.5 * abs(np.log(first) - np.log(second))
    assert_allclose(distances_by_every_route(first * a, second * a), expected, rtol=1e-13)
    assert_allclose(LogEuclidean(SPD(n)).dist(first * a, second * a), expected, rtol=1e-12)


@pytest.mark.parametrize("n", [3, 6, 18])
def test_rows_in_different_units(rng, n):
    a, b = scattered_spd(rng, 2, n, 0.5 / n**0.5)
    units = np.outer(*[2.0 ** rng.integers(-30, 30, n)] * 2)
    assert_allclose(distances_by_every_route(a * units, b * units), exact_distance(a, b), rtol=1e-13)
    # Units that differ between the two give condition numbers near 1e36, where the stated bound promises nothing.
    assert_allclose(distances_by_every_route(a * units, b), exact_distance(a * units, b), rtol=1e-5)


@pytest.mark.parametrize("n", [3, 4, 9])
@pytest.mark.parametrize("gap", [0, 1e-15, 1e-12, 1e-8, 1e-4])
def test_repeated_eigenvalues(rng, n, gap):
    axes = np.linalg.qr(rng.normal(size=(300, n, n))).Q
    axes[:30] = np.eye(n)
    logs = rng.integers(-1, 2, size=(300, 1, n)) + gap * rng.normal(size=(300, 1, n))
    points, expected = (axes * np.exp(logs)) @ axes.mT, (axes * logs) @ axes.mT
    for metric in (AffineInvariant(SPD(n)), LogEuclidean(SPD(n))):
        assert_allclose(metric.log(points, np.eye(n)), expected, atol=3e-14)
        assert_allclose(metric.exp(expected, np.eye(n)), points, atol=3e-14)


def test_log_euclidean_inner_product_with_close_eigenvalues():
    base, vector = np.diag([1, 1 + 2e-12]) * 1e-20, np.array([[0, 1], [1, 0]]) * 1e-20
    assert_allclose(LogEuclidean(SPD(2)).norm(vector, base), 2**0.5 * (1 - 1e-12), rtol=1e-13)


def exact_exp(group, twist):
    return np.array(mp.expm(mp.matrix(group.hat(twist).tolist())).tolist(), dtype=float)


ANGLES = [
    1e-12,
    1e-8,
    1.2e-7,
    1e-4,
    0.09,
    0.11,
    1,
    2,
    np.pi * 2 / 3,
    3,
    3.135,
    *(np.pi - np.array([1e-4, 1e-8, 1e-11])),
]


@pytest.mark.parametrize("angle", ANGLES)
def test_rotation_log_and_exp(rng, angle):
    axes = np.concatenate([np.eye(3), [[2, -3, -6]], rng.normal(size=(12, 3))])
    twists = angle * axes / np.linalg.norm(axes, axis=1, keepdims=True)
    rotations = np.array([exact_exp(SO3(), twist) for twist in twists])
    metric = BiInvariant(SO3())
    for found in (SO3().group_log(rotations), SO3().vee(metric.log(rotations, np.eye(3)))):
        assert np.linalg.norm(found - twists, axis=1).max() <= 2e-15 * angle
    assert_allclose(SO3().group_exp(twists), rotations, atol=5 * EPS)


def test_small_angles_between_two_general_rotations(rng):
    a = SO3().random_point(1, rng)[0]
    b = a @ SO3().group_exp(1e-12 * rng.normal(size=3))
    relative = mp.matrix(a.tolist()).T * mp.matrix(b.tolist())
    sine = mp.mnorm(relative - relative.T, "f") / mp.sqrt(8)
    assert_allclose(BiInvariant(SO3()).dist(a, b), float(sine), rtol=2e-15)


@pytest.mark.parametrize("angle", ANGLES)
def test_screw_log_and_exp(rng, angle):
    for twist in ([0, 0, angle, 1, 0, 0], [*(angle * np.array([2, -3, -6]) / 7), *rng.normal(size=3)]):
        pose = exact_exp(SE3(), np.array(twist))
        assert_allclose(SE3().group_exp(twist), pose, atol=4e-15)
        assert_allclose(SE3().group_log(pose), twist, atol=4e-15, rtol=2e-15)
        assert_allclose(SE3().group_log(SE3().group_exp(twist))[:3], twist[:3], rtol=2e-15)


def test_half_turns_in_one_batch():
    logs = SO3().group_log([np.diag([-1, -1, 1]), np.diag([-1, 1, -1]), np.diag([1, -1, -1])])
    assert_array_equal(abs(logs), np.pi * np.eye(3)[::-1])
