"""Our k-d tree and sparse Cholesky factor beside SciPy's `KDTree` and `splu`, in the calls that use them.

Times are the least CPU time of three runs on one thread. Run it as `python benchmarks/own_primitives.py`.
"""

import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.sparse import bsr_array
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree
from threadpoolctl import threadpool_limits
from timing import duration, table, times

from geodesica._kernels.registration import kdtree, patches
from geodesica.io import read_points, read_pose_graph
from geodesica.registration import icp, match, register_multiple
from geodesica.registration.graph.system import GraphSystem
from geodesica.registration.motions import moved

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SOME_POSES = 20


def cpu_seconds(call: Callable[[], object]) -> float:
    taken = []
    for _ in range(4):  # the first may compile
        start = time.process_time()
        call()
        taken.append(time.process_time() - start)
    return min(taken[1:])


def arguments_of(function: Callable, stack: ExitStack) -> list:
    """A list that fills with the calls of `function` from the modules of `registration`."""
    spy = stack.enter_context(patch.object(sys.modules[function.__module__], function.__name__, wraps=function))
    for name, module in list(sys.modules.items()):
        if name.startswith("geodesica.registration") and vars(module).get(function.__name__) is function:
            stack.enter_context(patch.object(module, function.__name__, spy))
    return spy.call_args_list


def replay(call: Callable[[], object]) -> list[str]:
    """Repeat a call's builds and searches with each tree. Those in other kernels than `heights_above` are left out."""
    with ExitStack() as stack:
        spied = [arguments_of(each, stack) for each in (kdtree.build_tree, kdtree.neighbours, patches.heights_above)]
        call()
    clouds, searches, contacts = ([each.args for each in calls] for calls in spied)
    searches = [(*search, np.inf)[:4] for search in searches]
    searches += [(tree, moved(poses, points), 1, reach) for tree, _, points, poses, reach, _ in contacts]
    twins = [KDTree(tree.points) for tree, *_ in searches]

    def ours() -> None:
        for (points,) in clouds:
            kdtree.build_tree(points)
        for search in searches:
            kdtree.neighbours(*search)

    def theirs(**options: bool) -> None:
        for (points,) in clouds:
            KDTree(points, **options)
        for twin, (_, queries, k, reach) in zip(twins, searches, strict=True):
            twin.query(queries, k, distance_upper_bound=reach)

    whole, own = cpu_seconds(call), cpu_seconds(ours)
    other = min(cpu_seconds(partial(theirs, balanced_tree=each, compact_nodes=each)) for each in (True, False))
    return [duration(whole), duration(own), times(other / own), times((whole - own + other) / whole)]


def trees() -> str:
    rows = []
    for label, names in {"bunny": ("bun045", "bun000"), "lidar": ("lidar_source", "lidar_target")}.items():
        clouds = [read_points(DATA / "points" / f"{name}.ply") for name in names]
        fit = partial(icp, *clouds, match(*clouds))
        rows.append([f"`icp`, {label}", *replay(fit)])
        rows.append([f"`icp`, {label}, `pairs` read", *replay(lambda fit=fit: fit().pairs)])
        rows.append([f"`match`, {label}", *replay(partial(match, *clouds))])
    return table(["Call", "Time", "Builds and searches", "With `KDTree`", "Whole call with `KDTree`"], rows)


class SuperLUSystem(GraphSystem):
    """The same equations in the same order of elimination, without pivoting."""

    def _matrix(self, jacobians: np.ndarray) -> bsr_array:
        free, dim = self._ends >= 0, self._dim
        starts, shape = np.append(0, free.sum(axis=1).cumsum()), (len(free) * dim, (len(self._ranks) - 1) * dim)
        return bsr_array((jacobians[free], self._ends[free], starts), shape=shape)

    def factorise(self, jacobians: np.ndarray) -> None:
        matrix = self._matrix(jacobians)
        self.factor = splu((matrix.T @ matrix).tocsc(), "NATURAL", 0, options={"SymmetricMode": True})

    def solve(self, jacobians: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
        gradient = self._matrix(jacobians).T @ targets.ravel()
        step = self.factor.solve(gradient)
        return np.vstack([step.reshape(-1, self._dim), np.zeros(self._dim)])[self._ranks], float(step @ gradient)


def factors() -> str:
    """SuperLU has no selected inverse, so a marginal takes a solve. Their time is scaled up from `SOME_POSES`."""
    rows = []
    for name in "intel", "parking-garage", "sphere2500":
        solve = partial(register_multiple, *read_pose_graph(DATA / "poses" / f"{name}.g2o")[:3], robust=False)
        result, own, marginals = solve(), cpu_seconds(solve), cpu_seconds(lambda solve=solve: solve().covariances)
        with patch("geodesica.registration.graph.fit.GraphSystem", SuperLUSystem):
            twin, other = solve(), cpu_seconds(solve)
        assert np.allclose(twin.poses, result.poses, atol=1e-4)
        factor, dim = twin._search.fit()[1].system.factor, result.residuals.shape[1]  # noqa: SLF001
        columns = np.eye(factor.shape[0], SOME_POSES * dim, order="F")
        solves = cpu_seconds(partial(factor.solve, columns)) * len(result.poses) / SOME_POSES
        cells = duration(own), times(other / own), duration(marginals), times((other + solves) / marginals)
        rows.append([f"`{name}`", *cells])
    return table(["Graph", "Poses", "With `splu`", "Poses and marginals", "With `splu`"], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        print(trees(), factors(), sep="\n\n")
