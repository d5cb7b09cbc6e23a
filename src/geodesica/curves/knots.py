"""The search for the points of sequences from which geodesics best rebuild the others."""

import numpy as np

from geodesica import _progress
from geodesica._kernels.curves.knots import cheapest_path
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._typing import Array
from geodesica.metrics import RiemannianMetric

_TASK = "Compressing"
_MOST_DISTANCES, _MOST_STATES = 16_000_000, 50_000_000  # of an exhaustive search
_CANDIDATES, _REACH = 5, 25  # for each knot, and how many of them a segment may span, where it is not exhaustive
_NEAR_REACH, _NEAR_BAND, _MOST_PASSES = 6, 16, 40
_GOLDEN = (5**0.5 - 1) / 2
_BATCH = 200_000  # numbers
_THREADED = 500  # segments in a batch


class Sequences:
    """Sequences of points laid end to end. The first and the last of each are always knots."""

    def __init__(self, metric: RiemannianMetric, points: Array, counts: Array) -> None:
        self.metric, self.points, self.counts = metric, points, counts
        self.owners = np.repeat(np.arange(len(counts)), counts)
        self.ends = np.union1d(np.cumsum(counts) - counts, np.cumsum(counts) - 1)

    def best_knots(self, n_keep: int) -> tuple[Array, bool]:
        """Their indices, and whether every choice was examined."""
        everything = np.arange(len(self.points))
        if n_keep in (len(self.ends), len(everything)):
            return (self.ends if n_keep == len(self.ends) else everything), True
        reach = min(self.counts.max() - 1, len(everything) - n_keep + 1)
        sizes, repeats = np.unique(self.counts, return_counts=True)
        gaps = np.arange(1.0, reach + 1)
        distances = sum(n * np.maximum(size - gaps, 0) @ (gaps - 1) for size, n in zip(sizes, repeats, strict=True))
        candidates = self._thin(everything, _CANDIDATES * n_keep)
        greedy = self._thin(candidates, n_keep)
        if distances <= _MOST_DISTANCES and len(everything) * n_keep <= _MOST_STATES:
            return self._choose(everything, reach, greedy, n_keep), True
        chosen = self._choose(candidates, _REACH, greedy, _MOST_STATES // len(candidates) // 2 + 1)
        return self._polish(min(greedy, chosen, key=self._total)), False

    def costs(self, first: Array, last: Array, bound: float = np.inf) -> Array:
        """For each segment, the sum of the squared distances from the points inside it to its geodesic.

        It is infinite where it would exceed `bound`, or join two sequences other than end to end.
        """
        gaps, same = last - first, self.owners[first] == self.owners[last]
        costs = np.where(same | (gaps == 1), 0.0, np.inf)
        needed = np.flatnonzero(same & (gaps > 1))
        needed = needed[np.argsort(gaps[needed], kind="stable")]
        groups = np.split(needed, np.flatnonzero(np.diff(gaps[needed])) + 1) if len(needed) else []
        size = _BATCH // self.points[0].size
        batches = [group[span] for group in groups for span in spans(len(group), size // gaps[group[0]])]

        def fill(batch: Array) -> None:
            gap = gaps[batch[0]]
            steps = np.arange(1, gap)
            stages = [steps]
            if bound < np.inf and gap > 8:  # a few points, spread out, are enough to rule out most long segments
                stages = np.split(steps[np.argsort(steps * _GOLDEN % 1)], [cut for cut in (2, 8, 32) if 2 * cut < gap])
            for stage in stages:
                a, b = first[batch, None], last[batch, None]
                rebuilt = self.metric.unchecked.geodesic(self.points[a], self.points[b], stage[None] / gap)
                costs[batch] += self.metric.unchecked.squared_dist(self.points.take(a + stage, axis=0), rebuilt).sum(
                    axis=1
                )
                hopeless = costs[batch] > bound
                costs[batch[hopeless]], batch = np.inf, batch[~hopeless]
                if not len(batch):
                    break

        # Small batches spend their time in Python, where threads only wait for each other.
        tasks = [[batch] for batch in batches] if len(needed) >= _THREADED * len(batches) else [batches]
        parallel_map(lambda task: list(map(fill, task)), tasks)
        if np.isnan(costs).any():
            k = np.argmax(np.isnan(costs))
            raise ValueError(
                f"{self.metric!r} gives NaN between points {first[k]} and {last[k]}. Check its exp and log."
            )
        return costs

    def _total(self, knots: Array) -> float:
        return float(self.costs(knots[:-1], knots[1:]).sum())

    def _choose(self, candidates: Array, reach: int, knots: Array, band: int) -> Array:
        """The best choice of as many candidates as there are `knots`, or `knots` if there is none.

        A segment spans at most `reach` candidates, and at most `band` knots move past any point.
        """
        last, skipped = np.nonzero(np.arange(len(candidates))[:, None] > np.arange(reach))
        costs = np.full((len(candidates), reach), np.inf)
        costs[last, skipped] = self.costs(candidates[last - skipped - 1], candidates[last], 1.001 * self._total(knots))
        width = min(2 * band + 1, len(knots))
        fewest = np.clip(np.searchsorted(knots, candidates) - band, 0, len(knots) - width)
        path = np.empty(len(knots), int)
        cheapest_path(costs, fewest, width, path)
        return knots if path[0] < 0 else candidates[path]

    def _thin(self, knots: Array, count: int) -> Array:
        """Drop the knots that are missed least. Those of a piecewise geodesic sequence go last."""
        while len(knots) > count:
            present = self.costs(knots[:-1], knots[1:])
            losses = self.costs(knots[:-2], knots[2:]) - present[:-1] - present[1:]
            losses[np.isin(knots[1:-1], self.ends)] = np.inf
            dropped = np.zeros(len(knots), bool)
            for k in np.argsort(losses, kind="stable")[: -((count - len(knots)) // 3)] + 1:
                dropped[k] = not (dropped[k - 1] or dropped[k + 1])
            knots = knots[~dropped]
        return knots

    def _polish(self, knots: Array) -> Array:
        """Let all knots move at once, by a shrinking share of the gaps to their neighbours, until none gains."""
        share, total = 1 / 4, self._total(knots)
        for done in range(_MOST_PASSES):
            _progress.report(_TASK, done / _MOST_PASSES)
            steps = np.ceil(share * np.diff(knots)).astype(int)
            candidates = np.unique(np.concatenate([knots, knots[:-1] + steps, knots[1:] - steps]))
            knots, before = self._choose(candidates, _NEAR_REACH, knots, _NEAR_BAND), total
            total = self._total(knots)
            if total >= before * (1 - 1e-3):
                if steps.max() == 1:
                    break
                share /= 2
        _progress.report(_TASK, 1)
        return knots
