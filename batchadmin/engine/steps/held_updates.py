"""Collects what an atomic step has to change in its own rows, so that it updates each only just before it commits.

Until then it holds no lock that recovery needs. And PostgreSQL keeps every version of a row until the transaction
ends, so an update for each chunk would make each chunk slower than the last.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

from batchadmin.repository import steps


class HeldUpdates:
    def __init__(self, step_id: int) -> None:
        self._step_id = step_id
        self._counts = Counter[str]()
        self._own_counts = Counter[str]()
        self._checkpoint: dict[str, Any] = {}
        self._updates: dict[Callable[..., Any], dict[str, Any]] = {}
        self.rollbacks = 0
        self.last_progress: steps.Progress | None = None
        self.last_announcement: dict[str, Any] | None = None  # the arguments of `chunk_committed`

    def add_progress(self, progress: steps.Progress, exit_code: str) -> None:
        """Its records are inserted at once, so that memory stays flat."""
        steps.save_outcomes(self._step_id, progress)
        counts, own_counts = steps.counts_of(progress)
        self._counts.update(counts)
        self._own_counts.update(own_counts)
        self._checkpoint |= steps.checkpoint_after(progress, exit_code)
        self.last_progress = progress

    def add_update(self, update: Callable[..., Any], arguments: dict[str, Any]) -> None:
        """It replaces any earlier call of the same function."""
        self._updates[update] = arguments

    def save(self) -> None:
        """The counts come first, because a step that has been completed takes no more."""
        if self.last_progress:
            steps.save_counts(self._step_id, self._counts, self._own_counts, **self._checkpoint)
        if self.rollbacks:
            steps.count_rollbacks(self._step_id, self.rollbacks)
        for update, arguments in self._updates.items():
            update(self._step_id, **arguments)
