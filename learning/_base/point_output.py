"""Transformers whose results are points, which no data frame can hold."""

from typing import Any, Self

from sklearn.base import TransformerMixin


class PointTransformerMixin(TransformerMixin):
    """Gives arrays, whatever scikit-learn's `set_output` says to the rest of a pipeline."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(auto_wrap_output_keys=None, **options)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Do nothing, so that a pipeline's `set_output` can pass: no data frame can hold a stack of matrices.

        Args:
            transform: Ignored.

        Returns:
            The transformer.
        """
        return self
