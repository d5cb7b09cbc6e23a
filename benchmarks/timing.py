"""Timing and tables."""

import os
import statistics
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from geodesica._kernels.runtime import patience

# The call that warms up must compile, however small its input.
patience.seconds, os.environ["GEODESICA_COMPILE"] = 0.0, "1"

Call = Callable[[], object]


class Case(NamedTuple):
    """A row of `sweep`."""

    name: str
    usual: int
    prepare: Callable[[int], tuple[Call, dict[str, Call]]]
    """For an input of that size: our call, and those of the peers by name."""
    least: int = 1


def seconds(function: Call, budget: float = 0.3, rest: float = 0.15) -> float:
    """The median time of a call, after one to warm up, over `budget` or three calls. Calls above 1 s are timed once."""
    time.sleep(rest)  # lets the previous contender's BLAS threads fall asleep
    function()
    taken: list[float] = []
    began = time.perf_counter()
    while True:
        start = time.perf_counter()
        function()
        taken.append(time.perf_counter() - start)
        if taken[0] > 1 or (len(taken) >= 3 and time.perf_counter() - began > budget):
            return statistics.median(taken)


def duration(value: float) -> str:
    number, unit = (value * 1e6, "µs") if value < 1e-3 else (value * 1e3, "ms") if value < 1 else (value, "s")
    return f"{number:.3g} {unit}" if number < 999.5 else f"{number:.0f} {unit}"


def times(ratio: float) -> str:
    return f"{ratio:.2g}×" if ratio < 0.1 else f"{ratio:.1f}×" if ratio < 10 else f"{ratio:,.0f}×"


def race(ours: Call, *peers: Call | None) -> list[str]:
    """Our time, then how many times longer each peer takes."""
    own = seconds(ours)
    return [duration(own), *("" if peer is None else times(seconds(peer) / own) for peer in peers)]


def table(headers: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headers, ["---"] + ["--:"] * (len(headers) - 1), *rows]
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def sweep(cases: Iterable[Case]) -> str:
    """Each case on its least input, a usual one and ten times that, with the ratio to the fastest peer on each."""
    rows = []
    for case in cases:
        cells, fastest = [], []
        for size in (case.least, case.usual, 10 * case.usual):
            ours, peers = case.prepare(size)
            own = seconds(ours, 0.05)
            theirs = {name: seconds(peer, 0.05, 0) for name, peer in peers.items()}
            cells.append(duration(own) + (f" ({times(min(theirs.values()) / own)})" if peers else ""))
            fastest += [min(theirs, key=theirs.__getitem__)] if peers else []
        rows.append([case.name, f"{case.usual:,}", *cells, ", ".join(dict.fromkeys(fastest))])
    return table(["call", "usual size", "least", "usual", "ten times", "fastest peer"], rows)
