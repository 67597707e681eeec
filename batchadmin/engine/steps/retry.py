"""Tries a step's work again within one execution, from what the database says is committed."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

from batchadmin import db
from batchadmin.definition.retry import Retry
from batchadmin.engine.steps.endings import Failed, Stopped
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import BatchError
from batchadmin.text import text_of


class Retrier:
    """Counts the tries of one chunk or task call. The count starts from zero after each commit."""

    def __init__(self, retry: Retry | None, runner: StepRunner) -> None:
        self._retry = retry
        self._runner = runner
        self._failures = 0
        self._commits = runner.commits

    def could_retry(self, error: BaseException) -> bool:
        if self._retry is None or isinstance(error, Stopped | Failed | BatchError):
            return False
        return isinstance(error, self._retry.on) or db.lost_a_race(error)

    def would_retry(self, error: BaseException) -> bool:
        has_tries_left = self._retry is not None and self._failures_since_last_commit + 1 < self._retry.tries
        return has_tries_left and self.could_retry(error)

    @property
    def _failures_since_last_commit(self) -> int:
        return self._failures if self._commits == self._runner.commits else 0

    def run(self, work: Callable[[], None]) -> None:
        while True:
            try:
                # After an error in COMMIT, only the database knows whether the work went through.
                if not self._failures or self._runner.reload():
                    work()
                return
            except Exception as error:
                if not self.would_retry(error):
                    raise
                self._failures = self._failures_since_last_commit + 1
                self._commits = self._runner.commits
                self._wait(error)

    def _wait(self, error: Exception) -> None:
        assert self._retry
        retry = self._retry
        # The jitter keeps two jobs that met in a deadlock from meeting again.
        backoff = retry.delay * 2 ** min(self._failures - 1, 30) * random.uniform(1, 1.25)
        asked = _seconds(retry.delay_of(error)) if retry.delay_of and isinstance(error, retry.on) else None
        seconds = min(backoff if asked is None else max(asked, 0), retry.max_delay)
        self._runner.run.log.warning(
            "Try %s of %s failed, and the next is in %.1f s. %s: %s",
            self._failures,
            retry.tries,
            seconds,
            type(error).__name__,
            text_of(error, 500),
        )
        self._runner.wait(seconds, for_a_retry=True)


def _seconds(asked: float | str | None) -> float | None:
    """Text is read as a Retry-After header: seconds, or a date."""
    if not isinstance(asked, str):
        return asked
    with suppress(ValueError):
        if asked.strip().isdecimal():
            return int(asked)
        date = parsedate_to_datetime(asked)
        if date.tzinfo is None:  # the asctime form names no zone, but every HTTP date is in UTC
            date = date.replace(tzinfo=UTC)
        return date.timestamp() - time.time()
    return None
