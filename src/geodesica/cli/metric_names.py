"""The metric that the options of a command ask for."""

import re
from collections.abc import Iterable

from geodesica.manifolds import SE, SE3, Manifold
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.names import FAMILIES


def choose_metric(name: str | None, manifold: Manifold, length_scale: float | None) -> tuple[str, RiemannianMetric]:
    offered = FAMILIES[type(manifold)].metrics
    if (chosen := completed(name, offered) if name else next(iter(offered))) is None:
        raise ValueError(
            f"There is no metric {name!r} on {manifold_name(manifold)}. Choose from: {', '.join(offered)}."
        )
    if length_scale is None:
        return chosen, offered[chosen](manifold)
    if not isinstance(manifold, SE3 | SE):
        raise ValueError(f"--length-scale applies to poses, but the file holds points of {manifold_name(manifold)}.")
    return chosen, offered[chosen](manifold, length_scale)


def completed(name: str, offered: Iterable[str]) -> str | None:
    """The one that is spelt like this or, failing that, the only one that begins so."""
    letters, known = re.sub("[-_ ]", "", name).lower(), {one.replace("-", ""): one for one in offered}
    matches = [one for spelling, one in known.items() if spelling.startswith(letters)]
    return known.get(letters) or (matches[0] if len(matches) == 1 else None)


def manifold_name(manifold: Manifold) -> str:
    return repr(manifold).replace("3()", "(3)")
