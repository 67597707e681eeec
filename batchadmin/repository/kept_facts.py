"""What a purge must leave of an instance's history, so that exports, corrections and undos stay right."""

from typing import Any

from django.db.models import Q

from batchadmin.definition.registry import all_jobs
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import loads, step_history, writers
from batchadmin.repository.models import Amendment, Checkpoint, InstanceSummary


def of_instance(summary: InstanceSummary) -> dict[str, Any]:
    """`key_steps` are the step executions whose keys say which rows it shares with other manifests.

    They are kept only for tables with a provenance. Without one, every key of every load would have to be.
    """
    of_instance = Q(step__job_execution__job_instance=summary.pk)
    committed = Checkpoint.objects.filter(of_instance, step__commit_count__gt=0)
    answers = set(committed.values_list("wrote_elsewhere", flat=True))
    tables = _keyed_tables(summary.job_name)
    has_keys = tables is not None and all(rows.target.provenance for rows in tables) and not summary.is_undone
    key_steps = []
    if tables and has_keys:
        key_steps = [step for rows in tables for step in _key_steps(summary, rows)]
    return {
        "changed_rows": step_history.has_changed_rows(summary.pk),
        "tables": sorted(set(filter(None, committed.values_list("definition__writer_table", flat=True)))),
        "writers": writers.by_step(summary),
        "stored_counts": writers.stored_counts(summary),
        "wrote_elsewhere": _any_of(answers),
        "has_keys": has_keys,
        "key_steps": key_steps,
    }


def _any_of(answers: set[bool | None]) -> bool | None:
    """None stands for an answer that was not recorded."""
    if True in answers:
        return True
    return None if None in answers else False


def _keyed_tables(job_name: str) -> list[TableRows] | None:
    """None if the job is no longer defined."""
    for job in all_jobs():
        if job.name == job_name:
            tables = [step.chunk_writer.table_rows for step in job.chunk_steps]
            return [rows for rows in tables if rows and rows.has_natural_key]
    return None


def _key_steps(summary: InstanceSummary, rows: TableRows) -> list[int]:
    needs_written = loads.needs_written_keys(rows)
    return [
        load.row.pk
        for load in loads.of_instances(rows.table, [summary.pk])
        if needs_written or load.met_stored_rows or load.changes().filter(kind__in=Amendment.GIVING_UP).exists()
    ]
