"""The metric that the options of a command ask for."""

import re

from geodesica.manifolds import SE3, Manifold
from geodesica.metrics import RiemannianMetric
from geodesica.metrics.names import METRICS


def choose_metric(name: str | None, manifold: Manifold, length_scale: float | None) -> tuple[str, RiemannianMetric]:
    offered = METRICS[type(manifold)]
    letters = re.sub("[-_ ]", "", name or "").lower()
    matches = [known for known in offered if known.replace("-", "").startswith(letters)]
    if not matches or (letters and len(matches) > 1):
        raise ValueError(
            f"There is no metric {name!r} on {manifold_name(manifold)}. Choose from: {', '.join(offered)}."
        )
    chosen = matches[0]
    if length_scale is None:
        return chosen, offered[chosen](manifold)
    if not isinstance(manifold, SE3):
        raise ValueError(f"--length-scale applies to poses, but the file holds points of {manifold_name(manifold)}.")
    return chosen, offered[chosen](manifold, length_scale)


def manifold_name(manifold: Manifold) -> str:
    return repr(manifold).replace("3()", "(3)")
