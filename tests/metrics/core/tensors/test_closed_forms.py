"""Built-in metrics on tensors: values against NumPy, and gradients against differences and closed forms."""

import numpy as np
import pytest
from gradients import (
    CLOSED_FORMS,
    ON_MATRICES,
    assert_differentiates,
    calls_of,
    leaves,
    nearby_points,
    real_entries,
    torch,
)
from numpy.testing import assert_allclose
from optional import needs
from plain import conditioned_spd, scattered_spd

from geodesica.learning import FrechetMean
from geodesica.manifolds import SE3, SO3, SPD, InvalidPointError, LieGroup, Sphere
from geodesica.metrics import (
    AffineInvariant,
    BiInvariant,
    BuresWasserstein,
    Canonical,
    Euclidean,
    FixedRankBuresWasserstein,
    LogCholesky,
    LogEuclidean,
    Round,
)

pytestmark = [needs("torch"), pytest.mark.usefixtures("no_differences")]
closed_forms = pytest.mark.parametrize("metric", CLOSED_FORMS, ids=repr)


@closed_forms
def test_gradients_in_general_position(metric, device):
    for name, (function, *arrays) in calls_of(metric, nearby_points(metric)).items():
        assert_differentiates(name, function, arrays, device, 1e-4 if name == "mean" else 1e-6)


@closed_forms
def test_gradients_at_equal_points_and_the_identity(metric, device):
    manifold = metric.manifold
    point = manifold.identity if isinstance(manifold, LieGroup) else manifold.random_point(1, 0)[0]
    point = np.eye(manifold.n) if isinstance(manifold, SPD) else point
    for name, (function, *arrays) in calls_of(metric, np.stack([point] * 4)).items():
        if name in ("dist", "pairwise_dist"):  # a cone's tip, where any small gradient is right
            tensors = leaves(*arrays, device=device)
            assert all(part.abs().max() < 10 for part in torch.autograd.grad(function(*tensors).sum(), tensors))
        else:
            assert_differentiates(name, function, arrays, device, 1e-4 if name == "mean" else 1e-6)


@pytest.mark.parametrize("gap", [0, 1e-12, 1e-7, 1e-5, 3e-5, 1e-2])
@pytest.mark.parametrize("metric", [AffineInvariant(SPD(3)), LogEuclidean(SPD(3)), BuresWasserstein(SPD(3))], ids=repr)
def test_gradients_at_repeated_eigenvalues(metric, gap, device):
    turn = SO3().random_point(1, 0)[0]
    values = np.array([[1, 1 + gap, 3], [2, 2 + gap, 2 - gap], [1.5, 1.5, 1 + gap], [0.7, 1.4, 1.4 + gap]])
    for name, (function, *arrays) in calls_of(metric, SPD(3).validate(turn * values[:, None] @ turn.T)).items():
        assert_differentiates(name, function, arrays, device, 1e-4 if name == "mean" else 1e-6)


@pytest.mark.parametrize("scale", [1e-26, 1e12])
@pytest.mark.parametrize("metric", ON_MATRICES, ids=repr)
def test_gradients_at_any_scale(metric, scale, device):
    points = nearby_points(metric)
    for name, (function, *arrays) in calls_of(metric, scale * points).items():
        sizes = [abs(array).max() for array in arrays]
        size = abs(function(*arrays)).max()
        if isinstance(metric, LogCholesky) and ("coords" in name or "tangent" in name):
            continue  # its coordinates mix entries with a unit and without one, which no one step can probe

        def in_units(*given, function=function, sizes=sizes, size=size):
            return function(*(own * array for own, array in zip(sizes, given, strict=True))) / size

        units = [array / own for array, own in zip(arrays, sizes, strict=True)]
        assert_differentiates(name, in_units, units, device, 1e-4)


@closed_forms
def test_float32_keeps_its_type(metric, device):
    for name, (function, *arrays) in calls_of(metric, nearby_points(metric)).items():
        found = []
        for dtype in (torch.float32, torch.float64):
            tensors = leaves(*arrays, device=device, dtype=dtype)
            result = function(*tensors)
            parts = [result, *torch.autograd.grad(real_entries(result).sin().sum(), tensors, materialize_grads=True)]
            parts = list(map(real_entries, parts))
            assert {part.dtype for part in parts} == {dtype}, name
            assert function(*(tensor.detach() for tensor in tensors)).real.dtype == dtype, name
            found.append(torch.cat([part.double().ravel() for part in parts]).numpy(force=True))
        assert_allclose(*found, atol=2e-5 * abs(found[1]).max(), err_msg=name)


