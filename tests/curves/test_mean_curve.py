import pickle

import numpy as np
import pytest
from curve_shapes import DEVIATIONS, arc, family, hairpin, helix, line, nearest_on, ring
from optional import needs
from sklearn.base import clone

from geodesica.curves import MeanCurve, align_subjects, fit_subjects
from geodesica.io import read_curves
from geodesica.manifolds import SE3, SO3, SPD

T = np.linspace(0, 1, 90)


def chords(curve):
    return np.linalg.norm(np.diff(curve, axis=0), axis=1)


@pytest.mark.parametrize("shape", [arc, ring, line, hairpin, helix])
@pytest.mark.parametrize("trouble", [{}, {"noise": 0.3}, {"cut": 0.04}])
def test_mean_and_spread_of_shifted_curves(rng, shape, trouble):
    fit = MeanCurve(40).fit(family(rng, shape, **trouble))
    distances, tangents = nearest_on(shape, fit.mean_)
    assert distances.max() < 0.6
    inset = trouble.get("cut", 0) / 2
    assert np.linalg.norm(fit.mean_[[0, -1]] - shape(np.array([inset, 1 - inset])), axis=1).max() < 0.8
    assert chords(fit.mean_).max() < 1.05 * chords(fit.mean_).min()
    assert np.array_equal(fit.flipped_, np.arange(80) % 3 == 1)
    across = np.cross(tangents, [0.3, -0.2, 1])
    for normals in (across, np.cross(tangents, across)):
        found = np.einsum("ki,kij,kj->k", normals, fit.covariances_, normals)
        assert abs(np.sqrt(found / (normals**2 @ DEVIATIONS**2)) - 1).max() < 0.15


@pytest.mark.parametrize(("shape", "cut"), [(arc, 0.3), (ring, 0.2), (helix, 0.15)])
@pytest.mark.parametrize("noise", [0, 0.3])
def test_ragged_ends_do_not_cut_the_bend(rng, shape, cut, noise):
    curves = family(rng, shape, cut=cut, noise=noise)
    fit = MeanCurve(40).fit(curves)
    assert nearest_on(shape, fit.matched_.mean(axis=0))[0].max() > 1
    distances, tangents = nearest_on(shape, fit.mean_)
    assert distances.max() < 0.4
    assert np.allclose(fit.spread_, np.sqrt((1 - tangents**2) @ DEVIATIONS**2), rtol=0.1)
    assert chords(fit.mean_).max() < 1.05 * chords(fit.mean_).min()
    assert np.isclose(chords(fit.mean_).sum(), (1 - cut) * chords(shape(T)).sum(), rtol=0.04)


def test_bundles_that_fan_out_have_a_smooth_mean(shared_data):
    for path in (shared_data / "curves" / "minimal_bundles" / "sub_5").glob("*.trk"):
        steps = np.diff(MeanCurve().fit(read_curves(path)).mean_, axis=0)
        assert np.linalg.norm(np.diff(steps, axis=0), axis=1).max() < 0.5 * np.linalg.norm(steps[0])


def test_spread_that_varies_along_the_curve(rng):
    radial, lift = rng.normal(size=(2, 80)) * [[2], [3]]
    curves = [arc(T) * (1 + r / 40) + np.outer(0.3 + T**2, [0, 0, z]) for r, z in zip(radial, lift, strict=True)]
    fit = MeanCurve(30).fit(curves)
    t = np.arctan2(abs(fit.mean_[:, 1]), fit.mean_[:, 0]) / np.pi
    assert np.allclose(np.sqrt(fit.covariances_[:, 2, 2]), lift.std(ddof=1) * (0.3 + t**2), rtol=0.02)
    outward = np.einsum("ki,kij,kj->k", arc(t) / 40, fit.covariances_, arc(t) / 40)
    assert np.allclose(np.sqrt(outward), radial.std(ddof=1), rtol=0.02)
    along = np.einsum("ki,kij,kj->k", fit.tangents_, fit.covariances_, fit.tangents_)
    assert np.allclose(3 * along, np.trace(fit.covariances_, axis1=1, axis2=2))


@pytest.mark.parametrize("wiggly", [1, 15, 30])
def test_wiggles_do_not_shift_matches(rng, wiggly):
    t = np.linspace(0, 1, 700)
    curves = [arc(t) + rng.normal(size=3) * [0.5, 0.5, 2] for _ in range(30)]
    for curve in curves[:wiggly]:
        curve[:, 2] += 3 * np.sin(150 * t + rng.uniform(0, 7)) * np.sin(np.pi * np.minimum(t / 0.45, 1))
    assert chords(curves[0]).sum() > 1.35 * chords(arc(t)).sum()
    fit = MeanCurve(40).fit(curves)
    angles = np.arctan2(fit.matched_[:, 3:-3, 1], fit.matched_[:, 3:-3, 0])
    assert 40 * abs(angles - angles.mean(axis=0)).max() < 0.6


def test_matches_lie_between_the_samples():
    fit = MeanCurve(11).fit([[[0, 0, 0], [10, 0, 0]], [[10, 2, 0], [9, 2, 0], [9, 2, 0], [0, 2, 0]]])
    assert np.allclose(fit.matched_, [[[x, y, 0] for x in range(11)] for y in (0, 2)], atol=1e-3)
    assert np.allclose(fit.mean_, fit.matched_.mean(axis=0))


