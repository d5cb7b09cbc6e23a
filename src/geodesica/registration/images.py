"""Rigid registration of images by their intensities."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.threads import serial_blas
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.manifolds import SE3
from geodesica.registration.pyramid import Level, Pyramid
from geodesica.registration.result import Registration
from geodesica.registration.similarity import CRITERIA, Similarity

_SE3 = SE3()
_TASK = "Registering"
_COARSEST, _FINEST = 1000, 1_000_000  # voxels in the smaller object
_SAMPLES = (1000, 5000, 40_000)  # at the coarsest level, at those between, and at the finest
_TURN = np.radians(25)


def register_images(
    source: Field,
    target: Field,
    criterion: str = "mi",
    init: ArrayLike | Literal["centres"] | None = None,
    *,
    search: bool = True,
    random_state: int | np.random.Generator | None = 0,
) -> Registration:
    """The rigid transform that takes positions in `source` to the same anatomy in `target`, in world coordinates.

    Args:
        source: A scalar image. Its intensities explain those of the target, so against ultrasound it is the MR image.
        target: Another. In both, voxels outside the mask are left out.
        criterion: "mi" is mutual information. "cr", the correlation ratio, takes the target for a function of the
            source's intensity. "bcr" takes it for a function of that intensity and of the norm of its gradient.
        init: The 4×4 transform to start from, by default the identity. "centres" lays one image's centre on the
            other's, for images whose world coordinates are unrelated.
        search: Also try other positions and orientations. Without it the result is the maximum nearest to `init`.
        random_state: Chooses the samples of the target.

    The covariance covers noise, sampling, and misfit that varies from place to place. It cannot cover a bias that the
    whole image shares, or a wrong maximum.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}.")
    report(_TASK, 0)
    with serial_blas():
        pair = _Pair(Pyramid(source, "source"), Pyramid(target, "target"), criterion, random_state)
        start = pair.start(init)
        with_blank, (pose, _) = True, pair.approach(start, True, search)
        report(_TASK, 0.3)
        if pair.source.blank is not None or pair.target.blank is not None:
            # The edge of a blank is either anatomy or the end of the field of view. What lies inside it decides.
            rival, judge = pair.approach(start, False, search, pose)
            merits = judge.merit(np.stack([pose, rival]))
            if merits[1] - merits[0] > 0.1 * abs(merits[1]) + 0.01:
                with_blank, pose = False, rival
        report(_TASK, 0.6)
        similarity = pair.similarity(-1, with_blank, pose[None])
        pose = similarity.climb(pose[None], 0.002)[0]
        covariance, dof = similarity.covariance(pose)
    report(_TASK, 1)
    to_source = _SE3.adjoint(_shift(pair.source.origin) @ pose)
    transform = _shift(pair.target.origin) @ _SE3.inverse(pose) @ _shift(-pair.source.origin)
    covariance = to_source @ covariance @ to_source.T
    return Registration(transform, (covariance + covariance.T) / 2, dof)


