"""A worker's hold on its execution: the heartbeat that keeps it, and the fence that checks it."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django.db import Error, connection, transaction

from batchadmin import conf
from batchadmin.errors import OwnershipLost
from batchadmin.repository import database, leases

logger = logging.getLogger("batchadmin")

# SQLite's waiting writers poll about every 0.1 s, and starve unless the lock is sometimes free.
_FREE_SHARE = 0.1
_LONGEST_PAUSE = 0.12


class Ownership:
    def __init__(self, execution_id: int) -> None:
        self._execution_id = execution_id
        holder = leases.holder(execution_id)
        if holder is None:
            raise self._lost()
        self._tag = holder.tag
        self._next_turn = 0.0

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        finished = threading.Event()
        thread = threading.Thread(target=self._beat, args=[finished], name="batchadmin-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    def _beat(self, finished: threading.Event) -> None:
        while not finished.wait(conf.lease_duration().total_seconds() / 4):
            try:
                leases.renew(self._execution_id)
            except Error as error:
                logger.debug("Execution %s missed a heartbeat: %s", self._execution_id, error)
            finally:
                connection.close()

    def let_others_write(self) -> None:
        if (pause := self._next_turn - time.monotonic()) > 0:
            time.sleep(pause)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Do the work, then call `fence`, then record the work."""
        with transaction.atomic():
            began = time.monotonic()
            database.set_for_transaction("application_name", self._tag)
            yield
        if database.has_one_writer():
            now = time.monotonic()
            self._next_turn = now + min((now - began) * _FREE_SHARE, _LONGEST_PAUSE)

    def fence(self) -> None:
        """Holds the lease until the commit. It comes after the work, so heartbeats never wait for that."""
        if not leases.renew(self._execution_id):
            raise self._lost()

    def _lost(self) -> OwnershipLost:
        return OwnershipLost(f"Execution {self._execution_id} was recovered, so this worker commits nothing more.")
