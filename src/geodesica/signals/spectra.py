"""Covariances within bands of frequency, from the Fourier coefficients of tapered epochs."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from geodesica._typing import Array
from geodesica.manifolds.arrays import as_finite, positive_number
from geodesica.signals.base import EpochTransformer
from geodesica.signals.epochs import Epochs
from geodesica.signals.estimators import shrunk

_LONGEST_RAMP = 0.125  # the share of an epoch, at each end, over which the taper may fall
_FEW_BINS = 64  # up to which a product with sines and cosines is quicker than an FFT


class _Analysis:
    """Takes series of one length to coefficients whose squares sum to the variance in each band."""

    def __init__(self, length: int, edges: tuple[tuple[float, float], ...]) -> None:
        # The taper keeps out drift and mains, but wastes data. It falls as slowly as the bands' own filters would ring.
        finest = max(min(min(low, high - low) for low, high in edges), 1 / (_LONGEST_RAMP * length))
        times = np.arange(length) + 0.5
        self.taper = np.sin(0.5 * np.pi * np.minimum(np.minimum(times, times[::-1]) * finest, 1)) ** 2
        self.taper /= np.sqrt(np.mean(self.taper**2))
        every, bins, gains, stop = np.arange(length // 2 + 1), [], [], 0
        self.bands: list[slice] = []
        for low, high in edges:  # a bin at an edge counts in part, so that epochs of any length compare
            shares = np.minimum(every + 0.5, high * length) - np.maximum(every - 0.5, low * length)
            own = np.flatnonzero(shares > 0)
            self.bands.append(slice(stop, stop := stop + len(own)))
            bins.append(own)
            gains.append(np.sqrt(2 * shares[own]) / length)
        self.bins, self.gains, self.basis = np.concatenate(bins), np.concatenate(gains), None
        if len(self.bins) <= _FEW_BINS and length <= 2**13:
            waves = np.exp(-2j * np.pi / length * np.outer(np.arange(length), self.bins))
            waves *= np.outer(self.taper, self.gains)
            self.basis = (waves - waves.mean(axis=0)).view(float)

    def coefficients(self, stack: Array) -> Array:
        series = np.subtract(stack, stack[..., :1], dtype=float)  # so that a flat channel gives exact zeros
        if self.basis is not None:
            return (series.reshape(-1, len(self.basis)) @ self.basis).reshape(*stack.shape[:2], -1).view(complex)
        series -= series.mean(axis=2, keepdims=True)
        series *= self.taper
        return np.fft.rfft(series).take(self.bins, axis=2) * self.gains


_analysis = lru_cache(8)(_Analysis)


class _BandTransformer(EpochTransformer):
    sfreq: float | None
    _estimators: ClassVar[Collection[str]] = ("oas", "scm")
    _dtype: ClassVar[type]

    def _learn_bands(self, epochs: Epochs, bands: Any, name: str, ndim: int) -> None:
        if self.sfreq is None and epochs.sfreq is None:
            raise ValueError("sfreq is missing. Give the number of samples a second.")
        self.sfreq_ = positive_number(epochs.sfreq if self.sfreq is None else self.sfreq, "sfreq")  # type: ignore[arg-type]
        self._check(epochs)
        edges = as_finite(bands, name)
        if edges.ndim != ndim or edges.shape[-1] != 2 or not edges.size:
            raise ValueError(
                f"{name} must be {'a list of pairs' if ndim > 1 else 'a pair'} (low, high), not {bands!r}."
            )
        for low, high in (edges := edges.reshape(-1, 2)):
            if not 0 <= low < high <= self.sfreq_ / 2:
                raise ValueError(
                    f"The band ({low:g}, {high:g}) must rise within 0 to {self.sfreq_ / 2:g} Hz, half of sfreq."
                )
        self._edges = tuple(map(tuple, (edges / self.sfreq_).tolist()))

    def _check(self, epochs: Epochs) -> None:
        if epochs.sfreq is not None and abs(epochs.sfreq / self.sfreq_ - 1) > 1e-3:
            raise ValueError(f"X is sampled at {epochs.sfreq:g} Hz, not {self.sfreq_:g}. Resample it, or change sfreq.")

    def _estimates(self, stack: Array) -> Array:
        return self._blocks(stack, None if self.estimator == "scm" else self._usual)

    def _sample_matrices(self, stack: Array) -> Array:
        return self._blocks(stack, None)

    def _blocks(self, stack: Array, usual: Array | None) -> Array:
        count, n, length = stack.shape
        analysis, size = _analysis(length, self._edges), n * len(self._edges)
        out = np.zeros((count, size, size), self._dtype)
        with np.errstate(all="ignore"):
            coefficients = analysis.coefficients(stack)
            for index, band in enumerate(analysis.bands):
                own: Array = coefficients[..., band].view(self._dtype)
                block, rows = own @ own.conj().mT, slice(index * n, (index + 1) * n)
                block = 0.5 * (block + block.conj().mT)
                if not np.isfinite(block).all():
                    raise FloatingPointError
                out[:, rows, rows] = block if usual is None else shrunk(block, usual[rows], length)
        return out


class FilterBankCovariances(_BandTransformer):
    """Covariances in several frequency bands, as for SSVEP: the diagonal blocks of a matrix of n_bands·n_channels rows.

    Epochs need no filtering first. Each block is shrunk as `Covariances` would shrink that of the filtered epoch.

    Args:
        bands: Pairs (low, high), in Hz.
        sfreq: The sampling rate, in Hz. None takes that of MNE's `Epochs`.
        estimator: `"oas"` or `"scm"`, as in `Covariances`.

    Attributes:
        sfreq_: The sampling rate that is used.

    Examples:
        A sine of amplitude 2 has the power 2, in its own band.

        >>> import numpy as np
        >>> from geodesica.signals import FilterBankCovariances
        >>> epoch = 2 * np.sin(2 * np.pi * 10 * np.arange(512) / 256)[None, None]
        >>> FilterBankCovariances([(8, 12), (18, 22)], sfreq=256).transform(epoch)[0].diagonal().round(1)
        array([2., 0.])
    """

    _dtype = float

    def __init__(self, bands: Sequence[Sequence[float]], sfreq: float | None = None, estimator: str = "oas") -> None:
        self.bands = bands
        self.sfreq = sfreq
        self.estimator = estimator

    def _learn(self, epochs: Epochs, y: ArrayLike | None) -> None:
        self._learn_bands(epochs, self.bands, "bands", 2)

    def _row_names(self, channels: list[str]) -> list[str]:
        return [f"{channel} ({low:g} to {high:g} Hz)" for low, high in self.bands for channel in channels]


class CrossSpectra(_BandTransformer):
    """The cross-spectral density matrix of each epoch, integrated over a band: a point of `HPD(n_channels)`.

    Its real part is the covariance in the band, or cospectrum. The angle of entry (i, j) is the phase by which channel
    i leads channel j.

    Args:
        band: The pair (low, high), in Hz.
        sfreq: The sampling rate, in Hz. None takes that of MNE's `Epochs`.
        estimator: `"oas"` or `"scm"`, as in `Covariances`.

    Attributes:
        sfreq_: The sampling rate that is used.

    Examples:
        >>> import numpy as np
        >>> from geodesica.signals import CrossSpectra
        >>> phase = 2 * np.pi * 10 * np.arange(512) / 256
        >>> spectra = CrossSpectra((8, 12), sfreq=256).transform([[np.sin(phase + 0.5), np.sin(phase)]])
        >>> round(float(np.angle(spectra[0, 0, 1])), 2)
        0.5
    """

    _dtype = complex

    def __init__(self, band: Sequence[float], sfreq: float | None = None, estimator: str = "oas") -> None:
        self.band = band
        self.sfreq = sfreq
        self.estimator = estimator

    def _learn(self, epochs: Epochs, y: ArrayLike | None) -> None:
        self._learn_bands(epochs, self.band, "band", 1)
