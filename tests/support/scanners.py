"""Simulated scanners, which sample in rings, lines and rasters, and whose noise is not white."""

import numpy as np
from scipy.ndimage import gaussian_filter

from geodesica.manifolds import SE3

SPINNING, SIXTEEN_RINGS, DOME = np.linspace(-30, 10, 32), np.linspace(-15, 15, 16), np.linspace(-85, 85, 100)


def station(degrees, *shift):
    """A turn about the vertical, and then a shift."""
    pose = SE3().group_exp([0, 0, np.radians(degrees), 0, 0, 0])
    pose[: len(shift), 3] = shift
    return pose


def room(rng, furniture=7):
    """Boxes, each a pose and half sides, in metres. The first is seen from inside, and none is near the origin."""
    half = rng.uniform([4.5, 3, 1.3], [8, 4.5, 1.7])
    middle = np.append(rng.uniform(-1, 1, 2) * [1.5, 0.5], half[2] - 1.2)
    boxes = [(station(0, *middle), half)]
    while len(boxes) <= furniture:
        place, sides = middle[:2] + rng.uniform(-1, 1, 2) * half[:2], rng.uniform(0.25, [0.9, 0.6, 1.1])
        if np.hypot(*place) > 3.3:
            boxes.append((station(rng.choice([0, rng.uniform(0, 90)]), *place, sides[2] - 1.2), sides))
    return boxes


def street(rng):
    """Ground, houses, cars and posts along the x axis, under an open sky."""
    boxes = [(station(0, 0, 0, 498.2), np.full(3, 500.0))]
    for side in (-1, 1):
        for x in np.arange(-42, 43, 14):
            house = rng.uniform([3.5, 3, 2], [6, 5, 7])
            boxes.append((station(rng.normal(0, 4), x, side * rng.uniform(12, 16), house[2] - 1.8), house))
            thing = np.array([2.1, 0.9, 0.75] if rng.random() < 0.6 else [0.15, 0.15, 2.5])
            boxes.append((station(rng.normal(0, 4), x + rng.uniform(-4, 4), side * 5, thing[2] - 1.8), thing))
    return boxes


def yard(rng):
    """Ground, with sheds and crates at any angle, under an open sky."""
    boxes = street(rng)[:1]
    for bearing in rng.uniform(0, 2 * np.pi, 14):
        distance = rng.uniform(7, 25)
        sides = rng.uniform(0.06, 0.25, 3) * distance + [0, 0, 0.5]
        place = distance * np.cos(bearing), distance * np.sin(bearing), sides[2] - 1.8
        boxes.append((station(rng.uniform(0, 90), *place), sides))
    return boxes


def corridor():
    return [(station(0, 0, 0.2, 0.2), np.array([500, 1.3, 1.4]))]


def sweep(rng, boxes, pose, elevations, turns, noise=0.01, cart=False, ring_bias=0.0, reach=60, pinned=False):
    """What a scanner at `pose` sees within `reach`, in its own frame. Missing echoes are zeros, or `pinned` there."""
    azimuth, elevation = np.meshgrid(np.arange(turns) * 2 * np.pi / turns + 1e-3, np.radians(elevations) + 1e-9)
    rays = np.stack([np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)])
    rays, ranges = rays.reshape(3, -1), np.inf
    carried = [(pose @ station(0, -0.1, 0, -0.6), np.array([0.25, 0.2, 0.45]))] if cart else []
    for box, half in [*boxes, *carried]:
        local = SE3().inverse(box) @ pose
        low, high = ((sign * half - local[:3, 3])[:, None] / (local[:3, :3] @ rays) for sign in (-1, 1))
        enter, leave = np.minimum(low, high).max(axis=0), np.maximum(low, high).min(axis=0)
        ranges = np.minimum(ranges, np.where((enter < leave) & (leave > 0), np.where(enter > 0, enter, leave), np.inf))
    # Each laser has the same offset in every sweep.
    offsets = np.repeat(np.random.default_rng(0).normal(0, ring_bias, len(elevations)), turns)
    measured = ranges + offsets + rng.normal(0, noise, len(ranges))
    return (rays * (np.minimum(measured, reach) if pinned else np.where(ranges < reach, measured, 0))).T


def hills(x, y):
    return 7 * np.sin(x / 10 + (y / 35) ** 2) + 5 * np.cos(y / 8 - x / 45)


def raster(rng, lines=64, columns=64, height=hills):
    """A range image (lines, columns, 3), 100 wide, at a random angle."""
    u, v = np.meshgrid(*((np.arange(n) + rng.random()) * 100 / n - 50 for n in (lines, columns)), indexing="ij")
    x, y = station(rng.uniform(0, 180))[:2, :2] @ np.stack([u.ravel(), v.ravel()])
    return np.stack([x, y, height(x, y)], axis=-1).reshape(lines, columns, 3)


def _smooth(rng, shape, pixels):
    return gaussian_filter(rng.normal(size=shape), pixels, mode="wrap") * 0.4 * np.sqrt(np.pi) * pixels


def _rounded(rng, depths):
    shifted = depths + rng.random()
    return shifted.round() - shifted


# The lines and columns of a raster, and its errors of depth.
NOISES = {
    "white": (64, 64, lambda rng, z: rng.normal(0, 0.2, z.shape)),
    "heavy tails": (64, 64, lambda rng, z: 0.1 * rng.standard_t(2, z.shape)),
    "correlated over 1 pixel": (64, 64, lambda rng, z: _smooth(rng, z.shape, 1)),
    "correlated over 2 pixels": (64, 64, lambda rng, z: _smooth(rng, z.shape, 2)),
    "correlated over 4 pixels": (64, 64, lambda rng, z: _smooth(rng, z.shape, 4)),
    "an offset for each line": (64, 64, lambda rng, z: rng.normal(0, 0.1, (len(z), 1)) + rng.normal(0, 0.1, z.shape)),
    "quantised": (64, 64, _rounded),
    "white, on 16 lines": (16, 300, lambda rng, z: rng.normal(0, 0.1, z.shape)),
    "none": (64, 64, lambda rng, z: 0),
}


def range_images(rng, noise):
    """Two rasters with this kind of noise, and the motion from the first to the second."""
    lines, columns, errors = NOISES[noise]
    images, truth = [raster(rng, lines, columns) for _ in "ab"], SE3().group_exp(rng.normal(0, [0.02] * 3 + [1] * 3))
    for image in images:
        image[..., 2] += errors(rng, image[..., 2])
    return SE3().act(SE3().inverse(truth), images[0].reshape(-1, 3)), images[1].reshape(-1, 3), truth


def slid_part(rng, slide, relief=1.0, noise=0.02, pixels=80):
    """A fixed scanner with pixels 1 apart sees a part before and after it slides along x."""
    x, y = np.indices((pixels, pixels)).reshape(2, -1) - pixels / 2
    depths = (relief * hills(x - shift, y) / 7 + rng.normal(0, noise, len(x)) for shift in (0, slide))
    return *(np.column_stack([x, y, z]) for z in depths), station(0, slide)
