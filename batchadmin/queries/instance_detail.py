from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

from batchadmin.definition.job import Job
from batchadmin.definition.registry import find_job, get_job
from batchadmin.engine.execution.abandoning import UnfinishedChildren, unfinished_children
from batchadmin.engine.launch import restart_refusals
from batchadmin.engine.launch.restart_plan import Reach, StepPlan, preview, release_warning
from batchadmin.engine.launch.restart_rules import Move
from batchadmin.errors import JobNotRestartable, Refusal
from batchadmin.queries.approvals import WaitingApproval, waiting_approvals
from batchadmin.queries.attempts import Attempt, TimelinePage, latest_attempts, timeline_page
from batchadmin.queries.corrected_children import CorrectedChild, UndoneChild, corrected_children, undone_children
from batchadmin.queries.instance_list import OUTCOME_UNKNOWN, InstanceRow, instance_rows, rows_from
from batchadmin.queries.present_cause import PresentCause, present_cause
from batchadmin.queries.progress import Progress, progress_in
from batchadmin.queries.undos import UndoDetail, undo_detail
from batchadmin.reconciliation.instance_tree import InstanceTree
from batchadmin.repository import external_calls, permitted, run_logs, step_history
from batchadmin.repository.counts import Counts
from batchadmin.repository.models import (
    Action,
    Checkpoint,
    InstanceSummary,
    Intent,
    Manifest,
    Reject,
)
from batchadmin.repository.purging import HISTORY
from batchadmin.repository.read_once import reading_once
from batchadmin.repository.results import Result, result_of
from batchadmin.ways_forward import Abandon

SHOWN_ROWS = 50


@dataclass(frozen=True)
class StepTotals:
    name: str
    status: str | None = None  # of its last start
    exit_code: str = ""
    counts: Counts = field(default_factory=Counts)
    seconds: float = 0
    checkpoint: Checkpoint | None = None
    context: str = ""
    depth: int = 0  # how many FlowSteps and Splits it is inside
    inside: list["StepTotals"] = field(default_factory=list)  # the steps of its child
    partitions: list["StepTotals"] = field(default_factory=list)


