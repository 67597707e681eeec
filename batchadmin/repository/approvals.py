"""Requests for approval, and their answers."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from batchadmin import db
from batchadmin.repository import relatives
from batchadmin.repository.actions import CHANNELS_OF_PEOPLE
from batchadmin.repository.models import Action, ApprovalRequest, Status
from batchadmin.repository.models.spring import FINISHED
from batchadmin.repository.read_once import remembered_by_id
from batchadmin.text import storable

_TIME_TO_GO_ON = timedelta(minutes=5)


def all_waiting() -> QuerySet[ApprovalRequest]:
    """The requests that have no answer yet. Abandoning an instance withdraws its request."""
    return ApprovalRequest.objects.filter(decision="").exclude(instance__summary__status__in=FINISHED).order_by("pk")


@remembered_by_id
def waiting(instance_ids: Collection[int]) -> dict[int, list[ApprovalRequest]]:
    """For each instance, its own waiting requests, and those of the children that it ran as their top parent."""
    found: dict[int, list[ApprovalRequest]] = {each: [] for each in instance_ids}
    for request in all_waiting().filter(Q(instance__in=instance_ids) | Q(top__in=instance_ids)):
        for each in {request.instance_id, request.top_id} & found.keys():
            found[each].append(request)
    return found


def waiting_for(instance_id: int) -> list[ApprovalRequest]:
    return waiting([instance_id])[instance_id]


def latest(instance_id: int, step: str) -> ApprovalRequest | None:
    return ApprovalRequest.objects.filter(instance=instance_id, step=step).order_by("pk").last()


def was_just_approved(top_id: int) -> bool:
    recent = ApprovalRequest.objects.filter(decided_at__gt=timezone.now() - _TIME_TO_GO_ON, is_used=False)
    return recent.filter(Q(instance=top_id) | Q(top=top_id)).exists()


def any_used_by(instance_ids: Collection[int]) -> bool:
    return ApprovalRequest.objects.filter(instance__in=instance_ids, is_used=True).exists()


def any_under(top_ids: Collection[int]) -> bool:
    """Whether those instances, or children that they ran, have ever come to an approval."""
    return ApprovalRequest.objects.filter(Q(instance__in=top_ids) | Q(top__in=top_ids)).exists()


def holding_up(job_name: str) -> QuerySet[ApprovalRequest]:
    """Those of the job's instances that wait for an answer, or have been approved and have yet to go on."""
    has_yet_to_go_on = Q(decision=ApprovalRequest.Decision.APPROVED, is_used=False, top__summary__status=Status.STOPPED)
    later = ApprovalRequest.objects.filter(instance=OuterRef("instance"), step=OuterRef("step"), pk__gt=OuterRef("pk"))
    has_yet_to_go_on &= ~Q(Exists(later))
    of_job = Q(instance__job_name=job_name) | Q(top__job_name=job_name)
    return ApprovalRequest.objects.filter(of_job, Q(pk__in=all_waiting()) | has_yet_to_go_on).order_by("pk")


def add(request: ApprovalRequest) -> None:
    ApprovalRequest.objects.bulk_create([request])


def mark_used(request: ApprovalRequest) -> None:
    ApprovalRequest.objects.filter(pk=request.pk).update(is_used=True)


def decide(requests: Sequence[ApprovalRequest], decision: str, name: str) -> None:
    """It needs the lock of each request's instance."""
    ApprovalRequest.objects.filter(pk__in=[each.pk for each in requests]).update(
        decision=decision, decided_by=storable(name), decided_at=timezone.now()
    )


def askers(requests: Sequence[ApprovalRequest]) -> list[str]:
    """All who have launched or restarted any part of the work, since each may have chosen a file or an option."""
    family = {each for request in requests for each in relatives.family(request.instance_id)}
    instance_ids = family | relatives.later_work_on(family)
    beginnings = Action.objects.filter(
        instance__in=instance_ids, name__in=["launch", "restart"], channel__in=CHANNELS_OF_PEOPLE, refused=False
    )
    return sorted(set(beginnings.values_list("actor", flat=True)))


def is_asker(name: str, names: Sequence[str]) -> bool:
    """A system user and a Django user of the same name are taken for one person."""
    return name.casefold() in map(str.casefold, names)


def forget_figures(instance_ids: Sequence[int]) -> None:
    """Erases the figures that were shown to approvers, since those can quote records."""
    with db.writing(patient=True):
        ApprovalRequest.objects.filter(instance__in=instance_ids).update(shown_text="")
