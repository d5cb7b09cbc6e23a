"""Hand-eye calibration: the two fixed transforms in bᵢ = Y·aᵢ·X."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtri, fdtrc

from geodesica._typing import Array, Seed
from geodesica.manifolds import SE3
from geodesica.registration.autoregression import with_autocorrelation
from geodesica.registration.consensus import Split, draw_triples, searched, settle, widened
from geodesica.registration.graph.fit import differentiate
from geodesica.registration.graph.freedom import SPACE
from geodesica.registration.graph.measurements import RESOLUTION
from geodesica.registration.graph.noise import CommonNoise, allowance, is_uneven
from geodesica.registration.hand_eye_start import FEWEST_TO_JUDGE, check_lengths, check_motions, closed_form
from geodesica.registration.least_squares import excess_over, inverse_information
from geodesica.registration.motions import advance, shift
from geodesica.registration.result import NotUniqueError, Registration
from geodesica.registration.stamps import is_timed, pair_by_time

_TRIAL_ROUNDS, _MAX_ROUNDS, _MAX_HALVINGS = 2, 50, 8
_SETTLED = 1e-3  # as χ²
_POSES_FOR_JACKKNIFE = 10  # from which it has about half the say
_ODDS_FOR_WORLD = 4  # as a deviance
_BEST_STARTS = 4
_SHORTEST_SERIES, _FEWEST_TERMS = 30, 12


@dataclass(frozen=True, eq=False)
class HandEye(Registration):
    """The result of `calibrate_hand_eye`. Its `transform` is X, from the moving frame of b to that of a.

    Its `residuals` (N, 6) are the twists log((Y·aᵢ·X)⁻¹·bᵢ): rotation in radians and then translation.
    """

    world: Registration | None = None
    """Y, from the fixed frame of a to that of b, with its covariance."""
    times: Array | None = None
    """(N,), the times of the paired poses, or None if they had none."""


def calibrate_hand_eye(
    a: Any, b: Any, robust: bool = False, random_state: Seed = 0, *, max_gap: float | None = None
) -> HandEye:
    """Hand-eye and robot-world calibration (AX = XB, AX = YB) by maximum likelihood.

    It finds the two fixed transforms for which bᵢ = Y·aᵢ·X, starting from Shah's closed form. All poses share one
    covariance, in b's moving frame or in its fixed one, which is estimated with them.

    Args:
        a: Poses (N, 4, 4) from a moving frame to a fixed one, such as from a robot's hand to its base. They must rotate
            about at least two axes.
        b: Poses (N, 4, 4) of another frame on the same body, such as from a camera to the calibration target, row for
            row and in the same unit. Or both are results of `read_poses`, which are paired by time as in
            `compare_trajectories`.
        robust: Leave out the poses that disagree with the majority. It takes at least five poses.
        random_state: The seed or generator for the first guesses of a robust fit.
        max_gap: The longest interval to interpolate in, in the unit of the times. None is 3.5 times the usual interval.

    Returns:
        X as `transform`, from camera to hand in that example, and Y as `world`, from base to target. Both have
        covariances.

    Raises:
        ValueError: If the motions do not determine X, or if the poses seem to be inverted or in different units.

    Examples:
        >>> from geodesica.manifolds import SE3
        >>> from geodesica.registration import calibrate_hand_eye
        >>> hand_to_base = SE3().random_point(10, random_state=0)
        >>> camera_to_hand = SE3().group_exp([0, 0, 0, 0.05, 0.02, 0.1])
        >>> base_to_target = SE3().group_exp([0, 0, 1, 2, 0, 0])
        >>> result = calibrate_hand_eye(hand_to_base, base_to_target @ hand_to_base @ camera_to_hand)
        >>> result.transform[:3, 3].round(6)
        array([0.05, 0.02, 0.1 ])

    References:
        Shah (2013). Solving the robot-world/hand-eye calibration problem using the Kronecker product. Journal of
        Mechanisms and Robotics 5(3).
    """
    times = None
    if is_timed(a) or is_timed(b):
        times, b, a = pair_by_time(b, a, ("b", "a"), max_gap)
    else:
        a, b = SE3().validate(a, "a"), SE3().validate(b, "b")
    if a.ndim != 3 or a.shape != b.shape:
        raise ValueError(f"a and b must both have shape (N, 4, 4), row for row, but have {a.shape} and {b.shape}.")
    if len(a) < 3:
        raise NotUniqueError(f"The calibration is not unique with {len(a)} poses. Give at least 3, and better 10.")
    poses = _Poses(a, b)
    if not robust or len(a) < FEWEST_TO_JUDGE:
        return replace(poses.fit(np.ones(len(a), bool))[0], times=times)
    generator = np.random.default_rng(random_state)
    for share in 0.5, 0.75:
        with suppress(NotUniqueError):  # a robot may rest for most of a recording, and those poses agree best
            return replace(poses.fit_robustly(poses.majority(share, generator)), times=times)
    return replace(poses.fit_robustly(np.ones(len(a), bool)), times=times)


class _Poses:
    """Pairs of poses, with the origins of both fixed frames moved amid them."""

    def __init__(self, a: Array, b: Array) -> None:
        self.origins = np.median(a[:, :3, 3], axis=0), np.median(b[:, :3, 3], axis=0)
        self.a, self.b = shift(-self.origins[0]) @ a, shift(-self.origins[1]) @ b
        reaches = np.maximum(*(np.linalg.norm(poses[:, :3, 3], axis=1) for poses in (self.a, self.b)))
        self.length = float(np.median(reaches) or reaches.max() or 1)
        self.floors = RESOLUTION, RESOLUTION * (self.length + 1e-3 * float(np.abs(self.origins).max()))

    def fit(self, inliers: Array) -> tuple[HandEye, Array]:
        """From the `inliers`, and each pose's χ² against the fit without it."""
        a, b = self.a[inliers], self.b[inliers]
        check_motions(a, b)
        x, y = closed_form(a, b, np.ones((1, len(a))))
        check_lengths(a, b, y[0, :3, :3], self.floors[1])
        fits = [_Fit(self, inliers, x[0], y[0], in_world) for in_world in (False, True)]
        for count in range(_MAX_ROUNDS):
            for fit in fits:
                fit.improve()
            if count == _TRIAL_ROUNDS - 1:
                fits = [fits[bool(fits[1].criterion + _ODDS_FOR_WORLD < fits[0].criterion)]]
            if len(fits) == 1 and fits[0].converged:
                break
        (fit,) = fits
        covariance, dof, misfits = fit.uncertainty()
        self._first_variance = covariance[0, 0]
        y = shift(self.origins[1]) @ fit.y @ shift(-self.origins[0])
        world = Registration.about(self.origins[0], y, covariance[6:, 6:], dof)
        details = {"residuals": fit.residuals(fit.x, fit.y), "inliers": inliers, "world": world}
        return HandEye.about(np.zeros(3), fit.x, covariance[:6, :6], dof, **details), misfits

    def fit_robustly(self, inliers: Array) -> HandEye:
        result = settle(Split(inliers), self.fit, 6, 4)
        assert isinstance(result, HandEye)
        assert result.world is not None
        # The choice of inliers widens both covariances alike.
        return replace(result, world=widened(result.world, result.covariance[0, 0] / self._first_variance))

    def majority(self, share: float, generator: np.random.Generator) -> Array:
        """The share that agrees best, by least trimmed squares from fits to three poses."""
        rows = searched(len(self.a), generator)
        a, b, count = self.a[rows], self.b[rows], len(rows)
        triples = draw_triples(count, generator)
        masks = np.zeros((len(triples), count))
        np.put_along_axis(masks, triples, 1, axis=1)
        for _ in range(3):
            masks = self._closest(share, a, b, *closed_form(a, b, masks))
        x, y = closed_form(a, b, masks[:1])
        return self._closest(share, self.a, self.b, x, y)[0]

    def _closest(self, share: float, a: Array, b: Array, x: Array, y: Array) -> Array:
        """For the best few of the transforms (B, 4, 4), the poses that they explain best."""
        squares = SPACE.sums(SPACE.log(b, y[:, None] @ a @ x[:, None]) ** 2) + np.square(self.floors)
        kept = min(int(share * len(a) + 1.5), len(a))
        trimmed = np.partition(squares, kept - 1, axis=1)[:, :kept].mean(axis=1)
        best = np.argsort(np.log(trimmed).sum(axis=1))[:_BEST_STARTS]
        return (squares[best] / trimmed[best, None]).sum(axis=2).argsort(axis=1).argsort(axis=1) < kept


