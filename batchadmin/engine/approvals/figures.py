"""What an approver is shown: what the run has stored so far, and what its remaining steps would do."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from hashlib import sha256
from typing import Any

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.composites import Forward, JobStep
from batchadmin.definition.job import Job
from batchadmin.definition.undo import INSTANCE, UNDO_JOB
from batchadmin.engine.corrections.before_launch import Findings, Planning, foresee_step
from batchadmin.engine.launch import restart_plan
from batchadmin.engine.launch.child_request import child_request
from batchadmin.engine.launch.validation import validate_launch
from batchadmin.engine.request import refusing_errors
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.effect import Effect
from batchadmin.engine.stored_rows.records_preview import RecordsPreview
from batchadmin.engine.undo.rules import plan_undo
from batchadmin.errors import Refusal, StorageUnavailable
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import instances, manifests, step_history
from batchadmin.repository.models import InstanceSummary, Manifest, Status
from batchadmin.repository.step_history import StepHistory
from batchadmin.text import counted


@dataclass
class Figures:
    """What an approver is shown. `as_data` gives it as JSON, for storing."""

    totals: list[tuple[str, str]] = field(default_factory=list)  # each with its label
    inputs: list[tuple[str, str]] = field(default_factory=list)  # each manifest's name and digest
    previews: list[RecordsPreview] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def fingerprint(self) -> str:
        """Changes when the figures do.

        It leaves out examples, which may differ in each dry run, and the rows that the run would not touch.
        """
        previews = [[each.job, each.step, each.counts, each.totals] for each in self.previews]
        changes = [
            [each.job, each.step, each.counts, [total.shown("change") for total in each.totals]]
            for each in self.effects
        ]
        return sha256(json.dumps([self.totals, self.inputs, previews, changes]).encode()).hexdigest()

    def as_data(self) -> dict[str, Any]:
        return vars(self) | {
            "previews": [asdict(each) for each in self.previews],
            "effects": [each.for_storing() for each in self.effects],
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Figures":
        previews = list(map(RecordsPreview.from_data, data.get("previews", ())))
        effects = list(map(Effect.from_data, data.get("effects", ())))
        return cls(**{**data, "previews": previews, "effects": effects})

    def add_input(self, manifest: Manifest) -> None:
        self.inputs.append((f"{manifest.job_name} {manifest}", manifest.sha256))

    def add_findings(self, findings: Findings) -> None:
        compared = {(each.job, each.step) for each in findings.effects}
        self.effects += findings.effects
        self.previews += [each for each in findings.previews if (each.job, each.step) not in compared]
        for refusal in [*findings.obstacles, *findings.warnings]:
            self.notes.append(f"As things stand, the run would fail. {refusal.cause}")


def figures_of(job: Job, summary: InstanceSummary, params: Mapping[str, Any]) -> Figures:
    figures = Figures()
    if job is UNDO_JOB:
        plan = plan_undo(params[INSTANCE])
        figures.effects = plan.effects
        figures.notes = [*plan.unchecked, *(f"Not taken back: {each}" for each in plan.stays)]
    else:
        _add_instance(figures, job, summary, params)
    return figures


def _add_instance(figures: Figures, job: Job, summary: InstanceSummary, params: Mapping[str, Any]) -> None:
    manifest = manifests.light().filter(pk=summary.pk).first()
    if manifest:
        figures.add_input(manifest)
    history = step_history.history(summary.pk)
    plans = restart_plan.preview(job, summary, params, if_approved=True)
    never_reached = {each.name for each in plans if each.job == job.name and not each.reached} - history.keys()
    for node in job.flow.walk(handlers=False):
        step = node.step
        past = history.get(step.name)
        was_given_up = past is not None and past.last.status == Status.ABANDONED
        if not isinstance(step, ChunkStep | JobStep) or was_given_up or step.name in never_reached:
            continue
        run = Run.of(job, step.name, summary, params, {})
        try:
            with refusing_errors(f"A dry run of step {step.name}"):
                if isinstance(step, JobStep):
                    _add_child(figures, step, run, past)
                else:
                    _add_chunk_step(figures, step, run.as_dry_run(), past)
        except StorageUnavailable:  # nobody should be asked without the figures, which a restart can bring
            raise
        except Refusal as refusal:  # it may count on the steps before it
            figures.notes.append(f"Step {step.name} of {job.name} could not be previewed. {refusal.cause}")


def _add_child(figures: Figures, step: JobStep, run: Run, past: StepHistory | None) -> None:
    if past and past.child:
        child = instances.get(manifests.latest_correction(past.child))
        request = child_request(step, replace(run, context=past.last.context.decode()), child.pk)
        as_restarted = InstanceSummary.objects.get(pk=child.pk)  # a copy, which is never saved
        as_restarted.amend |= request.amend
        as_restarted.missing = request.missing or child.missing
        _add_instance(figures, step.job, as_restarted, {**request.identity, **request.options(child)})
    elif isinstance(step.parameters, Forward) or run.is_correction:  # as in a plan: other functions may have effects
        valid = validate_launch(child_request(step, run), Planning(), after_other_rows=bool(figures.previews))
        manifest = valid.manifest or valid.child_manifest
        if manifest:
            figures.add_input(manifest)
        if manifest and not manifest.is_file:
            figures.notes.append(
                f"Step {step.name} pins its rows only when it starts. It would now select "
                f"{counted(manifest.record_count or 0, 'row')}, but the steps before it may change that."
            )
        figures.add_findings(valid.findings)
    else:
        figures.notes.append(
            f"Step {step.name} works out its child's input when it starts, so these figures leave that input out."
        )


def _add_chunk_step(figures: Figures, step: ChunkStep, run: Run, past: StepHistory | None) -> None:
    if past and past.has_work:
        _add_work_done(figures, step, run, past)
    if past and not past.is_unfinished:
        return
    if past and past.has_work:
        figures.notes.append(f"Step {step.name} is partly done. Its preview is of its whole input.")
    figures.add_findings(foresee_step(step, run, after_other_rows=bool(figures.previews or figures.effects)))


def _add_work_done(figures: Figures, step: ChunkStep, run: Run, past: StepHistory) -> None:
    place = f"step {step.name} of {run.job.name}"
    figures.totals.append((f"Records read by {place}", f"{past.totals.read:,}"))
    if past.totals.rejected:
        figures.totals.append((f"Records rejected by {place}", f"{past.totals.rejected:,}"))
    rows = step.chunk_writer.table_rows
    if rows is None or run.state.manifest is None:
        return
    if rows.target.provenance:
        figures.totals += _totals_in_table(rows, run)
    elif step.name in run.job.file_readers:  # its rows cannot be told from others, so its records are added up
        for preview in foresee_step(step, run, after_other_rows=False).previews:
            figures.totals += [
                (f"Total {name} of the records that {place} accepted", total) for name, total in preview.totals.items()
            ]


def _totals_in_table(rows: TableRows, run: Run) -> list[tuple[str, str]]:
    """The totals of the rows that a later step would get from `rows_of`, including those already present."""
    manifest = run.manifest.id
    if rows.target.children:
        rows = rows.including([rows.target.children.label])
    standing = Effect(run.job.name, run.step, rows)
    for page in rows.pages_of(run.rows_of(run.job, manifest, run.step)):
        standing.add_standing([row.values for row in page])
    count, *money = standing.totals
    return [
        (f"Rows of {manifest} in {rows.table}", count.shown("before")),
        *((f"Total {total.name} of those rows", total.shown("before")) for total in money),
    ]
