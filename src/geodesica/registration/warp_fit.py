"""A warp from a box in the target's space to a source, and the search for the best one.

The warp is y ↦ M·(y + u(y)), for a 4×4 matrix M and a series of cosines u. In that series the penalty on roughness is
diagonal, which preconditions the search.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from geodesica._kernels.imaging import trilinear
from geodesica._kernels.registration.warps import BACKGROUND, FEATURES, USABLE, misfit
from geodesica._kernels.runtime.pairing import flat
from geodesica._kernels.runtime.threads import run_kernel
from geodesica._kernels.simd.lanes import LANES
from geodesica._typing import Array
from geodesica.imaging.deformation import Deformation, grid_positions
from geodesica.imaging.field import Field
from geodesica.optimize.secants import Secants
from geodesica.registration.warp_images import WarpImage

_FINEST, _COARSEST, _MOST_NODES = 1.25, 1 / 8, 250_000  # spacings: in voxels, and in sizes of the object
_BLUR, _WAVELENGTH = 0.4, 3.2  # of the images, and of the shortest cosine, in spacings
_WINDOW = 0.12  # of slow trends, in sizes of the object
_FLAT = 0.1  # the share of the mean contrast that is added to each local one
_STRETCHING, _BENDING = 0.2, 1.0  # the weights of |∇u|² and of (spacing·|∇²u|)², against that of a node's loss
_USUAL_STRAIN, _STIFFEST = 0.2, 5.0  # RMS |∇u| between two heads at a coarse level; a factor on those weights
_TRUST, _LEAST_NOISE = 4.0, 0.3  # a loss is linear beyond a residual of √((mean square + least noise) / trust)
_OUTLINE = 2.0
_NODES_PER_TASK = 10_000
_FOLDED = 1e9


def spacings(images: Sequence[WarpImage]) -> Array:
    """Those of the lattices, from coarse to fine."""
    size, voxel = np.median([image.size for image in images]), np.median([image.voxel for image in images])
    finest = max(_FINEST * voxel, size / _MOST_NODES ** (1 / 3))
    coarsest = max(_COARSEST * size, 2 * finest)
    return np.geomspace(coarsest, finest, round(np.log(coarsest / finest) / np.log(1.6)) + 1)


def box_around(positions: Array, margin: float) -> Array:
    """Its least and its greatest corner."""
    return np.array([positions.min(axis=0) - margin, positions.max(axis=0) + margin])


class Lattice:
    """Nodes at the centres of about cubic cells that fill a box, and one more layer all round.

    Volumes on it have their components first: (C, X, Y, Z).
    """

    def __init__(self, box: Array, spacing: float, size: float) -> None:
        self.box, self.spacing, self.extent = box, spacing, box[1] - box[0]
        counts = np.ceil(self.extent / spacing).astype(int)
        counts[2] = LANES * max(np.ceil(counts[2] / LANES - 0.3), 1)
        self.shape, self.steps = tuple((counts + 2).tolist()), self.extent / counts
        self.origin = box[0] - self.steps / 2
        self.shares = [(np.arange(count + 2) - 0.5) / count for count in counts]
        self.orders = np.ceil(2 * self.extent / (_WAVELENGTH * spacing)).astype(int) + 1
        self.room = np.empty((2, 3, *self.shape))  # for derivatives: fresh memory would double their time
        window = max(_WINDOW * size, 2 * spacing)
        cosines = _cosines(self.shares, np.ceil(self.extent / window).astype(int) + 1)
        self._trend = [
            basis * np.exp(-np.square(np.pi * np.arange(basis.shape[1]) * window / length) / 4) / np.sqrt(len(basis))
            for basis, length in zip(cosines, self.extent, strict=True)
        ]

    def local_means(self, volume: Array, weights: Array) -> Array:
        """Under a wide Gaussian window."""
        backwards = [basis.T for basis in self._trend]
        sums, totals = (_along_axes(self._trend, _along_axes(backwards, v)) for v in (volume * weights, weights[None]))
        sums *= 1 / np.maximum(totals, 0.02)
        return sums

    def trend(self, volume: Array, weights: Array) -> Array:
        """The best quadratic, plus local means of the rest. Those alone lag behind a slope at the object's edge."""
        powers = [np.vander(share - 0.5, 5, increasing=True) for share in self.shares]
        terms, bases = np.argwhere(np.indices((3, 3, 3)).sum(axis=0) < 3).T, [power[:, :3] for power in powers]
        gram = _along_axes([power.T for power in powers], weights[None])[0, *(terms[:, None] + terms[..., None])]
        sums = _along_axes([basis.T for basis in bases], volume * weights)[:, *terms]
        series = np.zeros((len(volume), 3, 3, 3))
        series[:, *terms] = sums @ np.linalg.pinv(gram, 1e-9, hermitian=True)
        quadratic = _along_axes(bases, series)
        return quadratic + self.local_means(volume - quadratic, weights)

    def squared_frequencies(self) -> Array:
        x, y, z = (np.square(np.pi * np.arange(n) / length) for n, length in zip(self.orders, self.extent, strict=True))
        return x[:, None, None] + y[:, None] + z


