"""Estimators and probability distributions. They see a metric only through its charts and its mean."""

import lazy_loader

# The names in __init__.pyi are imported on first use. Importing scikit-learn would double the time of most commands.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
