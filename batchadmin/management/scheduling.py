"""`batch scheduler`, `batch schedules`, and the operations on a schedule."""

import os
from contextlib import nullcontext
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from django.utils import timezone

from batchadmin.definition.job import Job
from batchadmin.errors import InvalidJobParameters
from batchadmin.management.base import EXIT_FAILED, BatchCommand
from batchadmin.management.foreground import log_to_stderr
from batchadmin.management.output import schedule_reports
from batchadmin.management.output.text import Report
from batchadmin.operations.backfilling import MOST_BACKFILLED, preview_backfill, rows_in_range
from batchadmin.operations.schedule_forms import RangeForm
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.queries.schedules import SlotRow, schedule_rows, scheduled_job, slot_rows
from batchadmin.repository.scheduler_heartbeats import schedulers
from batchadmin.scheduler.loop import PROBLEM, Scheduler

_DAYS_SHOWN = 14
_SLOTS_SHOWN = 30


def run_scheduler(command: BatchCommand, options: dict[str, Any]) -> int:
    processes = options["concurrency"] or os.cpu_count() or 1
    scheduler = Scheduler(processes=processes, verbosity=command.verbosity, interval=options["interval"])
    with log_to_stderr() if command.verbosity else nullcontext():
        if not options["once"]:
            scheduler.run_for_ever()
            return 0
        events = scheduler.run_once()
    summary = "\n".join(event.text for event in events) or "Nothing to do."
    command.emit({"events": [asdict(event) for event in events]}, summary)
    return EXIT_FAILED if any(event.kind == PROBLEM for event in events) else 0


def schedules_report(options: dict[str, Any]) -> Report:
    if options["job"] is None:
        if options["first"] or options["last"]:
            raise InvalidJobParameters("--from and --to list the slots of one job, so give the job's name too.")
        return schedule_reports.schedules_report(schedule_rows(), schedulers())
    job = scheduled_job(options["job"])
    return schedule_reports.schedules_report(schedule_rows([job]), schedulers(), _slots_to_show(job, options))


def _slots_to_show(job: Job, options: dict[str, Any]) -> list[SlotRow]:
    assert job.schedule
    if options["first"] or options["last"]:
        return rows_in_range(job, limit=MOST_BACKFILLED, **RangeForm(options).arguments())
    if job.schedule.each:
        return []
    now = timezone.now().astimezone(job.schedule.zone)
    return slot_rows(job, now.date() - timedelta(days=_DAYS_SHOWN), now)[-_SLOTS_SHOWN:]


def operate(command: BatchCommand, name: str, options: dict[str, Any]) -> None:
    if options.get("plan"):
        planned = preview_backfill(scheduled_job(options["job"]), **RangeForm(options).arguments())
        command.emit(*schedule_reports.backfill_report(planned))
        return
    outcome = SCHEDULE_OPERATIONS[name].perform(options["job"], command.actor, options)
    (row,) = schedule_rows([scheduled_job(options["job"])])
    command.emit({"outcome": outcome, "schedule": row.as_data()}, outcome)
