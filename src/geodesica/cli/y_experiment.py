"""The synthetic experiment of Lenglet, Rousson, Deriche and Faugeras (INRIA RR-5242, section 3)."""

import warnings
from typing import Any

import numpy as np

from geodesica._typing import Array
from geodesica.learning import RiemannianGaussian, TangentPCA
from geodesica.manifolds import SPD
from geodesica.metrics import AffineInvariant, Euclidean

_SIDE, _SLICES, _HALF_WIDTH = 26, 11, 2.6
_ALONG, _ACROSS = 24.0, 1.0
METRICS = {"affine-invariant": AffineInvariant(SPD(3)), "euclidean": Euclidean(SPD(3))}


def y_field(seed: int) -> tuple[Array, Array]:
    """Tensors (z, y, x, 3, 3) that follow a Y and lie along x elsewhere, plus noise; and the mask of the Y."""
    positions = np.stack(np.meshgrid(np.arange(_SIDE), np.arange(_SIDE)), axis=-1) - [(_SIDE - 1) / 2, 0.45 * _SIDE]
    branches = np.array([[0, -1], [-0.6, 0.8], [0.6, 0.8]])
    feet = np.maximum(positions @ branches.T, 0)[..., None] * branches
    gaps = np.linalg.norm(positions[..., None, :] - feet, axis=-1)
    inside = gaps.min(axis=-1) <= _HALF_WIDTH
    directions = np.where(inside[..., None], np.pad(branches, ((0, 0), (0, 1)))[gaps.argmin(axis=-1)], [1, 0, 0])
    clean = _ACROSS * np.eye(3) + (_ALONG - _ACROSS) * directions[..., :, None] * directions[..., None, :]

    # As in the paper: the exponential of a symmetric matrix of standard normal entries is added to each voxel.
    entries = np.random.default_rng(seed).normal(size=(_SLICES, _SIDE, _SIDE, 3, 3))
    noise = AffineInvariant(SPD(3)).exp(np.triu(entries) + np.triu(entries, 1).mT, np.eye(3))
    return clean + noise, np.broadcast_to(inside, noise.shape[:3])


def describe(pca: TangentPCA, tensors: Array, n_sigmas: float) -> dict[str, Any]:
    with warnings.catch_warnings():  # the table reports the part of the Euclidean Gaussian that is lost
        warnings.filterwarnings("ignore", ".*falls off the manifold")
        law = RiemannianGaussian(pca.metric_).fit(tensors)
    modes = np.stack([pca.mode(k, [-n_sigmas, n_sigmas]) for k in range(pca.n_components_)])
    return {
        "mean": pca.mean_,
        "variance": pca.explained_variance_.sum(),
        "explained_variance_ratio": pca.explained_variance_ratio_,
        "determinant": np.linalg.det(pca.mean_),
        "swelling": np.linalg.det(pca.mean_) / np.exp(np.linalg.slogdet(tensors).logabsdet.mean()),
        "modes_leaving_cone": (~SPD(3).belongs(modes)).any(axis=1).sum(),
        "gaussian_outside_cone": law.outside_share_,
        "log_likelihood": law.score(tensors),
    }
