"""Small inputs wait for no compiler, and get the kernels' results."""

import json
import os
import subprocess
import sys
import threading

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from geodesica._kernels.runtime import jit, patience
from geodesica._kernels.runtime.threads import parallel_map
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant

PROGRAM = """
import sys
import numpy as np
from geodesica.cli import main
from geodesica.learning import FrechetMean

for n in 2, 3, 8, 22:
    X = np.load(f"{n}.npy")
    metric = (estimator := FrechetMean("affine-invariant").fit(X)).metric_
    np.savez(f"out{n}", mean=estimator.mean_, log=metric.log(X, X[0]), dist=metric.dist(X[1], X[2]))
sys.argv = ["geodesica", "stats", "3.npy", "--json"]
main()
"""


def test_a_fresh_installation_compiles_nothing_for_small_matrices(run, rng, tmp_path):
    for n in 2, 3, 8, 22:
        signals = 10 ** rng.uniform(-6, 3, (n, 1)) * (rng.normal(size=(n, n)) @ rng.normal(size=(40, n, 2 * n)))
        np.save(f"{n}.npy", signals @ signals.mT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "GEODESICA_COMPILE": ""}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, check=True)
    assert not done.stderr
    assert not list(tmp_path.rglob("*.nbc"))
    found, expected = json.loads(done.stdout), run("stats", "3.npy", "--json")
    for key in "mean", "explained_variance", "outlier_threshold":
        assert_allclose(found[key], expected[key], 1e-8)
    for n in 2, 3, 8, 22:
        X, found, metric = np.load(f"{n}.npy"), np.load(f"out{n}.npz"), AffineInvariant(SPD(n))
        assert metric.dist(found["mean"], metric.mean(X)) < 1e-8
        assert metric.norm(found["log"] - metric.log(X, X[0]), X[0]).max() < 1e-7
        assert_allclose(found["dist"], metric.dist(X[1], X[2]), 1e-9)


@pytest.fixture
def who_answers(tmp_path, monkeypatch):
    """Gives 1 from the kernel, and 0 from its stand-in."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(patience, "seconds", 1.0)

    def one(array):
        return 1

    return lambda stand_in=lambda array: 0: patience.standing_in_for(jit.kernel(one))(stand_in)


def test_a_large_input_compiles(who_answers):
    call = who_answers()
    assert [call(np.zeros(size)) for size in (10, 10**5, 10)] == [0, 1, 1]


def test_a_long_loop_compiles(who_answers):
    patience.seconds, call = 0.002, who_answers(lambda array: 0 * sum(range(1000)))
    answers = [call(np.zeros(1)) for _ in range(5000)]
    assert (answers[0], answers[-1]) == (0, 1)


def test_the_kernel_answers_where_numpy_raises(who_answers):
    assert who_answers(np.linalg.cholesky)(-np.eye(2)) == 1


def test_the_pool_compiles_nothing_for_a_small_input(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(patience, "seconds", 1.0)
    one, both = jit.kernel(lambda: 1), threading.Barrier(2, timeout=10)

    def task(_):
        try:
            return one()
        finally:
            both.wait()

    with threadpool_limits(2):
        assert patience.standing_in_for(lambda: parallel_map(task, range(2)))(lambda: 0)() == 0
    assert not one.signatures
