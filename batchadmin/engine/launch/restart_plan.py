"""What a launch would do at each step, supposing that every step it runs completes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from batchadmin.definition.approval import Approval
from batchadmin.definition.composites import Forward, JobStep
from batchadmin.definition.flow import Flow, Node, Pause, Target, past_pauses
from batchadmin.definition.job import Job
from batchadmin.definition.transitions import Fail
from batchadmin.engine.launch import restart_refusals, restart_rules
from batchadmin.engine.launch.child_request import child_request
from batchadmin.engine.launch.restart_rules import Move
from batchadmin.engine.leases.recovery import refuse_if_live
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.errors import Refusal
from batchadmin.release import current_release
from batchadmin.repository import approvals, instances, manifests, parameters, step_history
from batchadmin.repository.models import InstanceSummary, Status


class Reach(IntEnum):
    NEVER = 0
    MAYBE = 1
    SURELY = 2


@dataclass(frozen=True)
class StepPlan:
    job: str
    name: str
    depth: int  # how many FlowSteps, Splits and JobSteps it is inside
    action: Move  # if the step is reached
    reached: Reach
    outlook: str  # what would happen, such as "resume at record 5" or "blocked"
    refusal: Refusal | None  # why its child job is blocked
    resume_at: int | None  # the number of the next record
    starts: int
    starts_left: int | None
    warning: str | None

    @property
    def description(self) -> str:
        return f"{self.outlook}: {self.refusal}" if self.refusal else self.outlook

    @property
    def starts_text(self) -> str:
        if self.starts_left is None:
            return f"{self.starts} used"
        return f"{self.starts} used, {self.starts_left} left"

    def as_data(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "name": self.name,
            "depth": self.depth,
            "action": self.action,
            "reached": self.reached.name.lower(),
            "description": self.description,
            "resume_at": self.resume_at,
            "starts": self.starts,
            "starts_left": self.starts_left,
            "warning": self.warning,
        }


def preview(
    job: Job, summary: InstanceSummary | None, params: Mapping[str, Any] | None = None, *, if_approved: bool = False
) -> list[StepPlan]:
    """A plan for each step, in the order of the job's definition, with inner steps after the step that holds them.

    Without `params`, those of the last attempt apply.
    """
    plans: list[StepPlan] = []
    _Preview(job, summary, params, plans, if_approved=if_approved).add_flow(job.flow, Reach.SURELY, 0)
    return plans


def release_warning(summary: InstanceSummary | None) -> str | None:
    before = instances.last_release(summary.pk) if summary else None
    if before is None or before == current_release():
        return None
    return (
        f"The code has changed: the last attempt ran release {before}, and this one would run {current_release()}. "
        "Committed work is not done again."
    )


class _Preview:
    def __init__(
        self,
        job: Job,
        summary: InstanceSummary | None,
        params: Mapping[str, Any] | None,
        plans: list[StepPlan],
        *,
        if_approved: bool,
    ) -> None:
        self._if_approved = if_approved
        self._job = job
        self._summary = summary
        self._params = params
        self._plans = plans
        self._history = step_history.history(summary.pk) if summary else {}
        self._pauses_taken = summary.pauses_taken if summary else []

    def add_flow(self, flow: Flow, reach: Reach, depth: int) -> Reach:
        """Returns whether the flow, once entered, gets to its end."""
        ahead: set[Target] = {flow.start}  # where the paths of completing steps have got to
        after_failures: set[Target] = set()
        for node in flow.nodes:
            name = node.step.name
            if ahead == {name}:
                here = Reach.SURELY
            elif name in ahead or name in after_failures:
                here = Reach.MAYBE
            else:
                here = Reach.NEVER
            on_success, on_failure = self._add_node(node, min(reach, here), depth)
            if here is Reach.NEVER:
                continue
            after_failures.update(self._destinations(flow, node, on_failure))
            if name in ahead:
                ahead.update(self._destinations(flow, node, on_success))
                ahead.discard(name)
            else:
                after_failures.update(self._destinations(flow, node, on_success))
        completes = [not isinstance(target, Fail | Pause) for target in ahead]
        if all(completes):
            return Reach.SURELY
        if any(completes) or after_failures:
            return Reach.MAYBE
        return Reach.NEVER

    def _destinations(self, flow: Flow, node: Node, targets: Sequence[Target]) -> list[Target]:
        """Where the engine would really go for each target."""
        allowed = [restart_rules.fail_if_skipping_work(flow, node, target, self._history) for target in targets]
        return [past_pauses(target, self._pauses_taken) for target in allowed]

    def _add_node(self, node: Node, reach: Reach, depth: int) -> tuple[Sequence[Target], Sequence[Target]]:
        """Returns where the step can lead when it completes, and when it fails."""
        step = node.step
        history = self._history.get(step.name)
        move = restart_rules.next_move(node, history)
        outlook = restart_rules.describe_move(move, node, history)
        if isinstance(step, Approval) and move is not Move.SKIP:
            outlook = self._outlook_of_approval(step, move)
        row = len(self._plans)  # its own plan goes before those of its inner steps
        refusal = None
        passes = Reach.SURELY
        on_failure = node.after_failure
        if move is Move.BLOCKED:
            passes = Reach.NEVER
            on_failure = []
        inside = Reach.NEVER if move in (Move.SKIP, Move.BLOCKED) else reach
        for flow in step.flows:
            passes = min(passes, self.add_flow(flow, inside, depth + 1))
        if isinstance(step, JobStep) and move is not Move.SKIP:
            launched = None
            if history and history.child and move is Move.RESUME:
                launched = manifests.latest_correction(history.child)
            try:
                passes = min(passes, self._add_child(step, launched, inside, depth + 1))
            except Refusal as of_child:
                refusal = of_child
                if launched or not self._earlier_steps_run(row):
                    move = Move.BLOCKED
                    outlook = "blocked"
                    passes = Reach.NEVER
                else:
                    outlook = "blocked, unless earlier steps change what it forwards"
                    passes = Reach.MAYBE

        on_success = [] if passes is Reach.NEVER else list(node.after_success)
        if history and move is Move.SKIP:
            on_success = [node.after(history.exit_code)]
            on_failure = []
            if isinstance(on_success[0], Fail) and not node.handles_failure:
                outlook += f"; its exit code, {history.exit_code}, fails the job again"
        elif passes is not Reach.SURELY:
            on_success.append(Fail())
        self._plans.insert(row, self._step_plan(node, move, reach, outlook, refusal, depth))
        return on_success, on_failure

    def _outlook_of_approval(self, step: Approval, move: Move) -> str:
        if move is Move.RESUME and self._if_approved:
            return "go on"
        if move is Move.RESUME:
            return "go on if it has been approved and nothing has changed since, or else ask for approval"
        return "wait for approval, if its condition holds" if step.when else "wait for approval"

    def _earlier_steps_run(self, row: int) -> bool:
        earlier = (each for each in self._plans[:row] if each.job == self._job.name)
        return any(each.reached and each.action is not Move.SKIP for each in earlier)

    def _add_child(self, step: JobStep, launched: int | None, reach: Reach, depth: int) -> Reach:
        child = instances.get(launched) if launched else None
        params = None
        # Any other function may count on earlier steps, or have effects.
        if child is None and isinstance(step.parameters, Forward):
            with suppress(Refusal):
                request = child_request(step, self._run_of(step))
                child = instances.find(step.job, request.identity)
                params = dict(request.given)
        if child and launched and child.status == Status.COMPLETED:
            return Reach.SURELY
        child_waits_for_approval = self._if_approved and child is not None and bool(approvals.waiting_for(child.pk))
        if child and not child_waits_for_approval:
            refuse_if_live(child)
            restart_refusals.refuse_if_abandoned(child)
            restart_refusals.refuse_if_complete(child)
            restart_refusals.refuse_if_not_restartable(step.job, child, step_history.history(child.pk))
        return _Preview(step.job, child, params, self._plans, if_approved=self._if_approved).add_flow(
            step.job.flow, reach, depth
        )

    def _run_of(self, step: JobStep) -> Run:
        if self._summary is None:
            return Run.before_launch(self._job, step.name, self._params or {}, RunState())
        if self._params is None:
            self._params = parameters.load_all(self._summary.last_execution_id)
        return Run.of(self._job, step.name, self._summary, self._params, {})

    def _step_plan(
        self, node: Node, move: Move, reach: Reach, outlook: str, refusal: Refusal | None, depth: int
    ) -> StepPlan:
        step = node.step
        history = self._history.get(node.step.name)
        starts = history.starts if history else 0
        left = None if step.start_limit is None else max(step.start_limit - starts, 0)
        position = history.records_before_resuming if history and move is Move.RESUME else 0
        warning = None
        if reach and step.allow_start_if_complete and left == 1 and move is not Move.SKIP:
            warning = f"{step.name} runs on every attempt, and this is its last start: a later restart will be blocked."
        if reach is Reach.NEVER and move is not Move.SKIP:
            outlook = "not reached"
            refusal = None
        elif reach is Reach.MAYBE:
            outlook = f"depends on a branch; if taken, {outlook}"
        return StepPlan(
            job=self._job.name,
            name=step.name,
            depth=depth,
            action=move,
            reached=reach,
            outlook=outlook,
            refusal=refusal,
            resume_at=position + 1 if position else None,
            starts=starts,
            starts_left=left,
            warning=warning,
        )
