"""Small heads that are known everywhere in closed form, as are their warps, so that no resampling makes the truth."""

import numpy as np
from plain import spectral

from geodesica.imaging import Field
from geodesica.imaging.deformation import grid_positions

SHAPE, RADII = (22, 24, 20), np.array([25, 28, 22])
AFFINE = np.array([[-3.0, 0, 0, 31.5], [0, 3, 0, -34.5], [0, 0, 3, -28.5], [0, 0, 0, 1]])
GRID = Field(np.zeros(SHAPE), AFFINE)


class Waves:
    """A smooth random function of position, with `width` components of mean square 1."""

    def __init__(self, seed, width, wavelength, count=24):
        rng = np.random.default_rng(seed)
        directions = rng.normal(size=(count, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        self.waves = directions * 2 * np.pi / (wavelength * rng.uniform(1, 2, (count, 1)))
        self.phases, self.weights = rng.uniform(0, 7, count), rng.normal(0, np.sqrt(2 / count), (count, width))

    def __call__(self, positions):
        return np.cos(positions @ self.waves.T + self.phases) @ self.weights

    def slopes(self, positions):
        return (-np.sin(positions @ self.waves.T + self.phases)[..., None] * self.weights).mT @ self.waves


class Bend:
    """Where each position of a warped head lies in the plain one: by waves of `rms` mm, and then by a 4×4 matrix."""

    def __init__(self, seed=0, rms=0.0, matrix=None):
        self.waves, self.size = Waves(1000 + seed, 3, 60), rms / np.sqrt(3)
        self.matrix = np.eye(4) if matrix is None else matrix

    def __call__(self, positions):
        return (positions + self.size * self.waves(positions)) @ self.matrix[:3, :3].T + self.matrix[:3, 3]

    def jacobians(self, positions):
        return self.matrix[:3, :3] @ (np.eye(3) + self.size * self.waves.slopes(positions))

    def turns(self, positions):
        """From the plain head to the warped one."""
        left, _, right = np.linalg.svd(self.jacobians(positions))
        return (left @ right).mT

    def displacements(self, grid=GRID):
        return Field(self(positions := grid_positions(grid)) - positions, grid.affine)


def head(bend=None, grid=GRID, *, anatomy=0, noise=0.0, seed=0, lesion=0.0):
    """Tensors in an ellipsoid. The lesion multiplies those within 8 mm of its centre by exp(lesion)."""
    bend, here = bend or Bend(), grid_positions(grid)
    there, turns = bend(here), bend.turns(here)
    logs = turns @ (0.4 * Waves(anatomy, 9, 16)(there)).reshape(turns.shape) @ turns.mT
    logs += np.random.default_rng(seed).normal(0, noise, logs.shape)
    logs += lesion * (np.linalg.norm(there, axis=-1) < 8)[..., None, None] * np.eye(3)
    inside = np.linalg.norm(there / RADII, axis=-1) < 1
    return Field(1e-3 * spectral(np.exp, (logs + logs.mT) / 2) * inside[..., None, None], grid.affine, inside)


def numbers(field):
    """A map that no turn changes, and that is zero round the head."""
    return Field(1e3 * np.linalg.trace(field.values), field.affine)


def error(deformation, bend, target):
    """The RMS distance from the true places in the source, in the target's head."""
    here = target.to_world(np.argwhere(target.mask if target.point_shape else target.values))
    return np.sqrt(np.square(deformation.apply_inverse(here) - bend(here)).sum(axis=1).mean())
