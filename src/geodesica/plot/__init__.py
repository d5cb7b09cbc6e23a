"""Pictures, as matplotlib figures that need no screen."""

from geodesica.plot.ellipsoids import draw_ellipsoids
from geodesica.plot.figures import save_figure, summary_figure, tensor_modes_figure

__all__ = ["draw_ellipsoids", "save_figure", "summary_figure", "tensor_modes_figure"]
