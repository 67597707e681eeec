"""Judges a correction or a sync before its instance exists, so that a refusal leaves no trace.

A plan also previews the records of a plain load. What that finds would fail the run, but does not refuse the launch.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import Error

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.job import Job
from batchadmin.engine.corrections.judging import is_judged, judge, too_many_rejects
from batchadmin.engine.corrections.previewing import OnBadRecord, Previewer, preview_by_reading
from batchadmin.engine.request import refusing_errors
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.engine.stored_rows.records_preview import RecordsPreview
from batchadmin.errors import InvalidJobParameters, Refusal
from batchadmin.repository import instances
from batchadmin.text import quoted


@dataclass(frozen=True)
class Planning:
    """A plan describes the obstacles that judging has found, and what accepting would allow, instead of refusing."""

    on_difference: OnDifference | None = None
    on_bad_record: OnBadRecord | None = None
    previews_records: bool = True


@dataclass
class Findings:
    effects: list[Effect] = field(default_factory=list)  # of a correction or a sync
    obstacles: list[Refusal] = field(default_factory=list)  # only a plan gets past these
    # Only a plan has the rest.
    previews: list[RecordsPreview] = field(default_factory=list)
    warnings: list[Refusal] = field(default_factory=list)  # why the run would fail, as things stand

    def add(self, other: "Findings") -> None:
        self.effects += other.effects
        self.obstacles += other.obstacles
        self.previews += other.previews
        self.warnings += other.warnings

    @property
    def changes_rows(self) -> bool:
        stores_records = any(each.counts.get("new") or each.counts.get("readable") for each in self.previews)
        return stores_records or any(effect.changes_rows for effect in self.effects)


def judge_steps(
    job: Job, params: Mapping[str, Any], state: RunState, planning: Planning | None, *, after_other_rows: bool
) -> Findings:
    """Each step is judged again when it starts, with what the steps before it have done."""
    findings = Findings()
    for step in job.chunk_steps:
        run = Run.before_launch(job, step.name, params, replace(state, is_dry_run=True))
        if not is_judged(step, run):
            if planning and planning.previews_records and step.name in job.file_readers:
                findings.add(
                    _preview_plain_load(step, run, planning, after_other_rows=after_other_rows or findings.changes_rows)
                )
            continue
        if step.chunk_reader.reads_rows and step.name not in job.manifest_steps and step is not job.all_steps[0]:
            after_other_rows = True  # what it reads may be the work of the steps before it
            continue
        if state.replaces:  # earlier steps have not run, so what they left for the instance before stands in
            run.job_context = instances.job_context(instances.get(state.replaces).last_execution_id).decode()
        try:
            with refusing_errors(f"A dry run of step {step.name}"):
                found = _judge(step, run, planning, after_other_rows=after_other_rows)
        except InvalidJobParameters as refusal:
            may_work_later = step is not job.all_steps[0] or after_other_rows or _is_retried(step, refusal)
            if planning or not may_work_later:
                raise
            after_other_rows = True
        else:
            findings.add(found)
            after_other_rows = after_other_rows or found.effects[0].changes_rows
    return findings


def foresee_step(step: ChunkStep, run: Run, *, after_other_rows: bool) -> Findings:
    """What a plan would say of one step of an instance that exists. `run` is a dry one."""
    if is_judged(step, run):
        return _judge(step, run, Planning(previews_records=False), after_other_rows=after_other_rows)
    if step.name in run.job.file_readers:
        return _preview_plain_load(step, run, Planning(), after_other_rows=after_other_rows)
    return Findings()


def _judge(step: ChunkStep, run: Run, planning: Planning | None, *, after_other_rows: bool) -> Findings:
    previewer = None
    if planning and planning.previews_records:
        previewer = Previewer(step, run, is_plain_load=not is_judged(step, run))
    with judge(
        step,
        run,
        after_other_rows=after_other_rows,
        on_difference=planning.on_difference if planning else None,
        on_chunk=previewer.add if previewer else None,
    ) as comparison:
        findings = Findings([comparison.effect], comparison.obstacles)
        if planning and previewer:
            findings.previews.append(previewer.finished(comparison, planning.on_bad_record))
        return findings


def _preview_plain_load(step: ChunkStep, run: Run, planning: Planning, *, after_other_rows: bool) -> Findings:
    try:
        with refusing_errors(f"A dry run of step {step.name}"):
            if not step.chunk_writer.can_preview:
                preview = preview_by_reading(step, run, planning.on_bad_record)
                return Findings(previews=[preview], warnings=_too_many_unreadable(preview, run))
            found = _judge(step, run, planning, after_other_rows=after_other_rows)
    except InvalidJobParameters as refusal:  # its code may count on the steps before it
        return Findings(warnings=[refusal])
    except Error as error:  # so may its SQL
        if not step.has_own_code:
            raise
        return Findings(warnings=[Refusal(f"A dry run of step {step.name} raised {quoted(repr(error), 300)}.")])
    return Findings(previews=found.previews, warnings=found.obstacles)


def _too_many_unreadable(preview: RecordsPreview, run: Run) -> list[Refusal]:
    count = preview.counts["bad"]
    if count <= (run.params["max_rejects"] or 0):
        return []
    commonest = preview.causes[0]
    return [Refusal(*too_many_rejects(run, count, f"One is {commonest.place}: {commonest.reason}"))]


def _is_retried(step: ChunkStep, refusal: Refusal) -> bool:
    return step.retry is not None and isinstance(refusal.__cause__, step.retry.on)
