"""Libraries that only some formats need."""

import importlib
from pathlib import Path
from typing import Any


def formats_extra(module: str, path: Path) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        name = module.partition(".")[0]
        raise ValueError(f"Reading {path} needs {name}. Install it with: pip install 'geodesica[formats]'") from None
