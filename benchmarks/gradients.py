"""Forward and backward passes beside the PyTorch libraries of the field, on the CPU or on a GPU."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np
from timing import duration, seconds, table, times

from geodesica.manifolds import SE3, SO3, SPD, Sphere
from geodesica.metrics import AffineInvariant, BiInvariant, LeftInvariant, LogEuclidean, Round

COUNTS = {3: 20_000, 8: 3000, 22: 500, 64: 100}


def covariances(n: int, count: int, seed: int) -> np.ndarray:
    """Sample covariances of mixed sources, whose powers vary from trial to trial."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(n) + np.random.default_rng(0).normal(size=(n, n)) / (2 * n**0.5)
    signals = mixing @ (np.exp(0.25 * rng.normal(size=(count, n, 1))) * rng.normal(size=(count, n, 8 * n)))
    products = signals @ signals.mT / (8 * n)
    return (products + products.mT) / 2


def both_ways(function: Callable, arrays: tuple, dtype: str, device: str) -> Callable[[], None]:
    """A call, and the gradient of a fixed linear function of its result by every argument."""
    torch = import_module("torch")
    inputs = [torch.tensor(array, dtype=getattr(torch, dtype), device=device, requires_grad=True) for array in arrays]
    slopes = torch.randn_like(function(*inputs))

    def run() -> None:
        torch.autograd.grad(function(*inputs), inputs, slopes)
        if device != "cpu":
            torch.cuda.synchronize()

    return run


def cell(ours: Callable, peers: list[Callable], arrays: tuple, dtype: str, device: str) -> str:
    own, *theirs = (seconds(both_ways(call, arrays, dtype, device), 0.2, 0.05) for call in (ours, *peers))
    return f"{duration(own)} ({times(min(theirs) / own)})"


def unrolled_means(points: np.ndarray, accuracy: float) -> list[Callable]:
    """Each peer's fixed-point iteration from the average, with the fewest steps that reach this relative gradient."""
    torch, functional = import_module("torch"), import_module("spd_learn.functional")
    space, metric = import_module("geoopt").SymmetricPositiveDefinite(), AffineInvariant(SPD(points.shape[-1]))

    def unroll(step: Callable, steps: int, X: object) -> object:
        mean = X.mean(0, keepdim=True)
        for _ in range(steps):
            mean = step(X, mean)
        return mean[0]

    by_spd_learn = partial(functional.karcher_mean_iteration, detach=False)
    mean, steps = torch.tensor(points).mean(0, keepdim=True), 0
    while True:
        coords = metric.chart(metric.manifold.projection(mean[0].numpy())).to_coords(points)
        if np.linalg.norm(coords.mean(axis=0)) <= accuracy * np.sqrt(np.square(coords).sum(axis=1).mean()):
            break
        mean, steps = by_spd_learn(torch.tensor(points), mean), steps + 1
    by_geoopt = lambda X, mean: space.expmap(mean, space.logmap(mean, X).mean(0, keepdim=True))  # noqa: E731
    return [partial(unroll, step, steps) for step in (by_spd_learn, by_geoopt)]


def matrices(device: str = "cpu", factor: int = 1) -> str:
    functional, space = import_module("spd_learn.functional"), import_module("geoopt").SymmetricPositiveDefinite()
    squares = [lambda a, b: functional.airm_distance(b, a) ** 2, lambda a, b: space.dist(b, a) ** 2]
    logs = [lambda a, b: functional.log_map_airm(b, a), lambda a, b: space.logmap(b, a)]
    rows: dict[str, list[str]] = {}
    for dtype, accuracy in [("float64", 1e-10), ("float32", 1e-6)]:
        for n, count in COUNTS.items():
            a, b, metric = covariances(n, factor * count, 1), covariances(n, factor * count, 2), AffineInvariant(SPD(n))
            cases = {
                "squared distances, pairs": (metric.squared_dist, squares, (a, b)),
                "squared distances, one base": (metric.squared_dist, squares, (a, b[0])),
                "logarithms, pairs": (metric.log, logs, (a, b)),
                "logarithms, one base": (metric.log, logs, (a, b[0])),
                "mean": (metric.mean, unrolled_means(a, accuracy), (a,)),
            }
            for name, case in cases.items():
                rows.setdefault(f"{name}, {dtype}", []).append(cell(*case, dtype, device))
    headers = [f"{factor * count:,} of {n}×{n}" for n, count in COUNTS.items()]
    return table(["", *headers], [[name, *cells] for name, cells in rows.items()])


