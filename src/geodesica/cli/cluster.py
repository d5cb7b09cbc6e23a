"""Where a command's chunks are worked on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Work in chunks, on a local Dask cluster of so many processes.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work in chunks, on a running Dask cluster that sees these files.")
]

_TIMEOUT = 10  # seconds


@contextmanager
def cluster(workers: int | None, scheduler: str | None) -> Iterator[bool]:
    """Make the cluster that was asked for Dask's default, and yield whether there is one."""
    if workers is not None and scheduler is not None:
        raise ValueError("--workers starts a cluster, and --scheduler joins one. Give only one of them.")
    if workers is None and scheduler is None:
        yield False
        return
    from geodesica._chunks import require

    distributed = require("distributed")
    with ExitStack() as stack:
        if scheduler is None:
            options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
            scheduler = stack.enter_context(distributed.LocalCluster(n_workers=workers, **options)).scheduler_address
        try:
            stack.enter_context(distributed.Client(scheduler, timeout=_TIMEOUT))
        except (OSError, ValueError) as error:
            raise ValueError(f"No Dask scheduler answers at {scheduler} ({error}). Check the address.") from None
        try:
            yield True
        except distributed.KilledWorker:
            raise ValueError("Workers died again and again on one chunk. Give each more memory.") from None
