"""Epochs, in whatever form they come: an array, a list of unequal ones, or MNE's."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array
from geodesica.manifolds import InvalidPointError
from geodesica.manifolds.arrays import NOT_FINITE, as_real

_CHUNK = 2**18  # numbers that one task reads


class Epochs(NamedTuple):
    """Series as an array (N, channels, time) or a list of arrays (channels, time), which may still hold NaN."""

    series: Any
    names: list[str] | None = None
    sfreq: float | None = None

    @property
    def n_channels(self) -> int:
        return len(self.series[0])

    def map(self, function: Callable[[Array], Array], step: int = 1) -> Array:
        """Join the results for stacks of every `step`-th epoch. `function` raises FloatingPointError at NaN."""
        series = self.series if step == 1 else self.series[::step]
        try:
            if isinstance(series, list):
                return np.concatenate(parallel_map(lambda epoch: function(epoch[None]), series))
            if series.size <= _CHUNK:
                return function(series)
            first, *others = spans(len(series), _CHUNK // series[0].size)
            start = function(series[first])
            out = np.empty((len(series), *start.shape[1:]), start.dtype)
            out[first] = start
            parallel_map(lambda rows: out.__setitem__(rows, function(series[rows])), others)
            return out
        except FloatingPointError:
            self.require_finite()
            raise ValueError("X has values whose squares overflow. Give it in larger units.") from None

    def require_finite(self) -> None:
        with np.errstate(all="ignore"):
            sums = [x.sum() for x in self.series] if isinstance(self.series, list) else np.einsum("ijk->i", self.series)
        for index in np.flatnonzero(~np.isfinite(sums)).tolist():
            for channel, time in np.argwhere(~np.isfinite(self.series[index]))[:1].tolist():
                place = f"channel {self.names[channel] if self.names else channel}, time point {time}"
                cause = NOT_FINITE.replace(":", f" (epoch {index}, {place}):")
                raise InvalidPointError("X", (index,), cause)


def read_epochs(X: Any, names: Sequence[str] | None = None) -> Epochs:
    """Of MNE's epochs, take the channels with these `names`, or else all but the triggers and those marked bad."""
    if type(X) is not np.ndarray:
        if hasattr(X, "ch_names"):
            return _from_mne(X, names)
        if isinstance(X, list | tuple) and X and hasattr(X[0], "ch_names"):  # as scikit-learn's splitters leave them
            first = _from_mne(X[0], names)
            rest = (epoch for item in X[1:] for epoch in _from_mne(item, first.names, first.sfreq).series)
            return first._replace(series=_joined([*first.series, *rest]))
    if isinstance(X, list | tuple) or (getattr(X, "dtype", None) == np.object_ and X.ndim == 1):
        return Epochs(_joined([_floats(epoch, f"X[{index}]") for index, epoch in enumerate(X)]))
    return Epochs(_checked(_floats(X, "X")))


def _floats(values: Any, name: str) -> Array:
    return values if type(values) is np.ndarray and values.dtype == np.float32 else as_real(values, name)


def _checked(stack: Array) -> Array:
    if stack.ndim != 3 or not stack.size or stack.shape[2] < 2:
        raise ValueError(
            f"X must have shape (n_epochs, n_channels, n_times), with an epoch of two time points at least, but has "
            f"shape {stack.shape}." + " For one epoch, pass X[None]." * (stack.ndim == 2)
        )
    return stack


def _joined(epochs: list[Array]) -> Any:
    if len({epoch.shape for epoch in epochs}) < 2:
        return _checked(np.array(epochs))
    for index, epoch in enumerate(epochs):
        if epoch.ndim != 2 or len(epoch) != len(epochs[0]) or epoch.shape[1] < 2:
            raise ValueError(
                f"Epoch {index} of X has shape {epoch.shape}, and epoch 0 has {epochs[0].shape}. Each must be "
                "(n_channels, n_times), with the same channels and two time points at least. If time comes first, as "
                "in nilearn, pass [series.T for series in X]."
            )
    return epochs


def _from_mne(epochs: Any, names: Sequence[str] | None, sfreq: float | None = None) -> Epochs:
    """A trigger channel would give the labels away. A fitted channel that has since been marked bad counts as dead."""
    present, bad, rate = list(epochs.ch_names), epochs.info["bads"], float(epochs.info["sfreq"])
    if sfreq not in (None, rate):
        raise ValueError(f"X has epochs at {sfreq:g} Hz and at {rate:g} Hz. Resample them to one rate.")
    if names is None:
        kinds = zip(present, epochs.get_channel_types(), strict=True)
        names = [name for name, kind in kinds if kind != "stim" and name not in bad]
    if missing := [name for name in names if name not in present]:
        raise ValueError(f"X lacks the channel {missing[0]!r}, which the fitted or first epochs have. Drop it in all.")
    series = _checked(_floats(epochs.get_data(), "X"))
    if names != present or bad:
        series = series[:, [present.index(name) for name in names]]
        series[:, [name in bad for name in names]] = 0
    return Epochs(series, list(names), rate)
