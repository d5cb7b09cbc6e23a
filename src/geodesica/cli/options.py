"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the results alone, as JSON.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Save a picture, as .png, .pdf, .svg or .jpg.")]
