"""The search for Fréchet means."""
