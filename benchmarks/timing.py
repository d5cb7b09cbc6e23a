"""Timing and tables."""

import statistics
import time
from collections.abc import Callable, Iterable

_BUDGET = 0.3


def seconds(function: Callable[[], object]) -> float:
    """The median time of a call, after one to warm up, over 0.3 s or three calls. Calls above 1 s are timed once."""
    time.sleep(0.15)  # lets the previous contender's BLAS threads fall asleep
    function()
    times: list[float] = []
    began = time.perf_counter()
    while True:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
        if times[0] > 1 or (len(times) >= 3 and time.perf_counter() - began > _BUDGET):
            return statistics.median(times)


def duration(value: float) -> str:
    number, unit = (value * 1e6, "µs") if value < 1e-3 else (value * 1e3, "ms") if value < 1 else (value, "s")
    return f"{number:.3g} {unit}" if number < 999.5 else f"{number:.0f} {unit}"


def race(ours: Callable[[], object], *peers: Callable[[], object] | None) -> list[str]:
    """Our time, then how many times longer each peer takes."""
    own = seconds(ours)
    ratios = [None if peer is None else seconds(peer) / own for peer in peers]
    return [duration(own), *("" if r is None else f"{r:.1f}×" if r < 10 else f"{r:,.0f}×" for r in ratios)]


def table(headers: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headers, ["---"] + ["--:"] * (len(headers) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)
