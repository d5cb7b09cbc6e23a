"""Simulated diffusion-weighted scans, and grids to put them on."""

import numpy as np
from scipy.spatial.transform import Rotation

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