@closed_forms
@pytest.mark.parametrize("equal", [False, True])
def test_second_derivatives_are_right_or_raise(metric, equal, device):
    points, right = nearby_points(metric), set()
    for name, (function, *arrays) in calls_of(metric, points[[0] * 4] if equal else points).items():
        if equal and name in ("dist", "pairwise_dist"):
            continue
        tensors = leaves(*arrays, device=device)
        # With a constant gradient coming in, and another term beside it, a missing derivative would pass for zero.
        slopes = torch.linspace(1, 2, real_entries(function(*tensors)).numel(), dtype=torch.float64, device=device)

        def gradient(*given, function=function, slopes=slopes):
            total = real_entries(function(*given)) @ slopes + sum(real_entries(x).square().sum() for x in given)
            return torch.cat([real_entries(part) for part in torch.autograd.grad(total, given, create_graph=True)])

        try:
            assert torch.autograd.gradcheck(gradient, tensors, atol=1e-5, rtol=1e-5, nondet_tol=1e-12, fast_mode=True)
            right.add(name)
        except NotImplementedError:
            pass
    assert isinstance(metric, BuresWasserstein | FixedRankBuresWasserstein) or "squared_dist" in right


@pytest.mark.parametrize(
    "metric", [one for one in CLOSED_FORMS if not hasattr(one, "order") and not isinstance(one, Canonical)], ids=repr
)
def test_nothing_leaves_the_device(metric):
    """The meta device has no values to copy to the host, and does not mix with the CPU."""
    for name, (function, *arrays) in calls_of(metric, nearby_points(metric)).items():
        if name != "mean":
            tensors = leaves(*arrays, device="meta")
            result = function(*tensors)
            assert result.is_meta, name
            assert result.shape == function(*arrays).shape, name
            assert torch.autograd.grad(result.sum().real, tensors[0])[0].is_meta, name


@pytest.mark.parametrize(("n", "count"), [(3, 50), (9, 20), (30, 9), (70, 3)])
def test_gradient_of_distances_and_means_in_closed_form(n, count, device, rng):
    """The log det of the mean is the weighted average of theirs."""
    metric, weights = AffineInvariant(SPD(n)), rng.random(count)
    points, base = scattered_spd(rng, count, n, 1.5 / n**0.5), conditioned_spd(rng, n, 1e4)
    x, b, w = leaves(points, base, weights, device=device)
    inverse, (by_base,) = np.linalg.inv(base), torch.autograd.grad(metric.squared_dist(x, b).sum(), b)
    expected = -2 * inverse @ metric.log(points, base).sum(axis=0) @ inverse
    assert_allclose(by_base.cpu(), expected, atol=1e-9 * abs(expected).max())

    by_points, by_weights = torch.autograd.grad(metric.mean(x, w).logdet(), (x, w))
    shares, logs = weights / weights.sum(), np.linalg.slogdet(points).logabsdet
    assert_allclose(by_points.cpu(), shares[:, None, None] * np.linalg.inv(points), atol=1e-7)
    assert_allclose(by_weights.cpu(), (logs - shares @ logs) / weights.sum(), atol=1e-7)


@pytest.mark.parametrize("n", [3, 6, 20, 70])
def test_mean_of_two_has_the_gradient_of_the_geodesic(n, device, rng):
    metric = AffineInvariant(SPD(n))
    (x,), slopes = (
        leaves(scattered_spd(rng, 2, n, 2 / n**0.5), device=device),
        leaves(rng.normal(size=(n, n)), device=device),
    )
    (found,) = torch.autograd.grad(metric.mean(x, [3, 1]), x, slopes)
    (expected,) = torch.autograd.grad(metric.geodesic(x[0], x[1], 0.25), x, slopes)
    assert_allclose(found.cpu(), expected.cpu(), atol=1e-7 * expected.abs().max().item())


def test_channels_in_mixed_units(device):
    metric, units = AffineInvariant(SPD(4)), np.outer(*[np.array([1e-13, 1e-13, 1e-5, 1.0])] * 2)
    gradients = []
    for scale in (np.ones((4, 4)), units):
        (x,), factors = (
            leaves(scattered_spd(np.random.default_rng(0), 5, 4, 0.5), device=device),
            torch.tensor(scale).to(device),
        )
        mean = metric.mean(x * factors)
        loss = metric.squared_dist(x * factors, mean)[0] + (metric.log(x * factors, mean) / factors)[1].sum()
        gradients.append(torch.autograd.grad(loss, x)[0].cpu())
    assert_allclose(*gradients, atol=1e-7)


@pytest.mark.parametrize("angle", [1e-9, 0.099, 0.101, 0.21, 3.0, np.pi - 1e-3])
def test_screws_at_every_angle(angle, device, rng):
    twist = np.concatenate([angle * Sphere(2).random_point(1, 0)[0], rng.normal(size=3)])
    assert_differentiates("group_exp", SE3().group_exp, [twist], device)
    (tensor,) = leaves(twist, device=device)
    jacobian = torch.autograd.functional.jacobian(lambda x: SE3().group_log(SE3().group_exp(x)), tensor)
    assert_allclose(jacobian.cpu(), np.eye(6), atol=1e-11)


@pytest.mark.parametrize("metric", [AffineInvariant(SPD(3)), LogEuclidean(SPD(3)), BiInvariant(SO3())], ids=repr)
def test_many_means_at_once(metric, device, rng):
    points = np.stack([nearby_points(metric, seed) for seed in range(3)], axis=1)
    for arrays in [(points,), (points, rng.random((4, 2, 1))), (points[:, 0], rng.random((4, 3)))]:
        assert_differentiates("mean", metric.mean, arrays, device, 1e-4)


