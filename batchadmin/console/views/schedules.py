"""A schedule's slots, the preview of a backfill, and the operations on a schedule."""

from collections import Counter
from datetime import date
from functools import partial
from typing import Any

from django.core.paginator import Paginator
from django.http import Http404, HttpResponse
from django.shortcuts import redirect

from batchadmin.console.access import OPERATE, POST, VIEW, ConsoleRequest, actor_of, console_view
from batchadmin.console.pages import page
from batchadmin.console.refusals import refusal_html
from batchadmin.console.results import report_outcome
from batchadmin.console.schedules import calendar_url, day_or_moment
from batchadmin.definition.job import Job
from batchadmin.errors import Refusal
from batchadmin.operations.backfilling import preview_backfill
from batchadmin.operations.schedule_forms import RangeForm
from batchadmin.operations.schedules import ScheduleOperation
from batchadmin.queries.calendar import by_urgency
from batchadmin.queries.schedules import (
    NEEDING_A_PERSON,
    NOT_SCHEDULED,
    SlotRow,
    rows_needing_a_person,
    schedule_rows,
    slot_rows,
)
from batchadmin.repository import permitted
from batchadmin.repository.models import Slot
from batchadmin.repository.scheduler_heartbeats import schedulers

SLOTS_ON_A_PAGE = 60

# The scheduler comes to the others by itself. Whether a slot can run is for the preview to say.
_WORTH_A_BACKFILL = (*NEEDING_A_PERSON, NOT_SCHEDULED)


@console_view(OPERATE, POST)
def perform(request: ConsoleRequest, name: str, operation: ScheduleOperation) -> HttpResponse:
    report_outcome(request, partial(operation.perform, name, actor_of(request), request.POST))
    return redirect(calendar_url(permitted.job(name), day_or_moment(request.POST.get("first", ""))))


@console_view(VIEW)
def slots(request: ConsoleRequest, name: str) -> HttpResponse:
    """Those of the day or the time in `at`, or else all that need a person for the reason in `state`."""
    job = _job_with_slots(name)
    at = day_or_moment(request.GET.get("at", ""))
    state = request.GET.get("state", "")
    if at:
        found = _slots_at(job, at, state, request.GET.get("page"))
    elif "at" in request.GET:
        raise Http404("That is neither a day nor a time.")
    else:
        found = _slots_needing_a_person(job, state, request.GET.get("page"))
    return page(request, "schedule/slots", "jobs", job=job, **found)


def _slots_at(job: Job, at: date, state: str, page_number: str | None) -> dict[str, Any]:
    rows = slot_rows(job, at, at)
    chosen = [row for row in rows if row.state == state]
    shown = Paginator(chosen or rows, SLOTS_ON_A_PAGE).get_page(page_number)
    return {
        "day": rows[0].time.day if rows else at,
        "only": rows[0] if len(rows) == 1 else None,
        "state": state if chosen else "",
        "total": len(rows),
        "counts": by_urgency(Counter(row.state for row in rows)),
        "rows": list(shown),
        "page": shown,
        "first": at.isoformat(),
        **_offers(rows),
    }


def _slots_needing_a_person(job: Job, state: str, page_number: str | None) -> dict[str, Any]:
    (schedule,) = schedule_rows([job])
    groups = {group.state: group for group in schedule.groups}
    group = groups.get(state) or next(iter(groups.values()), None)
    if group is None:
        return {}
    shown = Paginator(range(group.count), SLOTS_ON_A_PAGE).get_page(page_number)
    rows = rows_needing_a_person(job, group.state, shown.start_index() - 1, SLOTS_ON_A_PAGE)
    return {
        "state": group.state,
        "counts": list(schedule.needing_a_person.items()),
        "rows": rows,
        "page": shown,
        "first": group.first.key,
        "last": group.last.key,
        **_offers(rows),
    }


def _offers(rows: list[SlotRow]) -> dict[str, bool]:
    return {
        "offers_skip": any(row.can_be_skipped and row.state != NOT_SCHEDULED for row in rows),
        "offers_unskip": any(row.state == Slot.State.SKIPPED for row in rows),
        "offers_backfill": any(row.state in _WORTH_A_BACKFILL for row in rows),
    }


@console_view(OPERATE)
def backfill_preview(request: ConsoleRequest, name: str) -> HttpResponse:
    job = _job_with_slots(name)
    planned = []
    refusal = None
    if "first" in request.GET:
        try:
            planned = preview_backfill(job, **RangeForm(request.GET).arguments())
        except Refusal as error:
            refusal = refusal_html(error)
    (schedule,) = schedule_rows([job])
    return page(
        request,
        "schedule/backfill",
        "jobs",
        job=job,
        schedule=schedule,
        schedulers=schedulers(),
        first=request.GET.get("first", ""),
        last=request.GET.get("last", ""),
        refusal=refusal,
        planned=planned,
        to_run=sum(each.will_run for each in planned),
    )


def _job_with_slots(name: str) -> Job:
    job = permitted.job(name)
    if not job.schedule or not job.schedule.parameter:
        raise Http404("This job has no calendar.")
    return job
