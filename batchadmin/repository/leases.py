"""A lease says which worker owns an execution. It expires by the database's clock, so workers' clocks do not matter."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from django.db.models import Expression, Q, QuerySet
from django.db.models.functions import Now

from batchadmin import conf, db
from batchadmin.processes import Process
from batchadmin.repository.models import BaseLease, Lease, PartitionLease

# A Lease has the id of its execution, and a PartitionLease has that of its step execution.
Kind = type[Lease] | type[PartitionLease]


@dataclass(frozen=True)
class Holder:
    id: int
    tag: str  # on the worker's transactions, so that recovery can end them
    process: Process | None
    expired: bool
    queued: bool
    has_expiry: bool = True


def _expiry() -> Expression:
    return Now() + conf.lease_duration()


def grant(execution_id: int, process: Process | None) -> None:
    """Without a process, the lease waits for a worker to claim it."""
    process_columns = asdict(process) if process else {}
    Lease.objects.create(execution_id=execution_id, expires_at=_expiry(), **process_columns)


def clear_expiry(execution_id: int) -> None:
    """For a lease in a transaction that may stay open for any length of time. No worker can claim it until then."""
    Lease.objects.filter(pk=execution_id).update(expires_at=None)


@db.read_committed()
def start_expiry(execution_id: int) -> None:
    Lease.objects.filter(pk=execution_id, expires_at=None).update(expires_at=_expiry())


def grant_to_partition(step_id: int, under: int) -> None:
    PartitionLease.objects.create(step_id=step_id, under=under, expires_at=_expiry(), queued=True)


@db.read_committed()
def claim(lease_id: int, process: Process, kind: Kind = Lease) -> bool:
    """Takes a lease that was granted to no process. Only one claim can succeed."""
    free = kind.objects.filter(pk=lease_id, pid=None)
    return bool(free.update(expires_at=_expiry(), queued=False, **asdict(process)))


@db.read_committed()
def mark_queued(execution_id: int) -> None:
    Lease.objects.filter(pk=execution_id, pid=None).update(queued=True)


@db.read_committed()
def renew(lease_id: int, kind: Kind = Lease) -> bool:
    return bool(kind.objects.filter(pk=lease_id).update(expires_at=_expiry()))


def release(execution_id: int) -> None:
    """Ends the execution's lease, and those of its partitions."""
    Lease.objects.filter(pk=execution_id).delete()
    PartitionLease.objects.filter(under=execution_id).delete()


def release_partition(step_id: int) -> None:
    PartitionLease.objects.filter(pk=step_id).delete()


def holder(lease_id: int, *, lock: bool = False, kind: Kind = Lease) -> Holder | None:
    found = kind.objects.filter(pk=lease_id)
    if lock:
        found = found.select_for_update()
    return _holders(found).get(lease_id)


def holders(execution_ids: Iterable[int]) -> dict[int, Holder]:
    return _holders(Lease.objects.filter(pk__in=execution_ids))


def under(execution_id: int) -> list[Holder]:
    return list(_holders(PartitionLease.objects.filter(under=execution_id)).values())


def of_partitions(whole_id: int) -> list[Holder]:
    return list(_holders(PartitionLease.objects.filter(step__partition__whole=whole_id).order_by("pk")).values())


def _holders(leases: QuerySet[Any]) -> dict[int, Holder]:
    return {
        each.pk: Holder(
            each.pk,
            f"batchadmin {each.pk} {each.token.hex}",
            _process(each),
            bool(each.expired),
            each.queued,
            has_expiry=each.expires_at is not None,
        )
        for each in leases.annotate(expired=Q(expires_at__lt=Now()))
    }


def _process(lease: BaseLease) -> Process | None:
    if lease.pid is None or lease.started is None:
        return None
    return Process(lease.host, lease.machine, lease.pid, lease.started)
