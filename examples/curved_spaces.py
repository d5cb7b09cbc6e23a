"""Draw the pictures of the guide to hyperbolic space and shapes, by running its examples."""

import re
from typing import Any

from pictures import ROOT, data, save

if __name__ == "__main__":
    names: dict[str, Any] = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "curved-spaces.md").read_text("utf-8"), re.S):
        exec(block.replace('"intel.g2o"', repr(str(data("intel.g2o")))), names)
    save(names["hand_modes"], "shape-modes.png")
    save(names["disc"], "poincare-disc.png")
    save(names["robot"], "planar-poses.png")
