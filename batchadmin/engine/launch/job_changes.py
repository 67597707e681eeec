"""Whether today's code can carry on what an earlier attempt began.

A change that would lose or double records is refused. One that may be harmless waits for an operator to accept it.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from batchadmin import typed_json
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.flow import Flow
from batchadmin.definition.job import Job
from batchadmin.definition.steps import Decision, Step
from batchadmin.engine.chunks import step_definitions
from batchadmin.engine.launch.restart_rules import Move, next_move
from batchadmin.engine.steps.run import Run
from batchadmin.items.files.layout import Layout
from batchadmin.repository import external_calls, manifests
from batchadmin.repository.models import InstanceSummary, Status
from batchadmin.repository.step_history import StepHistory

History = Mapping[str, StepHistory]


def changes_to_accept(job: Job, summary: InstanceSummary, params: Mapping[str, Any], history: History) -> list[str]:
    """The changes that an operator must accept, as sentences. Raises JobNotRestartable for one that nobody may.

    An instance stores the sentences that were accepted, so rewording one makes it ask again.
    """
    if summary.status == Status.COMPLETED:
        return []
    changes = [*new_steps_ahead(job, summary, history), *_changed_columns(job, summary, history)]
    for step in job.chunk_steps:
        past = history.get(step.name)
        if past and _will_resume(summary, past):
            for each in (past, *past.unfinished_partitions):
                changes += _renamings(job, step, summary, params, each)
    return [change for change in dict.fromkeys(changes) if change not in (summary.accepted_changes or [])]


def new_steps_ahead(job: Job, summary: InstanceSummary, history: History) -> Iterator[str]:
    """Steps that have been added, moved or made to rerun, and would now follow work that they are meant to precede."""
    earlier_order = summary.step_names
    for step, worked in _steps_ahead_of_work(job.flow, history, []):
        name = step.name
        past = history.get(step.name)
        if past is None:
            were_behind = earlier_order[earlier_order.index(name) :] if name in earlier_order else []
            overtaken = [later for later in worked if later not in were_behind]
            change = "now comes"
        elif step.allow_start_if_complete and not past.is_unfinished and past.last.checkpoint.reruns is False:
            overtaken = worked
            change = "now has allow_start_if_complete, and comes"
        else:
            continue
        if overtaken:
            yield (
                f"Step {name} of {job.name} {change} before step {overtaken[0]}, which has already committed work; "
                f"{name} would run now, and that work would not be done again."
            )


def _steps_ahead_of_work(flow: Flow, history: History, outside: list[str]) -> Iterator[tuple[Step, list[str]]]:
    """Each step that may run, with the later steps that have work. `outside` come after the whole flow."""
    for node in flow.nodes:
        name = node.step.name
        if node.handles_failure or next_move(node, history.get(name)) is Move.SKIP:
            continue
        reachable = flow.ahead_of(name) - {name}
        later = [inner.step for each in flow.nodes if each.step.name in reachable for inner in each.walk()]
        worked = [
            step.name
            for step in later
            if not isinstance(step, Decision) and step.name in history and history[step.name].has_work
        ]
        for inner_flow in node.step.flows:
            yield from _steps_ahead_of_work(inner_flow, history, worked + outside)
        if not node.step.flows or name in history:
            yield node.step, worked + outside


def _changed_columns(job: Job, summary: InstanceSummary, history: History) -> Iterator[str]:
    """A manifest pins which column each field is read from, so a mended reader would be ignored without a word."""
    if not job.file_readers:
        return
    manifest = manifests.light().select_related(None).filter(pk=summary.pk).first()
    if manifest is None:
        return
    for node in job.flow.walk():
        name = node.step.name
        if name not in job.file_readers or name not in manifest.layouts:
            continue
        if next_move(node, history.get(name)) is Move.SKIP:
            continue
        layout = Layout(**manifest.layouts[name])
        reader = job.file_readers[name]
        reader.refuse_if_unable_to_read(layout)
        if declared := reader.declared_differently(layout):
            yield (
                f"The reader of step {name} of {job.name} has changed {', '.join(declared)} since manifest {manifest} "
                "was pinned; a restart reads the file as it was pinned, and only a correction reads it anew."
            )
        fields = reader.fields_read_differently(layout, manifest.file_options.get("columns"))
        if fields:
            yield (
                f"Step {name} of {job.name} now looks for {', '.join(fields)} in other columns than manifest "
                f"{manifest} pinned; a restart reads the pinned ones, and only a correction reads the file anew."
            )


def _will_resume(summary: InstanceSummary, past: StepHistory) -> bool:
    if not past.is_unfinished:
        return False
    return past.has_a_place or bool(external_calls.count_unrecorded(summary.pk, past.last.step_name))


def _renamings(
    job: Job, step: ChunkStep, summary: InstanceSummary, params: Mapping[str, Any], past: StepHistory
) -> list[str]:
    recorded = past.last.checkpoint.definition or {}
    run = Run.of(job, step.name, summary, params, past.last.context.decode())
    if hasattr(past.last, "partition"):
        run.partition = typed_json.loads(past.last.partition.value)
    facts = step_definitions.of_writer(step, run)
    found_by_step: list[str] = []
    if step_definitions.has_reader(recorded):
        try:
            facts |= step_definitions.of_reader(step, run)
        except Exception:  # a queryset function may need an earlier step to run first, so the step checks it too
            found_by_step = past.last.checkpoint.unaccepted_changes or []
    return step_definitions.compare(recorded, facts, run) + found_by_step
