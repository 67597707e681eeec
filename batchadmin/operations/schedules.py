"""What an operator can do to a job's schedule.

An entry in SCHEDULE_OPERATIONS becomes a `batch` subcommand, an address in the console and the API, and a choice in
the audit filter.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, date
from typing import Any

from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.errors import InvalidJobParameters, StaleRequest
from batchadmin.operations.backfilling import MOST_BACKFILLED, backfill, describe_slots, rows_in_range
from batchadmin.operations.forms import OperationForm
from batchadmin.operations.schedule_forms import BackfillForm, PauseForm, RangeForm, SkipForm
from batchadmin.queries.schedules import scheduled_job
from batchadmin.repository import actions, schedules
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Slot
from batchadmin.teams import Right
from batchadmin.text import storable

MOST_SKIPPED = 50_000  # slots at once, which is a month of minutes


@dataclass(frozen=True, kw_only=True)
class ScheduleOperation:
    name: str
    help: str
    function: Callable[..., str]  # it is given the job, the actor, and the form's cleaned data as keywords
    form: type[OperationForm] = OperationForm

    def perform(self, job_name: str, actor: Actor, data: Mapping[str, Any]) -> str:
        job = scheduled_job(job_name, Right.OPERATE)  # this is reported before any mistake in the form
        with logging_refusals(self.name, actor, subject=job.name):
            return self.function(job, actor, **self.form(data).arguments())


def pause(job: Job, actor: Actor, *, reason: str) -> str:
    outcome = "The schedule launches nothing until it is unpaused. Runs that have started will carry on."
    with schedules.locked(job.name) as state:
        if state.paused_at:
            raise StaleRequest(f"{state.paused_by} has paused the schedule of {job.name} already.")
        schedules.pause(state, actor.name, reason)
        actions.record(job.name, "pause", actor, outcome, reason)
    return outcome


def unpause(job: Job, actor: Actor) -> str:
    outcome = "The schedule is active again, and will catch up on the slots that it missed, up to its limit."
    with schedules.locked(job.name) as state:
        if not state.paused_at:
            raise StaleRequest(f"The schedule of {job.name} is not paused.")
        schedules.unpause(state)
        actions.record(job.name, "unpause", actor, outcome)
    return outcome


def skip(job: Job, actor: Actor, *, first: date, last: date, reason: str) -> str:
    with schedules.locked(job.name):
        rows = rows_in_range(job, first, last, MOST_SKIPPED)
        chosen = [row for row in rows if row.can_be_skipped]
        if not chosen:
            raise InvalidJobParameters(
                f"{job.name} has nothing to skip in that range, because every slot has been launched, skipped or "
                "left out. To give up a slot whose run has failed, abandon its instance."
            )
        skipped = {"state": Slot.State.SKIPPED, "note": storable(reason), "asked_by": storable(actor.name)}
        schedules.put(Slot(job_name=job.name, key=row.time.key, **skipped) for row in chosen)
        outcome = f"{describe_slots(chosen)} will not be launched."
        actions.record(job.name, "skip", actor, outcome, reason)
    return outcome


def unskip(job: Job, actor: Actor, *, first: date, last: date) -> str:
    """Slots that are past due are launched, except those from before the schedule began, which need a backfill."""
    with schedules.locked(job.name) as state:
        chosen = [row for row in rows_in_range(job, first, last, MOST_SKIPPED) if row.state == Slot.State.SKIPPED]
        if not chosen:
            raise InvalidJobParameters(f"No slot of {job.name} is skipped in that range.")
        now = timezone.now().astimezone(UTC)
        past = {row.time.key for row in chosen if state.started_at <= row.time.due <= now}
        if len(past) > MOST_BACKFILLED:
            raise InvalidJobParameters(f"That would launch more than {MOST_BACKFILLED:,} slots; give a shorter range.")
        schedules.reopen(job.name, sorted(past), actor.name)
        schedules.forget(job.name, [row.time.key for row in chosen if row.time.key not in past])
        outcome = f"{describe_slots(chosen)} will no longer be skipped."
        actions.record(job.name, "unskip", actor, outcome)
    return outcome


_ALL = [
    ScheduleOperation(name="pause", help="Pause a job's schedule.", form=PauseForm, function=pause),
    ScheduleOperation(name="unpause", help="Start a paused schedule again. It then catches up.", function=unpause),
    ScheduleOperation(name="skip", help="Keep slots of a schedule from being launched.", form=SkipForm, function=skip),
    ScheduleOperation(name="unskip", help="Let skipped slots be launched after all.", form=RangeForm, function=unskip),
    ScheduleOperation(
        name="backfill", help="Have the scheduler launch past slots.", form=BackfillForm, function=backfill
    ),
]
SCHEDULE_OPERATIONS = {operation.name: operation for operation in _ALL}