class Warp(NamedTuple):
    matrix: Array
    series: Array = np.zeros((3, 1, 1, 1))

    def extended(self, orders: Array) -> Array:
        series = np.zeros((3, *orders))
        series[tuple(map(slice, self.series.shape))] = self.series
        return series

    def shifts(self, shares: Sequence[Array]) -> Array:
        return _along_axes(_cosines(shares, self.series.shape[1:]), self.series)

    def deformation(self, box: Array, target: Field, source: Field) -> Deformation:
        """On the target's grid. Beyond the box, u stays as it is at the faces."""
        counts, positions = 3 * np.array(self.series.shape[1:]) + 1, grid_positions(target).reshape(-1, 3)
        nodes = np.moveaxis(self.shifts([np.linspace(0, 1, count) for count in counts]), 0, -1)
        indices = ((positions - box[0]) / (box[1] - box[0])).clip(0, 1) * (counts - 1)
        shifts = trilinear.averages(nodes, np.ones(counts, bool), trilinear.Places.at(indices, np.eye(4)))[0]
        while True:
            moves = (positions + shifts) @ self.matrix[:3, :3].T + self.matrix[:3, 3] - positions
            result = Deformation(Field(moves.reshape(*target.shape, 3), target.affine), source)
            if result.jacobian_determinant().min() > 0 or not shifts.any():  # the barrier stands only at the nodes
                return result
            shifts *= 0.95


class Source:
    """An image, blurred to suit a lattice."""

    def __init__(self, image: WarpImage, lattice: Lattice) -> None:
        self.image, self.lattice = image, lattice
        self._packs, affine = image.blurred(_BLUR * lattice.spacing)
        self._to_voxels = np.linalg.inv(affine)

    def misfit(
        self, matrix: Array, shifts: Array, target: Array, loss: tuple[float, ...], moved: Array | None = None
    ) -> tuple[float, Array]:
        """The cost, and its derivatives by the shifts."""
        lattice, linear, count = self.lattice, matrix[:3, :3], self.lattice.shape[0]
        source = flat(self._packs), self._packs.shape[:3], self.image.chart.turns
        matrices = flat(self._to_voxels @ matrix), flat(linear / np.cbrt(np.linalg.det(linear)))
        warp = lattice.shape, tuple(lattice.origin), tuple(lattice.steps), flat(shifts), *matrices
        lattice.room.fill(0)
        costs, (forces, stresses) = np.zeros(count * LANES), lattice.room
        results = costs, forces.ravel(), stresses.ravel(), np.empty(0) if moved is None else moved.ravel()
        planes = LANES + _NODES_PER_TASK * count // shifts[0].size
        run_kernel(misfit, count, planes, source, flat(target), warp, loss, results)
        forces[:, 1:] += stresses[:, :-1]
        forces[:, :-1] -= stresses[:, 1:]
        return costs.sum(), forces

    def moved(self, warp: Warp, target: Array | None = None) -> Array:
        """Its eight numbers at each node, turned. With `target`, only where that is usable."""
        out = np.zeros((LANES, *self.lattice.shape))
        wanted = np.ones(out.shape) if target is None else target
        self.misfit(warp.matrix, warp.shifts(self.lattice.shares), wanted, (0.0, 0.0, 0.0), out)
        return out


