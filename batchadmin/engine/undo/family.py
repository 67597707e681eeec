"""What an undo covers: an instance with its children, and the tables that they wrote."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.external import WITH_OUTSIDE_CALLS, ExternalStep
from batchadmin.definition.registry import get_job
from batchadmin.definition.steps import TaskStep
from batchadmin.engine.stored_rows.descriptions import name_of
from batchadmin.engine.stored_rows.other_loads import run_of
from batchadmin.errors import UndoRefused
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import external_calls, instances, loads, manifests, steps
from batchadmin.repository.models import InstanceSummary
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

    @property
    def manifest_ids(self) -> list[str]:
        if self.rows.target.provenance is None:
            return []
        own = manifests.light().filter(pk__in=[summary.pk for summary in self.summaries])
        return [manifest.manifest_id for manifest in own]

    @property
    def loads(self) -> list[loads.Load]:
        own = {(summary.pk, step) for summary, step in self.steps}
        found = loads.of_instances(self.rows.table, [summary.pk for summary in self.summaries])
        return [load for load in found if (load.instance_id, load.step) in own]


class Family:
    def __init__(self, instance_id: int) -> None:
        self.root = instances.get(instance_id)
        children = (instances.get(each) for each in instances.below(instance_id))
        self.members = [self.root, *(child for child in children if not child.is_undone)]
        self.ids = [member.pk for member in self.members]

    def tables(self) -> list[WrittenTable]:
        """The one that was written last comes first, since that is the order in which to take them back."""
        tables: dict[tuple[object, ...], WrittenTable] = {}
        for summary, step in self._steps_in_order():
            rows = step.chunk_writer.table_rows
            if rows is not None:
                place = (rows.table, rows.column, *rows.keys.names)
                tables.setdefault(place, WrittenTable(rows)).steps.append((summary, step))
        return list(reversed(tables.values()))

    def _steps_in_order(self) -> list[tuple[InstanceSummary, ChunkStep]]:
        """Of a purged instance, any step may have run."""
        found = []
        for summary in sorted(self.members, key=lambda each: each.pk):
            history = steps.history(summary.pk)
            for step in get_job(summary.job_name).chunk_steps:
                if step.name in history or HISTORY in summary.purged:
                    began = history[step.name].first.create_time if step.name in history else summary.created_at
                    found.append((began, summary, step))
        return [(summary, step) for _, summary, step in sorted(found, key=lambda each: each[0])]

    def refuse_unless_writers_can_undo(self) -> None:
        for summary in self.members:
            known = {step.name: step for step in get_job(summary.job_name).chunk_steps}
            for name in _steps_that_stored_records(summary):
                problem = _why_not(summary, name, known.get(name))
                if problem:
                    raise UndoRefused(f"Step {name} of {name_of(summary)} {problem[0]}.", [ByHand(problem[1])])

    def what_stays(self) -> Iterator[str]:
        """Sentences about the work that cannot be taken back."""
        for summary in self.members:
            history = steps.history(summary.pk)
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


def _steps_that_stored_records(summary: InstanceSummary) -> list[str]:
    if HISTORY in summary.purged:
        return [step.name for step in get_job(summary.job_name).chunk_steps if summary.records]
    names = []
    for name, past in steps.history(summary.pk).items():
        runs = [past]
        while runs[-1].earlier_run:
            runs.append(runs[-1].earlier_run)
        stored = any(each.totals.written or each.totals.amended for each in runs)
        if stored and not past.last.checkpoint.kind.endswith(WITH_OUTSIDE_CALLS):
            names.append(name)
    return names


def _why_not(summary: InstanceSummary, name: str, step: ChunkStep | None) -> tuple[str, str] | None:
    """The problem, and what to do about it."""
    if step is None:
        return "stored records, but the job no longer has it", "put the step back"
    if isinstance(step, ExternalStep) or step.chunk_writer.writes_a_file:
        return None
    rows = step.chunk_writer.table_rows
    if rows is None:
        cause = "has a writer that cannot undo: that needs a ModelWriter with a key or a provenance"
        return cause, "take its work back in your own code"
    if len(step.databases) > 1:
        return "writes to another database, where a crash could lose the archive", "change those rows there"
    past = steps.history(summary.pk).get(name)
    recorded = (past.last.checkpoint.definition if past else None) or {}
    for fact, value in rows.definition.items():
        if recorded.get(f"writer_{fact}", value) != value:
            return f"had another {fact} when it ran", "put its writer back as it was"
    return None
