"""The size of a field's noise, and how far it is correlated in space, from second differences.

Those ignore trends, and their quantiles ignore edges. Under noise they grow with their step until it spans the
correlation, and then stay level. Under texture, such as a brain's, they go on growing.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import chdtri

from geodesica._typing import Array
from geodesica.imaging.diffusion import HeatFlow
from geodesica.imaging.stencil import Neighbourhood

_SAMPLED_VOXELS, _SCOUTED_VOXELS, _FEWEST = 20_000, 4000, 100
_LAGS, _GROWTHS = (1, 2, 3, 4, 6), (1.2, 3.1, 5.5, 8.5)  # the steps that span blurs of these growths from 1 to 2
_LEVEL = 1.16  # squared differences that grow by less than this, when their step is doubled, are level
_SCANNED = 4.0  # they grow by 2.4 to 3.7 in a scanned brain, and by 16 in a smooth field


class Noise(NamedTuple):
    distance: float = 0.0  # the median that it puts between two voxels in which it is independent
    dim: float = 1.0  # how many directions it effectively has
    widths: tuple[float, ...] = (0.0, 0.0, 0.0)  # of the Gaussian blur that would correlate white noise so, in voxels

    def draw(self, mask: Array, repeats: int) -> Array:
        """Numbers (voxels, repeats) of variance 1 that are correlated as this noise is."""
        shape = mask.shape if any(self.widths) else (np.count_nonzero(mask),)
        signs = np.random.default_rng(0).integers(2, size=(*shape, repeats), dtype=np.int8) * 2 - 1
        if not any(self.widths):
            return signs
        blurred = ndimage.gaussian_filter(signs, (*self.widths, 0), output=np.float32, mode="wrap")[mask]
        return blurred / np.sqrt(np.square(blurred).mean())


class _Bends(NamedTuple):
    squares: Array  # scaled to match squared distances between pairs
    directions: Array  # the index of each one's offset
    dim: float


def measure_noise(flow: HeatFlow) -> Noise:
    """Of a flow that has not begun."""
    near = _bends(flow, 1, _SAMPLED_VOXELS)
    if not len(near.squares):
        return Noise()
    dim = flow.voxels.metric.manifold.dim
    tail = chdtri(dim, 0.01) / chdtri(dim, 0.5)  # what exceeds the median by more than this crosses an edge

    @cache
    def squares(lag: int) -> Array:
        return near.squares if lag == 1 else _bends(flow, lag, _SCOUTED_VOXELS).squares

    @cache
    def level(lag: int) -> float:
        return _lowest_median(squares(lag), tail)

    # The first doubling tells how far a correlation would reach. If the level holds beyond, it is noise.
    lag = _LAGS[sum(level(2) > growth * level(1) for growth in _GROWTHS)]
    if lag > 1 and level(2 * lag) < _LEVEL * level(lag):
        square, far = level(lag), squares(lag)
    elif lag > 1 and np.median(squares(2)) > _SCANNED * np.median(near.squares):
        # Texture hides the noise. It is measured at the step at which the field is as rough as a scan.
        lags = [lag for lag in (1, 2, 4, 8) if len(squares(lag)) >= _FEWEST]
        logs = np.log([np.median(squares(lag)) + np.finfo(float).tiny for lag in lags])
        rises = np.minimum.accumulate(np.diff(logs))
        at = np.interp(-math.log(_SCANNED), -rises, np.arange(len(rises)), right=0)
        square = math.exp(np.interp(at, np.arange(len(logs)), logs))
        far = squares(2) * (square / np.median(squares(2)))
    else:
        return Noise(math.sqrt(np.median(near.squares)), near.dim)
    widths, mean = np.zeros(3), far[far < tail * square].mean()
    for direction, offset in enumerate(abs(flow.stencil.offsets)):
        along = near.squares[(near.directions == direction) & (near.squares < tail * square)]
        if offset.sum() == 1 and len(along):
            widths[offset.argmax()] = np.interp(-along.mean() / mean, *_blurs())
    return Noise(math.sqrt(square), near.dim, tuple(widths))


def _lowest_median(squares: Array, tail: float) -> float:
    """The median of all that lie within `tail` times it, sought from below, since edges may be the most."""
    if len(squares) < _FEWEST:
        return math.nan
    ordered = np.sort(squares)
    middle = len(ordered) // 8
    while (higher := int(np.searchsorted(ordered, tail * ordered[middle])) // 2) > middle:
        middle = higher
    return float(ordered[middle])


def _bends(flow: HeatFlow, lag: int, most: int) -> _Bends:
    """Second differences over `lag` steps, at up to `most` voxels."""
    half, count, model = len(flow.stencil.weights) // 2, flow.voxels.count, flow.model
    chosen = np.sort(np.random.default_rng(0).choice(count, min(count, most), replace=False))
    neighbourhood = flow.neighbourhood if lag == 1 else Neighbourhood(flow.voxels.mask, lag * flow.stencil.offsets)
    bends, directions, alignments, triples = [np.empty(0)], [np.empty(0, int)], [np.empty(0)], 0
    for run in flow.voxels.runs(len(chosen), 2 * half, 1).spans if half else []:
        (neighbours, present), bases = neighbourhood.of(chosen[run]), flow.points[chosen[run]]
        logs, squares = model.logs(flow.points, neighbours, bases)
        varying = (flow.points[neighbours] != bases).reshape(*present.shape, -1).any(axis=-1)
        used = varying[:half] & varying[half:]
        bend, slope = (model.squared_norm(logs[:half] + sign * logs[half:], bases)[used] for sign in (1, -1))
        overlap, both = (squares[:half] - squares[half:])[used], (bend > 0) & (slope > 0)
        bends.append(bend / 3)
        directions.append(np.nonzero(used)[0])
        alignments.append(overlap[both] / bend[both] * (overlap[both] / slope[both]))
        triples += int(np.count_nonzero(present[:half] & present[half:]))
    # Constant regions, such as padding, say nothing about the noise elsewhere, unless little else is there.
    if len(cosines := np.concatenate(alignments)) <= 0.1 * triples:
        return _Bends(bends[0], directions[0], 1.0)
    # Noise makes first and second differences independent, so their squared cosine has the mean 1/dim.
    dim = 1 / float(np.clip(cosines.mean(), 1 / flow.voxels.metric.manifold.dim, 1))
    return _Bends(np.concatenate(bends), np.concatenate(directions), dim)


@cache
def _blurs() -> tuple[Array, Array]:
    """Minus the share of its squared second differences that white noise keeps under some blurs, and their widths."""
    widths = np.linspace(0.25, 3, 56)
    kernels = np.exp(-0.5 * (np.arange(-12, 13) / widths[:, None]) ** 2)
    return -np.square(np.diff(kernels, 2)).sum(axis=1) / (6 * np.square(kernels).sum(axis=1)), widths
