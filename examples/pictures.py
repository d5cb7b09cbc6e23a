"""What the scripts in this folder share. Each redraws some pictures of the manual."""

import re
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from geodesica.plot import save_figure

ROOT = Path(__file__).resolve().parents[1]
IMAGES, DATA = ROOT / "docs" / "images", ROOT.parent / "shared" / "data"
_WIDTH = 1200


def data(name: str) -> Path:
    """A data set that docs/index.md lists."""
    return next(DATA.rglob(name), None) or sys.exit(f"{name} is not under {DATA}. docs/index.md says where it is from.")


def run_page(name: str) -> dict:
    """The variables that the examples of a page of the manual leave."""
    code, found = "\n".join(re.findall(r"```python\n(.*?)```", (IMAGES.parent / name).read_text("utf-8"), re.S)), {}
    exec(re.sub(r'"(\w+\.(npz|pdb))"', lambda match: repr(str(data(match[1]))), code), found)
    return found


def save(figure: Figure, name: str) -> None:
    save_figure(figure, IMAGES / name)
    _shrink(IMAGES / name)


def save_command(name: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "geodesica", *map(str, arguments), "--plot", IMAGES / name], check=True)
    _shrink(IMAGES / name)


def _shrink(path: Path) -> None:
    """Fewer pixels and 256 colours take a third of the space."""
    image = Image.open(path).convert("RGB")
    image.thumbnail((_WIDTH, _WIDTH), Image.Resampling.LANCZOS)
    if path.suffix == ".png":
        image = image.quantize(method=Image.Quantize.FASTOCTREE)
    image.save(path, optimize=True, quality=85)