class Comparison:
    """A moved source, and a target whose slow trends and contrast are made the source's, since scanners differ in them.

    Attributes:
        likeness: The correlation of the two images' detail.
        products: The matrix, for each pair of features, whose trace that is.
        overlap: The volume that both have.
    """

    def __init__(self, source: Source, warp: Warp, target: Array) -> None:
        self.source, self.warp, self._target, lattice = source, warp, target, source.lattice
        moved, width = source.moved(warp, target), source.image.chart.width
        self._own, self._weights = moved[:FEATURES], moved[USABLE] * target[USABLE]
        weights, self._total = self._weights, self._weights.sum() + 1e-9
        self.overlap = self._total * lattice.steps.prod()
        self._outlines_agree = np.vdot(moved[BACKGROUND], target[USABLE]) < 0.25 * self._total
        own, detail = (volume[:width] - lattice.local_means(volume[:width], weights) for volume in (moved, target))
        self._energies = np.array([_squares(own), _squares(detail)])
        self._powers = self._energies.reshape(2, -1) @ weights.ravel() / self._total + 1e-9
        products = (own * weights).reshape(width, -1) @ detail.reshape(width, -1).T
        self.products = products / (self._total * np.sqrt(self._powers.prod()))
        self.likeness = float(self.products.trace())

    def _aims(self) -> Array:
        """The target's features, with the source's local contrast and slow trend."""
        lattice, width = self.source.lattice, self.source.image.chart.width
        contrasts = lattice.local_means(self._energies, self._weights).clip(0) + _FLAT * self._powers.reshape(
            2, 1, 1, 1
        )
        aims = np.sqrt(contrasts[0] / contrasts[1]) * self._target[:width]
        return aims + lattice.trend(self._own[:width] - aims, self._weights)

    def improved(self, calls: int, *, affine: bool = False, outlines: bool = False, exact: bool = False) -> Warp:
        """A better matrix if `affine`, and else a better series.

        `outlines` also draws the masks' edges together. `exact` heeds the metric's curvature, and not only its chart.
        """
        source, lattice, own, total = self.source, self.source.lattice, self._own, self._total
        weights, target, matrix = self._weights, self._target.copy(), self.warp.matrix
        if total < 1:
            return self.warp
        target[: source.image.chart.width] = self._aims()
        features = target[:FEATURES]
        if exact and not source.image.chart.is_exact:
            both = weights > 0.25
            features[:, both] = source.image.aims(own[:, both].T, features[:, both].T).T
        squares = _squares(own - features)
        precision = _TRUST / (np.vdot(weights, squares) / total + _LEAST_NOISE)
        roots = np.sqrt(1 + precision * squares)
        loss = precision, 2 * (np.vdot(weights, roots) / total - 1), _OUTLINE * (outlines and self._outlines_agree)

        # About the cost's second derivatives, by a shift of all nodes and by a turn of all tensors
        weights = weights * (2 * precision / roots)
        slopes = np.vdot(weights[1:] * (weights[:-1] > 0), _squares(np.diff(own, axis=1))) + 1e-3 * total
        curvature = 3 * slopes / lattice.steps[0] ** 2
        torsion = source.image.chart.turns * np.vdot(weights, _squares(own) - own[[0, 3, 5]].sum(axis=0) ** 2 / 3)
        if affine:
            bases = [np.column_stack([np.ones(len(share)), np.sqrt(12) * (share - 0.5)]) for share in lattice.shares]
            start, stiffness = np.zeros((3, 2, 2, 2)), np.zeros(1)
            scales = (np.indices((2, 2, 2)).sum(axis=0) < 2) / curvature
        else:
            bases, start = _cosines(lattice.shares, lattice.orders), self.warp.extended(lattice.orders)
            waves = lattice.squared_frequencies()
            stiffness = weights.size * waves * (_STRETCHING + _BENDING * lattice.spacing**2 * waves)
            if (
                self.warp.series.size > 3
            ):  # a warp that has been slight so far, as within one head, is likely to stay so
                strain = np.sum(waves * start**2) * lattice.extent.prod() / self.overlap
                stiffness *= np.clip(_USUAL_STRAIN**2 / (strain + 1e-12), 1, _STIFFEST)
            scales = 1 / (curvature + torsion * waves + stiffness)
        backwards = [basis.T for basis in bases]

        def objective(series: Array) -> tuple[float, Array]:
            cost, forces = source.misfit(matrix, _along_axes(bases, series), target, loss)
            return cost + np.vdot(stiffness * series, series) / 2, _along_axes(backwards, forces) + stiffness * series

        with np.errstate(all="ignore"):  # a trial may fold
            series = _descend(objective, start, scales, calls)
        if not affine:
            return Warp(matrix, series)
        change = np.eye(4)
        linear = np.sqrt(12) * series[:, [1, 0, 0], [0, 1, 0], [0, 0, 1]] / lattice.extent
        change[:3] += np.column_stack([linear, series[:, 0, 0, 0] - linear @ lattice.box.mean(axis=0)])
        return Warp(matrix @ change)


