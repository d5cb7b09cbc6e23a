"""`geodesica register`."""

import typer

from geodesica.cli import register_deformable, register_images, register_multiple, register_points, register_surfaces

app = typer.Typer(no_args_is_help=True, help="Find a rigid transform and say how wrong it may be, or find a warp.")
app.command("points")(register_points.points)
app.command("surfaces")(register_surfaces.surfaces)
app.command("images")(register_images.images)
app.command("deformable")(register_deformable.deformable)
app.command("multiple")(register_multiple.multiple)
