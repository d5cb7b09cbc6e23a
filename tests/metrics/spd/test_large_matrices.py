"""The eigensolver of large matrices on awkward spectra, and the Hessian of the mean at each kind of size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm, toeplitz

from geodesica._kernels.spd import large_eigen, spectral
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant


def awkward(n, rng):
    turn, steps = np.linalg.qr(rng.normal(size=(n, n)))[0], np.arange(n)
    spectra = [rng.normal(size=n), np.logspace(-14, 0, n), steps // 3, 1e200 * rng.normal(size=n), 1e-200 * steps]
    spectra += [steps // 2 + gap * (steps % 2) for gap in 10.0 ** -np.arange(2, 16)]
    spectra += [1 + width * rng.normal(size=n) for width in (1e-3, 1e-8, 1e-13)]
    wilkinson = np.diag(abs(steps - n // 2)) + np.eye(n, k=1) + np.eye(n, k=-1)
    blocks = np.kron(np.eye(n), toeplitz([2, 1, 0.5]))[:n, :n]
    plain = [np.zeros((n, n)), np.eye(n), np.diag(steps), np.ones((n, n)), toeplitz(0.9**steps), wilkinson, blocks]
    return np.array([turn * values @ turn.T for values in spectra] + plain)


@pytest.mark.parametrize("n", [31, 32, 41, 66, 131])
def test_awkward_spectra(n, rng):
    matrices = awkward(n, rng)
    values, rows = spectral.eigh(matrices)
    expected = np.linalg.eigvalsh(matrices)
    norms = abs(expected).max(axis=1, keepdims=True) + 1e-270
    assert abs(rows @ rows.mT - np.eye(n)).max() < 3e-13
    assert (abs(rows.mT * values[:, None] @ rows - matrices).max(axis=2) < 1e-13 * norms).all()
    for found in values, spectral.eigenvalues(matrices):
        assert (abs(np.sort(found) - expected) < 1e-13 * norms).all()


def test_ordinary_matrices_need_no_lapack(rng):
    matrices = rng.normal(size=(9, 70, 70))
    assert not large_eigen.whitened_spectra(matrices, np.eye(70), np.zeros(9), None, True)[1].any()


@pytest.mark.parametrize("entry", [np.nan, np.inf])
def test_a_broken_matrix_spoils_no_other(entry, rng):
    matrices = rng.normal(size=(3, 70, 70))
    clean = spectral.eigh(matrices)
    matrices[1, 40, 3] = entry
    values, rows = spectral.eigh(matrices)
    assert np.isnan(values[1]).all()
    assert np.array_equal(values[::2], clean[0][::2])
    assert np.array_equal(rows[::2], clean[1][::2])


@pytest.mark.parametrize("n", [1, 2, 3, 5, 28, 29, 33, 48, 67])
def test_moments_against_differences_of_the_gradient(n, rng):
    signals = np.exp(rng.normal(size=(11, 2, n, 1))) * rng.normal(size=(11, 2, n, 2 * n + 1))
    points, weights = signals @ signals.mT, rng.dirichlet(np.ones(11), 2).T
    chart = AffineInvariant(SPD(n)).working_chart(np.array([np.eye(n)] * 2))
    found, direction = chart.moments(points, weights), rng.normal(size=(2, n * (n + 1) // 2)) / n

    def mean_log(step):
        """Carried back to the identity."""
        roots = np.array([expm(-0.5 * step * vector) for vector in chart.to_tangent(direction)])
        values, vectors = np.linalg.eigh(roots @ points @ roots)
        return chart.from_tangent(
            np.einsum("kb,kbij->bij", weights, vectors * np.log(values)[..., None, :] @ vectors.mT)
        )

    product = found.hessian(direction) if callable(found.hessian) else (found.hessian @ direction[..., None])[..., 0]
    assert_allclose(found.mean, mean_log(0), atol=1e-10)
    assert_allclose(product, (mean_log(-1e-3) - mean_log(1e-3)) / 2e-3, atol=2e-5 / n)


@pytest.mark.parametrize(("n", "count", "spread"), [(2, 20_000, 1), (5, 3000, 0.4), (45, 30, 0), (70, 17, 0.5)])
def test_means_that_end_without_a_check_are_exact(n, count, spread, rng):
    signals = np.exp(spread * rng.normal(size=(count, n, 1))) * rng.normal(size=(count, n, 2 * n + 2))
    points = signals @ signals.mT
    result = AffineInvariant(SPD(n)).fit_mean(points)
    whitener = np.linalg.inv(np.linalg.cholesky(result.mean))
    values, vectors = np.linalg.eigh(whitener @ points @ whitener.T)
    gradient = np.linalg.norm((vectors * np.log(values)[:, None] @ vectors.mT).mean(axis=0))
    assert gradient < result.gradient_norm + 1e-12 < 1.02e-10 * result.variance**0.5


def test_several_weightings_of_one_set(rng):
    metric, weights = AffineInvariant(SPD(64)), rng.random((17, 2))
    signals = rng.normal(size=(17, 64, 200))
    points = signals @ signals.mT
    assert metric.dist(metric.mean(points, weights), [metric.mean(points, each) for each in weights.T]).max() < 1e-8
