"""Pictures, as matplotlib figures that need no screen."""

from geodesica.plot.comparison import comparison_figure
from geodesica.plot.ellipsoids import draw_ellipsoids
from geodesica.plot.figures import save_figure, summary_figure, tensor_modes_figure

__all__ = ["comparison_figure", "draw_ellipsoids", "save_figure", "summary_figure", "tensor_modes_figure"]
