"""Leases run on the database's clock, so the clocks of workers do not matter."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass

from django.db.models import Expression, Q
from django.db.models.functions import Now

from batchadmin import conf
from batchadmin.processes import Process
from batchadmin.repository.models import Lease


@dataclass(frozen=True)
class Holder:
    execution_id: int
    tag: str  # on the worker's transactions, so that recovery can end them
    process: Process | None
    expired: bool


def _expiry() -> Expression:
    return Now() + conf.lease_duration()


def grant(execution_id: int, process: Process | None) -> None:
    Lease.objects.create(execution_id=execution_id, expires_at=_expiry(), **(asdict(process) if process else {}))


def claim(execution_id: int, process: Process) -> bool:
    """Takes a lease that was granted to no process. Only one claim can succeed."""
    return bool(Lease.objects.filter(pk=execution_id, pid=None).update(expires_at=_expiry(), **asdict(process)))


def renew(execution_id: int) -> bool:
    return bool(Lease.objects.filter(pk=execution_id).update(expires_at=_expiry()))


def release(execution_id: int) -> None:
    Lease.objects.filter(pk=execution_id).delete()


def holder(execution_id: int, lock: bool = False) -> Holder | None:
    return holders([execution_id], lock).get(execution_id)


def holders(execution_ids: Iterable[int], lock: bool = False) -> dict[int, Holder]:
    leases = Lease.objects.filter(pk__in=execution_ids).annotate(expired=Q(expires_at__lt=Now()))
    return {
        lease.pk: Holder(lease.pk, f"batchadmin {lease.pk} {lease.token.hex}", _process(lease), lease.expired)
        for lease in (leases.select_for_update() if lock else leases)
    }


def _process(lease: Lease) -> Process | None:
    if lease.pid is None or lease.started is None:
        return None
    return Process(lease.host, lease.machine, lease.pid, lease.started)
