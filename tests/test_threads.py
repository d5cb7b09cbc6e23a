import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from geodesica._kernels.threads import parallel_map
from geodesica.manifolds import SO3, SPD
from geodesica.metrics import AffineInvariant, BiInvariant

CASES = [(AffineInvariant(SPD(3)), 40_000), (AffineInvariant(SPD(8)), 3000), (BiInvariant(SO3()), 40_000)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(("metric", "count"), CASES, ids=repr)
def test_the_answer_is_the_same_however_it_is_run(metric, count):
    points, limits = metric.manifold.random_point(count, 0), threadpool_info()
    expected = metric.mean(points)
    with threadpool_limits(1):
        answers = [metric.mean(points)]
    with ThreadPoolExecutor(3) as callers:
        answers += callers.map(metric.mean, [points] * 6)
    if "fork" in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            answers.append(pool.apply_async(metric.mean, [points]).get(timeout=60))
    for answer in answers:
        assert_array_equal(answer, expected)
    assert all(library in threadpool_info() for library in limits)


def test_the_thread_limit_is_respected():
    with threadpool_limits(1):
        assert set(parallel_map(lambda _: threading.get_ident(), range(200))) == {threading.get_ident()}


def test_an_error_in_a_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda k: 1 / k, range(-50, 50))
