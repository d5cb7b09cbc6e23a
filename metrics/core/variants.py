"""One name for a metric whose formulas differ between manifolds, as `Path` is for the paths of each system."""

from typing import Any


def is_for(kind: type, given: tuple[Any, ...], named: dict[str, Any]) -> bool:
    """Whether the arguments of `__new__` hold this kind of manifold. Copying and unpickling pass none."""
    return any(isinstance(argument, kind) for argument in (*given, *named.values()))


def refuse_subclass(metric: Any, manifold: Any, kind: type, variant: str) -> None:
    """`__new__` hands over for the class itself alone, since it would drop what a subclass has changed."""
    if isinstance(manifold, kind):
        raise ValueError(
            f"{type(metric).__name__} inherits formulas that fail on {manifold!r}. Subclass {variant} instead."
        )
