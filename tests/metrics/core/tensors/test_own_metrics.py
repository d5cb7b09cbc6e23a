"""A user's metric on tensors, whether it is written against the array API or in plain NumPy."""

import numpy as np
import pytest
from gradients import assert_differentiates, leaves, nearby_points, torch
from numpy.testing import assert_allclose
from optional import needs
from plain import PlainAffine, PlainAngle, PlainRotations, PlainRound, PlainSphere, ProjectedSphere

from geodesica.manifolds import SO3, SPD, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, BuresWasserstein, LeftInvariant, RiemannianMetric, Round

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


def test_differences_refuse_a_jump():
    metric, (a, b) = PlainRound(PlainSphere()), leaves([1.0, 0, 0], [-1.0, 1e-12, 0])
    with pytest.raises(ValueError, match="geodesic has no derivative by a"):
        metric.geodesic(a, b, 0.5).sum().backward()
