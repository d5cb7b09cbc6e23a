"""The first run of every command, which compiles its kernels, and the second, which finds them in the cache.

`python benchmarks/first_runs.py "dti fit" curves` times only the commands that begin with those words.
"""

import resource
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import commands
import numpy as np
from timing import duration, table

from geodesica.imaging import Field
from geodesica.io import write_image, write_tensors
from geodesica.manifolds import SE3, SPD, to_quaternion

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import lumps
import warped

_COMMAND = "import geodesica.cli; geodesica.cli.main()"
_IMPORTS = """
import importlib, pkgutil, geodesica, matplotlib.figure, matplotlib.backends.backend_agg, numba
for module in pkgutil.walk_packages(geodesica.__path__, "geodesica."):
    if not module.name.startswith(("geodesica.nn", "geodesica.__main__")) and ".tensors" not in module.name:
        importlib.import_module(module.name)
numba.njit(lambda: 0)()
"""

Writer = Callable[[Path, int, np.random.Generator], None]


def _subjects(folder: Path, count: int, rng: np.random.Generator) -> None:
    matrices = SPD(8).random_point(count, rng)
    np.save(folder / "covariances.npy", matrices)
    np.savez(folder / "labelled.npz", covs=matrices, labels=np.arange(count) % 2)
    np.savetxt(folder / "ages.csv", rng.uniform(20, 80, count), header="age", comments="")


def _heads(folder: Path, count: int, rng: np.random.Generator) -> None:
    for k in range(count):
        write_tensors(warped.head(warped.Bend(k, k % 2), noise=0.01, seed=k), folder / f"head{k}.nii")
    (folder / "scans.csv").write_text("scan,group\n" + "".join(f"head{k}.nii,{'ab'[k % 2]}\n" for k in range(count)))


def _lumps(folder: Path, count: int, rng: np.random.Generator) -> None:
    shape, lump = (round(count ** (1 / 3)),) * 3, lumps.lump(rng)
    write_image(first := lumps.sampled(lump, shape), folder / "a.nii")
    write_image(lumps.sampled(lump, shape, pose=lumps.any_pose(rng)), folder / "b.nii")
    write_image(Field(1.2 * first.values + rng.normal(0, 1e-3, shape), first.affine), folder / "later.nii")


def _robot(folder: Path, count: int, rng: np.random.Generator) -> None:
    hand = rng.normal(0, 0.5, (count, 6))
    for name, vectors in ("hand", hand), ("eye", hand + rng.normal(0, 0.003, hand.shape)):
        poses = SE3().group_exp(vectors)
        rows = np.column_stack([np.arange(count), poses[:, :3, 3], to_quaternion(poses[:, :3, :3])])
        np.savetxt(folder / f"{name}.tum", rows, "%.6f")


# What writes the files, their size, and the commands on them.
INPUTS: list[tuple[Writer, int, list[str]]] = [
    (lambda *unused: None, 0, ["demo"]),
    *((write, usual, lines) for write, _, _, usual, lines in commands.INPUTS),
    (_subjects, 200, ["classify labelled.npz", "test covariances.npy ages.csv --tested age"]),
    (
        _heads,
        8,
        [
            "dti test scans.csv --tested group",
            "dti template head0.nii head1.nii -o new.nii",
            "register deformable head0.nii head1.nii --warp new.nii",
        ],
    ),
    (_lumps, 48**3, ["register features a.nii b.nii", "register series a.nii later.nii -o new.nii"]),
    (_robot, 300, ["register trajectories eye.tum hand.tum", "register hand-eye hand.tum eye.tum"]),
]


def _cpu_time(line: str, folder: str, cache: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    commands.run_python(_COMMAND, line.split(), folder, NUMBA_CACHE_DIR=cache)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def first_runs(*beginnings: str) -> str:
    """The CPU time of whole processes. Each command starts from an empty cache of its own."""
    rows = []
    with TemporaryDirectory() as folder:
        commands.run_python(_IMPORTS, [], folder)
        for write, count, lines in INPUTS:
            if chosen := [line for line in lines if line.startswith(beginnings or "")]:
                write(Path(folder), count, np.random.default_rng(0))
            for line in chosen:
                with TemporaryDirectory() as cache:
                    rows.append([f"`{line}`", *(duration(_cpu_time(line, folder, cache)) for _ in range(2))])
                print(*rows[-1], file=sys.stderr)
    return table(["`geodesica`", "first run", "second run"], rows)


if __name__ == "__main__":
    print(first_runs(*sys.argv[1:]))
