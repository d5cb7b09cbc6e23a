"""A user's metric on tensors, whether it is written against the array API or in plain NumPy."""

import warnings

import numpy as np
import pytest
from gradients import assert_differentiates, leaves, nearby_points, torch
from numpy.testing import assert_allclose
from optional import needs
from plain import PlainAffine, PlainAngle, PlainRotations, PlainRound, PlainSphere, ProjectedSphere
from sklearn.exceptions import ConvergenceWarning

from geodesica.manifolds import SO3, SPD, InvalidPointError, Sphere
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Chart,
    LeftInvariant,
    RiemannianMetric,
    Round,
)

pytestmark = needs("torch")


class PortableRound(RiemannianMetric):
    """Its log divides zero by zero at its base."""

    def __init__(self, manifold, radius=1.0):
        super().__init__(manifold)
        self.radius = radius

    def inner_product(self, u, v, base_point):
        return self.radius**2 * (u * v).sum(-1)

    def exp(self, tangent_vec, base_point):
        xp = np if isinstance(tangent_vec, np.ndarray) else torch
        angle = xp.sqrt((tangent_vec**2).sum(-1))[..., None]
        return xp.cos(angle) * base_point + xp.sinc(angle / np.pi) * tangent_vec

    def log(self, point, base_point):
        xp = np if isinstance(point, np.ndarray) else torch
        cosine = (point * base_point).sum(-1)[..., None]
        across = point - cosine * base_point
        sine = xp.sqrt((across**2).sum(-1))[..., None]
        return across * xp.atan2(sine, cosine) / sine


class ArcCosine(PortableRound):
    """The textbook's formulas, which have no derivative at equal points and lose their digits near them."""

    def dist(self, a, b):
        return (np if isinstance(a, np.ndarray) else torch).arccos((a * b).sum(-1).clip(-1, 1))

    def log(self, point, base_point):
        across = point - (point * base_point).sum(-1)[..., None] * base_point
        return across * (ArcCosine.dist(self, point, base_point) / (across**2).sum(-1) ** 0.5)[..., None]


class OwnDist(PlainRound):
    def dist(self, x, y):
        return 2 * np.arcsin(np.linalg.norm(np.asarray(x) - y, axis=-1) / 2)

    def chart(self, at):
        return Chart(self, at)


class OwnSquaresAndMean(PlainAffine):
    def squared_dist(self, x, y):
        return AffineInvariant(self.manifold).unchecked.squared_dist(np.asarray(x), np.asarray(y))

    def mean(self, points, weights=None):
        return AffineInvariant(self.manifold).mean(np.asarray(points), weights)


def gradients_of(metric, name, points, device):
    arrays = {"squared_dist": [points[1], points], "mean": [points, np.arange(1.0, 5)]}.get(name)
    function, arrays = getattr(metric, name), arrays or [points[0], points[1:], np.array(0.3)]
    tensors = leaves(*arrays, device=device)
    result = function(*tensors)
    assert result.device == tensors[0].device
    found = [part.numpy(force=True) for part in torch.autograd.grad((result + 1).sin().sum(), tensors)]
    shape = metric.manifold.point_shape
    return [
        metric.manifold.to_tangent(part, array) if array.shape[-len(shape) :] == shape else part
        for part, array in zip(found, arrays, strict=True)
    ]


@pytest.mark.parametrize("equal", [False, True])
@pytest.mark.parametrize("name", ["squared_dist", "mean", "geodesic"])
@pytest.mark.parametrize(
    ("plain", "built_in"),
    [
        (PlainRound(PlainSphere()), Round(Sphere(2))),
        (PlainAffine(SPD(3)), AffineInvariant(SPD(3))),
        (PlainAngle(PlainRotations()), BiInvariant(SO3())),
        (PortableRound(ProjectedSphere(2)), Round(Sphere(2))),
        (PortableRound(Sphere(2)), Round(Sphere(2))),
        (OwnSquaresAndMean(SPD(3)), AffineInvariant(SPD(3))),
    ],
    ids=lambda metric: type(metric).__name__,
)
def test_own_metric_has_the_gradients_of_the_built_in_one(plain, built_in, name, equal, device):
    points = nearby_points(built_in)[[0, 1, 1, 3] if equal else slice(None)]
    found, expected = (gradients_of(metric, name, points, device) for metric in (plain, built_in))
    for own, theirs in zip(found, expected, strict=True):
        assert_allclose(own, theirs, atol=2e-7)


@pytest.mark.usefixtures("no_differences")
def test_array_api_metric_is_differentiated_as_it_stands(device):
    points = nearby_points(Round(Sphere(2)))
    metric, x, radius = PortableRound(Sphere(2)), *leaves(points, 2.0, device=device)
    for name, function, arrays in [
        ("dist", metric.dist, [points[:2], points[2]]),
        ("to_coords", metric.chart(points[0]).to_coords, [points[1:]]),
        ("mean", metric.mean, [points]),
    ]:
        assert_differentiates(name, function, arrays, device, 1e-4)
    assert torch.autograd.gradgradcheck(metric.squared_dist, leaves(points[0], points[1], device=device))
    for given in (x, x.detach()):  # a parameter of the metric itself
        square = PortableRound(Sphere(2), radius).squared_dist(given[0], given[1])
        assert_allclose(torch.autograd.grad(square, radius)[0].item(), square.item())


