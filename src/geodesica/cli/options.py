"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the results alone, as JSON.")]
Plot = Annotated[Path | None, typer.Option(metavar="FILE", help="Save a picture, as .png, .pdf, .svg or .jpg.")]

Points = Annotated[Path, typer.Argument(help="A .npy or .npz array, or a TUM, KITTI or EuRoC trajectory.")]
Key = Annotated[str | None, typer.Option(metavar="NAME", help="The array to read from a .npz file.")]
Shrink = Annotated[float | None, typer.Option(metavar="AMOUNT", help="Shrink rank-deficient covariances, by 0.01 say.")]
CommonRange = Annotated[
    bool, typer.Option("--common-range", help="Project rank-deficient covariances onto their common range.")
]
SkipInvalid = Annotated[bool, typer.Option("--skip-invalid", help="Leave out and count invalid samples.")]
