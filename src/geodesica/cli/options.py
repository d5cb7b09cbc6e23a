"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def argument(name: str, help: str) -> Any:
    return typer.Argument(metavar=name, help=help)


def file_option(help: str, *names: str) -> Any:
    return typer.Option(*names, metavar="FILE", help=help)


def output_option(help: str) -> Any:
    return file_option(help, "--output", "-o")


def name_option(help: str) -> Any:
    return typer.Option(metavar="NAME", case_sensitive=False, help=help)


MATRIX_METRICS = "affine-invariant (the default), log-euclidean, euclidean, bures-wasserstein or log-cholesky."

Json = Annotated[bool, typer.Option("--json", help="Print the results alone, as JSON.")]
Plot = Annotated[Path | None, file_option("Save a picture: .png, .pdf, .svg or .jpg.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The seed of the random numbers.")]
