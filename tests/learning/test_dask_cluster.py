"""On a real cluster of two worker processes."""

import os
import signal
import sys
from multiprocessing import forkserver

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import needs, optional
from plain import scattered_spd

from geodesica.cli.cluster import cluster, local_cluster
from geodesica.imaging import Field, atlas, harmonic_filter
from geodesica.io import read_tensors, write_tensors
from geodesica.learning import FrechetMean, TangentPCA
from geodesica.manifolds import SPD, InvalidPointError
from geodesica.metrics import AffineInvariant, RiemannianMetric

dask = optional("dask")
da = optional("dask.array")
Client = optional("distributed").Client
default_client = optional("distributed").default_client

pytestmark = [needs("distributed"), pytest.mark.filterwarnings("ignore::ResourceWarning")]

TENSORS = AffineInvariant(SPD(3))


@pytest.fixture(scope="module")
def quick_starts():
    """Workers are forked from one process, so the library is imported once for all."""
    if sys.platform != "linux":  # Windows cannot fork, and Apple's libraries do not survive it
        yield
        return
    forkserver.set_forkserver_preload(["distributed", "dask.array", "zarr", "geodesica.learning", "geodesica.io"])
    forkserver.ensure_running()
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        yield


@pytest.fixture(scope="module")
def client(quick_starts):
    with local_cluster(2, memory_limit=1e9) as workers, Client(workers) as client:
        yield client


@pytest.fixture
def points(rng):
    return scattered_spd(rng, 24_000, 3, 0.3) * np.linspace(1, 3, 24_000)[:, None, None]


def chunks(points):
    return da.from_array(points, (4000, 3, 3))


def test_a_metric_that_only_the_client_knows(client, points):
    class Entries(RiemannianMetric):
        def inner_product(self, u, v, base_point):
            return (u * v).sum(axis=(-2, -1))

        def exp(self, tangent_vec, base_point):
            return base_point + tangent_vec

        def log(self, point, base_point):
            return point - base_point

    pca = TangentPCA(Entries(SPD(3))).fit(chunks(points))
    assert_allclose(pca.mean_, points.mean(axis=0), atol=1e-9)
    assert_allclose(pca.transform(chunks(points)).var(axis=0).compute(), pca.explained_variance_)


def test_a_bad_sample_is_named(client, points):
    fitted = TangentPCA(TENSORS).fit(points)
    points[17_005] = 0
    for call in (FrechetMean(TENSORS).fit, lambda array: fitted.transform(array).compute()):
        with pytest.raises(InvalidPointError, match="Sample 17005 of X"):
            call(chunks(points))


def test_a_worker_dies_midway(client, points, tmp_path):
    def read(block, block_id=None):
        with (tmp_path / "reads").open("a") as log:
            log.write("x" * (block_id[0] == 4))
        if block_id[0] == 4 and (tmp_path / "reads").read_text() == "xx":  # in the second pass
            os._exit(1)
        return block

    calm = FrechetMean(TENSORS).fit(chunks(points))
    shaken = FrechetMean(TENSORS).fit(chunks(points).map_blocks(read, meta=points[:0]))
    assert len((tmp_path / "reads").read_text()) > shaken.n_passes_
    assert (shaken.mean_ == calm.mean_).all()
    assert_allclose(shaken.mean_, TENSORS.mean(points), atol=1e-9)


def test_commands_on_this_cluster(client, points, run):
    np.save("points.npy", points)
    found = run("stats", "points.npy", "--scheduler", client.scheduler.address, "--json")
    assert_allclose(found["mean"], TENSORS.mean(points), atol=1e-9)
    subjects = [Field(values) for values in points.reshape(4, 20, 20, 15, 3, 3)]
    for k, field in enumerate(subjects):
        write_tensors(field, f"{k}.nrrd")
    run("dti", "atlas", "?.nrrd", "-o", "mean.zarr", "--scheduler", client.scheduler.address)
    assert_allclose(read_tensors("mean.zarr").values, atlas(subjects).mean.values, atol=1e-5)
    run("dti", "filter", "mean.zarr", "smooth.zarr", "--method", "harmonic", "--scheduler", client.scheduler.address)
    assert_allclose(
        read_tensors("smooth.zarr").values, harmonic_filter(read_tensors("mean.zarr"), 0.5).values, atol=1e-9
    )


def test_a_command_starts_its_own(quick_starts, points, run):
    np.save("points.npy", points)
    assert_allclose(run("stats", "points.npy", "--workers", 1, "--json")["mean"], TENSORS.mean(points), atol=1e-9)


def test_own_workers_leave_an_interrupt_to_the_command(quick_starts):
    with cluster(1, None):
        assert list(default_client().run(lambda: signal.getsignal(signal.SIGINT) == signal.SIG_IGN).values()) == [True]
