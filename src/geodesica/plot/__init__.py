"""Pictures, as matplotlib figures that need no screen. Importing them loads no estimator."""

from geodesica.plot.canvas import save_figure
from geodesica.plot.comparison import comparison_figure
from geodesica.plot.confusion import confusion_figure
from geodesica.plot.connectomes import connectome_figure, edges_figure
from geodesica.plot.curve_figures import curves_figure
from geodesica.plot.curved_spaces import disc_figure, frame_modes_figure, poses_figure, shape_modes_figure
from geodesica.plot.deformations import deformation_figure, images_figure, template_figure
from geodesica.plot.effects import effect_figure
from geodesica.plot.ellipsoids import draw_ellipsoids
from geodesica.plot.extremal import extremal_figure, features_figure
from geodesica.plot.field_figures import field_figure, maps_figure, region_figure, tensors_figure
from geodesica.plot.matrix_spaces import coherence_figure, matrix_modes_figure, simplex_figure, torus_figure
from geodesica.plot.modes import summary_figure, tensor_modes_figure
from geodesica.plot.overlays import overlay_figure
from geodesica.plot.pose_graph import pose_graph_figure
from geodesica.plot.registrations import landmarks_figure, matching_figure
from geodesica.plot.series import series_figure
from geodesica.plot.slices import Slice
from geodesica.plot.trajectories import hand_eye_figure, trajectories_figure

__all__ = [
    "Slice",
    "coherence_figure",
    "comparison_figure",
    "confusion_figure",
    "connectome_figure",
    "curves_figure",
    "deformation_figure",
    "disc_figure",
    "draw_ellipsoids",
    "edges_figure",
    "effect_figure",
    "extremal_figure",
    "features_figure",
    "field_figure",
    "frame_modes_figure",
    "hand_eye_figure",
    "images_figure",
    "landmarks_figure",
    "maps_figure",
    "matching_figure",
    "matrix_modes_figure",
    "overlay_figure",
    "pose_graph_figure",
    "poses_figure",
    "region_figure",
    "save_figure",
    "series_figure",
    "shape_modes_figure",
    "simplex_figure",
    "summary_figure",
    "template_figure",
    "tensor_modes_figure",
    "tensors_figure",
    "torus_figure",
    "trajectories_figure",
]
