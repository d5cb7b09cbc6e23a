"""What a reader says of a file whose suffix it does not know."""

from pathlib import Path
from typing import NamedTuple

from geodesica.io.text import suffix_of

_TABLES = (".txt", ".csv", ".tsv", ".xyz", ".pts", ".asc", ".tum", ".kitti")
# Text that would pass for a table, with the faces of a mesh or the cells of a grid among its points.
_MESHES = (".obj", ".off", ".stl", ".vtk", ".vtp", ".wrl", ".ply", ".pcd")


class Formats(NamedTuple):
    """Those of one reader, which takes any other file for a text table."""

    items: str
    suffixes: tuple[str, ...]
    tables: str = "text tables"

    def __str__(self) -> str:
        return f"{self.items} are read from {', '.join(self.suffixes)} and {self.tables}."

    def refuse_mesh(self, path: Path, suffix: str) -> None:
        if suffix in _MESHES:
            raise ValueError(f"{path}: {suffix} files are not read here. {self} Convert it to one of those.")

    def explain(self, path: Path, error: ValueError) -> ValueError:
        """The error of reading a file as a table, with the formats if its suffix is none of theirs."""
        if suffix_of(path) in self.suffixes + _TABLES:
            return error
        return ValueError(f"{error} Its suffix is not known, so it was taken for a table. {self}")
