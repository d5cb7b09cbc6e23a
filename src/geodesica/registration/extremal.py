"""Extremal points and crest lines of an iso-surface."""

from dataclasses import dataclass

import numpy as np
import scipy

from geodesica._kernels.imaging.jets import ORDERS
from geodesica._kernels.runtime.threads import parallel_map, serial_blas
from geodesica._progress import report
from geodesica._typing import Array
from geodesica.imaging.field import Field
from geodesica.registration.iso_surface import ALONG, Shape, dots, shape_of, surface_net
from geodesica.registration.smooth_image import SIGMA, SmoothImage, chunks, default_scale, scalar_volume

_TASK = "Finding extremal points"
_SLACK = 0.25  # how far outside a triangle, in barycentric coordinates, a zero is still followed up
_STEPS, _FOUND, _NUDGE = 6, 1e-2, 1e-8  # Newton's, with lengths in cells
_LEAST_NOISE, _MOST_NOISE = 2e-6, 2e-3  # as the shift of a typical edge, in scales
_LOOSEST = 0.25  # the error of a point that is kept, in scales and radians. Noise alone makes points of 1 and more.
_BORDER = 0.05  # the shift of an edge, in scales, that not knowing the image beyond its grid causes at a face
_WHITE = 1 / 3  # of measured noise, which unlike roughness is no upper bound


@dataclass(frozen=True, eq=False, repr=False)
class ExtremalPoints:
    """The result of `extremal_points`. The best-localised points come first, and coordinates are those of the world."""

    frames: Array
    """(N, 4, 4), poses from each point's own axes to the world.

    The axes are the two principal directions, whose common sign is arbitrary, and the normal, which points to the
    darker side.
    """
    curvatures: Array
    """(N, 2), the principal curvatures in 1/length. The first is the larger, and both are positive on a bright ball."""
    covariances: Array
    """(N, 6, 6), the covariance of each frame under white noise in the image.

    The order is rotation in radians and then translation, along the frame's own axes. They share one rough factor, so
    they serve to compare frames and directions.
    """
    level: float
    """The intensity of the surface."""
    scale: float
    """The standard deviation of the Gaussian smoothing, in world units."""
    crests: Array
    """(S, 2, 3), segments of the crest lines (ridges and valleys), on which the curvature of larger size peaks."""
    vertices: Array
    """(V, 3), of a mesh of the surface."""
    faces: Array
    """(F, 4): its quadrilaterals, as indices of vertices."""

    def __len__(self) -> int:
        return len(self.frames)

    def __repr__(self) -> str:
        return f"<{len(self):,} extremal points at level {self.level:.4g} and scale {self.scale:.3g}>"


def extremal_points(image: Field, level: float | None = None, scale: float | None = None) -> ExtremalPoints:
    """Find the extremal points and crest lines of an image's iso-surface.

    At an extremal point, both principal curvatures are extremal along their directions. Points that the image's noise
    would move far are left out, and so are those near the faces of the grid or the edge of the mask.

    Args:
        image: A scalar volume. Its slices may be thick or sheared.
        level: The intensity of the iso-surface. None takes that at which most strong, curved edges lie.
        scale: The standard deviation of the Gaussian that smooths the image, in world units. None is 1.6 voxels, and at
            least 0.8 of the distance between slices.

    Returns:
        The points as frames in world coordinates, with their curvatures, the crest lines and a mesh of the surface.

    Examples:
        An ellipsoid has one at each end of its three axes.

        >>> import numpy as np
        >>> from geodesica.imaging import Field
        >>> from geodesica.registration import extremal_points
        >>> radii = np.linalg.norm((np.indices((56, 44, 36)).T - [27.5, 21.5, 17.5]) / [20, 14, 10], axis=-1).T
        >>> len(extremal_points(Field(np.tanh(5 * (1 - radii))), level=0))
        6

    References:
        Thirion (1996). The extremal mesh and the understanding of 3D surfaces. International Journal of Computer Vision
        19.
    """
    image = scalar_volume(image, "image")
    with serial_blas():
        report(_TASK, 0)
        smooth = SmoothImage(image, default_scale(image) if scale is None else scale, "image")
        report(_TASK, 0.3)
        points = extract(smooth, checked_level(smooth, level, "image"))
    report(_TASK, 1)
    return points


def checked_level(smooth: SmoothImage, level: float | None, name: str) -> float:
    if level is None:
        return smooth.edge_level()
    if np.ndim(level) or not smooth.low < level < smooth.low + smooth.range:
        raise ValueError(
            f"level is {level}, but {name} runs from {smooth.low:g} to {smooth.low + smooth.range:g}. "
            "Give one level between those, or None."
        )
    return float(level)


