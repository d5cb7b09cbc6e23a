"""Rigid registration of images by their intensities."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from geodesica._kernels.linalg.packing import symmetric_part
from geodesica._kernels.runtime.threads import serial_blas
from geodesica._progress import report
from geodesica._typing import Array, Seed
from geodesica.imaging.field import Field
from geodesica.manifolds import SE3
from geodesica.registration.image_search import ImagePair
from geodesica.registration.motions import moved, shift, shift_origins
from geodesica.registration.pyramid import Pyramid
from geodesica.registration.result import Registration, starting_transform
from geodesica.registration.similarity import CRITERIA

_SE3 = SE3()
_TASK = "Registering"


def register_images(
    source: Field,
    target: Field,
    criterion: str = "mi",
    init: ArrayLike | Registration | Literal["centres"] | None = None,
    *,
    search: bool = True,
    random_state: Seed = 0,
) -> Registration:
    """The rigid transform that takes positions in `source` to the same anatomy in `target`, in world coordinates.

    The covariance covers noise, sampling, and misfit that varies from place to place. It cannot cover a bias that the
    whole image shares, or a wrong maximum.

    Args:
        source: A scalar image. Its intensities explain those of the target, so against ultrasound it is the MR image.
        target: Another. In both, voxels outside the mask are left out.
        criterion: "mi" is mutual information. "cr", the correlation ratio, takes the target for a function of the
            source's intensity. "bcr" takes it for a function of that intensity and of the norm of its gradient.
        init: The 4×4 transform to start from, or an earlier result. By default the identity. "centres" lays one
            image's centre on the other's, for images whose world coordinates are unrelated.
        search: Also try other positions and orientations. Without it the result is the maximum nearest to `init`.
        random_state: Draws the samples of the target.
    """
    if criterion not in CRITERIA:
        raise ValueError(f"criterion must be one of {', '.join(CRITERIA)}, not {criterion!r}.")
    report(_TASK, 0)
    with serial_blas():
        generator = np.random.default_rng(random_state)
        pair = ImagePair(Pyramid(source, "source"), Pyramid(target, "target"), criterion, generator)
        start = _start(pair, init)
        report(_TASK, 0.2)
        poses = pair.approach(start, search)
        report(_TASK, 0.6)
        peaks = pair.peaks(poses)
    found = [peak for peak in peaks if peak is not None]
    if not found:
        raise ValueError(
            "The images do not determine a transform: the criterion has no peak at the best pose found. They may "
            "share too little structure, or be symmetric. Check them and their masks, or give a closer init."
        )
    pose, covariance, dof, _ = min(found, key=lambda peak: peak.error)
    report(_TASK, 1)
    to_source = _SE3.adjoint(shift(pair.source.origin) @ pose)
    transform = shift_origins(_SE3.inverse(pose), -pair.source.origin, -pair.target.origin)
    return Registration(transform, symmetric_part(to_source @ covariance @ to_source.T), dof)


def _start(pair: ImagePair, init: ArrayLike | Registration | str | None) -> Array:
    """The pose that `init` stands for."""
    source, target = pair.levels(0, "whole")
    if isinstance(init, str):
        if init != "centres":
            raise ValueError(f"init must be a 4×4 rigid transform, 'centres' or None, not {init!r}.")
        return shift(source.moments[0] - target.moments[0])
    pose = shift_origins(_SE3.inverse(starting_transform(init)), pair.target.origin, pair.source.origin)
    positions = moved(source.to_voxels @ pose, target.cells[0])
    beyond = positions - positions.clip(1, np.subtract(source.trust.shape, 2))
    gap = np.linalg.norm(beyond @ source.affine[:3, :3].T, axis=1).min()
    if gap > np.sqrt(max(source.moments[1].trace(), target.moments[1].trace())):
        raise ValueError(
            f"The images do not overlap: at the start, a gap of about {gap:.3g} lies between them. Check their affines "
            "and units, or give init: a transform from source to target, or 'centres'."
        )
    return pose