class _Fit:
    """Gauss–Newton steps for X and Y, in turn with restricted maximum likelihood for the noise."""

    def __init__(self, poses: _Poses, inliers: Array, x: Array, y: Array, in_world: bool) -> None:
        self.x, self.y, self._inliers, self._a, self._b = x, y, inliers, poses.a, poses.b
        # This takes the residuals to the frame in which they share a covariance.
        self._frames = SPACE.adjoint(poses.b) if in_world else np.tile(np.eye(6), (len(inliers), 1, 1))
        errors = np.einsum("nij,nj->ni", self._frames, self.residuals(x, y))[inliers]
        self.noise = CommonNoise(errors, len(errors), SPACE, poses.floors, poses.length, poses.origins[1] * in_world)
        self.criterion, self.converged = math.inf, False

    def residuals(self, x: Array, y: Array) -> Array:
        return SPACE.log(self._b, y @ self._a @ x)

    def linearise(self) -> tuple[Array, Array]:
        """For all poses, the whitened residuals and their derivatives (N, 6, 12) by twists of X and Y."""
        residuals, whiteners = self.residuals(self.x, self.y), self.noise.whitener @ self._frames
        links = np.broadcast_to(SE3.identity, self._a.shape), self._a @ self.x
        jacobians = np.concatenate([differentiate(link, residuals, whiteners)[:, 0] for link in links], axis=2)
        return np.einsum("nij,nj->ni", whiteners, residuals), jacobians

    def improve(self) -> None:
        """One step, and then the noise. `criterion` is Schwarz's, for the noise before."""
        errors, jacobians = (each[self._inliers] for each in self.linearise())
        rows, count, cost = jacobians.reshape(-1, 12), len(errors), np.vdot(errors, errors)
        self._inverse = inverse_information(rows.T @ rows)
        step = -self._inverse @ (errors.ravel() @ rows)
        for halving in range(_MAX_HALVINGS):
            x, y = advance(np.array([self.x, self.y]), step.reshape(2, 6) / 2**halving)
            trial = np.einsum("nij,nj->ni", self._frames, self.residuals(x, y))[self._inliers] @ self.noise.whitener.T
            if np.vdot(trial, trial) <= cost + _SETTLED:
                self.x, self.y, errors = x, y, trial
                break
        volume = 2 * count * np.linalg.slogdet(self.noise.whitener)[1] + np.linalg.slogdet(self._inverse)[1]
        self.criterion = np.vdot(errors, errors) - volume + self.noise.n_parameters * math.log(6 * count + 8)
        absorbed = ((rows @ self._inverse).reshape(-1, 6, 12) @ jacobians.mT).sum(axis=0)
        change = self.noise.learn(errors.T @ errors, count * np.eye(6) - absorbed)
        self.converged = change < 0.02 and float(cost) - float(np.vdot(errors, errors)) < _SETTLED

    def uncertainty(self) -> tuple[Array, float, Array]:
        """The covariance (12, 12), its degrees of freedom, and each pose's χ² against the others' fit."""
        from geodesica.learning.inference import serial  # SciPy's FFT is slow to import

        (errors, jacobians), used, dof = self.linearise(), self._inliers, self.noise.dof
        rows, count = jacobians[used].reshape(-1, 12), int(used.sum())
        inverse = inverse_information(rows.T @ rows)
        gains = (jacobians.reshape(-1, 12) @ inverse).reshape(-1, 6, 12)
        spread = (1 + 1e-7) * np.eye(6) + np.where(used, -1, 1)[:, None, None] * (gains @ jacobians.mT)
        unseen = np.linalg.solve(spread, errors[..., None])[..., 0]  # an inlier's error, had it been left out
        squares = np.vecdot(errors, unseen).clip(1e-4)
        if is_uneven(squares[used], count - 2, 6):  # as where the error grows with the speed
            squares /= allowance(squares, count, 6)
        misfits = chdtri(6, np.maximum(fdtrc(6, dof, squares / 6), 1e-300))
        # The jackknife allows for noise that differs between poses, as a camera's does with the view.
        pulls = np.einsum("ni,nij->nj", unseen[used], gains[used])
        share = (count - 3) / (count + _POSES_FOR_JACKKNIFE)
        # The jackknife has about a degree of freedom a pose, and an isotropic form steadies it. Found by simulation.
        dof = min(dof, count + (4 if self.noise.n_parameters >= 6 else 12))
        # Kackar and Harville's allowance for weights that were themselves estimated.
        inflation = 1 + (self.noise.n_parameters - 1) / (2 * (count - 2))
        covariance = (1 - share) * inverse + share * pulls.T @ pulls
        covariance = inflation * with_autocorrelation(covariance, errors[used], jacobians[used])
        terms = serial.slow_terms(serial.lag_products(errors[used]), count, _FEWEST_TERMS)
        if terms and count >= _SHORTEST_SERIES:  # enough to show a slow drift under jitter, which AR(1) would miss
            pulls = serial.slow_rows((terms + 1) / count, pulls)
            drifting = inverse + pulls.T @ pulls * terms / (terms - 5)
            return drifting + excess_over(covariance, drifting), terms - 5, misfits
        return covariance, dof, misfits
