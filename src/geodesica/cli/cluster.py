"""Where a command's chunks are worked on."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

import typer

Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Work in chunks, on a local Dask cluster of so many processes.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work in chunks, on a running Dask cluster that sees these files.")
]

_TIMEOUT = 10  # seconds


def local_cluster(workers: int | None, **options: Any) -> Any:
    """Single-threaded workers on loopback. With no address, the scheduler's status page would claim port 8787."""
    from geodesica._chunks import require

    quiet = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}, "silence_logs": 50}
    return require("distributed").LocalCluster(
        n_workers=workers, threads_per_worker=1, host="127.0.0.1", **quiet, **options
    )


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def cluster(workers: int | None, scheduler: str | None) -> Iterator[bool]:
    """Make the cluster that was asked for Dask's default, and yield whether there is one."""
    if workers is not None and scheduler is not None:
        raise ValueError("--workers starts a cluster, and --scheduler joins one. Give only one of them.")
    with ExitStack() as stack:
        if workers is None and scheduler is None:
            yield False
            return
        from geodesica._chunks import require

        distributed = require("distributed")
        if scheduler is None:
            scheduler = stack.enter_context(local_cluster(workers)).scheduler_address
        try:
            client = stack.enter_context(distributed.Client(scheduler, timeout=_TIMEOUT))
        except (OSError, ValueError) as error:
            raise ValueError(f"No Dask scheduler answers at {scheduler} ({error}). Check the address.") from None
        if workers is not None:  # Ctrl-C reaches them too, and each would print a traceback
            client.run(_ignore_interrupts)
        try:
            yield True
        except distributed.KilledWorker:
            raise ValueError("Workers died again and again on one chunk. Give each more memory.") from None
