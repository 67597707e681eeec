"""Says that this scheduler is alive, also while it spends minutes on checking a large file."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import Error, connections

from batchadmin.processes import Process
from batchadmin.repository import scheduler_heartbeats

_BEATS_IN_A_LIFETIME = 4
_LONGEST_ROUND = 3600  # seconds. A scheduler that takes longer is stuck, and must not pass for alive.

logger = logging.getLogger("batchadmin")


class Heartbeat:
    def __init__(self) -> None:
        self._id = uuid.uuid4()
        self._process = str(Process.current())
        self._round_began = time.monotonic()
        self._has_ended = threading.Event()

    def note_round(self) -> None:
        self._round_began = time.monotonic()

    @contextmanager
    def beating(self, *, will_be_back: bool) -> Iterator[None]:
        """With `will_be_back`, as when cron runs `--once`, the scheduler still counts as alive after the block."""
        scheduler_heartbeats.beat(self._id, self._process)
        thread = threading.Thread(target=self._keep_beating, name="batchadmin-heartbeat")
        thread.start()
        try:
            yield
        finally:
            self._has_ended.set()
            thread.join()
            if not will_be_back:
                with suppress(Error):  # it then runs out by itself
                    scheduler_heartbeats.end(self._id)

    def _keep_beating(self) -> None:
        seconds = scheduler_heartbeats.lifetime().total_seconds() / _BEATS_IN_A_LIFETIME
        while not self._has_ended.wait(seconds):
            if time.monotonic() - self._round_began > _LONGEST_ROUND:
                continue
            try:
                scheduler_heartbeats.beat(self._id, self._process)
            except Error as error:
                logger.warning("The scheduler's heartbeat could not be stored: %s", error)
                connections.close_all()
        connections.close_all()
