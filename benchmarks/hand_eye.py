"""`calibrate_hand_eye` beside OpenCV: accuracy, coverage and speed."""

from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np
from scipy.signal import lfilter
from timing import duration, race, seconds, table

from geodesica.manifolds import SE3, make_pose
from geodesica.registration import calibrate_hand_eye

G = SE3()
SIGMAS = np.repeat([0.005, 0.002], 3)
METHODS = "Tsai", "Park", "Horaud", "Andreff", "Daniilidis", "Shah", "Li"
NOISES = "camera", "hand", "both", "fixed frame", "about the target", "depth × 5", "Student's t₄"


def simulate(count: int, noise: str, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """A camera 10 cm from the hand looks at a target 60 cm away, from about 25° around. Gives a, b and X."""
    x, y = G.group_exp(rng.normal(0, [1, 1, 1, 0.06, 0.06, 0.06])), G.random_point(1, rng)[0]
    b = G.group_exp(rng.normal(0, [0.3, 0.3, 0.5, 0.08, 0.08, 0.08], (count, 6))) @ make_pose(np.eye(3), [0, 0, -0.6])
    a = G.inverse(y) @ b @ G.inverse(x)
    twists = SIGMAS * (rng.standard_t(4, (count, 6)) if noise == "Student's t₄" else rng.normal(size=(count, 6)))
    twists[:, 5] *= 5 if noise == "depth × 5" else 1
    if noise == "correlated":
        twists = lfilter([0.6], [1, -0.8], twists, axis=0)
    if noise == "30% wrong":
        twists[rng.permutation(count) < 0.3 * count] *= 40
    errors = G.group_exp(twists)
    if noise == "hand":
        return a @ errors, b, x
    if noise == "fixed frame":
        return G.inverse(y) @ errors @ y @ a, b, x
    if noise == "about the target":  # as PnP: the target's pose in the camera is uncertain in tilt and in depth
        seen = G.inverse(b) @ G.group_exp(twists * [2, 2, 0.5, 0, 0, 0])
        seen[:, :3, 3] += twists[:, 3:] * [0.3, 0.3, 1.5]
        return a, G.inverse(seen), x
    return a @ G.group_exp(rng.normal(0, SIGMAS, (count, 6))) if noise == "both" else a, b @ errors, x


def opencv(a: np.ndarray, b: np.ndarray) -> Iterator[Callable[[], np.ndarray]]:
    """A call for each of `METHODS`."""

    def parts(*series: np.ndarray) -> list[list[np.ndarray]]:
        return [list(part.copy()) for poses in series for part in (poses[:, :3, :3], poses[:, :3, 3:])]

    def whole(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
        return np.block([[rotation, translation], [0, 0, 0, 1]])

    pairs, absolute = parts(a, G.inverse(b)), parts(G.inverse(b), G.inverse(a))
    for method in range(5):
        yield lambda method=method: whole(*cv2.calibrateHandEye(*pairs, method=method))
    for method in range(2):
        yield lambda method=method: np.linalg.inv(whole(*cv2.calibrateRobotWorldHandEye(*absolute, method=method)[2:]))


def _squared_errors(estimates: np.ndarray, truth: np.ndarray) -> np.ndarray:
    gaps = np.nan_to_num(estimates - truth, nan=1.0)
    return np.column_stack([np.sum(gaps[:, :3, :3] ** 2, axis=(1, 2)) / 2, np.sum(gaps[:, :3, 3] ** 2, axis=1)])


def accuracy() -> str:
    rng, rows = np.random.default_rng(0), []
    for noise in NOISES:
        for count in 10, 30:
            squares = []
            for _ in range(100):
                a, b, x = simulate(count, noise, rng)
                estimates = [calibrate_hand_eye(a, b).transform, *(call() for call in opencv(a, b))]
                squares.append(_squared_errors(np.array(estimates), x))
            (turn, shift), *peers = np.sqrt(np.mean(squares, axis=0))
            ratios = np.array(peers) / [turn, shift]
            best = [f"{column.min():.2f}× ({METHODS[column.argmin()]})" for column in ratios.T]
            rows.append([noise, str(count), f"{np.degrees(turn):.3f}°", best[0], f"{1000 * shift:.2f} mm", best[1]])
    return table(["Noise", "Poses", "Rotation", "OpenCV's best", "Translation", "OpenCV's best"], rows)


def _coverage(cases: list[tuple[str, bool]], counts: tuple[int, ...], trials: int) -> str:
    rng, rows = np.random.default_rng(1), []
    for noise, robust in cases:
        rows.append([noise])
        for count in counts:
            draws = (simulate(count, noise, rng) for _ in range(trials))
            rows[-1].append(f"{np.mean([calibrate_hand_eye(a, b, robust).pvalue(x) > 0.05 for a, b, x in draws]):.1%}")
    return table(["Noise", *(f"{count} poses" for count in counts)], rows)


def coverage() -> str:
    return _coverage([(noise, False) for noise in (*NOISES, "correlated")], (10, 20, 100), 200)


def robust_coverage() -> str:
    return _coverage([("camera", True), ("30% wrong", True)], (10, 20, 100), 150)


def speed() -> str:
    rows = []
    for count in 10, 200, 2000, 20_000:
        a, b, _ = simulate(count, "camera", np.random.default_rng(0))
        _, park, *_, shah, _ = opencv(a, b)
        ours = partial(calibrate_hand_eye, a, b)
        cells = race(ours, park if count <= 200 else None, shah)
        rows.append([f"{count:,}", *cells, duration(seconds(partial(ours, robust=True)))])
    return table(["Poses", "Time", "Park", "Shah", "Robust"], rows)
