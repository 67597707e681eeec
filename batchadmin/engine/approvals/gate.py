"""Lets a run go on only as far as it has been approved, and otherwise stores a request and stops it.

A request is for an Approval step, or else for changes to stored rows, which are asked about before the first step.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from batchadmin.definition.approval import Approval
from batchadmin.definition.composites import Forward, JobStep
from batchadmin.definition.job import Job
from batchadmin.definition.registry import get_job
from batchadmin.definition.steps import Step
from batchadmin.engine.approvals.figures import Figures, figures_of
from batchadmin.engine.approvals.reasons import Reason, reasons_for
from batchadmin.engine.approvals.terms import replaced_paths, terms_of
from batchadmin.engine.leases.ownership import Ownership
from batchadmin.engine.run_log import RunLogger
from batchadmin.engine.steps.endings import Failed, Stopped
from batchadmin.engine.steps.run import Run
from batchadmin.errors import BatchError
from batchadmin.repository import approvals, instances, relatives, step_history
from batchadmin.repository.models import ApprovalRequest, InstanceSummary, Status
from batchadmin.text import quoted, text_of

_LONGEST_FIGURE = 500
_MOST_FIGURES = 100

Decision = ApprovalRequest.Decision


class Gate:
    def __init__(
        self, job: Job, summary: InstanceSummary, params: Mapping[str, Any], owner: Ownership, log: RunLogger
    ) -> None:
        self._job = job
        self._summary = summary
        self._params = params
        self._owner = owner
        self._log = log
        self._reasons: Sequence[str] = ()

    def before_the_steps(self) -> None:
        with _never_handled():
            self._reasons = reasons_for(self._job, self._summary, self._params, self._top_id)
            if self._reasons:
                self._check(None)

    def at_step(self, step: Approval) -> None:
        with _never_handled():
            self._check(step, may_have_other_figures=True)

    def on_skipping(self, steps: Iterable[Step]) -> None:
        """A restart skips a completed Approval, but may have other options, or have run the steps before it again."""
        with _never_handled():
            for step in self._passed(steps):
                self._check(step, may_have_other_figures=self._may_have_other_work())

    def before_a_child(self, child: JobStep) -> None:
        """Checks the approvals again.

        The child is about to pin its input, which may have changed since it was shown.
        """
        takes_a_file = self._may_hand_over_a_file(child)
        with _never_handled():
            if self._reasons:
                self._check(None, compares_files=takes_a_file)
            for step in self._passed(self._job.all_steps):
                self._check(step, compares_files=takes_a_file)

    def _may_hand_over_a_file(self, step: JobStep) -> bool:
        if not isinstance(step.parameters, Forward) or any(member.sources for member in step.job.family):
            return True
        # A value from a context may be a path too.
        return any(name in self._job.sources or name not in self._params for name in step.parameters.sources.values())

    @cached_property
    def _top_id(self) -> int:
        is_child = self._owner.lease_id != self._summary.last_execution_id
        return instances.of_execution(self._owner.lease_id).pk if is_child else self._summary.pk

    def _passed(self, steps: Iterable[Step]) -> list[Approval]:
        gates = [step for step in steps if isinstance(step, Approval)]
        history = step_history.history(self._summary.pk) if gates else {}
        completed = {name for name, past in history.items() if past.last.status == Status.COMPLETED}
        return [step for step in gates if step.name in completed]

    def _may_have_other_work(self) -> bool:
        """Whether a step has run in this attempt, here or in a parent, or may have run in an attempt of its parent."""
        return Reason.ALONE in self._reasons or step_history.any_completed_under(self._owner.lease_id)

    def _check(
        self, step: Approval | None, *, may_have_other_figures: bool = False, compares_files: bool = True
    ) -> None:
        """Returns if the run may go on."""
        request = ApprovalRequest(
            instance_id=self._summary.pk,
            top_id=self._top_id,
            step=step.name if step else ApprovalRequest.FOR_CHANGES,
            reasons=[] if step else list(self._reasons),
            terms=terms_of(self._job, self._summary.pk, self._params),
        )
        if Reason.ALONE in request.reasons:  # a parent that runs again may change what this child works on
            parents = instances.get_many(relatives.ancestors(self._summary.pk))
            request.terms["attempts_of_parents"] = sum(each.attempts for each in parents.values())
        last = approvals.latest(self._summary.pk, request.step)
        if last and last.is_waiting:
            raise Stopped
        if last and last.is_used and not compares_files:  # tomorrow's file may have come, after today's was archived
            request.terms["files"] = last.terms["files"]
        # Once the run has gone on, its own work changes the figures.
        if last and last.is_used and last.has_terms_of(request) and not may_have_other_figures:
            return
        was_never_asked = last is None or last.decision == Decision.NOT_NEEDED
        replaced = replaced_paths(self._job, self._summary.pk, self._params, request.terms)
        # The step's condition would judge the file that was loaded, and not the one that is there now.
        has_unjudged_file = replaced and (last is None or last.terms["files"] != request.terms["files"])
        if step and was_never_asked and not has_unjudged_file and not self._is_needed(step):
            request.decision = Decision.NOT_NEEDED
            request.is_used = True
            self._store(request)
            return
        figures = self._figures(step)
        for path in replaced:
            figures.notes.append(
                f"{path} now holds another file than the one that was pinned from it. These figures are for the "
                "pinned file, but a later step that reads the path would get the new one."
            )
        self._pass_or_ask(request, figures, last)

    def _pass_or_ask(self, request: ApprovalRequest, figures: Figures, last: ApprovalRequest | None) -> None:
        if last and last.decision == Decision.APPROVED:
            if last.has_terms_of(request) and last.fingerprint == figures.fingerprint:
                with self._owner.fenced():
                    approvals.mark_used(last)
                return
            what = "figures" if last.has_terms_of(request) else "input or the parameters"
            figures.notes.insert(0, f"{last.decided_by} approved this before, but the {what} have changed since.")
        top = get_job(instances.get(self._top_id).job_name)
        if not top.restartable:
            raise BatchError(f"{request.question} But {top.name} is not restartable, so it could never go on.")
        request.shown_text = json.dumps(figures.as_data())
        request.fingerprint = figures.fingerprint
        self._store(request)
        self._log.info("%s: %s", self._summary, request.question)
        raise Stopped

    def _store(self, request: ApprovalRequest) -> None:
        with self._owner.fenced():
            approvals.add(request)

    def _is_needed(self, step: Approval) -> bool:
        if step.when is None:
            return True
        answer = step.when(self._run_of(step))
        if not isinstance(answer, bool):  # a function without `return` must not pass for a no
            raise BatchError(f"The condition of step {step.name} gave {quoted(answer)}; return True or False.")
        return answer

    def _figures(self, step: Approval | None) -> Figures:
        figures = figures_of(self._job, self._summary, self._params)
        if step is None or step.show is None:
            return figures
        own = step.show(self._run_of(step))
        if not isinstance(own, Mapping) or len(own) > _MOST_FIGURES:
            raise BatchError(
                f"The `show` function of step {step.name} must return a dict of up to {_MOST_FIGURES} figures."
            )
        shown = [(text_of(label, _LONGEST_FIGURE), text_of(value, _LONGEST_FIGURE)) for label, value in own.items()]
        figures.totals = [*shown, *figures.totals]
        return figures

    def _run_of(self, step: Approval) -> Run:
        return Run.of(self._job, step.name, self._summary, self._params, {})


@contextmanager
def _never_handled() -> Iterator[None]:
    """Makes any error final, because a transition that gave the step up would lead past the approval."""
    try:
        yield
    except Stopped:
        raise
    except Exception as error:
        raise Failed(error, final=True) from None
