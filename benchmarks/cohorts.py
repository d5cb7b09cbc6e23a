"""Estimators on Dask and Zarr arrays, beside the same data in memory."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
import zarr
from distributed import Client
from matrices import REAL_DATA, covariances
from timing import duration, seconds, table

from geodesica.cli.cluster import local_cluster
from geodesica.imaging import Field
from geodesica.io import read_tensors, write_tensors
from geodesica.learning import FrechetMean, KMeans, MinimumDistanceClassifier, TangentPCA, WrappedGaussian
from geodesica.manifolds import SO3, SPD, from_rotvec
from geodesica.metrics import AffineInvariant, BiInvariant, LogEuclidean

TENSORS = AffineInvariant(SPD(3))
COUNT, CHUNK = 60_000_000, 500_000
_MEASURED = """
import atexit, geodesica.cli
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
geodesica.cli.main()
"""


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
            with local_cluster(workers, memory_limit=1e9) as local, Client(local) as client:
                part = TangentPCA(TENSORS).fit(array[: COUNT // 10]).explained_variance_
                began = time.perf_counter()
                fitted = FrechetMean(TENSORS).fit(array)
                times.append(time.perf_counter() - began)
                errors = f"{TENSORS.dist(fitted.mean_, mean):.0e}", f"{abs(part / variances - 1).max():.0e}"
                memory = f"{max(client.run(_peak_memory).values()):.2f} GB"
            cells = duration(times[-1]), f"{times[0] / times[-1]:.2f}×", str(fitted.n_passes_), memory
            rows.append([f"{workers} worker{'s' * (workers > 1)}", *cells, *errors])
    return table(["", "mean", "speed-up", "passes", "peak of a worker", "error of the mean", "of PCA variances"], rows)


def images() -> str:
    """Each command in a process of its own, whose peak memory is then its alone."""
    brain = read_tensors(REAL_DATA.parent / "tensors" / "fsl_ortho_tensor.nii.gz", "fsl")
    chart, generator, rows = TENSORS.chart(brain.values[brain.mask]), np.random.default_rng(0), []
    with TemporaryDirectory() as folder:
        for k in range(300):
            brain.values[brain.mask] = chart.from_coords(generator.normal(0, 0.1, (brain.mask.sum(), 6)))
            write_tensors(Field(brain.values, brain.affine, brain.mask), Path(folder, f"{k:03}.nii"))
        write_tensors(
            Field(da.tile(da.from_array(brain.values), (4, 4, 4, 1, 1)), brain.affine), Path(folder, "large.zarr")
        )
        for name, arguments in {
            "Atlas of 30 brains (0.4 GB)": "atlas 0[0-2]?.nii -o mean.nii.gz",
            "Atlas of 300 brains (4 GB)": "atlas ???.nii -o mean.nii.gz",
            "Harmonic filter of 64 brains in one field (0.9 GB)": "filter large.zarr smooth.zarr --method harmonic",
        }.items():
            began = time.perf_counter()
            command = [sys.executable, "-c", _MEASURED, "dti", *arguments.split()]
            output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
            rows.append([name, duration(time.perf_counter() - began), f"{int(output.split()[-1]) * 1024 / 1e9:.2f} GB"])
    return table(["`geodesica dti`", "time", "peak memory"], rows)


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
