"""Lets a run go on only as far as it has been approved, and otherwise stores a request and stops it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from batchadmin.definition.approval import Approval
from batchadmin.definition.job import Job
from batchadmin.engine.approvals.figures import Figures, figures_of
from batchadmin.engine.approvals.reasons import reasons_for
from batchadmin.engine.approvals.terms import terms_of
from batchadmin.engine.leases.ownership import Ownership
from batchadmin.engine.run_log import RunLogger
from batchadmin.engine.steps.endings import Failed, Stopped
from batchadmin.engine.steps.run import Run
from batchadmin.errors import BatchError
from batchadmin.repository import approvals, instances, parameters, step_history
from batchadmin.repository.models import ApprovalRequest, InstanceSummary, Status
from batchadmin.text import quoted, text_of

_LONGEST_FIGURE = 500
_MOST_FIGURES = 100


class Gate:
    def __init__(
        self, job: Job, summary: InstanceSummary, params: Mapping[str, Any], owner: Ownership, log: RunLogger
    ) -> None:
        self._job = job
        self._summary = summary
        self._params = params
        self._owner = owner
        self._log = log

    @cached_property
    def _top_id(self) -> int:
        is_child = self._owner.lease_id != self._summary.last_execution_id
        return instances.of_execution(self._owner.lease_id).pk if is_child else self._summary.pk

    def before_the_steps(self) -> None:
        reasons = reasons_for(self._job, self._summary, self._params, self._top_id)
        if reasons:
            self._pass_or_ask(None, reasons)
        self.check_passed_steps()

    def at_step(self, step: Approval) -> None:
        if approvals.latest(self._summary.pk, step.name) or self._is_needed(step):
            self._pass_or_ask(step)

    def check_passed_steps(self) -> None:
        """A restart skips a completed step, but may have other options. A file that is not pinned yet may change."""
        gates = [step for step in self._job.all_steps if isinstance(step, Approval)]
        history = step_history.history(self._summary.pk) if gates else {}
        for step in gates:
            past = history.get(step.name)
            if past is None or past.last.status != Status.COMPLETED:
                continue
            has_other_options = parameters.load_all(past.last.job_execution_id) != self._params
            if has_other_options or approvals.latest(self._summary.pk, step.name):
                self.at_step(step)

    def _pass_or_ask(self, step: Approval | None, reasons: Sequence[str] = ()) -> None:
        name = step.name if step else ""
        terms = terms_of(self._job, self._summary.pk, self._params)
        last = approvals.latest(self._summary.pk, name)
        if last and not last.decision:
            raise Stopped
        granted = last if last and last.decision == ApprovalRequest.Decision.APPROVED else None
        has_same_terms = granted is not None and granted.terms == terms and granted.reasons == list(reasons)
        if granted and has_same_terms and granted.is_used:  # the work since then has changed the figures
            return
        figures = self._figures(step)
        if granted and has_same_terms and granted.fingerprint == figures.fingerprint:
            with self._owner.fenced():
                approvals.mark_used(granted)
            return
        if granted:
            what = "figures" if has_same_terms else "input or the parameters"
            figures.notes.insert(0, f"{granted.decided_by} approved this before, but the {what} have changed since.")
        request = ApprovalRequest(
            instance_id=self._summary.pk,
            top_id=self._top_id,
            step=name,
            reasons=list(reasons),
            terms=terms,
            shown_text=json.dumps(figures.as_data()),
            fingerprint=figures.fingerprint,
        )
        with self._owner.fenced():
            approvals.add(request)
        self._log.info("%s: %s", self._summary, request.question)
        raise Stopped

    def _is_needed(self, step: Approval) -> bool:
        if step.when is None:
            return True
        with _never_handled():
            answer = step.when(self._run_of(step))
            if not isinstance(answer, bool):  # a function without `return` must not pass for a no
                raise BatchError(f"The condition of step {step.name} gave {quoted(answer)}; return True or False.")
        return answer

    def _figures(self, step: Approval | None) -> Figures:
        with _never_handled():
            figures = figures_of(self._job, self._summary, self._params)
            if step is None or step.show is None:
                return figures
            own = step.show(self._run_of(step))
            if not isinstance(own, Mapping) or len(own) > _MOST_FIGURES:
                raise BatchError(f"Have `show` of step {step.name} return a dict of up to {_MOST_FIGURES} figures.")
            shown = [(text_of(label, _LONGEST_FIGURE), text_of(value, _LONGEST_FIGURE)) for label, value in own.items()]
        figures.totals = [*shown, *figures.totals]
        return figures

    def _run_of(self, step: Approval) -> Run:
        return Run.of(self._job, step.name, self._summary, self._params, {})


@contextmanager
def _never_handled() -> Iterator[None]:
    """A transition that gave the step up would lead past the approval."""
    try:
        yield
    except Exception as error:
        raise Failed(error, final=True) from None