@pytest.mark.parametrize("scale", [1e-9, 1e6])
@pytest.mark.parametrize("noise", [0, 0.5])
def test_equivariance(rng, scale, noise):
    curves, turn = family(rng, count=20, cut=0.1, noise=noise), SO3().random_point(1, rng).reshape(3, 3)
    fit = MeanCurve(25).fit(curves)
    moved = MeanCurve(25).fit([scale * (curve @ turn.T + 1e6) for curve in curves])
    assert np.allclose(moved.mean_ / scale - 1e6, fit.mean_ @ turn.T, atol=1e-5)
    assert np.allclose(moved.covariances_ / scale**2, turn @ fit.covariances_ @ turn.T, atol=1e-5)


def test_order_and_direction_do_not_matter(rng):
    curves = family(rng, ring, count=20, cut=0.05)
    fit, other = MeanCurve(20).fit(curves), MeanCurve(20).fit([curves[0][::-1], *curves[:0:-1]])
    assert np.allclose(other.mean_[::-1], fit.mean_, atol=1e-6)
    assert np.allclose(other.covariances_[::-1], fit.covariances_, atol=1e-6)


@pytest.mark.parametrize("shape", [arc, line, lambda t: arc(2 * t), lambda t: line(1 - abs(2 * t - 1))])
@pytest.mark.parametrize("shifts", [[0], [0, 0, 0], [0, 1], [0, 1, -2, 4]])
@pytest.mark.parametrize("n_points", [2, 33])
def test_degenerate_families_give_usable_tensors(shape, shifts, n_points):
    curves = [np.repeat(shape(T), 2, axis=0) + np.array([0, 0, shift]) for shift in shifts]
    fit = MeanCurve(n_points).fit(curves)
    assert SPD(3).belongs(fit.covariances_).all()
    assert np.linalg.cond(fit.covariances_).max() < 2.1e4
    assert nearest_on(shape, fit.mean_ - [0, 0, np.mean(shifts)])[0].max() < 0.05


def test_any_array_works_and_the_estimator_is_plain(rng):
    stack = (arc(T) * 100 + rng.normal(size=(4, 1, 3)) * 200).astype(np.int32)[:, ::2]
    stack.setflags(write=False)
    fit = pickle.loads(pickle.dumps(clone(MeanCurve(7)).fit(stack)))
    assert np.array_equal(fit.covariances_, MeanCurve(7).fit(iter(stack.tolist())).covariances_)


@pytest.mark.parametrize(
    ("curves", "message"),
    [
        ([], "at least one curve"),
        ([arc(T), []], "Curve 1 of curves has no points"),
        ([arc(T), [[1, 2, 3]]], "Curve 1 of curves has one point"),
        ([np.ones((4, 3))], "repeats one point"),
        ([arc(T), arc(T) * np.nan], "Curve 1 of curves is not finite"),
        ([arc(T)[:, :2]], r"shape \(n, 3\)"),
        (arc(T), "list of curves"),
        ("bundle.trk", "read_curves"),
    ],
)
def test_bad_curves(curves, message):
    with pytest.raises(ValueError, match=message):
        MeanCurve().fit(curves)


@needs("dipy")
def test_fornix_is_matched_more_tightly_than_by_length():
    from dipy.data import get_fnames
    from dipy.tracking.streamline import set_number_of_points

    curves = read_curves(get_fnames(name="fornix"))
    by_length = np.array(set_number_of_points(curves, 20))
    fit = MeanCurve(20).fit(curves)
    assert fit.matched_.var(axis=0).sum() < 0.8 * by_length.var(axis=0).sum()
    assert np.allclose(fit.matched_[:, [0, -1]], by_length[:, [0, -1]])


@pytest.mark.parametrize("shapes", [[arc, hairpin, helix], [lambda t: helix(t) * (1 + t[:, None])], [line]])
def test_subjects_are_aligned_from_any_pose(rng, shapes):
    poses = SE3().random_point(6, rng)
    subjects = [
        {k: SE3().act(pose, shape(T) + 20 * k)[:: rng.choice([1, -1])] for k, shape in enumerate(shapes)}
        for pose in poses
    ]
    if len(shapes) > 1:
        del subjects[0][2], subjects[3][0]
    aligned = align_subjects(subjects)
    assert SE3().belongs(aligned.transforms).all()
    assert np.allclose(aligned.subjects[1][0], SE3().act(aligned.transforms[1], subjects[1][0]))
    assert max(fit.spread_.max() for fit in fit_subjects(aligned.subjects, 12).values()) < 1e-3


def test_alignment_keeps_what_is_not_rigid(rng):
    """Two curves move apart, which one transform for both cannot undo."""
    gaps = rng.normal(size=12) * 2
    subjects = [[arc(T) + np.array([0, 0, 20 + gap]), arc(T) - np.array([0, 0, 20 + gap])] for gap in gaps]
    shifted = [
        [curve + shift for curve in subject]
        for subject, shift in zip(subjects, rng.normal(size=(12, 3)) * 9, strict=True)
    ]
    for fit in fit_subjects(shifted, 10, align=True).values():
        assert np.allclose(fit.spread_, gaps.std(ddof=1), rtol=0.02)


def test_aligning_single_curves_does_not_turn_them_over(rng):
    fit = MeanCurve(10, align=True).fit(family(rng, count=10, noise=0.05))
    assert fit.spread_.max() < 0.2
    assert np.allclose(fit.transforms_[:, :3, :3], np.eye(3), atol=0.02)


def test_subjects_without_a_common_curve():
    with pytest.raises(ValueError, match="no curve in common"):
        align_subjects([{"a": arc(T)}, {"b": arc(T)}])