def test_widely_spread_mean_is_the_lowest_on_any_device(device):
    metric, points = BiInvariant(SO3()), SO3().random_point(30, 3)
    assert_differentiates("mean", metric.mean, [points], device, 1e-4)


def test_a_mean_that_is_not_unique_has_no_gradient(device):
    (poles,) = leaves([[0, 0, 1.0], [0, 0, -1.0]], device=device)
    with pytest.raises(ValueError, match="The mean has no derivative"):
        Round(Sphere(2)).mean(poles)[:2].sum().backward()


@pytest.mark.parametrize("needs_gradient", [False, True])
@closed_forms
def test_a_bad_sample_gets_the_usual_error(metric, needs_gradient, device):
    points = nearby_points(metric)
    flaws = [np.nan, np.inf] + ([] if metric.manifold.belongs(points[0] + 0.3 * points[1][::-1]) else [None])
    for flaw in flaws:
        bad = points.copy()
        bad[2] = points[0] + 0.3 * points[1][::-1] if flaw is None else flaw
        for call in (metric.mean, lambda x: metric.log(x, points[0]), lambda x: metric.dist(points[0], x)):
            with pytest.raises(InvalidPointError) as usual:
                call(bad)
            with pytest.raises(InvalidPointError) as found:
                call(torch.tensor(bad, device=device, requires_grad=needs_gradient))
            assert (found.value.name, found.value.index) == (usual.value.name, (2,))
            assert found.value.cause.endswith(usual.value.cause.rpartition(", that ")[2])


def test_other_bad_arguments(device):
    metric, points = AffineInvariant(SPD(3)), SPD(3).random_point(3, 0)
    x, skew, weights = leaves(points, np.triu(points), [1, -1, 1.0], device=device)
    for message, call in {
        "Sample 0 of tangent_vec is not tangent": lambda: metric.exp(skew, x),
        "Sample 0 of tangent_vec is so long": lambda: metric.exp(1e4 * x, x),
        r"weights\[1\] is -1": lambda: metric.mean(x, weights),
        "one weight for each": lambda: metric.mean(x, weights[:2]),
        "at least one sample": lambda: metric.mean(x[:0]),
        r"point must have shape \(..., 3, 3\)": lambda: metric.log(x[:, :2], x),
        "Convert it to float32 or float64": lambda: metric.log(x.half(), x),
        "Move them to one device": lambda: metric.log(x.to("meta"), x),
        "Sample 1 of Y": lambda: metric.pairwise_dist(x, x * weights[:, None, None]),
        "needs a gradient": lambda: FrechetMean(metric).fit(x),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_distances_within_a_set_are_symmetric(device):
    metric, points = BuresWasserstein(SPD(3)), SPD(3).random_point(5, 0)
    distances = metric.pairwise_dist(*leaves(points, device=device))
    assert torch.equal(distances, distances.T)
    assert_allclose(distances.numpy(force=True), metric.pairwise_dist(points))
    mixed = metric.pairwise_dist(points[:2].tolist(), *leaves(points[2:], device=device))
    assert_allclose(mixed.numpy(force=True), distances[:2, 2:].numpy(force=True))


def test_results_do_not_share_memory_with_arguments():
    (x,) = leaves(SPD(2).random_point(3, 0))
    before, metric = x.detach().clone(), Euclidean(SPD(2))
    with torch.no_grad():
        for result in (metric.parallel_transport(x, x, x), metric.mean(x[:1]), metric.geodesic(x, x, 0.0)):
            result.zero_()
    assert torch.equal(x, before)


def test_changing_an_argument_before_the_backward_pass_raises():
    (x,) = leaves(SPD(3).random_point(2, 0))
    points = 1 * x
    result = AffineInvariant(SPD(3)).log(points, np.eye(3))
    points *= 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # PyTorch's own, on first use
def test_other_kinds_of_derivative_raise():
    (x,), metric = leaves(SPD(3).random_point(2, 0)), AffineInvariant(SPD(3))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        metric.dist(torch.autograd.forward_ad.make_dual(x.detach(), x.detach()), np.eye(3))
    with pytest.raises(RuntimeError):
        torch.func.grad(lambda points: metric.dist(points, np.eye(3)).sum())(x)


def test_many_samples_in_float32():
    metric, points, found = AffineInvariant(SPD(3)), SPD(3).random_point(4000, 0), []
    for dtype in (torch.float32, torch.float64):
        x, base = leaves(points, points[0], dtype=dtype)
        logs = metric.log(x, base)
        parts = [logs, *torch.autograd.grad(logs.sin().mean(), (x, base))]
        assert {part.dtype for part in parts} == {dtype}
        found.append([part.detach() for part in parts])
    for single, double in zip(*found, strict=True):
        assert_allclose(single, double, atol=1e-5 * double.abs().max().item())
