"""From time series to matrices, as scikit-learn transformers, and from a fitted model back to the channels."""

from geodesica.signals.covariances import Correlations, Covariances
from geodesica.signals.evoked import ERPCovariances, XdawnCovariances
from geodesica.signals.interpretation import patterns
from geodesica.signals.spectra import CrossSpectra, FilterBankCovariances

__all__ = [
    "Correlations",
    "Covariances",
    "CrossSpectra",
    "ERPCovariances",
    "FilterBankCovariances",
    "XdawnCovariances",
    "patterns",
]
