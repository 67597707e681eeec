"""What an undo covers: an instance with its children, and the tables that they wrote."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NoReturn

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.external import ExternalStep
from batchadmin.definition.registry import all_jobs, get_job
from batchadmin.definition.steps import TaskStep
from batchadmin.engine.stored_rows.descriptions import name_of
from batchadmin.engine.stored_rows.other_loads import run_of
from batchadmin.errors import UndoRefused
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import (
    external_calls,
    instances,
    loads,
    manifests,
    permitted,
    relatives,
    step_history,
    writers,
)
from batchadmin.repository.models import InstanceSummary, Manifest
from batchadmin.repository.purging import HISTORY
from batchadmin.text import counted
from batchadmin.ways_forward import ByHand


@dataclass
class WrittenTable:
    rows: TableRows
    steps: list[tuple[InstanceSummary, ChunkStep]] = field(default_factory=list)  # that wrote it, oldest first

    @property
    def summaries(self) -> list[InstanceSummary]:
        return list({summary.pk: summary for summary, _ in self.steps}.values())

    @cached_property
    def have_provenance(self) -> list[bool]:
        """For each of the steps, whether its writer stamps rows with a provenance."""
        return [step.chunk_writer.manifest_rows is not None for _, step in self.steps]

    @cached_property
    def manifest_ids(self) -> list[str]:
        """The ids of the manifests that its rows may have as their provenance."""
        return self._manifests_of([summary for summary, step in self.steps if step.chunk_writer.manifest_rows])

    @cached_property
    def manifests_without_ledger(self) -> list[str]:
        """The ids of the manifests whose rows can be found only by their provenance."""
        if not self.rows.has_natural_key:
            return self.manifest_ids
        return self._manifests_of([summary for summary in self.summaries if HISTORY in summary.purged])

    def _manifests_of(self, summaries: list[InstanceSummary]) -> list[str]:
        own = Manifest.objects.filter(pk__in=[summary.pk for summary in summaries])
        return list(own.values_list("manifest_id", flat=True))

    @cached_property
    def has_changes(self) -> bool:
        """Whether they did more than insert rows."""
        return any(load.changes().exists() for load in self.loads)

    def has_ledger_of(self, load: loads.Load) -> bool:
        summary, _ = self.steps[self.position_of(load)]
        return self.rows.has_natural_key and HISTORY not in summary.purged

    def position_of(self, load: loads.Load) -> int:
        assert load.step
        return [(summary.pk, step) for summary, step in self.steps].index((load.instance_id, load.step))

    def name_of(self, other: InstanceSummary) -> str:
        return permitted.name_for(permitted.team_of(self.summaries[0]), other)

    def namesake(self, manifest_ids: list[str]) -> InstanceSummary | None:
        """A standing instance of another job, whose rows in this table have one of these as their provenance too."""
        jobs = [job for job in all_jobs() if any(map(self.rows.may_share_rows_with, job.manifest_rows.values()))]
        found = [manifest for manifest_id in manifest_ids for manifest in manifests.with_id(jobs, manifest_id)]
        others = [
            each.instance.summary for each in manifests.standing(found) if each.instance.summary not in self.summaries
        ]
        return others[0] if others else None

    @cached_property
    def loads(self) -> list[loads.Load]:
        own = {(summary.pk, step) for summary, step in self.steps}
        found = loads.of_instances(self.rows.table, [summary.pk for summary in self.summaries])
        return [load for load in found if (load.instance_id, load.step) in own]


class Family:
    def __init__(self, instance_id: int) -> None:
        self.root = instances.get(instance_id)
        children = (instances.get(each) for each in relatives.below(instance_id))
        self.members = [self.root, *(child for child in children if not child.is_undone)]
        self.ids = [member.pk for member in self.members]

    @cached_property
    def has_begun_to_be_undone(self) -> bool:
        return self.root.undo_id is not None and step_history.has_changed_rows(self.root.undo_id)

    def tables(self) -> list[WrittenTable]:
        """The tables that it wrote, the last one first, since that is the order in which to take them back."""
        tables: dict[str, WrittenTable] = {}
        for summary, step in self._steps_in_order():
            rows = step.chunk_writer.table_rows
            if rows is None:
                continue
            table = tables.setdefault(rows.table, WrittenTable(rows))
            has_other_provenance = rows.column and table.rows.column and rows.column != table.rows.column
            if rows.keys.names != table.rows.keys.names or has_other_provenance:
                raise UndoRefused(
                    f"Steps {table.steps[0][1].name} and {step.name} identify the rows of {rows.table} by different "
                    "fields, so one undo cannot take both back.",
                    [ByHand("take their work back in your own code, or undo each child alone")],
                )
            if rows.column:
                table.rows = rows
            table.steps.append((summary, step))
        return list(reversed(tables.values()))

    def _steps_in_order(self) -> list[tuple[InstanceSummary, ChunkStep]]:
        """The chunk steps that have run, oldest first.

        For a purged instance that is all of them, since any may have.
        """
        found = []
        for summary in sorted(self.members, key=lambda each: each.pk):
            history = step_history.history(summary.pk)
            for step in get_job(summary.job_name).chunk_steps:
                if step.name in history or HISTORY in summary.purged:
                    began = history[step.name].first.create_time if step.name in history else summary.created_at
                    found.append((began, summary, step))
        return [(summary, step) for _, summary, step in sorted(found, key=lambda each: each[0])]

    def refuse_unless_writers_can_undo(self) -> None:
        for summary in self.members:
            known = {step.name: step for step in get_job(summary.job_name).chunk_steps}
            for name, recorded in _steps_that_stored_records(summary).items():
                _refuse_unless_it_can_undo(summary, name, known.get(name), recorded)

    def what_stays(self) -> Iterator[str]:
        """Sentences about the work that cannot be taken back."""
        for summary in self.members:
            history = step_history.history(summary.pk)
            for step in get_job(summary.job_name).all_steps:
                past = history.get(step.name)
                has_run = bool(past and past.has_work) or (HISTORY in summary.purged and summary.has_worked)
                of_step = f"step {step.name} of {summary.job_name}"
                if isinstance(step, ExternalStep):
                    calls = external_calls.count_made(summary.pk, step.name)
                    if calls:
                        yield f"The {counted(calls, 'outside call')} of {of_step}."
                elif isinstance(step, TaskStep) and has_run:
                    yield f"What the task in {of_step} did."
                elif isinstance(step, ChunkStep) and step.chunk_writer.writes_a_file and (past or has_run):
                    yield f"The file of {of_step}{_paths(summary, step)}."


def _paths(summary: InstanceSummary, step: ChunkStep) -> str:
    with suppress(Exception):  # the job's own function may need what has been purged
        return "".join(f", {path}" for path in step.chunk_writer.files_written(run_of(summary, step.name)))
    return ""


def _steps_that_stored_records(summary: InstanceSummary) -> dict[str, writers.Facts]:
    """Where a purge has left no record of them, it may have been any."""
    known = writers.by_step(summary)
    if known is not None:
        return known
    return {step.name: None for step in get_job(summary.job_name).chunk_steps if summary.records}


def _refuse_unless_it_can_undo(
    summary: InstanceSummary, name: str, step: ChunkStep | None, recorded: writers.Facts
) -> None:
    def refuse(problem: str, advice: str) -> NoReturn:
        raise UndoRefused(f"Step {name} of {name_of(summary)} {problem}.", [ByHand(advice)])

    if step is None:
        refuse("changed rows, but the job no longer has it", "put the step back")
    if isinstance(step, ExternalStep) or step.chunk_writer.writes_a_file:
        return
    rows = step.chunk_writer.table_rows
    if rows is None:
        problem = "has a writer that cannot undo its work. Only a ModelWriter with a key or a provenance can"
        refuse(problem, "take its work back in your own code")
    if len(step.databases) > 1:
        refuse(
            "writes to another database, where a crash during an undo could lose the archive of its rows",
            "change those rows in that database yourself",
        )
    fact = writers.first_difference(recorded, rows.definition)
    if fact:
        refuse(f"had another {fact} when it ran", "put its writer back as it was")