def poses(device: str = "cpu") -> str:
    torch, roma, pypose = map(import_module, ("torch", "roma", "pypose"))
    sphere, turns, moves = import_module("geoopt").Sphere(), SO3(), SE3()
    angle, left, great = BiInvariant(turns), LeftInvariant(moves), Round(Sphere(2))

    def from_matrix(matrix: object, kind: object) -> object:
        return pypose.from_matrix(matrix, kind, check=False)

    rows: dict[str, list[str]] = {}
    for dtype, count in [("float64", 100), ("float64", 100_000), ("float32", 100_000)]:
        twists = np.random.default_rng(0).normal(size=(count, 6)) / 2
        (a, b), (g, h), (p, q) = (
            space.random_point(2 * count, 1).reshape(2, count, *space.point_shape)
            for space in (turns, moves, great.manifold)
        )
        cases = {
            "rotation vector to matrix": (
                turns.group_exp,
                [roma.rotvec_to_rotmat, lambda w: pypose.so3(w).Exp().matrix()],
                (twists[:, :3],),
            ),
            "matrix to rotation vector": (
                turns.group_log,
                [roma.rotmat_to_rotvec, lambda r: from_matrix(r, pypose.SO3_type).Log().tensor()],
                (a,),
            ),
            "rotations: `log`": (angle.log, [lambda a, b: roma.rotmat_to_rotvec(b.mT @ a)], (a, b)),
            "rotations: `exp`": (
                angle.exp,
                [lambda v, b: b @ roma.rotvec_to_rotmat((b.mT @ v)[:, [2, 0, 1], [1, 2, 0]])],
                (angle.log(a, b), b),
            ),
            "rotations: `dist`": (angle.dist, [roma.rotmat_geodesic_distance], (a, b)),
            "twist to pose": (moves.group_exp, [lambda x: pypose.se3(x).Exp().matrix()], (twists,)),
            "pose to twist": (moves.group_log, [lambda x: from_matrix(x, pypose.SE3_type).Log().tensor()], (g,)),
            "poses: `log`": (
                left.log,
                [lambda g, h: torch.cat([roma.rotmat_to_rotvec(h[:, :3, :3].mT @ g[:, :3, :3]), (g - h)[:, :3, 3]], 1)],
                (g, h),
            ),
            "sphere: `log`, beside geoopt": (great.log, [lambda p, q: sphere.logmap(q, p)], (p, q)),
        }
        for name, case in cases.items():
            rows.setdefault(name, []).append(cell(*case, dtype, device))
    return table(["", "100", "100,000", "100,000 in float32"], [[name, *cells] for name, cells in rows.items()])


def training(device: str = "cpu") -> str:
    torch, theirs, nn = import_module("torch"), import_module("spd_learn.modules"), import_module("geodesica.nn")

    def stepper(layers: list, batch: object) -> Callable[[], None]:
        m = layers[0](batch.float().cpu()).shape[-1]
        model = torch.nn.Sequential(*layers, torch.nn.Flatten(), torch.nn.Linear(m * (m + 1) // 2, 2)).to(batch)
        optimiser, labels = torch.optim.Adam(model.parameters(), 1e-3), torch.arange(len(batch), device=device) % 2

        def step() -> None:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), labels).backward()
            optimiser.step()
            if device != "cpu":
                torch.cuda.synchronize()

        return step

    rows: dict[str, list[str]] = {}
    sizes = [(16, 8, 64), (16, 12, 400), (22, 16, 256), (64, 32, 128)]
    for dtype in ("float64", "float32"):
        for n, m, count in sizes:
            batch = torch.tensor(covariances(n, count, 1), dtype=getattr(torch, dtype), device=device)
            for name, norm in [("BiMap, ReEig, logarithm", 0), ("with BatchNorm", 1)]:
                own_norm, their_norm = [nn.BatchNorm(AffineInvariant(SPD(m)))], [theirs.SPDBatchNormMean(m)]
                ours = [nn.BiMap(n, m), *own_norm[:norm], nn.ReEig(), nn.TangentSpace(LogEuclidean(SPD(m)))]
                peer = [theirs.BiMap(n, m), *their_norm[:norm], theirs.ReEig(), theirs.LogEig()]
                own, other = (seconds(stepper(layers, batch), 0.3, 0.05) for layers in (ours, peer))
                rows.setdefault(f"{name}, {dtype}", []).append(f"{duration(own)} ({times(other / own)})")
    return table(["", *(f"{count} of {n} → {m}" for n, m, count in sizes)], [[key, *row] for key, row in rows.items()])


if __name__ == "__main__":
    print(matrices("cuda", 10), poses("cuda"), training("cuda"), sep="\n\n")
