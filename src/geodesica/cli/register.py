"""`geodesica register`. Like all commands, these import the library only when they run."""

from collections.abc import Callable

import typer

from geodesica.cli import register_points

app = typer.Typer(no_args_is_help=True, help="Find a rigid transform, and say how wrong it may be.")
_COMMANDS: dict[str, Callable[..., None]] = {
    "points": register_points.points,
    "surfaces": register_points.surfaces,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)
