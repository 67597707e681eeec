"""Shows a run's committed records: a bar on a terminal, and log lines elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from batchadmin import signals
from batchadmin.engine.steps.run import Run
from batchadmin.queries import Progress
from batchadmin.text import duration

logger = logging.getLogger("batchadmin")

_SECONDS_BETWEEN_LINES = 5


def _describe(progress: Progress) -> str:
    of_total = f" of {progress.total:,}" if progress.total else ""
    parts = [f"{progress.done:,}{of_total} records"]
    if progress.per_second:
        parts.append(f"{progress.per_second:,.0f}/s")
    if progress.time_left:
        parts.append(f"{duration(progress.time_left)} left")
    return ", ".join(parts)


@contextmanager
def _following(show: Callable[[Progress, Run], None]) -> Iterator[None]:
    starts: dict[Run, tuple[float, int]] = {}

    def started(run: Run, position: int, **kwargs: Any) -> None:
        starts[run] = time.monotonic(), position

    def committed(run: Run, position: int, total: int | None, **kwargs: Any) -> None:
        began, first = starts[run]
        per_second = (position - first) / (time.monotonic() - began)
        show(Progress(f"{run.job.name} step {run.step}", position, total, per_second), run)

    signals.step_started.connect(started)
    signals.chunk_committed.connect(committed)
    try:
        yield
    finally:
        signals.step_started.disconnect(started)
        signals.chunk_committed.disconnect(committed)


@contextmanager
def progress_lines() -> Iterator[None]:
    next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def show(progress: Progress, run: Run) -> None:
        nonlocal next_line
        if time.monotonic() >= next_line:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            logger.info("%s: %s", progress.step, _describe(progress), extra=run.log_fields)

    with _following(show):
        yield


@contextmanager
def progress_bar() -> Iterator[None]:
    # Imported here, since runs from cron have no use for it.
    from rich import progress as rich
    from rich.console import Console

    columns = (
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.TextColumn("{task.fields[text]}"),
    )
    bars: dict[str, rich.TaskID] = {}
    with rich.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as display:

        def show(progress: Progress, run: Run) -> None:
            if progress.step not in bars:
                bars[progress.step] = display.add_task(progress.step, total=progress.total, text="")
            display.update(bars[progress.step], completed=progress.done, text=_describe(progress))

        with _following(show):
            yield
