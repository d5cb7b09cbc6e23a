"""Each kernel against the formula that defines it, in NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plain import conditioned_spd, scattered_spd

from geodesica._formulas import bures, correlation, log_cholesky, matrices, orthogonal, rigid, rows, spectral, spheres
from geodesica._kernels.rigid.rotations import SCREW, SQUARED_NORM, STRAIGHT, TANGENT
from geodesica._kernels.spd import log_cholesky as kinds
from geodesica.manifolds import SE3, SO3, Simplex, Sphere
from geodesica.metrics import FisherSimplex


def assert_agree(calls, tolerance=1e-12):
    for primitive, *arguments in calls:
        expected = primitive(*arguments)
        size = abs(expected[np.isfinite(expected)]).max(initial=0)
        assert_allclose(
            primitive.formula(*arguments), expected, 0, tolerance * size + 1e-300, err_msg=primitive.__name__
        )


@pytest.mark.parametrize("n", [3, 5])
@pytest.mark.parametrize("scale", [1e-26, 1.0, 1e12])
def test_matrices(n, scale, rng):
    a, b = scale * scattered_spd(rng, 8, n, 0.5).reshape(2, 4, n, n)
    v, frames, t = a - b[::-1], rng.normal(size=(4, n, n)), rng.normal(size=4)
    coords = log_cholesky.convert(a, kinds.POINT, kinds.COORDS, b)
    items = {kinds.POINT: a, kinds.TANGENT: v, kinds.COORDS: coords}
    calls = [
        *((primitive, frames) for primitive in (matrices.symmetric_part, spectral.expm)),
        *((primitive, a) for primitive in (matrices.pack, spectral.logm, spectral.packed_log)),
        (matrices.unpack, coords),
        (matrices.congruence, frames, v[0]),
        *(
            (f, a, b[0])
            for f in (spectral.log_map, spectral.squared_distance, spectral.packed_log, spectral.white_root)
        ),
        *((primitive, a[0], b) for primitive in (bures.log_map, bures.squared_distance)),
        *((primitive, v, b) for primitive in (spectral.exp_map, bures.exp_map)),
        *((primitive, a, b, t) for primitive in (spectral.power, bures.geodesic)),
        (spectral.packed_log, a, b, frames),
        (spectral.white_exp, v / scale, b, frames),
        (bures.inner_product, v, a, b),
        *((rows.combine, coords, coords[0], task) for task in range(4)),
        *(
            (log_cholesky.convert, items[source], source, target, b)
            for source in items
            for target in (*items, kinds.SQUARED_NORM)
            if target != source
        ),
    ]
    assert_agree(calls, 1e-11)
    flawed = np.stack([a[0] + 1e-3 * np.triu(a[1]), v[0] - 9 * a[0], np.nan * a[0], np.full((n, n), scale)])
    assert_agree([(spectral.asymmetry, flawed, 1e-13)])


def test_spectra_of_close_and_of_ill_conditioned_pairs(rng):
    a, b = conditioned_spd(rng, 5, 1e9), conditioned_spd(rng, 5, 1e9)
    c = scattered_spd(rng, 2, 5, 0.5)
    for pair, tolerance in [((a, b), 1e-6), ((c[0] + 1e-10 * c[1], c[0]), 1e-10)]:
        found, expected = (np.sort(f(*pair)[0]) for f in (spectral.log_spectrum.formula, spectral.log_spectrum))
        assert_allclose(found, expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("group", [SO3(), SE3()], ids=repr)
@pytest.mark.parametrize("angle", [0, 1e-9, 0.09, 0.11, 0.3, 2.0, np.pi - 1e-6])
def test_rigid(group, angle, rng):
    bases, twists = group.random_point(20, 0), rng.normal(size=(20, group.dim))
    twists[:, :3] = angle * Sphere(2).random_point(20, 1)
    points, vectors = bases @ group.group_exp(twists), rng.normal(size=bases.shape)
    assert_agree(
        [
            *((rigid.relative_log, points, bases, layout, 0.7) for layout in (STRAIGHT, SCREW, SQUARED_NORM, TANGENT)),
            *((rigid.move, twists, bases[0], layout, 0.7) for layout in (STRAIGHT, SCREW)),
            *((primitive, twists, bases) for primitive in (rigid.velocity, rigid.conjugate)),
            *((primitive, vectors, bases) for primitive in (rigid.body_twists, rigid.tangent_parts)),
            (rigid.compose, points, bases),
            (rigid.invert, points),
            (rigid.act, points, twists[:, -3:]),
            (rigid.from_rotvecs, twists[:, :3]),
            (rigid.defect, np.concatenate([points + 1e-2 * vectors, -points, np.nan * points])),
        ],
        1e-9 if angle > 3 or angle == 1e-9 else 1e-13,
    )


@pytest.mark.parametrize("angle", [0, 1e-9, 0.09, 0.11, 2.0, np.pi - 1e-3, np.pi])
def test_spheres(angle, rng):
    bases, arrays = Sphere(2).random_point(20, 0), rng.normal(size=(20, 3))
    coords = angle * Sphere(1).random_point(20, 1)
    points = -bases if angle == np.pi else spheres.exp(coords, bases, spheres.COORDS)
    assert_agree(
        [
            *((spheres.log, points, bases, layout) for layout in (spheres.COORDS, spheres.TANGENT)),
            (spheres.exp, coords, bases, spheres.COORDS),
            *((primitive, arrays, bases) for primitive in (spheres.exp, spheres.tangent_parts)),
            *((primitive, arrays) for primitive in (spheres.normalise, spheres.length_errors)),
            (spheres.lift, coords, bases),
            (spheres.squared_angles, points, bases),
            (spheres.transport, arrays, bases, points),
            (rigid.place, arrays, bases),
            (rigid.act_on_oriented_points, SE3().random_point(20, 0), np.hstack([arrays, points])),
        ],
        1e-11 if angle else 1e-15,
    )


def test_nearest_rotations_of_thin_and_mirrored_matrices(rng):
    left, right = SO3().random_point(600, 0).reshape(2, 300, 3, 3)
    values = -np.sort(-(10 ** rng.uniform(-4.5, 0, (300, 3))))
    values[:, 2] *= rng.choice([-0.9, 0, 1], 300)
    found = orthogonal.nearest_rotation(left * values[:, None] @ right)
    assert (abs(found - left @ right).max(axis=(1, 2)) < 1e-13 * values[:, 0] / values[:, 1:].sum(axis=1)).all()


@pytest.mark.parametrize(("n", "ridge"), [(2, 1), (7, 1e-2), (60, 1e-4)])
def test_unit_row_scales(n, ridge, rng):
    factors = rng.normal(size=(3, n, n // 3))
    points = correlation.correlations(factors @ factors.mT + ridge * np.eye(n))
    assert_agree([(correlation.constant_row_scales, points)], 1e-13 / ridge)


def test_the_log_of_shares():
    metric, shares = FisherSimplex(Simplex(2)), Simplex(2).random_point(5, 0)
    shares[0] = 1e-30, 0.5, 0.5
    assert_allclose(metric.log(shares[:, None], shares), metric.unchecked.log(shares[:, None], shares), 1e-12, 1e-16)
