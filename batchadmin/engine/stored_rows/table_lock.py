"""Keeps loads out of a table while a correction, a sync or an undo decides which of its rows go.

A load that found a row already present in between would lose its record with that row. Any number of loads share a
table. The lock is a note in the step's checkpoint, so it ends with the step, and needs no session of its own.
"""

import random

from django.db.models import F

from batchadmin.engine.leases.recovery import recover_if_lost
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.repository import permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import Checkpoint, InstanceSummary, Status
from batchadmin.repository.models.spring import RUNNING


def lock_tables(runner: StepRunner, tables: list[str], *, exclusive: bool) -> None:
    """Each step commits its note before it looks for the others', so at least one of two rivals sees the other."""
    announced = None
    while True:
        _note(runner, {"tables": tables, "exclusive": exclusive})
        holder = _holder(runner, tables, exclusive=exclusive)
        if holder is None:
            return
        _note(runner, None)
        recover_if_lost(holder, Actor(f"{runner.run.job.name} instance {runner.run.instance_id}", "waiting job"))
        if holder.pk != announced:
            name = permitted.name_for(runner.run.state.team, holder)
            runner.run.log.info("Waiting for %s, which is using the same table.", name)
            announced = holder.pk
        runner.wait(random.uniform(0.2, 1))


def _note(runner: StepRunner, lock: dict[str, object] | None) -> None:
    with runner.owner.fenced():
        Checkpoint.objects.filter(pk=runner.row.pk).update(table_lock=lock)


def _holder(runner: StepRunner, tables: list[str], *, exclusive: bool) -> InstanceSummary | None:
    running = InstanceSummary.objects.filter(status__in=RUNNING).values("last_execution")
    others = Checkpoint.objects.filter(step__job_execution__in=running, step__status=Status.STARTED)
    others = others.exclude(pk=runner.row.pk).filter(table_lock__isnull=False)
    for lock, instance_id in others.values_list("table_lock", F("step__job_execution__job_instance")):
        if (exclusive or lock["exclusive"]) and set(tables) & set(lock["tables"]):
            return InstanceSummary.objects.get(pk=instance_id)
    return None
