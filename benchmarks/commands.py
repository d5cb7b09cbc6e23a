"""Every command from start to exit, in a process of its own, on generated files."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np
from scipy.ndimage import gaussian_filter
from timing import duration, table

from geodesica.imaging import Field
from geodesica.io import PoseGraph, write_image, write_pose_graph, write_tensors
from geodesica.manifolds import SE3, SPD, to_quaternion

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import curve_shapes
import graphs
import phantoms
import scans
import shapes

_MEASURED = """
import atexit, geodesica.cli
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]))
geodesica.cli.main()
"""
_WARM_UP = """
import sys, geodesica.cli
for line in sys.argv[1:]:
    geodesica.cli.app(line.split(), standalone_mode=False)
"""


def run_python(script: str, arguments: list[str], folder: str, **variables: str) -> str:
    """With bytecode cached, as after `pip install`. Otherwise compiling the imports would double most times."""
    bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(Path(folder, "bytecode"))}
    settings = os.environ | bytecode | variables
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, cwd=folder, env=settings, stdout=subprocess.PIPE, text=True, check=True).stdout


def _measure(line: str, folder: str) -> str:
    """The time, and the peak of resident memory, on Linux."""
    began = time.perf_counter()
    output = run_python(_MEASURED, line.split(), folder)
    return f"{duration(time.perf_counter() - began)}, {int(output.split()[-1]) * 1024 / 1e6:,.0f} MB"


def _matrices(folder: Path, count: int, rng: np.random.Generator) -> None:
    np.save(folder / "covariances.npy", SPD(8).random_point(count, rng))


def _trajectory(folder: Path, count: int, rng: np.random.Generator) -> None:
    poses = SE3().group_exp(rng.normal(scale=0.2, size=(count, 6)))
    rows = np.column_stack([np.arange(count), poses[:, :3, 3], to_quaternion(poses[:, :3, :3])])
    np.savetxt(folder / "poses.txt", rows, "%.6f")


def _brains(folder: Path, count: int, rng: np.random.Generator) -> None:
    """A cube of isotropic tissue round a straight bundle: a scan, eight subjects, and sparse tensors."""
    side = round(count ** (1 / 3))
    affine = np.eye(4)
    affine[:3, 3] = -(side // 2)
    inside = np.hypot(*(np.indices((side,) * 3)[1:] - side // 2)) < side / 6
    clean = np.where(inside[..., None, None], scans.FIBRE, 0.7e-3 * np.eye(3))
    for name in (f"{group}{k}.nii" for group in "ab" for k in range(4)):
        write_tensors(Field(phantoms.add_noise(clean, 0.1, rng), affine), folder / name)
    bvals, directions = scans.scheme()
    write_image(
        Field(np.rint(500 * scans.rician(rng, scans.signal_of(clean, bvals, directions), 20))), folder / "dwi.nii"
    )
    np.savetxt(folder / "dwi.bval", bvals)
    np.savetxt(folder / "dwi.bvec", directions)
    places = rng.uniform(-(side // 2), side // 2 - 1, (side**2 // 4, 3))
    np.savetxt(folder / "places.txt", places)
    np.savetxt(folder / "sparse.txt", np.hstack([places, scans.fibres(rng, places.shape[:1])[:, *np.triu_indices(3)]]))


def _landmarks(folder: Path, count: int, rng: np.random.Generator) -> None:
    points = rng.normal(size=(count, 3))
    for name, moved in zip("ab", shapes.scans(rng, points, points, 0.01, shapes.small_motion(rng)), strict=True):
        np.savetxt(folder / f"{name}.txt", moved, "%.6f")


def _surfaces(folder: Path, count: int, rng: np.random.Generator) -> None:
    clouds = (shapes.bumpy_ellipsoid(rng, count) for _ in "ab")
    for name, cloud in zip("ab", shapes.scans(rng, *clouds, 0.002, SE3().random_point(1, rng)[0]), strict=True):
        np.savetxt(folder / f"{name}.txt", cloud, "%.6f")


def _images(folder: Path, count: int, rng: np.random.Generator) -> None:
    side = round(count ** (1 / 3))
    texture = gaussian_filter(rng.normal(size=(side,) * 3), side / 16)
    write_image(Field(texture), folder / "a.nii")
    write_image(Field(np.exp(texture / texture.std() / 2), shapes.small_motion(rng, 0.05, 1)), folder / "b.nii")


def _graph(folder: Path, count: int, rng: np.random.Generator) -> None:
    pairs, transforms, *_ = graphs.simulate(graphs.ring(count, 3), rng)
    write_pose_graph(PoseGraph(pairs, transforms, np.diag(graphs.SIGMAS**2)), folder / "graph.g2o")


def _streamlines(folder: Path, count: int, rng: np.random.Generator) -> None:
    tracts = nibabel.streamlines.Tractogram(curve_shapes.family(rng, count=count), affine_to_rasmm=np.eye(4))
    nibabel.streamlines.save(tracts, folder / "tract.tck")


# What writes the files, what is counted, the tiny and the usual count, and the commands on them.
INPUTS: list[tuple[Callable[[Path, int, np.random.Generator], None], str, int, int, list[str]]] = [
    (_matrices, "8×8 matrices", 50, 2000, ["stats covariances.npy", "compare covariances.npy"]),
    (_trajectory, "poses", 2, 10_000, ["stats poses.txt"]),
    (
        _brains,
        "voxels",
        6**3,
        32**3,
        [
            "dti fit dwi.nii new.nii",
            "dti convert a0.nii new.nrrd",
            "dti maps a0.nii --fa new.nii",
            "dti maps a0.nii --plot new.png",
            "dti filter a0.nii new.nii",
            "dti resample a0.nii new.nii --voxel-size 0.9",
            "dti interpolate a0.nii --positions places.txt -o new.csv",
            "dti extrapolate sparse.txt new.nii --like a0.nii",
            "dti segment a0.nii new.nii --at 0,0,0",
            "dti atlas a?.nii -o new.nii",
            "dti group-test a?.nii b?.nii",
        ],
    ),
    (_landmarks, "landmarks", 4, 100, ["register points a.txt b.txt"]),
    (_surfaces, "points", 1000, 20_000, ["register surfaces a.txt b.txt"]),
    (_images, "voxels", 20**3, 100**3, ["register images a.nii b.nii"]),
    (_graph, "poses", 8, 1000, ["register multiple graph.g2o"]),
    (_streamlines, "curves", 4, 300, ["curves tract.tck"]),
]


def commands() -> str:
    """Each command is timed once on each input, after a run on the tiny one that fills the caches."""
    with TemporaryDirectory() as folder:
        run_python(_WARM_UP, ["--help", "demo"], folder)
        rows = [[f"`{line}`", "", "", _measure(line, folder), ""] for line in ("--help", "demo")]
        for write, unit, tiny, usual, lines in INPUTS:
            columns = []
            for count in (tiny, usual, 10 * usual):
                write(Path(folder), count, np.random.default_rng(0))
                if count == tiny:
                    run_python(_WARM_UP, lines, folder)
                columns.append([_measure(line, folder) for line in lines])
            rows += [[f"`{line}`", f"{usual:,} {unit}", *cells] for line, *cells in zip(lines, *columns, strict=True)]
    return table(["`geodesica`", "usual size", "tiny", "usual", "ten times"], rows)
