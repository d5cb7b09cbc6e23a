import copy

import numpy as np
import pytest
from gradients import CLOSED_FORMS, assert_differentiates, leaves, nearby_points, torch
from numpy.testing import assert_allclose
from optional import needs, optional
from plain import PlainRound, PlainSphere, scattered_spd, spectral

from geodesica.manifolds import SPD, EuclideanSpace
from geodesica.metrics import AffineInvariant, BuresWasserstein, Euclidean, LogEuclidean

pytestmark = needs("torch")
nn = optional("geodesica.nn", package="torch")

METRICS = [*CLOSED_FORMS, PlainRound(PlainSphere())]


@pytest.mark.parametrize("metric", METRICS, ids=repr)
def test_a_trained_point_finds_the_mean(metric, device):
    points = nearby_points(metric)
    samples = torch.tensor(points, device=device)
    point = nn.Point(metric, samples[0])
    for _ in range(2):
        optimiser = torch.optim.SGD(point.parameters(), 0.45)
        for _ in range(8):
            optimiser.zero_grad()
            metric.squared_dist(samples, point()).mean().backward()
            optimiser.step()
        before = point().detach()
        point.recentre()
        assert_allclose(point().numpy(force=True), before.cpu(), atol=1e-12)
    assert metric.dist(point().numpy(force=True), metric.mean(points)) < 1e-6


@pytest.mark.parametrize("metric", [m for m in METRICS if not isinstance(m, BuresWasserstein)], ids=repr)
def test_batch_norm_sets_mean_and_spread(metric, device):
    points, layer = nearby_points(metric), nn.BatchNorm(metric, momentum=0.25, scale=True).double().to(device)
    with torch.no_grad():
        layer.bias.coords += 0.1
        layer.log_spread.fill_(np.log(0.2))
    (x,), bias = leaves(points, device=device), layer.bias().numpy(force=True)
    moved = layer(x)
    assert metric.dist(metric.mean(moved.numpy(force=True)), bias) < 1e-6
    assert_allclose(metric.squared_dist(moved.numpy(force=True), bias).mean(), 0.04, rtol=1e-6)
    assert all(part.isfinite().all() for part in torch.autograd.grad(moved.sin().sum().real, [x, *layer.parameters()]))

    stored = copy.deepcopy(layer).eval()
    assert_allclose(stored(x[:1]).numpy(force=True), moved[:1].numpy(force=True), atol=1e-6)
    layer(x[:2])
    expected = metric.geodesic(metric.mean(points), metric.mean(points[:2]), 0.25)
    assert metric.dist(layer.running_mean.numpy(force=True), expected) < 1e-6


def test_batch_norm_whitens_covariances_in_any_unit(device, rng):
    metric, points = AffineInvariant(SPD(4)), scattered_spd(rng, 6, 4, 0.4)
    layer, root = nn.BatchNorm(metric).to(device), spectral(lambda x: x**-0.5, metric.mean(points))
    moved = layer(torch.tensor(1e-12 * points, dtype=torch.float32, device=device))
    assert moved.dtype == torch.float32
    assert_allclose(moved.numpy(force=True), root @ points @ root, atol=1e-5)
    assert torch.autograd.gradcheck(layer.double(), leaves(points, device=device), fast_mode=True, nondet_tol=1e-12)
    with pytest.raises(ValueError, match="two or more points"):
        layer(moved[:1])


@pytest.mark.parametrize("kind", [AffineInvariant, LogEuclidean])
def test_tangent_space_is_the_matrix_logarithm(kind, device, rng):
    metric, points = kind(SPD(4)), scattered_spd(rng, 3, 4, 0.5)
    (x,), upper = leaves(points, device=device), np.triu_indices(4)
    expected = (spectral(np.log, points) * np.sqrt(2 - np.eye(4)))[:, *upper]
    assert_allclose(nn.TangentSpace(metric)(x).numpy(force=True), expected, atol=1e-12)
    trained = nn.TangentSpace(metric, nn.Point(metric, x[0]))
    assert_allclose(trained(x).norm(dim=1).numpy(force=True), metric.dist(points, points[0]), atol=1e-12)
    assert torch.autograd.grad(trained(x).sum(), list(trained.parameters()))[0].any()


def test_batch_norm_remembers_what_float32_cannot_hold(rng):
    points, frame = scattered_spd(rng, 6, 2, 0.4), np.array([[1, 0], [1, 1e-5]])
    for metric, x in [
        (AffineInvariant(SPD(2)), torch.tensor(frame @ points @ frame.T)),
        (Euclidean(EuclideanSpace(2)), torch.tensor(1e-26 * points[:, 0], dtype=torch.float32)),
    ]:
        layer = nn.BatchNorm(metric, scale=True)
        layer.log_spread.data.fill_(np.log(0.1))
        trained, restored = layer(x).detach(), nn.BatchNorm(metric, scale=True).eval()
        restored.load_state_dict(layer.state_dict())
        assert_allclose(restored(x).detach(), trained, atol=1e-4)
        assert_allclose(metric.squared_dist(trained, layer.bias()).mean().item(), 0.01, rtol=1e-3)


def test_layers_refuse_what_they_cannot_train():
    metric = AffineInvariant(SPD(2))
    for layer in nn.BatchNorm(metric), nn.TangentSpace(metric), nn.BiMap(2, 2), nn.ReEig():
        with pytest.raises(ValueError, match="takes a tensor of floats, not ndarray"):
            layer(SPD(2).random_point(3, 0))
    with pytest.raises(ValueError, match="Pass a Point"):
        nn.TangentSpace(metric, torch.nn.Parameter(torch.eye(2)))


def test_bimap_stays_orthonormal(device, rng):
    torch.manual_seed(0)
    layer, (x,) = nn.BiMap(5, 3).double().to(device), leaves(scattered_spd(rng, 4, 5, 0.5), device=device)
    optimiser = torch.optim.Adam(layer.parameters(), 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        (-layer(x[0]).trace()).backward()
        optimiser.step()
    weight, points = layer.weight.numpy(force=True), x.numpy(force=True)
    assert_allclose(weight.T @ weight, np.eye(3), atol=1e-12)
    assert_allclose(layer(x).numpy(force=True), weight.T @ points @ weight, atol=1e-12)
    assert_allclose(layer(x[0]).trace().item(), np.linalg.eigvalsh(points[0])[2:].sum(), rtol=1e-4)


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_reeig(threshold, device, rng):
    turn = np.linalg.qr(rng.normal(size=(4, 4))).Q
    values = np.array([[1, 2, 2, 3], [-1, -1, 2, 2], [-0.1, 0.2, 0.7, 4], [0.2, 0.2, 0.2, 0.2]])
    floors = threshold or 1e-4 * values.mean(axis=1, keepdims=True)
    layer, matrices = nn.ReEig(threshold), turn * values[:, None] @ turn.T

    def rectified(x):
        return layer(x) if torch.is_tensor(x) else turn * np.maximum(values, floors)[:, None] @ turn.T

    assert_differentiates("ReEig", rectified, [matrices], device)
    matrices[2, 0, 0] = np.nan
    with pytest.raises(ValueError, match="Sample 2 of matrices is not finite"):
        layer(torch.tensor(matrices, device=device))
