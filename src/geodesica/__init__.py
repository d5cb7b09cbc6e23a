"""Statistics on Riemannian manifolds. Start from `geodesica.manifolds`, `.metrics` and `.learning`."""

__version__ = "0.2.0"
