"""Work on many items, in runs of bounded memory."""

from collections.abc import Callable

from geodesica import _progress
from geodesica._kernels.runtime.threads import parallel_map, spans
from geodesica._kernels.simd.lanes import LANES

_SMALLEST_RUN, _LARGEST_RUN = (40_000, 500_000), 1_500_000  # numbers that a run may hold
_FEWEST_ITEMS, _FEWEST_POINTS = 64, 6000
_RUNS_PER_REPORT = 16


class Runs:
    """Runs of items that take `cost` numbers each. Those in progress hold about `budget` numbers, on any machine."""

    def __init__(self, count: int, cost: int, budget: float, points: int) -> None:
        """Each item handles about this many `points`."""
        fewest = max(_FEWEST_ITEMS, _FEWEST_POINTS // points)  # smaller runs would spend their time in Python
        worthwhile = min(max(fewest * cost, _SMALLEST_RUN[0]), _SMALLEST_RUN[1])
        run = max(int(min(max(budget / 2, worthwhile), _LARGEST_RUN)), cost)
        self.spans = spans(count, run // cost, LANES if run >= LANES * cost else 1)
        self.workers = max(int(budget // run), 1)

    def each(self, work: Callable[[slice], None], task: str | None = None) -> None:
        for wave in spans(len(self.spans), _RUNS_PER_REPORT * self.workers):
            runs = self.spans[wave]
            shares = [runs[first :: self.workers] for first in range(min(self.workers, len(runs)))]
            parallel_map(lambda share: list(map(work, share)), shares)
            if task:
                _progress.report(task, wave.stop / len(self.spans))
