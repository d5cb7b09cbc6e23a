"""Three packages lie at the top of a checkout, and are linked into this folder. Git on Windows makes no links."""

import os
from importlib.machinery import ModuleSpec, PathFinder

_PACKAGES = ("geodesica.learning", "geodesica.manifolds", "geodesica.metrics")
_TOP = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))


class TopLevelFolders:
    """Comes after Python's own finders, so it is not asked where a link or a wheel has put the folders in place."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [_TOP]) if name in _PACKAGES else None