def extract(smooth: SmoothImage, level: float) -> ExtremalPoints:
    value = (level - smooth.low) / smooth.range
    vertices, faces = surface_net(smooth.values, value)
    trusted = smooth.trusts(vertices)
    numbers = np.cumsum(trusted, dtype=np.int32) - 1
    vertices, faces = vertices[:, trusted], numbers[faces[trusted[faces].all(axis=1)]]
    starts, crests = _march(smooth, vertices, faces, value)

    noise = max(_WHITE * smooth.noise, _roughness(smooth, vertices[:, :: vertices.shape[1] // 3000 + 1]))
    starts = _distinct(starts, 0.25)
    points = np.hstack(parallel_map(lambda part: _newton(smooth, part, value, noise), chunks(starts)))
    points = _distinct(points, 0.05)
    shape = shape_of(smooth.jets(points))
    roots = np.concatenate(parallel_map(lambda part: _sensitivity(smooth, part), chunks(points)))
    roots *= np.hypot(noise, _BORDER * SIGMA * shape.slope * np.exp(smooth.depths(points) ** 2 / -2))[:, None, None]
    errors = np.linalg.norm(roots[:, 3:], axis=(1, 2)) / SIGMA + np.linalg.norm(roots[:, :3], axis=(1, 2))
    kept = np.argsort(errors)[: np.count_nonzero(errors < _LOOSEST)]

    frames, roots = np.tile(np.eye(4), (len(kept), 1, 1)), roots[kept] * np.repeat([1, smooth.step], 3)[:, None]
    frames[:, :3, :3] = smooth.affine[:3, :3] / smooth.step @ shape.axes.T[kept]
    frames[:, :3, 3] = smooth.to_world(points[:, kept])
    segments = np.stack([smooth.to_world(end) for end in crests], axis=1)
    curvatures = shape.curvatures.T[kept] / smooth.step
    return ExtremalPoints(
        frames, curvatures, roots @ roots.mT, level, smooth.scale, segments, smooth.to_world(vertices), faces
    )


def _march(smooth: SmoothImage, vertices: Array, faces: Array, level: float) -> list[Array]:
    """The `_zeros` of the whole mesh. Its vertices, which come from the spline's coefficients, move onto the spline."""

    def tabulate(points: Array) -> Array:
        jets = smooth.jets(points).astype(np.float32)  # these only give the starts of Newton's method
        shape = shape_of(jets)
        points += ((jets[0] - level) / shape.slope).clip(-0.5, 0.5) * shape.axes[2]
        return np.vstack([*shape.axes[:2], shape.extremalities, shape.curvatures], dtype=np.float32)

    table = np.hstack(parallel_map(tabulate, chunks(vertices)))
    found = parallel_map(lambda part: _zeros(vertices, table, part), chunks(faces.T))
    return [np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)]


def _zeros(vertices: Array, table: Array, faces: Array) -> tuple[Array, Array]:
    """Where both extremalities vanish (3, N), and crest segments (2, 3, S), if all is linear in each triangle."""
    triangles = np.hstack([faces[:3], faces[[0, 2, 3]]])
    rows = table.take(triangles, axis=1)
    first, second, (e1, e2), (k1, k2) = rows[:3], rows[3:6], rows[6:8], rows[8:]
    # An extremality changes sign with its direction, so those of a triangle are made to agree.
    e1 *= np.sign(dots(first, first[:, :1]))
    e2 *= np.sign(dots(second, second[:, :1]))
    after, before = [1, 2, 0], [2, 0, 1]
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = e1[after] * e2[before] - e1[before] * e2[after]
        shares /= shares.sum(axis=0)
        inside = shares.min(axis=0) > -_SLACK
    starts = (vertices[:, triangles[:, inside]] * shares[:, inside]).sum(axis=1)

    ridge = (k1 + k2).sum(axis=0) > 0
    rise = np.where(ridge, e1, -e2)
    cuts = (rise > 0) != (rise[after] > 0)
    cut = np.flatnonzero(cuts.any(axis=0) & (np.where(ridge, k1[0], -k2[0]) > 0.05 / SIGMA))
    corners, rise, direction = vertices[:, triangles[:, cut]], rise[:, cut], np.where(ridge, first[:, 0], second[:, 0])
    ahead = dots(corners - corners.mean(axis=1, keepdims=True), direction[:, None, cut])
    crest, side = np.nonzero((cuts[:, cut] & (dots(ahead, rise) < 0)).T)
    near, far = (side, crest), ((side + 1) % 3, crest)
    ends = (corners[:, *near] * rise[far] - corners[:, *far] * rise[near]) / (rise[far] - rise[near])
    return starts, np.array([ends[:, ::2], ends[:, 1::2]])


def _equations(jets: Array, like: Array | None = None) -> tuple[Array, Shape]:
    shape = shape_of(jets, like)
    return np.vstack([jets[0], shape.extremalities]), shape


def _distinct(points: Array, reach: float) -> Array:
    twins = scipy.spatial.KDTree(points.T, balanced_tree=False).query_pairs(reach, output_type="ndarray")
    return np.delete(points, twins[:, 1], axis=1)


def _linearised(jets: Array, changes: list[Array]) -> tuple[Array, Array, Shape]:
    """The intensity and extremalities (N, 3), the derivatives (N, 6, K) of those and of the frame, and the shape."""
    values, shape = _equations(jets)
    columns = []
    for change in changes:
        changed, (axes, *_) = _equations(jets + _NUDGE * change, shape.axes[0])
        turn = [dots(axes[(k + 1) % 3] - shape.axes[(k + 1) % 3], shape.axes[(k + 2) % 3]) for k in range(3)]
        columns.append([*(changed - values), *turn])
    return values.T, np.transpose(columns) / _NUDGE, shape


def _inverse(matrices: Array) -> Array:
    """Of (N, 3, 3). Singular ones, as on a plane, get huge entries."""
    cofactors = np.cross(matrices[:, [1, 2, 0]], matrices[:, [2, 0, 1]])
    determinants = np.vecdot(cofactors[:, 0], matrices[:, 0])[:, None, None]
    return np.divide(cofactors.mT, determinants, out=np.full(matrices.shape, 1e40), where=abs(determinants) > 1e-40)


def _newton(smooth: SmoothImage, points: Array, level: float, noise: float) -> Array:
    """The zeros that are reached from these starts. Those that the noise would move far are given up."""
    found = []
    for _ in range(_STEPS):
        jets = smooth.jets(points, fourth=True)
        values, slopes, shape = _linearised(jets[:20], list(jets[ALONG]))
        inverses = _inverse(slopes[:, :3])
        steps = np.einsum("nij,nj->in", inverses, values - [level, 0, 0])
        lengths = np.sqrt(dots(steps, steps))
        errors = np.linalg.norm(inverses[..., 1:], axis=(1, 2)) * noise / shape.slope / SIGMA**4
        points = points - steps / np.maximum(2 * lengths, 1)
        found.append(points[:, lengths < _FOUND])
        points = points[:, (lengths >= _FOUND) & (lengths < 2) & (errors < _LOOSEST)]
    points = np.hstack(found)
    return points[:, smooth.trusts(points)]


def _noise_jets() -> Array:
    """A root (20, 20) of the covariance of the derivatives of blurred white noise, whose own variance is 1."""
    totals, gaps = ORDERS[:20, None] + ORDERS[:20], ORDERS[:20, None] - ORDERS[:20]
    moments = np.array([1, 0, 1, 0, 3, 0, 15])[totals] / (2 * SIGMA**2) ** (totals / 2)
    return np.linalg.cholesky(moments.prod(axis=-1) * (-1.0) ** (gaps.sum(axis=-1) // 2))


def _sensitivity(smooth: SmoothImage, points: Array) -> Array:
    """Roots (N, 6, 20) of the frames' covariances under such noise, by the implicit function theorem."""
    jets = smooth.jets(points, fourth=True)
    _, slopes, shape = _linearised(jets[:20], [*jets[ALONG], *_noise_jets().T[..., None]])
    by_place, by_noise = slopes[..., :3], slopes[..., 3:]
    shifts = -_inverse(by_place[:, :3]) @ by_noise[:, :3]
    return np.concatenate([by_noise[:, 3:] + by_place[:, 3:] @ shifts, shape.axes.transpose(2, 0, 1) @ shifts], axis=1)


def _roughness(smooth: SmoothImage, points: Array) -> float:
    """The noise in the blurred image that would make the surface as rough as it is along its flatter direction.

    Fine anatomy is rough too, so there is a limit to what counts as noise.
    """
    if not points.size:
        return 0.0
    shape = shape_of(smooth.jets(points))
    flatter = abs(shape.curvatures).argmin(axis=0), np.arange(points.shape[1])
    step = SIGMA * shape.axes[flatter[0], :, flatter[1]].T
    ahead, behind = (shape_of(smooth.jets(points + s), shape.axes[0]).extremalities for s in (step, -step))
    roughness = abs(ahead + behind - 2 * shape.extremalities)[flatter] * shape.slope * SIGMA**3
    edge = SIGMA * np.median(shape.slope)
    return float(np.clip(np.median(roughness) / 2.35, _LEAST_NOISE * edge, _MOST_NOISE * edge))  # 2.35 for unit noise