@dataclass(frozen=True)
class InstanceDetail:
    """All that is shown of one instance. The costly parts are properties, so that only a page that shows them pays."""

    tree: InstanceTree
    row: InstanceRow
    job: Job | None  # None once it is no longer defined
    manifest: Manifest | None
    input: Manifest | None  # its own, or else the child's that most needs a look
    totals: list[StepTotals]
    progress: list[Progress]
    parents: list[InstanceRow]
    children: dict[str, InstanceRow]  # by step name
    descendants: list[InstanceRow]  # its children at any depth
    corrected_children: list[CorrectedChild]  # none once it has been corrected or undone itself
    undone_children: list[UndoneChild]  # likewise
    undo: UndoDetail | None  # the one that takes it back
    as_undo: UndoDetail | None  # if it is an undo itself
    is_corrected: bool
    manifest_to_correct: str | None  # the id of the last in its input's chain that has not been undone
    steps_have_changed: bool
    rejects: list[Reject]
    reject_count: int
    unknown_outcomes: list[Intent]
    purged: list[str]

    @cached_property
    def attempts(self) -> list[Attempt]:
        """The latest ones, newest first."""
        return latest_attempts(self.tree.root)

    @property
    def identity(self) -> dict[str, str]:
        return self.attempts[0].identity

    def timeline(self, before: int | None = None) -> TimelinePage:
        return timeline_page(self.tree.root, self.attempts, before)

    @cached_property
    def last_stop(self) -> Action | None:
        return Action.objects.filter(instance_id=self.row.id, name="stop", refused=False).order_by("id").last()

    @cached_property
    def cause(self) -> PresentCause:
        return present_cause(self.tree.root, self.job, self.attempts[0].failure)

    @property
    def _is_waiting(self) -> bool:
        return self.row.unfinished and not self.row.live

    @cached_property
    def unfinished_children(self) -> UnfinishedChildren | None:
        """What abandoning it would do, if it can be abandoned."""
        if not self._is_waiting:
            return None
        return unfinished_children([self.row.id]) if self.descendants else UnfinishedChildren([], [])

    @cached_property
    def _restart(self) -> tuple[list[StepPlan], Refusal | None]:
        if not self._is_waiting:
            return [], None
        return _restart_preview(self.tree.root, self.tree.histories[self.row.id])

    @property
    def restart_plan(self) -> list[StepPlan]:
        return self._restart[0]

    @property
    def restart_refusal(self) -> Refusal | None:
        return self._restart[1]

    @cached_property
    def approvals(self) -> list[WaitingApproval]:
        return waiting_approvals(self.row.id) if self._is_waiting else []

    @cached_property
    def plan_if_approved(self) -> list[StepPlan]:
        return preview(self.job, self.tree.root, if_approved=True) if self.job and not self.as_undo else []

    @cached_property
    def release_warning(self) -> str | None:
        return release_warning(self.tree.root) if self.restart_plan else None

    @property
    def may_change(self) -> bool:
        """Whether its page should keep polling.

        An undo is read after the instance's own row, and may have completed in between. That needs one more poll.
        """
        if self.undo and not self.row.is_undone:
            return bool(self.undo.row.live or not self.undo.row.unfinished)
        return bool(self.row.live or (self.cause.later and self.cause.later.is_running))

    @property
    def correctable_id(self) -> int:
        """The instance to correct. A child's file is corrected through the parent, so that later steps run again."""
        if self.input and not self.input.is_file and not self.corrected_children and not self.undone_children:
            return self.input.pk
        return self.row.id

    @property
    def can_be_corrected(self) -> bool:
        if self.job is None or self.input is None or self.row.undo:
            return False
        if any(not each.undone.is_undone for each in self.undone_children):  # that undo must end first
            return False
        return not self.is_corrected or self.manifest_to_correct == self.input.manifest_id

    @property
    def offers_undo(self) -> bool:
        """Whether to show the Undo button. The undo's preview may still refuse, once it has looked at the rows."""
        return self.job is not None and not (self.row.live or self.row.undo or self.as_undo)

    @property
    def out_of_date(self) -> list[str]:
        """The steps that used a child's data before it was corrected or undone."""
        of_corrected = [step for each in self.corrected_children for step in each.out_of_date]
        of_undone = [step for each in self.undone_children for step in each.out_of_date]
        return list(dict.fromkeys([*of_corrected, *of_undone]))

    @property
    def repeats_itself(self) -> bool:
        faults = [attempt.fault for attempt in self.attempts[:2]]
        is_present = self.cause.failure is not None and self.cause.child is None
        return is_present and len(faults) == 2 and faults[0] == faults[1]

    @property
    def result(self) -> Result:
        return result_of(self.attempts[0].execution)

    def as_data(self) -> dict[str, Any]:
        """The JSON of `batch show`."""
        return asdict(self.result) | {
            "state": self.row.state,
            "attempts": self.row.attempts,
            "release": self.attempts[0].release,
            "parameters": self.identity | self.attempts[0].options,
            "totals": {step.name: asdict(step.counts) for step in self.totals},
            "unknown_outcomes": [
                {"instance": each.instance_id, "key": each.key, "idempotency_key": each.idempotency_key, "at": each.at}
                for each in self.unknown_outcomes
            ],
            "approvals": [each.as_data() for each in self.approvals],
            "purged": self.purged,
            "parents": [parent.id for parent in self.parents],
            "children": {step: child.id for step, child in self.children.items()},
            "descendants": [{"instance": each.id, "job": each.job, "state": each.state} for each in self.descendants],
            "corrected_children": [each.as_data() for each in self.corrected_children],
            "undone_children": [each.as_data() for each in self.undone_children],
            "out_of_date": self.out_of_date,
            "undo": self.row.undo,
            "is_undone": self.row.is_undone,
            "undoes": self.row.undoes,
            "taken_back": self.as_undo.as_data() if self.as_undo else None,
        }

    def log(self, attempt: Attempt, step: str = "") -> list[run_logs.Line]:
        """With the lines of the children that the attempt ran."""
        return run_logs.read(attempt.execution, step)


