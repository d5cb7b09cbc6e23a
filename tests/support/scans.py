"""Simulated diffusion-weighted scans, and grids to put them on."""

import numpy as np
from scipy.spatial.transform import Rotation

from geodesica.imaging import DWI

FIBRE = np.diag([1.7e-3, 0.3e-3, 0.3e-3])


def scheme(count=30, unweighted=1, b=1000.0):
    """b-values, and directions on a spiral."""
    z, turn = (np.arange(count) + 0.5) / count, 2.399963 * np.arange(count)
    directions = np.column_stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z])
    return np.r_[np.zeros(unweighted), np.full(count, b)], np.r_[np.zeros((unweighted, 3)), directions]


def signal_of(tensors, bvals, directions):
    return np.exp(-bvals * np.einsum("ni,...ij,nj->...n", directions, tensors, directions))


def fibres(rng, shape, tensor=FIBRE):
    turns = Rotation.random(int(np.prod(shape)), rng=rng).as_matrix().reshape(*shape, 3, 3)
    return turns @ tensor @ turns.mT


def rician(rng, signal, snr):
    return np.hypot(signal + rng.normal(size=signal.shape) / snr, rng.normal(size=signal.shape) / snr)


def oblique(handedness):
    """An affine with unequal voxel sizes, and its axes."""
    axes = Rotation.from_rotvec([0.3, -0.5, 0.4]).as_matrix() * [handedness, 1, 1]
    affine = np.eye(4)
    affine[:3] = np.column_stack([axes * [1.5, 2, 3], [-20, 7, 11]])
    return affine, axes


def head(rng, shape=(36, 40, 30), affine=None):
    """A scan, its brain and its tensors: fibres of eight directions, a ventricle, a scalp and air."""

    affine = np.eye(4) if affine is None else affine
    offsets = np.moveaxis(np.indices(shape), 0, -1) - np.subtract(shape, 1) / 2
    depth, places = np.linalg.norm(2 * offsets / shape, axis=-1), offsets @ affine[:3, :3].T
    courses = Rotation.random(8, rng=0).as_matrix()[(offsets > 0) @ [4, 2, 1]]
    # Bundles differ from their neighbours, and not along themselves.
    along, across = courses[..., 0], np.einsum("...i,...ij->...j", places, courses[..., 1:])
    strength = 0.7 + 0.7 * np.tanh(np.sin(across / np.linalg.norm(affine[:3, 0])).sum(axis=-1))
    tensors = 0.5e-3 * np.eye(3) + 1e-3 * strength[..., None, None] * along[..., None] * along[..., None, :]
    tensors[depth < 0.2] = 3e-3 * np.eye(3)
    s0 = np.select([depth < 0.2, depth < 0.75, (depth > 0.88) & (depth < 0.95)], [2.5, 1, 0.8])
    table = scheme(12)
    return DWI(rician(rng, s0[..., None] * signal_of(tensors, *table), 40), *table, affine), depth < 0.75, tensors
