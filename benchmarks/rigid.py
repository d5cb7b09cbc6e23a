"""Rotations and poses, beside SciPy, GTSAM and geomstats."""

from functools import partial

import gtsam
import numpy as np
from geomstats.geometry.special_orthogonal import SpecialOrthogonal
from geomstats.learning.frechet_mean import FrechetMean as GeomstatsMean
from scipy.spatial.transform import RigidTransform, Rotation
from timing import race, table

from geodesica.learning import FrechetMean
from geodesica.manifolds import SE3, SO3, from_quaternion, from_rotvec, to_quaternion
from geodesica.metrics import BiInvariant, LeftInvariant

COUNT = 100_000


def maps() -> str:
    R, T = SO3().random_point(COUNT, 0), SE3().random_point(COUNT, 0)
    rotvecs, twists, quaternions = SO3().group_log(R), SE3().group_log(T), to_quaternion(R)
    turns = SpecialOrthogonal(3)

    def scipy_relative() -> np.ndarray:
        return (Rotation.from_matrix(R[0]).inv() * Rotation.from_matrix(R)).as_rotvec()

    cases = {
        "SO(3) `group_log`": [
            lambda: SO3().group_log(R),
            lambda: Rotation.from_matrix(R).as_rotvec(),
            lambda: turns.rotation_vector_from_matrix(R),
        ],
        "SO(3) `log` at a base point": [lambda: BiInvariant(SO3()).log(R, R[0]), scipy_relative, None],
        "SE(3) `group_log`": [lambda: SE3().group_log(T), lambda: RigidTransform.from_matrix(T).as_exp_coords(), None],
        "SE(3) `log` at a base point": [
            lambda: LeftInvariant(SE3()).log(T, T[0]),
            lambda: (RigidTransform.from_matrix(T[0]).inv() * RigidTransform.from_matrix(T)).as_exp_coords(),
            None,  # geomstats takes minutes
        ],
        "SO(3) `group_exp`": [
            lambda: SO3().group_exp(rotvecs),
            lambda: Rotation.from_rotvec(rotvecs).as_matrix(),
            lambda: turns.matrix_from_rotation_vector(rotvecs),
        ],
        "SE(3) `group_exp`": [
            lambda: SE3().group_exp(twists),
            lambda: RigidTransform.from_exp_coords(twists).as_matrix(),
            None,
        ],
        "`from_quaternion`": [
            lambda: from_quaternion(quaternions),
            lambda: Rotation.from_quat(quaternions).as_matrix(),
            None,
        ],
        "`to_quaternion`": [lambda: to_quaternion(R), lambda: Rotation.from_matrix(R).as_quat(), None],
        "SO(3) `group_log` of one": [
            lambda: SO3().group_log(R[0]),
            lambda: Rotation.from_matrix(R[0]).as_rotvec(),
            None,
        ],
    }
    return table(["operation", "time", "SciPy", "geomstats"], ([name, *race(*calls)] for name, calls in cases.items()))


def means() -> str:
    rows = []
    for count, spread in [(COUNT, 0.1), (COUNT, 0.3), (COUNT, 0.8), (10_000, 0.3), (1000, 0.3), (100, 0.3)]:
        R = from_rotvec([1, 2, 0.5]) @ from_rotvec(np.random.default_rng(0).normal(scale=spread, size=(count, 3)))
        converted = [gtsam.Rot3(matrix) for matrix in R]
        slowest = partial(GeomstatsMean(SpecialOrthogonal(3)).fit, R) if count <= 1000 else None
        ours = partial(FrechetMean(BiInvariant(SO3())).fit, R)
        rows.append(
            [f"{count:,}, σ = {spread} rad", *race(ours, partial(gtsam.FindKarcherMeanRot3, converted), slowest)]
        )
    return table(["rotations", "mean", "GTSAM", "geomstats"], rows)
