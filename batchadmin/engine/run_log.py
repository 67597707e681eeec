"""Keeps what an execution logs, whatever the site's logging does with it."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.db import Error

from batchadmin.repository.models import Failure
from batchadmin.text import printable, storable

FIRST_LINES = 100
LAST_LINES = 400
LONGEST_LINE = 1000


def log_traceback(failure: Failure, where: dict[str, Any]) -> None:
    trace = printable(failure.traceback.rstrip())
    logging.getLogger("batchadmin").error("%s step %s failed\n%s", where["job"], where["step"], trace, extra=where)


class CapturedLog:
    """An execution's log lines. They are saved apart from the work, so that they outlive a chunk's rollback."""

    def __init__(self, store: Callable[[list[Any]], None]) -> None:
        self._store = store
        self._lock = threading.Lock()  # for the lines
        self._saving = threading.Lock()  # so that an older copy is never stored over a newer one
        self._first: list[Any] = []
        self._last: deque[Any] = deque(maxlen=LAST_LINES)
        self._count = 0
        self._saved = 0

    def add(self, level: str, step: str, message: str) -> None:
        line = time.time(), level, step, storable(message[:LONGEST_LINE])
        with self._lock:
            self._count += 1
            if len(self._first) < FIRST_LINES:
                self._first.append(line)
            else:
                self._last.append(line)

    def save(self) -> None:
        """Call it outside any transaction. A log is not worth failing a job for."""
        with self._saving, suppress(Error):
            with self._lock:
                count = self._count
                first = list(self._first)
                last = list(self._last)
            left_out = count - len(first) - len(last)
            if left_out:
                first.append((first[-1][0], "INFO", "", f"({left_out:,} lines are left out here.)"))
            if count != self._saved:
                self._store(first + last)
                self._saved = count


class RunLogger(logging.LoggerAdapter):
    """A logger whose records carry `job`, `instance`, `execution` and `step`."""

    def __init__(self, name: str, captured: CapturedLog | None, **where: Any) -> None:
        super().__init__(logging.getLogger(name), where)
        self._captured = captured
        self._where = where

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**self._where, **(kwargs.get("extra") or {})}}

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        if self._captured and level >= logging.INFO:
            try:
                message = logging.LogRecord("", level, "", 0, msg, args, None).getMessage()
            except Exception:  # a mistake in a log call never fails its caller
                message = f"{msg!r} (the log call's arguments do not fit this message)"
            self._captured.add(logging.getLevelName(level), self._where["step"], message)
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1  # so that the record names our caller
        super().log(level, msg, *args, **kwargs)
