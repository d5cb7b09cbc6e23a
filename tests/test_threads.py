import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from geodesica._kernels.runtime import thread_limit, threads
from geodesica._kernels.runtime.threads import parallel_map
from geodesica.curves import MeanCurve
from geodesica.imaging import Field, anisotropic_filter, gaussian_filter
from geodesica.learning import KMeans, RiemannianGaussian, TangentPCA
from geodesica.manifolds import SO3, SPD, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, BuresWasserstein
from geodesica.registration import icp

AFFINE = AffineInvariant(SPD(3))


@cache
def points(manifold, count):
    return manifold.random_point(count, 0)


def field():
    return Field(points(SPD(3), 16**3).reshape(16, 16, 16, 3, 3))


def surface():
    return points(Sphere(2), 20_000) * [1, 2, 3]


def arcs():
    angles, shifts = np.linspace(0, 2, 60), np.random.default_rng(0).normal(size=(40, 3))
    return [40 * np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) + shift for shift in shifts]


MEANS = {
    "tensors": lambda: AFFINE.mean(points(SPD(3), 40_000)),
    "covariances": lambda: AffineInvariant(SPD(8)).mean(points(SPD(8), 3000)),
    "rotations": lambda: BiInvariant(SO3()).mean(points(SO3(), 40_000)),
}
JOBS = MEANS | {
    "barycentre": lambda: BuresWasserstein(SPD(20)).mean(points(SPD(20), 300)),
    "modes": lambda: TangentPCA(AFFINE).fit(points(SPD(3), 40_000)).explained_variance_,
    "draws": lambda: RiemannianGaussian(AFFINE).fit(points(SPD(3), 40_000)).sample(100, random_state=0),
    "clusters": lambda: KMeans(AFFINE, 3, random_state=0).fit(points(SPD(3), 4000)).cluster_centers_,
    "smoothing": lambda: gaussian_filter(field(), 0.6).values,
    "diffusion": lambda: anisotropic_filter(field()).values,
    "surfaces": lambda: icp(surface()[::2] + 0.01, surface()[1::2]).transform,
    "curves": lambda: MeanCurve(20).fit(arcs()).mean_,
}


def run_job(name):
    return JOBS[name]()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("name", JOBS)
def test_the_answer_is_the_same_however_it_is_run(name):
    expected, limits = run_job(name), threadpool_info()
    with threadpool_limits(1):
        answers = [run_job(name)]
    with ThreadPoolExecutor(3) as callers:
        answers += callers.map(run_job, [name] * 4)
    if sys.platform == "linux":  # Windows cannot fork, and Apple's libraries do not survive it
        with multiprocessing.get_context("fork").Pool(1) as pool:
            answers.append(pool.apply_async(run_job, [name]).get(timeout=60))
    for answer in answers:
        if name in MEANS:
            assert_array_equal(answer, expected)
        assert_allclose(answer, expected, rtol=1e-9, atol=1e-12)  # BLAS rounds differently on more threads
    assert all(library in threadpool_info() for library in limits)


@pytest.mark.parametrize("blas_is_seen", [True, False])
def test_the_thread_limit_is_respected(monkeypatch, blas_is_seen):
    if not blas_is_seen:  # as Apple's Accelerate is not
        monkeypatch.setattr(threads._pool, "blas", [])
    for limit in 1, 2:
        with threadpool_limits(limit), threads.serial_blas() as count:
            assert count == limit
    with threadpool_limits(1):
        assert set(parallel_map(lambda _: threading.get_ident(), range(200))) == {threading.get_ident()}


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"])
def test_the_environment_limits_threads_without_blas(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert thread_limit._allowed() == 1


def test_an_error_in_a_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda k: 1 / k, range(-50, 50))


def test_no_task_outlives_an_error():
    caller, begun, done = threading.get_ident(), threading.Event(), []

    def task(_):
        if threading.get_ident() == caller:
            assert begun.wait(10)
            raise ZeroDivisionError
        begun.set()
        time.sleep(0.05)
        done.append(True)

    with threadpool_limits(2), pytest.raises(ZeroDivisionError):
        parallel_map(task, range(2))
    assert done
