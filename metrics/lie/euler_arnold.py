"""A left-invariant geometry seen from the identity, in twists: any group, any inertia."""

import math
from functools import cached_property, partial

import numpy as np

from geodesica._arrays import like
from geodesica._formulas.rows import combine
from geodesica._kernels.linalg.rows import DOT
from geodesica._typing import Array
from geodesica.manifolds import SO3, LieGroup
from geodesica.manifolds.arrays import flatten_items, require_finite
from geodesica.manifolds.rigid import RigidGroup
from geodesica.metrics.numerical.ode import flow
from geodesica.metrics.numerical.rows import LEFT_DOMAIN, NO_GEODESIC, row_by_row
from geodesica.metrics.numerical.shortest_path import find_geodesics, vary_by_differences


class EulerArnold:
    """Geodesics, transport and curvature of the metric ξᵀ·inertia·ξ."""

    def __init__(self, group: LieGroup, inertia: Array) -> None:
        self.group, self.inertia = group, inertia
        self._is_unit = np.array_equal(inertia, np.eye(group.dim))

    @cached_property
    def connection(self) -> Array:
        """Entry (i, k, j) is component k of ∇ᵢeⱼ, for left-invariant fields, by Koszul's formula."""
        brackets = self.group.ad(np.eye(self.group.dim))
        coadjoints = np.linalg.solve(self.inertia, brackets.mT @ self.inertia)
        return 0.5 * (brackets - coadjoints - coadjoints.transpose(2, 1, 0))

    @cached_property
    def roots(self) -> tuple[Array, Array]:
        """The square root of the inertia, and its inverse. By the SVD of a factor, as units may be far apart."""
        factor = np.linalg.cholesky(self.inertia)
        left, _, right = np.linalg.svd(factor)
        root = factor @ (left @ right).T
        return root, np.linalg.inv(root)

    def _along(self, twists: Array) -> Array:
        return (twists @ self.connection.reshape(self.group.dim, -1)).reshape(*twists.shape, self.group.dim)

    def curvature(self, u: Array, v: Array, w: Array) -> Array:
        along_u, along_v = self._along(u), self._along(v)
        along_bracket = self._along((self.group.ad(u) @ v[..., None])[..., 0])
        return ((along_u @ along_v - along_v @ along_u - along_bracket) @ w[..., None])[..., 0]

    def inner_product(self, u: Array, v: Array) -> Array:
        return combine(u if self._is_unit else u @ like(self.inertia, u), v, DOT)[()]

    def squared_norm(self, twists: Array) -> Array:
        return self.inner_product(twists, twists)

    def move(self, twists: Array, bases: Array) -> Array:
        """Where the geodesics with these body-frame twists end."""
        ends = require_finite(self._follow(twists)[0], self.group.point_shape, "tangent_vec", LEFT_DOMAIN)
        return self.group.unchecked.compose(bases, self.group.projection(ends))

    def between(self, points: Array, bases: Array) -> Array:
        """The inverse of `move`, or NaN if no geodesic is found."""
        group = self.group.unchecked
        same = flatten_items(points == bases, self.group.point_shape).all(axis=-1, keepdims=True)
        return np.where(same, 0.0, self.log(group.compose(group.inverse(bases), points)))

    def sure_between(self, points: Array, bases: Array) -> Array:
        return require_finite(self.between(points, bases), (self.group.dim,), "point", NO_GEODESIC)

    def velocity(self, points: Array, bases: Array) -> Array:
        """`sure_between`, as tangent vectors."""
        return self.group.from_body_twist(self.sure_between(points, bases), bases)

    def squared_dist(self, a: Array, b: Array) -> Array:
        return np.asarray(self.squared_norm(self.sure_between(a, b)))

    def carry(self, twists: Array, routes: Array) -> Array:
        """What body-frame twists become along the geodesics with the twists `routes`."""
        return self._follow(routes, twists)[1]

    def _follow(self, *twists: Array) -> tuple[Array, Array]:
        """Where the first twist's geodesic ends, and what the last twist has become, carried along it."""
        group, shape = self.group, tuple(self.group.point_shape)
        width = len(twists) * group.dim

        def rate(states: Array) -> Array:
            carried = states[:, :width].reshape(len(states), len(twists), group.dim)
            change = -carried @ self._along(carried[:, 0]).mT
            velocity = group.from_body_twist(carried[:, 0], states[:, width:].reshape(-1, *shape))
            return np.concatenate([change.reshape(-1, width), flatten_items(velocity, shape)], axis=1)

        def error_size(states: Array, errors: Array) -> Array:
            both = np.concatenate([states[None], errors])
            squares = self.squared_norm(both[..., :width].reshape(3, len(states), len(twists), group.dim))
            entries = abs(both[..., width:]).max(axis=-1)
            of_twists = np.sqrt((squares[1:] / (squares[0] + 1e-300)).max(axis=-1))
            return np.maximum(of_twists, entries[1:] / (entries.sum(axis=0) + 1e-300))

        def run(*rows: Array) -> Array:
            start = np.tile(np.ravel(group.identity), (len(rows[0]), 1))
            return flow(rate, np.concatenate([*rows, start], axis=1), error_size)

        ends = row_by_row(run, *twists)
        return ends[..., width:].reshape(ends.shape[:-1] + shape), ends[..., width - group.dim : width]

    def log(self, elements: Array) -> Array:
        """The twist of a shortest geodesic from the identity, or NaN if none is found."""
        group, inertia = self.group, self.inertia
        if not isinstance(group, RigidGroup):
            return row_by_row(self._relax, group.group_log(elements))
        if group.dim == 6 and not inertia[:3, 3:].any() and np.array_equal(inertia[3:, 3:], inertia[3, 3] * np.eye(3)):
            turns = EulerArnold(SO3(), inertia[:3, :3]).log(elements[..., :3, :3])
            return np.concatenate([turns, elements[..., :3, 3]], axis=-1)
        return row_by_row(self._either_way_round, group.group_log(elements))

    def _either_way_round(self, screws: Array) -> Array:
        """A rotation by θ is also one by 2π − θ the other way, and no path of the one kind bends into the other."""
        twists, angles = self._relax(screws), np.linalg.norm(screws[:, :3], axis=1)
        lightest = 1 / np.linalg.eigvalsh(np.linalg.inv(self.inertia)[:3, :3])[-1]
        squares = self.squared_norm(twists)
        doubtful = np.flatnonzero((lightest * (2 * math.pi - angles) ** 2 < squares) & (angles > 1e-2))
        others = screws[doubtful]
        others[:, :3] *= (1 - 2 * math.pi / angles[doubtful])[:, None]
        if self.group.dim == 6:
            shifts = self.group.group_exp(screws[doubtful])[:, :3, 3:]
            others[:, 3:] = np.linalg.solve(SO3().right_jacobian(-others[:, :3]), shifts)[..., 0]
        others = self._relax(others)
        shorter = self.squared_norm(others) < squares[doubtful]
        twists[doubtful[shorter]] = others[shorter]
        return twists

    def _relax(self, screws: Array) -> Array:
        """Bend one-parameter subgroups into geodesics, in exponential coordinates centred on their midpoints."""

        def field(coords: Array) -> Array:
            finite = np.isfinite(coords.sum(axis=1, keepdims=True))
            jacobians = self.group.right_jacobian(np.where(finite, coords, 0.0))
            return np.where(finite[..., None], jacobians.mT @ (self.inertia @ jacobians), np.nan)

        velocities = find_geodesics(field, partial(vary_by_differences, field), -screws / 2, screws / 2).velocities
        return (self.group.right_jacobian(-screws / 2) @ velocities[..., None])[..., 0]
