"""Estimators on Dask and Zarr arrays, beside the same data in memory."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import zarr
from distributed import Client, LocalCluster
from matrices import covariances
from timing import duration, seconds, table

from geodesica.learning import FrechetMean, KMeans, MinimumDistanceClassifier, TangentPCA, WrappedGaussian
from geodesica.manifolds import SO3, SPD, from_rotvec
from geodesica.metrics import AffineInvariant, BiInvariant, LogEuclidean

TENSORS = AffineInvariant(SPD(3))
COUNT, CHUNK = 60_000_000, 500_000


def _tensors(count: int, seed: int = 0, shift: float = 0.0) -> np.ndarray:
    coords = np.random.default_rng(seed).normal(shift, 0.3, (count, 6))
    return TENSORS.chart(np.diag([1.7e-3, 5e-4, 3e-4])).from_coords(coords)


def _peak_memory() -> float:
    """In GB, on Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def cluster() -> str:
    with TemporaryDirectory() as folder:
        shape, chunks = (COUNT, 3, 3), (CHUNK, 3, 3)
        stored = zarr.create_array(
            Path(folder, "tensors.zarr"), shape=shape, chunks=chunks, dtype=float, compressors=None
        )
        points = np.empty(shape)
        for first in range(0, COUNT, CHUNK):  # the law drifts, so that no chunk is like the whole
            points[first : first + CHUNK] = stored[first : first + CHUNK] = _tensors(CHUNK, first, first / COUNT / 2)
        began = time.perf_counter()
        mean = TENSORS.mean(points)
        rows = [["In memory, 2 threads", duration(time.perf_counter() - began), "", "", "", "", ""]]
        variances = TangentPCA(TENSORS).fit(points[: COUNT // 10]).explained_variance_
        del points
        array, times = da.from_zarr(stored), []
        for workers in (1, 2):
            options = {"threads_per_worker": 1, "memory_limit": 1e9, "host": "127.0.0.1", "dashboard_address": None}
            with LocalCluster(n_workers=workers, **options) as local, Client(local) as client:
                part = TangentPCA(TENSORS).fit(array[: COUNT // 10]).explained_variance_
                began = time.perf_counter()
                fitted = FrechetMean(TENSORS).fit(array)
                times.append(time.perf_counter() - began)
                errors = f"{TENSORS.dist(fitted.mean_, mean):.0e}", f"{abs(part / variances - 1).max():.0e}"
                memory = f"{max(client.run(_peak_memory).values()):.2f} GB"
            cells = duration(times[-1]), f"{times[0] / times[-1]:.2f}×", str(fitted.n_passes_), memory
            rows.append([f"{workers} worker{'s' * (workers > 1)}", *cells, *errors])
    return table(["", "mean", "speed-up", "passes", "peak of a worker", "error of the mean", "of PCA variances"], rows)


def overhead() -> str:
    tensors, labels = _tensors(8_000_000), np.arange(8_000_000) % 3
    apart = tensors[:4_000_000] * 3.0 ** labels[:4_000_000, None, None]
    rotations = from_rotvec(np.random.default_rng(0).normal(0, 0.3, (8_000_000, 3)))
    cases = [
        ("`FrechetMean`", FrechetMean(TENSORS), tensors, None),
        ("`FrechetMean`, a tenth", FrechetMean(TENSORS), tensors[:800_000], None),
        ("`FrechetMean`, log-Euclidean", FrechetMean(LogEuclidean(SPD(3))), tensors, None),
        ("`FrechetMean`, rotations", FrechetMean(BiInvariant(SO3())), rotations, None),
        ("`FrechetMean`, 16×16", FrechetMean(AffineInvariant(SPD(16))), covariances(100_000, 16), None),
        ("`TangentPCA`", TangentPCA(TENSORS), tensors, None),
        ("`WrappedGaussian`", WrappedGaussian(TENSORS), tensors, None),
        ("`MinimumDistanceClassifier`", MinimumDistanceClassifier(TENSORS), apart, labels[:4_000_000]),
        ("`KMeans`", KMeans(TENSORS, 3, random_state=0), apart, None),
    ]
    rows = []
    for name, estimator, points, y in cases:
        array = da.from_array(points, (min(36_000_000 // points[0].nbytes, len(points) // 2), -1, -1), name=False)
        whole, chunked = (seconds(lambda: estimator.fit(x, y)) for x in (points, array))  # noqa: B023
        rows.append([name, f"{len(points):,}", duration(whole), f"{chunked / whole:.2f}×", str(estimator.n_passes_)])
    return table(["Fit", "samples", "in memory", "time on Dask", "passes"], rows)
