"""`geodesica register`."""

import typer

from geodesica.cli import (
    register_deformable,
    register_features,
    register_images,
    register_multiple,
    register_points,
    register_series,
    register_surfaces,
    register_trajectories,
)

app = typer.Typer(
    no_args_is_help=True,
    help="Register points, scans, images and poses: rigidly, with the uncertainty of the transform, or by a warp.",
)
app.command("points")(register_points.points)
app.command("surfaces")(register_surfaces.surfaces)
app.command("images")(register_images.images)
app.command("series")(register_series.series)
app.command("features")(register_features.features)
app.command("deformable")(register_deformable.deformable)
app.command("multiple")(register_multiple.multiple)
app.command("trajectories")(register_trajectories.trajectories)
app.command("hand-eye")(register_trajectories.hand_eye)
