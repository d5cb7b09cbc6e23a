"""Statistics on Riemannian manifolds. Start from `geodesica.manifolds`, `.metrics` and `.learning`."""

__version__ = "0.1.0"
