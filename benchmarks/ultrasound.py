"""Simulated 3D ultrasound, for want of real scans. It is a caricature: no shadows, refraction or brain shift."""

import numpy as np
from scipy import ndimage

from geodesica.imaging import Field


def simulate_ultrasound(mr: Field, random_state: int = 0, *, voxel: float = 1.0, depth: float = 100.0) -> Field:
    """What a probe on top of a skull-stripped T1 brain would see, in the same world (mm). The mask is the fan.

    Grey matter scatters more than white and fluid hardly at all. Interfaces echo, most when they face the probe. The
    signal fades with depth, and speckle multiplies it.
    """
    generator = np.random.default_rng(random_state)
    brain = mr.to_world(np.argwhere(mr.values > 0))
    centre = brain.mean(axis=0)
    axis = np.array([*generator.uniform(-0.4, 0.4, 2), -1.0])
    axis /= np.linalg.norm(axis)
    probe = centre + axis * ((brain - centre) @ axis).min()
    across = np.cross(axis, [0, 1, 0]) / np.linalg.norm(np.cross(axis, [0, 1, 0]))
    frame = np.column_stack([across, np.cross(axis, across), axis])

    half_angle = np.radians(40)
    half = int(depth * np.sin(half_angle) / voxel)
    shape = 2 * half + 1, 2 * half + 1, int(depth / voxel) + 1
    affine = np.eye(4)
    affine[:3] = np.column_stack([voxel * frame, probe - voxel * frame @ [half, half, 0]])
    rays = voxel * (np.indices(shape, np.float32) - np.float32([half, half, 0])[:, None, None, None])
    distance = np.linalg.norm(rays, axis=0) + 1e-6
    fan = (distance > 10) & (distance < depth) & (rays[2] > distance * np.cos(half_angle))

    tissue = ndimage.affine_transform(mr.values, np.linalg.solve(mr.affine, affine), output_shape=shape, order=1)
    tissue /= np.quantile(mr.values[mr.values > 0], 0.9)
    slopes = np.array(np.gradient(ndimage.gaussian_filter(tissue, 1 / voxel), voxel))
    echo = 0.5 * np.linalg.norm(slopes, axis=0) + 0.5 * abs((slopes * rays).sum(axis=0)) / distance
    scatter = np.interp(tissue, [0, 0.45, 0.75, 1], [0.05, 0.05, 0.3, 0.2])
    waves = ndimage.gaussian_filter(generator.normal(size=(2, *shape)), np.array([0, 1, 1, 0.5]) / voxel)
    speckle = np.hypot(*waves) / np.hypot(*waves).mean()
    signal = (scatter + 12 * echo) * np.exp(-distance / depth) * speckle
    return Field(np.where(fan, np.log1p(10 * signal), 0), affine, fan)
