"""Images of known shapes, sampled exactly on any grid."""

import numpy as np

from geodesica.imaging import Field
from geodesica.manifolds import SE3, SO3, make_pose


def sampled(function, shape, steps=None, pose=None):
    """`function` of positions (3, N), moved by `pose`, on a grid round the origin."""
    affine = np.eye(4)
    affine[:3, :3] = np.eye(3) if steps is None else steps
    affine[:3, 3] = affine[:3, :3] @ (1.3 - np.array(shape)) / 2
    back = affine if pose is None else SE3().inverse(pose) @ affine
    return Field(function(back[:3, :3] @ np.indices(shape).reshape(3, -1) + back[:3, 3:]).reshape(shape), affine)


def lump(generator, count=8, reach=9.5):
    """Random ellipsoids that melt into one body, 1 inside and 0 outside. It fits 48 voxels."""
    centres = generator.uniform(-reach, reach, (count, 3, 1))
    forms = SO3().random_point(count, generator) / generator.uniform(2, 5, (count, 3, 1))

    def function(positions):
        squares = (
            ((form @ (positions - centre)) ** 2).sum(axis=0) for form, centre in zip(forms, centres, strict=True)
        )
        return 0.5 + np.tanh(4 * sum(np.exp(-np.minimum(square, 100) / 2) for square in squares) - 2) / 2

    return function


def any_pose(generator, shift=1.0):
    return make_pose(SO3().random_point(1, generator).reshape(3, 3), generator.normal(0, shift, 3))


def noisy(image, deviation, generator):
    return Field(image.values + generator.normal(0, deviation, image.shape), image.affine)