class _Pair:
    """Two images, and the resolutions at which they are compared, from coarse to fine."""

    def __init__(
        self, source: Pyramid, target: Pyramid, criterion: str, random_state: int | np.random.Generator | None
    ) -> None:
        self.source, self.target, self.criterion = source, target, criterion
        self.generator = np.random.default_rng(random_state)
        volume = min(source.volume, target.volume)
        finest = max(source.voxel, target.voxel, (volume / _FINEST) ** (1 / 3))
        coarsest = max((volume / _COARSEST) ** (1 / 3), 1.5 * finest)
        self.spacings = np.geomspace(coarsest, finest, max(round(np.log2(coarsest / finest)) + 1, 3))
        self._levels: dict[tuple[Pyramid, int, bool], Level] = {}

    def level(self, image: Pyramid, index: int, with_blank: bool) -> Level:
        index %= len(self.spacings)
        key = image, index, with_blank or image.blank is None
        if key not in self._levels:
            route = self.spacings[-1:] if index == len(self.spacings) - 1 else self.spacings[index:-1][::-1]
            self._levels[key] = image.level(tuple(route), with_blank)
        return self._levels[key]

    def similarity(self, index: int, with_blank: bool, near: Array | None = None) -> Similarity:
        source, target = (self.level(image, index, with_blank) for image in (self.source, self.target))
        guide = self.level(self.target, min(index % len(self.spacings), 1), with_blank)
        count = _SAMPLES[0 if index == 0 else 2 if index == -1 else 1]
        if index == 0:  # enough of them must fall on a small source
            count = int(count * np.clip(self.target.volume / self.source.volume, 1, 8))
        return Similarity(source, target, guide, self.criterion, self.spacings[index], count, self.generator, near)

    def start(self, init: ArrayLike | str | None) -> Array:
        """The pose that `init` stands for."""
        source, target = (self.level(image, 0, True) for image in (self.source, self.target))
        if isinstance(init, str):
            if init != "centres":
                raise ValueError(f"init must be a 4×4 rigid transform, 'centres' or None, not {init!r}.")
            return _shift(source.moments[0] - target.moments[0])
        transform = np.eye(4) if init is None else _SE3.validate(init, "init")
        if transform.ndim != 2:
            raise ValueError(f"init must be one 4×4 transform, but has shape {transform.shape}.")
        pose = _shift(-self.source.origin) @ _SE3.inverse(transform) @ _shift(self.target.origin)
        positions = _SE3.act(pose, target.cells[0]) @ source.to_voxels[:3, :3].T + source.to_voxels[:3, 3]
        beyond = positions - positions.clip(1, np.subtract(source.trust.shape, 2))
        gap = np.linalg.norm(beyond @ source.affine[:3, :3].T, axis=1).min()
        if gap > np.sqrt(max(source.moments[1].trace(), target.moments[1].trace())):
            raise ValueError(
                f"The images do not overlap: at the start, about {gap:.3g} lies between them. Check their affines and "
                "units, or give init: a transform from source to target, or 'centres'."
            )
        return pose

    def approach(
        self, start: Array, with_blank: bool, search: bool, hint: Array | None = None
    ) -> tuple[Array, Similarity]:
        """The best pose at the finest level but one, and the criterion there."""
        similarity = self.similarity(0, with_blank)
        poses = similarity.climb(start[None], 0.03)
        if search:
            starts = _spread(start, *(self.level(image, 0, with_blank) for image in (self.source, self.target)))
            starts = np.concatenate([starts[:1], _best(similarity, starts[1:], 12, 1)])
            poses = _best(similarity, np.concatenate([poses, similarity.climb(starts, 0.05)]), 6, 0.5)
            turned = _turned(poses[:2], similarity.centre)
            poses = _best(similarity, np.concatenate([poses, similarity.climb(turned, 0.05)]), 4, 0.5)
            # A good start may be lost in the blur, so it enters afresh.
            poses = np.concatenate([poses, [start]])
        if hint is not None:
            poses = np.concatenate([poses, [hint]])
        for index in range(1, len(self.spacings) - 1):
            similarity = self.similarity(index, with_blank, poses)
            poses = _best(similarity, similarity.climb(poses, 0.02), 2, 0.5)
        return poses[0], similarity


def _best(similarity: Similarity, poses: Array, count: int, apart: float) -> Array:
    """At most `count` poses that lie `apart` spacings from each other, best first."""
    poses, kept = poses[np.argsort(-similarity.merit(poses), kind="stable")], []
    while len(poses) and len(kept) < count:
        kept.append(poses[0])
        poses = poses[similarity.distances(poses, poses[0]) > apart]
    return np.array(kept)


def _spread(start: Array, source: Level, target: Level) -> Array:
    """Poses that put the smaller image's centre all over the larger, oriented like `start`. The first joins centres."""
    turn = start[:3, :3]
    (to, first), (origin, second) = source.moments, target.moments
    variances, axes = np.linalg.eigh(first if np.linalg.det(first) > np.linalg.det(second) else turn @ second @ turn.T)
    lattice = np.indices((9, 9, 9)).reshape(3, -1).T - 4
    radii = np.linalg.norm(lattice, axis=1)
    lattice = lattice[np.argsort(radii, kind="stable")[: np.count_nonzero(radii < 4.2)]]
    poses = np.tile(start, (len(lattice), 1, 1))
    poses[:, :3, 3] = to - turn @ origin + 0.5 * lattice * np.sqrt(abs(variances)) @ axes.T
    return poses


def _turned(poses: Array, centre: Array) -> Array:
    """Each pose, turned both ways about three axes through a point of the target."""
    turns = _SE3.group_exp(_TURN * np.concatenate([np.eye(6)[:3], -np.eye(6)[:3]]))
    return (poses[:, None] @ _shift(centre) @ turns @ _shift(-centre)).reshape(-1, 4, 4)


def _shift(offset: Array) -> Array:
    transform = np.eye(4)
    transform[:3, 3] = offset
    return transform
