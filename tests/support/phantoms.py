"""Noisy tensor fields that hold a bundle of known extent, with a small seed in it."""

import nibabel
import numpy as np
from scipy.ndimage import binary_erosion
from scipy.spatial import KDTree

from geodesica.imaging import Field
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant

_T = np.linspace(0, 1, 600)


def arc(radius, turn, centre, rise=0.0):
    angles = turn * _T
    return np.column_stack([radius * np.cos(angles), radius * np.sin(angles), rise * _T]) + centre


def line(start, end):
    return np.add(start, _T[:, None] * np.subtract(end, start))


def cylinders(directions, along=1.7e-3, across=0.3e-3):
    directions = np.asarray(directions, float)
    return across * np.eye(3) + (along - across) * directions[..., :, None] * directions[..., None, :]


def add_noise(tensors, noise, rng):
    """Σ^½·exp(W)·Σ^½, where each entry of the symmetric W has the standard deviation `noise`."""
    entries = rng.normal(scale=noise, size=tensors.shape)
    factor = np.linalg.cholesky(tensors)
    return factor @ AffineInvariant(SPD(3)).exp(np.triu(entries) + np.triu(entries, 1).mT, np.eye(3)) @ factor.mT


def bundle(curves, radius, shape, background=None, voxel_size=(1, 1, 1), noise=0.3, across=0.3e-3, seed=0):
    """A field, its tube of tensors that follow the curves, and the voxels within 1.1 of a point on the first curve."""
    points = np.concatenate(curves)
    tangents = np.concatenate([np.gradient(curve, axis=0) for curve in curves])
    tangents /= np.linalg.norm(tangents, axis=1, keepdims=True)
    positions = np.moveaxis(np.indices(shape), 0, -1) * voxel_size
    distances, nearest = KDTree(points).query(positions, distance_upper_bound=radius)
    truth = np.isfinite(distances)
    clean = np.empty((*shape, 3, 3))
    clean[:] = 0.7e-3 * np.eye(3) if background is None else background
    clean[truth] = cylinders(tangents[nearest[truth]], across=across)
    field = Field(add_noise(clean, noise, np.random.default_rng(seed)), np.diag([*voxel_size, 1]))
    return field, truth, np.linalg.norm(positions - np.rint(curves[0][90] / voxel_size) * voxel_size, axis=-1) < 1.1


def ventricles(data):
    """Cylindrical tensors rebuilt from the labelled brain, its lateral ventricles, and their erosion."""
    images = [nibabel.load(data / f"tensors/labelled/tractor_{name}.nii.gz") for name in ("FA", "MD", "V1", "labels")]
    fa, md, directions, labels = (np.nan_to_num(image.get_fdata()) for image in images)
    mask, truth = (md > 0) & (fa < 0.98), np.isin(labels, [4, 43])
    excess = (fa / np.sqrt(3 - 2 * (fa * mask) ** 2))[..., None, None]
    tensors = md[..., None, None] * cylinders(directions, 1 + 2 * excess, 1 - excess)
    return Field(tensors, images[0].affine, mask), truth, binary_erosion(truth)


def dice(a, b):
    return 2 * np.sum(a & b) / (a.sum() + b.sum())


def _y(z):
    return [line((16, 0, z), (16, 14, z)), line((16, 14, z), (4, 30, z)), line((16, 14, z), (28, 30, z))]


_RING, _HALF = [arc(11, 2 * np.pi, (16, 16, 6))], [arc(13, np.pi, (18, 3, 6))]
BUNDLES = {
    "half ring": (_HALF, 3, (36, 22, 13)),
    "thin half ring": (_HALF, 1.5, (36, 22, 13)),
    "thick ring": (_RING, 4.5, (33, 33, 13)),
    "ring across fibres": (_RING, 2.5, (33, 33, 13), cylinders([0, 0, 1])),
    "helix": ([arc(8, 4 * np.pi, (12, 12, 3), 24)], 2.2, (25, 25, 31)),
    "Y": (_y(4), 2.6, (33, 31, 9)),
    "Y across fibres": (_y(4), 2.6, (33, 31, 9), cylinders([1, 0, 0])),
    "ring in one slice": ([arc(22, 2 * np.pi, (30, 30, 0))], 3, (61, 61, 1)),
    "half ring, thick slices": (_HALF, 3.2, (36, 22, 6), None, (1, 1, 2.5)),
}
