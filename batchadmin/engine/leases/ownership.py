"""A worker's lease on its execution and any children.

A heartbeat renews the lease. Each transaction checks it before committing, which is called fencing, so that a worker
whose execution has been recovered commits nothing more.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from django.db import Error, connection

from batchadmin import conf, db
from batchadmin.db import connecting
from batchadmin.engine.run_log import CapturedLog
from batchadmin.errors import OwnershipLost
from batchadmin.repository import leases, steps
from batchadmin.repository.models import Lease, PartitionLease

logger = logging.getLogger("batchadmin")


class Ownership:
    kind: leases.Kind = Lease

    def __init__(self, lease_id: int) -> None:
        self.lease_id = lease_id
        holder = leases.holder(lease_id, kind=self.kind)
        if holder is None:
            raise self._lost()
        self._tag = holder.tag
        self.uses_snapshots = db.uses_snapshots()
        self.logs: list[CapturedLog] = []  # saved with each heartbeat

    @contextmanager
    def heartbeat(self) -> Iterator[None]:
        if db.in_outer_transaction():  # another connection would not see the lease
            yield
            return
        finished = threading.Event()
        thread = threading.Thread(target=self._beat, args=[finished], name="batchadmin-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()

    @connecting.in_own_thread()
    def _beat(self, finished: threading.Event) -> None:
        while not finished.wait(conf.lease_duration().total_seconds() / 4):
            try:
                leases.renew(self.lease_id, self.kind)
                for log in list(self.logs):
                    log.save()
            except Error as error:
                logger.debug("Lease %s missed a heartbeat: %s", self.lease_id, error)
            finally:
                connection.close()

    def tagging_transactions(self) -> AbstractContextManager[None]:
        """Lets recovery end this thread's transactions, such as a dry run's, if the worker freezes."""
        return db.tagging_transactions(self._tag)

    @contextmanager
    def transaction(self, *, keeps_isolation: bool = False) -> Iterator[None]:
        """Do the work, then fence, then record the work. It is READ COMMITTED unless it `keeps_isolation`."""
        with self.tagging_transactions(), db.long_transaction(patient=True, keeps_isolation=keeps_isolation):
            yield

    @contextmanager
    def fenced(self) -> Iterator[None]:
        """A transaction that only keeps records."""
        with self.transaction():
            self.fence()
            yield

    def fence(self) -> None:
        """Holds the lease until the commit. It comes after the work, so heartbeats never wait for that."""
        if not leases.renew(self.lease_id, self.kind):
            raise self._lost()

    def fence_in_snapshot(self) -> None:
        """As `fence`, for a transaction that cannot renew the lease, because a heartbeat may have since it began.

        Recovery deletes the lease, so it waits for this lock. If it came first, but after the snapshot was taken,
        PostgreSQL raises a serialization failure. Nothing commits then either.
        """
        if not db.lock_against_deletion(self.kind, self.lease_id):
            raise self._lost()

    def _lost(self) -> OwnershipLost:
        return OwnershipLost(f"Execution {self.lease_id} was recovered, so this worker commits nothing more.")


class PartitionOwnership(Ownership):
    kind = PartitionLease

    def __init__(self, step_id: int, whole_id: int) -> None:
        super().__init__(step_id)
        self._whole_id = whole_id

    def fence(self) -> None:
        """It also locks the whole step's row, so that partitions take turns to add to its counts."""
        super().fence()
        if not steps.lock_if_open(self._whole_id):
            raise self._lost()

    def _lost(self) -> OwnershipLost:
        return OwnershipLost(f"Step execution {self.lease_id} was closed, so this worker commits nothing more.")
