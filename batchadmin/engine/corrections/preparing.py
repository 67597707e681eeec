"""Carries out what a correction or a sync has decided about the stored rows, before its records are loaded.

Rows go first, so that a record can take over a unique value of a row that it replaces.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from batchadmin import plain_json
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.corrections.comparison import Comparison, reads_mended_rejects
from batchadmin.engine.corrections.judging import is_judged, judge
from batchadmin.engine.corrections.sync import still_marked
from batchadmin.engine.request import REMOVE
from batchadmin.engine.steps.endings import Failed
from batchadmin.engine.steps.run import Run
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.engine.stored_rows.archiving import Archiver, change_of, removal_of
from batchadmin.engine.stored_rows.removing import Removal
from batchadmin.engine.stored_rows.table_lock import lock_tables
from batchadmin.errors import Refusal
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables import restoring
from batchadmin.items.tables.marking import Marking
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import preparations, step_history, steps, sync_marks
from batchadmin.repository.models import Amendment, SyncMark
from batchadmin.spill import in_pages


def amendable_manifests(step: ChunkStep, run: Run) -> Sequence[str]:
    """The ids of the manifests whose rows a record may replace."""
    writer = step.chunk_writer
    if writer.manifest_rows and writer.has_natural_key and run.may_amend and not reads_mended_rejects(step, run):
        return run.corrected
    return []


def note_unchanged_records(step: ChunkStep, run: Run, history: step_history.StepHistory) -> None:
    if is_judged(step, run):
        run.state.unchanged_records = preparations.unchanged_records(history.series) or ()


def wait_for_table(step: ChunkStep, runner: StepRunner) -> None:
    """Only records with a natural key can meet the rows of other loads."""
    table = step.chunk_writer.table_rows
    if table and table.has_natural_key:
        removes_rows = step.chunk_writer.sync is not None or runner.run.state.missing == REMOVE
        lock_tables(runner, [table.table], exclusive=removes_rows)


@contextmanager
def judged(step: ChunkStep, runner: StepRunner, history: step_history.StepHistory) -> Iterator[Comparison | None]:
    """None if there is nothing to prepare, or that has been done. An obstacle fails the step with no row changed."""
    run = runner.run
    # Since the last attempt, another load may have brought a row that a mended record would update.
    is_judged_at_each_start = reads_mended_rejects(step, run) and step.chunk_writer.updates_rows
    is_to_prepare = is_judged(step, run) and preparations.unchanged_records(history.series) is None
    if not is_to_prepare and not is_judged_at_each_start:
        yield None
        return
    with ExitStack() as stack:
        try:
            comparison = stack.enter_context(judge(step, run.as_dry_run(), raise_if_stopping=runner.raise_if_stopping))
            if comparison.obstacles:
                raise comparison.obstacles[0]
        except Refusal as refusal:
            raise Failed(refusal, final=True) from None  # a fallback would take it for a failure of the work
        yield comparison


def prepare(comparison: Comparison, runner: StepRunner, history: step_history.StepHistory) -> None:
    """After a failure, a new comparison finds what is left to do."""
    archiver = Archiver(runner)
    size = comparison.step.size_in(runner.run)
    with archiver.chunk():
        steps.forget_missing(history.series)
    _remove(comparison, archiver, size)
    for page in in_pages(comparison.to_list, size):
        with archiver.chunk() as archive:
            archive += [_listed(kind, row) for kind, row in page]
    table = comparison.table
    sync = comparison.step.chunk_writer.sync
    if table and sync:
        marking = Marking(table.target, sync.mark)
        for keys in in_pages(comparison.to_mark, size):
            with archiver.chunk() as archive:
                archive += _mark(table, marking, keys)
        for marks in in_pages(comparison.to_unmark, size):
            with archiver.chunk() as archive:
                archive += _unmark(table, marks)
    with archiver.chunk():
        preparations.save(runner.row.pk, comparison.unchanged)


def _remove(comparison: Comparison, archiver: Archiver, size: int) -> None:
    if not comparison.to_remove:
        return
    assert comparison.rows
    removal = Removal(comparison.table) if comparison.table else None
    remove = removal.remove if removal else comparison.rows.remove
    if removal:
        size = removal.page_size(size, len(comparison.to_remove))
    with archiver.together(is_wanted=removal is not None and removal.is_all_or_nothing):
        for keys in comparison.to_remove.pages(size):
            with archiver.chunk() as archive:
                archive += map(removal_of, remove(list(keys)))


def _listed(kind: Amendment.Kind, row: StoredRow) -> Amendment:
    return Amendment(kind=kind, key=row.key, before=plain_json.dumps(row.values))


def _mark(table: TableRows, marking: Marking, keys: Sequence[str]) -> list[Amendment]:
    found = list(table.find(keys, lock=True).values())
    values = table.as_fields_give(found, marking.names)
    rows = [row for row, given in zip(found, values, strict=True) if not marking.is_on(given)]
    table.set_values(rows, marking.values())
    changes = _changes(table, Amendment.Kind.MARKED, rows, marking.names)
    sync_marks.put(table.table, [(row, each.before, each.after) for row, each in zip(rows, changes, strict=True)])
    return changes


def _unmark(table: TableRows, marks: list[SyncMark]) -> list[Amendment]:
    changes = []
    rows_by_values: dict[str, list[StoredRow]] = {}
    for mark, row in still_marked(table, marks, lock=True):
        rows_by_values.setdefault(mark.before, []).append(row)
    for before, rows in rows_by_values.items():
        values = restoring.decoded(table.model, json.loads(before))
        table.set_values(rows, values)
        changes += _changes(table, Amendment.Kind.UNMARKED, rows, list(values))
    sync_marks.forget(table.table, [(mark.key, mark.after) for mark in marks])
    return changes


def _changes(
    table: TableRows, kind: Amendment.Kind, rows: Sequence[StoredRow], names: Sequence[str]
) -> list[Amendment]:
    """It reads the new values back, since the table or the model's save() may have stored others."""
    after = table.with_primary_keys([row.primary_key for row in rows])
    return list(map(partial(change_of, kind, names), rows, after))
