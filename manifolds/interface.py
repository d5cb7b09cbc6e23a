"""How overriding works in manifolds, metrics and charts: an override is never bypassed by what it inherits."""

import inspect
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ClassVar, Self, cast

from geodesica.manifolds.checking import Method, Unchecked, bare_form, pair


class Interface:
    """A base class with general methods, which subclasses replace by closed forms."""

    keeps_geometry: ClassVar[bool] = False
    """Set in a subclass whose overrides give the results of the methods that they replace, so that it keeps the
    closed forms that it inherits. It speaks for that class alone, and not for its own subclasses."""

    _depends_on: ClassVar[dict[str, tuple[str, ...]]] = {}
    """For each member, the methods whose redefinition makes an inherited closed form of it stale."""
    _follows: ClassVar[dict[str, tuple[str, Callable[[Method], Method]]]] = {}
    """For a method that algorithms call: the other form of it that a user may write, and what adapts it to that."""
    _added: ClassVar[frozenset[str]] = frozenset()
    """The members that `__init_subclass__` has given to this very class."""

    @property
    def unchecked(self) -> Self:
        """The same object, for arguments that are known to be valid: its methods are those that `checked` wraps."""
        return cast(Self, Unchecked(self))

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        general = next(base for base in cls.__mro__ if "_depends_on" in vars(base))
        stale = {name: sources for name, sources in cls._depends_on.items() if _is_stale(cls, general, name, sources)}
        following = {name: rule for name, rule in cls._follows.items() if _place(cls, rule[0]) < _place(cls, name)}
        written, noted = set(vars(cls)), set[str]()
        for name, sources in stale.items():
            _replace(cls, name, inspect.getattr_static(general, name), sources)
            noted.update(sources if inspect.isfunction(getattr(cls, name)) else ())
        for name, (source, adapt) in following.items():
            _replace(cls, name, adapt(getattr(cls, name)), (source,))
            noted.add(source)
        for source in filter(lambda name: inspect.isfunction(getattr(cls, name)), noted):
            setattr(cls, source, _in_both_forms(_noting(source), getattr(cls, source)))
        cls._added = frozenset(vars(cls)) - written


def _definition(cls: type, name: str) -> Any:
    """What the class itself says about a name, leaving out abstract methods and the wrappers of this module."""
    member = vars(cls).get(name)
    return None if getattr(member, "__isabstractmethod__", False) or name in vars(cls).get("_added", ()) else member


def _place(cls: type, name: str) -> int:
    """How far along the method order the name is first defined."""
    return next((k for k, base in enumerate(cls.__mro__) if _definition(base, name) is not None), len(cls.__mro__))


def _is_stale(cls: type, general: type, name: str, sources: tuple[str, ...]) -> bool:
    """Whether a class before the owner of a closed form redefines what it was derived from."""
    order, place = cls.__mro__, _place(cls, name)
    return place < order.index(general) and any(
        _definition(base, source) is not None and any(_definition(later, source) for later in order[k + 1 :])
        for k, base in enumerate(order[:place])
        if not vars(base).get("keeps_geometry")
        for source in sources
    )


def _replace(cls: type, name: str, new: Any, sources: tuple[str, ...]) -> None:
    """The sources themselves still get the old method: a `log` may well be written in terms of its class's `dist`."""
    old = inspect.getattr_static(cls, name)

    def choosing(outside: Method, inside: Method) -> Method:
        def choose(self: Any, *given: Any, **named: Any) -> Any:
            running = _running()
            return (inside if any((id(self), s) in running for s in sources) else outside)(self, *given, **named)

        return choose

    setattr(cls, name, _in_both_forms(choosing, new, old) if inspect.isfunction(new) and callable(old) else new)


def _noting(name: str) -> Callable[[Method], Method]:
    def noting(method: Method) -> Method:
        def note(self: Any, *given: Any, **named: Any) -> Any:
            _running().append((id(self), name))
            try:
                return method(self, *given, **named)
            finally:
                _running().pop()

        return note

    return noting


def _in_both_forms(combine: Callable[..., Method], *methods: Method) -> Method:
    whole, bare = wraps(methods[0])(combine(*methods)), [bare_form(method) for method in methods]
    return whole if bare == list(methods) else pair(whole, wraps(bare[0])(combine(*bare)))


_thread = threading.local()


def _running() -> list[tuple[int, str]]:
    """The noted methods that this thread is inside, each with its object."""
    return vars(_thread).setdefault("running", [])
