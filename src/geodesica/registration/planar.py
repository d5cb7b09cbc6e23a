"""The three degrees of freedom of a planar scan."""

import numpy as np

from geodesica._typing import Array
from geodesica.registration.motions import advance
from geodesica.registration.surface import Surface


def planar_twists(scan: Surface) -> tuple[Array, Array]:
    """Twists (6, 3) that keep a scan in its plane, and three that lift it out."""
    along, centre = np.linalg.svd(scan.up[None])[2][1:], scan.points.mean(axis=0)
    turns = np.vstack([scan.up, along])
    turns, shifts = np.hstack([turns, np.cross(centre, turns)]), np.hstack([np.zeros((3, 3)), turns])
    return np.vstack([turns[:1], shifts[1:]]).T, np.vstack([shifts[:1], turns[1:]]).T


def into_plane(poses: Array, moving: Surface, fixed: Surface) -> Array:
    """The nearest poses (K, 4, 4) that lay one plane on the other, if both scans are planar."""
    if not (moving.is_planar and fixed.is_planar):
        return poses
    ups, centre = fixed.up @ poses[:, :3, :3], moving.points.mean(axis=0)
    axes = np.cross(moving.up, ups * np.where(ups @ moving.up < 0, -1, 1)[:, None])
    turns = axes / np.sinc(np.arcsin(np.minimum(np.linalg.norm(axes, axis=1, keepdims=True), 1)) / np.pi)
    poses = advance(poses, np.hstack([turns, np.cross(centre, turns)]))
    heights = (poses[:, :3, :3] @ centre + poses[:, :3, 3] - fixed.points.mean(axis=0)) @ fixed.up
    poses[:, :3, 3] -= heights[:, None] * fixed.up
    return poses


def out_of_plane_covariance(moving: Surface, fixed: Surface, metric: Array) -> Array:
    """Two planes fix each other as well as they are thin. A solid cloud leaves the plane as unsure as the start."""
    held = planar_twists(moving)[1]
    variance = min(sum(each.thickness**2 / len(each) for each in (moving, fixed)), (0.3 * moving.size) ** 2)
    return (variance + (1e-7 * moving.size) ** 2) * held @ np.linalg.solve(held.T @ metric @ held, held.T)
