"""The cheapest path through a given number of knots."""

import numpy as np

from geodesica._kernels.runtime.jit import kernel
from geodesica._typing import Array


@kernel
def cheapest_path(costs: Array, fewest: Array, width: int, path: Array) -> None:
    """Fill `path` with increasing candidates, from the first to the last. Its first entry is −1 if there is none.

    `costs[j, g]` is that of the step to candidate j from j − g − 1. Candidate j may be knot number `fewest[j]` or one
    of the `width` − 1 after it.
    """
    count, reach = costs.shape
    totals = np.empty((reach + 1, width))  # only the last rows are needed
    gaps = np.zeros((count, width), np.int16)
    totals[0] = np.inf
    totals[0, -fewest[0]] = 0.0
    for j in range(1, count):
        row = totals[j % (reach + 1)]
        row[:] = np.inf
        for gap in range(1, min(reach, j) + 1):
            cost = costs[j, gap - 1]
            if cost < np.inf:
                shift = fewest[j] - 1 - fewest[j - gap]
                first, stop = max(0, -shift), min(width, width - shift)
                if first < stop:
                    earlier = totals[(j - gap) % (reach + 1), first + shift : stop + shift]
                    best, chosen = row[first:stop], gaps[j, first:stop]
                    for k in range(stop - first):
                        total = earlier[k] + cost
                        chosen[k] = gap if total < best[k] else chosen[k]
                        best[k] = min(total, best[k])
    j = count - 1
    for number in range(len(path) - 1, 0, -1):
        path[number] = j
        j -= gaps[j, number - fewest[j]]
        if j == path[number]:
            path[0] = -1
            return
    path[0] = 0
