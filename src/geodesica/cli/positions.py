"""World positions, as they are typed."""

import math
import re
from collections.abc import Sequence
from typing import Annotated

import typer

At = Annotated[list[str] | None, typer.Option(metavar="X,Y,Z", help="A position in world RAS mm. Repeat it for more.")]


def parse_triple(text: str, option: str) -> list[float]:
    try:
        x, y, z = map(float, re.split(r"[\s,;]+", text.strip("()[] ")))
    except ValueError:
        x = y = z = math.nan
    if not all(map(math.isfinite, (x, y, z))):
        raise ValueError(f"Cannot read {option} {text}. Give three numbers in world RAS, such as {option} 0,-6.5,12.")
    return [x, y, z]


def parse_positions(texts: Sequence[str] | None) -> list[list[float]]:
    return [parse_triple(text, "--at") for text in texts or []]
