"""Principal geodesic analysis, against closed forms on spheres and SciPy's searches."""

import numpy as np
import pytest
from geometries import Derived
from numpy.testing import assert_allclose
from plain import PlainRound, PlainSphere, ProjectedSphere, scattered_spd
from scipy.optimize import minimize, minimize_scalar
from sklearn.exceptions import ConvergenceWarning

from geodesica.learning import PrincipalGeodesicAnalysis, TangentPCA
from geodesica.manifolds import SPD, EuclideanSpace, PoincareBall, Sphere
from geodesica.metrics import AffineInvariant, Euclidean, Hyperbolic, Round

AFFINE = AffineInvariant(SPD(2))


def bent(metric, rng, count, size):
    chart = metric.chart(metric.manifold.random_point(1, 0)[0])
    coords = rng.normal(size=(count, chart.dim)) * size * 0.6 ** np.arange(chart.dim)
    coords[:, 1] += 0.4 * coords[:, 0] ** 2 / size
    return chart.from_coords(coords)


def residual(model, points, weights=None):
    feet = model.inverse_transform(model.transform(points))
    return np.average(model.metric_.squared_dist(feet, points), weights=weights)


@pytest.mark.parametrize(
    ("metric", "count"), [(PlainRound(PlainSphere()), 1), (Round(Sphere(3)), 2), (Derived(Round(Sphere(2)), 1e-6), 1)]
)
def test_the_best_great_subsphere_through_the_mean(metric, count, rng):
    points, weights = bent(Round(Sphere(count + 1)), rng, 30, 0.7), rng.random(30)
    model = PrincipalGeodesicAnalysis(metric, count).fit(points, sample_weight=weights)
    across, unit = np.linalg.svd(model.mean_[None]).Vh[1:], getattr(metric, "unit", 1)

    def cost(normal):
        return np.average(np.arcsin(points @ (normal @ across) / np.linalg.norm(normal)) ** 2, weights=weights)

    best = min(minimize(cost, start, tol=1e-9).fun for start in np.eye(count + 1)) * unit**2
    tangent = TangentPCA(metric, None).fit(points, sample_weight=weights)
    assert_allclose(residual(model, points, weights), best, rtol=1e-7)
    assert_allclose(tangent.explained_variance_.sum() - model.explained_variance_.sum(), best, rtol=1e-7)
    assert cost(across @ tangent.chart_.to_tangent(tangent.components_[-1]) * unit) * unit**2 > 1.0001 * best


def test_scores_are_those_of_the_nearest_points_under_negative_curvature(rng):
    points = bent(AFFINE, rng, 25, 2.0)
    model = PrincipalGeodesicAnalysis(AFFINE).fit(points[5:])
    for point, (score,) in zip(points[:5], model.transform(points[:5]), strict=True):
        found = minimize_scalar(lambda t, point=point: AFFINE.squared_dist(model.inverse_transform([t]), point))
        assert_allclose([score, *model.transform(point)], found.x, atol=1e-5)


def test_right_triangles_give_what_the_search_does(rng):
    points = bent(plane := Hyperbolic(PoincareBall(3)), rng, 12, 1.5)
    closed, searched = (PrincipalGeodesicAnalysis(metric, 2).fit(points) for metric in (plane, Derived(plane)))
    assert_allclose(closed.explained_variance_, searched.explained_variance_, rtol=1e-5)
    assert_allclose(abs(closed.transform(points)), abs(searched.transform(points)), atol=1e-4)


def test_all_modes_are_nested_and_explain_everything(rng):
    points = scattered_spd(rng, 20, 2, 1.0)
    first, whole = (PrincipalGeodesicAnalysis(AFFINE, count).fit(points) for count in (1, None))
    assert_allclose(whole.components_[0], first.components_[0], atol=1e-4)
    assert_allclose(whole.components_ @ whole.components_.T, np.eye(3), atol=1e-12)
    assert_allclose(whole.explained_variance_ratio_.sum(), 1)
    share = first.explained_variance_ratio_[0]
    for offset, count in [(-1e-4, 1), (1e-4, 2)]:
        assert PrincipalGeodesicAnalysis(AFFINE, share + offset).fit(points).n_components_ == count


def test_curvature_can_change_which_axis_is_first():
    """By symmetry, both axes are stationary."""
    coords = np.array([[1.2, 0.7], [0, 0.92]])[:, None] * [[1, 1], [1, -1], [-1, 1], [-1, -1]]
    metric = Round(Sphere(2))
    points = metric.chart(np.array([0, 0, 1.0])).from_coords(coords.reshape(-1, 2))
    costs = np.mean(np.arcsin(points[:, :2]) ** 2, axis=0)
    assert_allclose(residual(PrincipalGeodesicAnalysis(metric).fit(points), points), costs.min())


def test_flat_space_gives_pca_and_large_dimensions_need_no_basis(rng):
    flat, points = Derived(Euclidean(EuclideanSpace(4))), rng.normal(size=(20, 4))
    ours, plain = (kind(flat, 2).fit_transform(points) for kind in (PrincipalGeodesicAnalysis, TangentPCA))
    assert_allclose(ours, plain, atol=1e-7)
    large = PlainRound(ProjectedSphere(1500))
    points = large.manifold.projection(rng.normal(1, np.geomspace(20, 1e-9, 1501), size=(5, 1501)))
    ours, plain = (residual(kind(large, 1).fit(points), points) for kind in (PrincipalGeodesicAnalysis, TangentPCA))
    assert ours < plain


def test_equal_points_and_too_few_steps(rng):
    same = SPD(2).random_point(1, 0)[[0, 0, 0]]
    assert_allclose(PrincipalGeodesicAnalysis(AFFINE, 2).fit_transform(same), 0, atol=1e-12)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert not PrincipalGeodesicAnalysis(AFFINE, max_iter=1).fit(bent(AFFINE, rng, 20, 2.0)).converged_