def _squares(volume: Array) -> Array:
    return np.einsum("i...,i...->...", volume, volume)


def _descend(objective: Callable[[Array], tuple[float, Array]], x: Array, scales: Array, calls: int) -> Array:
    """L-BFGS, for so many calls. A start that folds is drawn back first."""
    while not (state := objective(x))[0] < _FOLDED and abs(x).max() > 1e-100:
        x = 0.9 * x
    (cost, slopes), secants, factor, length = state, Secants(8), 1.0, 1.0
    scales = np.broadcast_to(scales, x.shape).ravel()
    for _ in range(calls):
        step = -length * secants.solve(slopes.ravel(), lambda row: factor * scales * row)  # noqa: B023
        new_cost, new_slopes = objective(trial := x + step.reshape(x.shape))
        if not new_cost < cost:
            length *= 0.3
            continue
        if secants.add(step, change := (new_slopes - slopes).ravel()):
            factor = secants.last[2] / (change @ (scales * change))
        x, cost, slopes, length = trial, new_cost, new_slopes, min(3 * length, 1)
    return x


def _cosines(shares: Sequence[Array], orders: Sequence[int] | Array) -> list[Array]:
    """For each axis, the first cosines at these shares of the box. Their mean squares are 1."""
    return [
        np.cos(np.pi * np.outer(share, np.arange(order))) * np.where(np.arange(order), np.sqrt(2), 1)
        for share, order in zip(shares, orders, strict=True)
    ]


def _along_axes(matrices: Sequence[Array], volume: Array) -> Array:
    """Apply a matrix along each axis of the grid. The largest array meets the one along x, which is the quickest."""
    for axis in (3, 2, 1) if len(matrices[0]) > volume.shape[1] else (1, 2, 3):
        shape, matrix = volume.shape, matrices[axis - 1]
        rows = volume.reshape(*shape[: axis + 1], -1) if axis < 3 else volume.reshape(-1, shape[3])
        volume = matrix @ rows if axis < 3 else rows @ matrix.T
        volume = volume.reshape(*shape[:axis], -1, *shape[axis + 1 :])
    return volume