@reading_once()
def instance_detail(instance_id: int) -> InstanceDetail:
    permitted.instance(instance_id)
    tree = InstanceTree(instance_id)
    summary = tree.root
    history = tree.histories[instance_id]
    rows = {each.id: each for each in rows_from(list(tree.summaries.values()))}
    row = rows[instance_id]
    children = {name: step.child for name, step in history.items() if step.child}
    nearest = [tree.manifests[each] for each in (instance_id, *children.values()) if each in tree.manifests]
    pinned = nearest or tree.manifests.values()
    main_input = min(pinned, key=lambda each: (not each.changed_sha256, each.pk), default=None)
    is_corrected = tree.standing_correction(instance_id) is not None
    is_current = not (is_corrected or summary.undo_id or summary.is_undone)
    child_histories = {child: tree.histories[child] for child in children.values()}
    all_steps = [past for each in (history, *child_histories.values()) for past in each.values()]
    rejects = Reject.objects.filter(
        step__in=[each for past in all_steps if past.totals.rejected for each in past.series]
    )
    unknown_outcomes = []
    if row.state == OUTCOME_UNKNOWN:
        unknown_outcomes = list(external_calls.in_doubt([instance_id, *children.values()]))
    job = find_job(summary.job_name)
    depths = _depths(job) if job else {}
    return InstanceDetail(
        tree=tree,
        row=row,
        job=job,
        manifest=tree.manifests.get(instance_id),
        input=main_input,
        totals=[
            replace(_totals(name, history.get(name), child_histories), depth=depths.get(name, 0))
            for name in dict.fromkeys([*summary.step_names, *history])
            if HISTORY not in summary.purged
        ],
        progress=progress_in(tree.histories, instance_id),
        parents=list(instance_rows(row.parents).values()),
        children={name: rows[child] for name, child in children.items()},
        descendants=[rows[each] for each in tree.descendant_ids],
        corrected_children=corrected_children(tree, summary) if is_current else [],
        undone_children=undone_children(tree, summary) if is_current else [],
        undo=undo_detail(row.undo) if row.undo else None,
        as_undo=undo_detail(instance_id) if row.undoes else None,
        is_corrected=is_corrected,
        manifest_to_correct=tree.last_standing(main_input).manifest_id if main_input else None,
        steps_have_changed=job is not None and job.step_names != summary.step_names,
        rejects=list(rejects.select_related("step").order_by("step_id", "record")[:SHOWN_ROWS]),
        reject_count=sum(past.totals.rejected for past in all_steps),
        unknown_outcomes=unknown_outcomes,
        purged=summary.purged,
    )


def _depths(job: Job) -> Mapping[str, int]:
    """By step name, how many FlowSteps and Splits the step is inside."""
    return Counter(inner.step.name for step in job.all_steps for flow in step.flows for inner in flow.walk())


def _totals(
    name: str,
    past: step_history.StepHistory | None,
    child_histories: Mapping[int, Mapping[str, step_history.StepHistory]],
) -> StepTotals:
    if past is None:
        return StepTotals(name)
    seconds = sum(
        ((row.last_updated or row.start_time) - row.start_time).total_seconds() for row in past.rows if row.start_time
    )
    of_child = child_histories.get(past.child, {}) if past.child else {}
    return StepTotals(
        name,
        past.last.status,
        past.exit_code,
        past.totals,
        seconds,
        past.last.checkpoint,
        past.last.context.short_context,
        inside=[_totals(step, of_step, {}) for step, of_step in of_child.items()],
        partitions=[_totals(name.partition(":")[2], each, {}) for name, each in past.partitions.items()],
    )


def _restart_preview(
    summary: InstanceSummary, history: Mapping[str, step_history.StepHistory]
) -> tuple[list[StepPlan], Refusal | None]:
    """Leaves out verifying the input, which reads all of it: the restart itself does that."""
    try:
        job = get_job(summary.job_name)
        restart_refusals.refuse_if_not_restartable(job, summary, history)
    except Refusal as refusal:
        return [], refusal
    plans = preview(job, summary)
    certain = [each for each in plans if each.reached is Reach.SURELY and each.action not in (Move.SKIP, Move.RERUN)]
    first = _first_innermost(certain)
    if first and first.action is Move.BLOCKED:
        if first.refusal:
            cause = f"Step {first.name} is {first.outlook}: {first.refusal.cause}"
            return plans, JobNotRestartable(cause, first.refusal.ways_forward)
        return plans, JobNotRestartable(f"Step {first.name} is {first.outlook}.", [Abandon(summary.pk)])
    return plans, None


def _first_innermost(plans: list[StepPlan]) -> StepPlan | None:
    """The step where work would begin. A step that holds others is listed just before them."""
    for plan, following in zip_longest(plans, plans[1:]):
        if following is None or following.depth <= plan.depth:
            return plan
    return None
