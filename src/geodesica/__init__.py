"""Statistics on Riemannian manifolds. Start from `geodesica.manifolds`, `.metrics` and `.learning`."""

import sys

from geodesica._checkout import TopLevelFolders

__version__ = "0.3.0"

sys.meta_path.append(TopLevelFolders())
