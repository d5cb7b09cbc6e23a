"""Working in the eigenbasis of symmetric matrices, with gradients that are right at repeated eigenvalues."""

from collections.abc import Callable
from typing import TypeAlias

from geodesica._arrays import like, namespace
from geodesica._formulas.matrices import congruence, symmetric_part
from geodesica._formulas.special import log_sinhc
from geodesica._typing import Array

Gain: TypeAlias = Callable[[Array, Array], Array]
"""A smooth symmetric function of two eigenvalues, which changes on a scale of about 1."""


def log_exp_gain(x: Array, y: Array) -> Array:
    return 0.5 * x + 0.5 * y + log_sinhc(0.5 * x - 0.5 * y)


def exp_gain(x: Array, y: Array) -> Array:
    """(eˣ − eʸ) / (x − y): how the matrix exponential stretches entry (i, j) in its eigenbasis."""
    return namespace(x).exp(log_exp_gain(x, y))


def log_gain(x: Array, y: Array) -> Array:
    """The same for the logarithm, from the logarithms of the eigenvalues."""
    return namespace(x).exp(-log_exp_gain(x, y))


class Eigenframe:
    """Constant eigenvalues, and eigenvectors as rows. A gradient reaches their `matrices` through `scale`.

    So what has entered the frame and left it again has its true derivative, although each step alone does not.
    """

    def __init__(self, values: Array, rows: Array, matrices: Array | None = None) -> None:
        self.values, self.rows = values, rows
        self._matrices = matrices if getattr(matrices, "requires_grad", False) else None
        self._gains: dict[Gain, Array] = {}

    def following(self, matrices: Array) -> "Eigenframe":
        """The same frame, for these matrices."""
        return Eigenframe(self.values, self.rows, matrices if namespace(matrices).is_grad_enabled() else None)

    def enter(self, matrices: Array) -> Array:
        """Write the symmetric parts of matrices in the eigenbasis."""
        return congruence(self.rows, matrices)

    def leave(self, entries: Array) -> Array:
        """Undo `enter`."""
        return congruence(self.rows.mT, entries)

    def scale(self, entries: Array, gain: Gain) -> Array:
        """Multiply entry (i, j) by gain(λi, λj)."""
        if self._matrices is not None:
            from geodesica._formulas.spectral_autograd import Scaled

            return Scaled.apply(entries, self.enter(self._matrices), self.values, gain)
        if gain not in self._gains:
            self._gains[gain] = gain(self.values[..., :, None], self.values[..., None, :])
        return entries * like(self._gains[gain], entries)

    def weigh(self, matrices: Array, gain: Gain) -> Array:
        """`scale`, for matrices in the usual basis."""
        return self.leave(self.scale(self.enter(matrices), gain))

    def compose(self, values: Array) -> Array:
        """The matrices that have these eigenvalues instead."""
        return symmetric_part(self.rows.mT @ (values[..., None] * self.rows))

    def function(self, matrices: Array, values: Array, gain: Gain, is_inverse: bool = False) -> Array:
        """`compose(values)` as a function of `matrices`, whose divided differences are `gain`.

        The frame is that of `matrices` or, with `is_inverse`, that of the result.
        """
        if not getattr(matrices, "requires_grad", False):
            return self.compose(values)
        from geodesica._formulas.spectral_autograd import MatrixFunction

        return MatrixFunction.apply(matrices, self, values, gain, is_inverse)