def test_overrides_need_no_decorator():
    metric, points = OwnDist(PlainSphere()), nearby_points(Round(Sphere(2)))
    for name, function, arrays in [
        ("dist", lambda a, b: metric.dist(a, y=b), [points[:2], points[2]]),
        ("pairwise_dist", metric.pairwise_dist, [points[:3]]),
        ("to_coords", lambda x, base: metric.chart(base).to_coords(x), [points[0], points[1]]),
    ]:
        assert_differentiates(name, function, arrays, tolerance=1e-5)


@pytest.mark.parametrize("metric", [OwnDist(Sphere(2)), OwnSquaresAndMean(SPD(2))], ids=["dist", "squared_dist"])
def test_overrides_get_no_bad_tensors(metric):
    points = torch.tensor(metric.manifold.random_point(3, 0))
    with pytest.raises(InvalidPointError, match="Sample 0 of b"):
        metric.dist(points, -2 * points)


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-9, 1e-7, 1e-6])
def test_a_sample_at_the_mean_under_textbook_formulas(gap, device):
    points = np.array([[0.6, 0, 0.8], [-0.6, 0, 0.8], [0, 0.6, 0.8], [0, -0.6, 0.8], [gap, 0, 1]])
    points = Sphere(2).projection(points @ SO3().random_point(1, 0)[0])
    found = []
    for metric in ArcCosine(Sphere(2)), Round(Sphere(2)):
        (x,) = leaves(points, device=device)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            found.append(torch.autograd.grad(metric.mean(x)[0], x)[0].cpu())
    assert_allclose(*found, atol=2e-5)


def test_equal_points_and_zero_vectors_under_textbook_formulas(device):
    metric, points = ArcCosine(Sphere(2)), np.array([[0, 0, 1.0], [0, 0.6, 0.8]])
    for name, function, arrays in [
        ("squared_dist", metric.squared_dist, [points, points[0]]),
        ("pairwise_dist", metric.pairwise_dist, [points]),
        ("from_coords", metric.chart(points[1]).from_coords, [np.array([[0, 0], [0.1, 0]])]),
        ("geodesic", metric.geodesic, [points[0], points[1], np.array([0, 0.5])]),
    ]:
        assert_differentiates(name, function, arrays, device, 1e-5)


def test_rounding_gives_no_negative_squares():
    class Lorentz(PlainRound):
        """Like the hyperboloid's, its inner product is negative across the manifold, where its log has some noise."""

        def inner_product(self, u, v, base_point):
            return np.vecdot(u, v) - 2 * np.vecdot(u, base_point) * np.vecdot(v, base_point)

        def log(self, point, base_point):
            return Round(self.manifold).log(point, base_point) + 1e-17 * base_point

    metric, point = Lorentz(Sphere(2)), np.array([0, 0.6, 0.8])
    assert metric.dist(point, point) == 0
    assert_allclose(metric.mean([point]), point)


def test_plain_metric_refuses_second_derivatives():
    metric, (x,) = PlainAffine(SPD(3)), leaves(SPD(3).random_point(3, 0))
    for result in (metric.squared_dist(x[0], x[1]), metric.mean(x).sum()):
        (gradient,) = torch.autograd.grad(result + x.square().sum(), x, create_graph=True)
        with pytest.raises(NotImplementedError, match="no derivative of so high an order"):
            gradient.sum().backward()


def test_an_override_of_a_built_in_metric_is_what_is_differentiated():
    class Stretched(Round):
        def inner_product(self, u, v, base_point):
            return 4 * np.vecdot(u, v)

    points = nearby_points(Round(Sphere(2)))
    stretched, plain = (gradients_of(kind(Sphere(2)), "mean", points, "cpu") for kind in (Stretched, Round))
    assert_allclose(stretched[0], plain[0], atol=1e-7)
    assert_differentiates("dist", Stretched(Sphere(2)).dist, [points[:2], points[2]])


def test_numerical_methods_are_differentiated_by_differences(device):
    bures, top = BuresWasserstein(SPD(3)), LeftInvariant(SO3(), inertia=[1, 2, 3])
    a, b, c, _ = nearby_points(bures)
    assert_differentiates("transport", bures.parallel_transport, [bures.log(c, a), a, b], device, 1e-5)
    assert_differentiates("squared_dist", top.squared_dist, nearby_points(top)[:2], device, 1e-4)


def test_differences_take_points_of_unlike_sizes():
    points = nearby_points(AffineInvariant(SPD(2))) * np.array([1e-30, 1, 1, 1])[:, None, None]
    found, expected = (gradients_of(kind(SPD(2)), "geodesic", points, "cpu") for kind in (PlainAffine, AffineInvariant))
    assert_allclose(found[0], expected[0], rtol=1e-6)


def test_differences_refuse_a_jump():
    metric, (a, b) = PlainRound(PlainSphere()), leaves([1.0, 0, 0], [-1.0, 1e-12, 0])
    with pytest.raises(ValueError, match="geodesic has no derivative by a"):
        metric.geodesic(a, b, 0.5).sum().backward()
