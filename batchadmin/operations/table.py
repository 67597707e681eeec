"""What an operator can do to an instance.

An entry in OPERATIONS becomes a console URL, a `batch` subcommand and a choice in the audit filter. With `bulk`, it
also becomes an action in the instance lists of the console and the admin.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from batchadmin import operations
from batchadmin.operations import approving, undelivered
from batchadmin.operations.forms import (
    AbandonForm,
    AnswerForm,
    NoteForm,
    OperationForm,
    RestartForm,
    SettleForm,
    UndoForm,
)
from batchadmin.operations.notes import add_note
from batchadmin.operations.outcome import Outcome
from batchadmin.operations.schedules import SCHEDULE_OPERATIONS
from batchadmin.operations.verifying import verify_input
from batchadmin.repository import permitted
from batchadmin.repository.actions import Actor
from batchadmin.teams import Right


@dataclass(frozen=True)
class OperationRequest:
    instance_id: int
    actor: Actor
    after_attempt: int | None = None  # the attempt that the operator was looking at, if that is known


@dataclass(frozen=True, kw_only=True)
class Bulk:
    """How an operation is offered for many instances at once."""

    past_tense: str  # as in "3 restarted, 1 refused"
    explanation: str = ""  # shown when the console asks for confirmation
    is_final: bool = False  # it cannot be taken back
    is_for_running: bool = False  # the console's list leaves it out, because running instances cannot be selected there
    includes_children: bool = False  # doing it to a parent does it to the children too
    abandons_children: bool = False  # those that are unfinished, unless another parent needs them


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    help: str
    # It is called with an OperationRequest, and with the form's cleaned data as keywords. It writes its own audit
    # entry, and returns a sentence for the operator or an Outcome, or raises a Refusal.
    function: Callable[..., str | Outcome]
    form: type[OperationForm] = OperationForm
    bulk: Bulk | None = None
    right: Right = Right.OPERATE
    begins_an_attempt: bool = False  # the API then needs a way to tell a retry, which could begin another attempt
    goes_on_in_background: bool = False  # its work may be unfinished when it returns

    def perform(self, request: OperationRequest, data: Mapping[str, Any]) -> str:
        permitted.instance(request.instance_id, self.right)  # this is reported before any mistake in the form
        return self.carry_out(request, self.form(data).arguments()).message

    def carry_out(self, request: OperationRequest, arguments: Mapping[str, Any]) -> Outcome:
        """For a caller that has checked the permission and the form."""
        outcome = self.function(request, **arguments)
        return Outcome(outcome) if isinstance(outcome, str) else outcome


def _restart(request: OperationRequest, *, reason: str) -> str:
    return operations.restart_in_background(request.instance_id, {}, request.actor, request.after_attempt, note=reason)


def _stop(request: OperationRequest) -> str:
    return operations.stop(request.instance_id, request.actor, request.after_attempt)


def _abandon(request: OperationRequest, *, reason: str) -> str:
    return operations.abandon(request.instance_id, reason, request.actor, request.after_attempt)


def _undo(request: OperationRequest, *, reason: str, accept_unchecked: bool) -> str:
    undo_id = operations.undo_in_background(
        request.instance_id, reason, request.actor, request.after_attempt, accept_unchecked=accept_unchecked
    )
    return f"Instance {request.instance_id} is being undone by instance {undo_id}."


def _settle(request: OperationRequest, *, key: str, outcome: str, result: str, reason: str) -> str:
    return operations.settle(
        request.instance_id, key, happened=outcome == "happened", result=result, reason=reason, actor=request.actor
    )


def _approve(request: OperationRequest, *, reason: str) -> Outcome:
    return approving.answer_in_background("approve", request.instance_id, reason, request.actor, request.after_attempt)


def _decline(request: OperationRequest, *, reason: str) -> Outcome:
    return approving.answer_in_background("decline", request.instance_id, reason, request.actor, request.after_attempt)


def _verify(request: OperationRequest) -> str:
    return verify_input(request.instance_id, request.actor)


def _note(request: OperationRequest, *, note: str) -> str:
    return add_note(request.instance_id, note, request.actor)


_ALL = [
    Operation(
        name="restart",
        help="Restart an instance.",
        form=RestartForm,
        function=_restart,
        begins_an_attempt=True,
        goes_on_in_background=True,
        bulk=Bulk(
            past_tense="restarted",
            explanation=(
                "Each one's input is verified, and then it resumes with its last options, in a process of its own."
            ),
            includes_children=True,
        ),
    ),
    Operation(
        name="stop",
        help="Ask a running instance to stop after its current chunk.",
        function=_stop,
        goes_on_in_background=True,
        bulk=Bulk(past_tense="stopped", is_for_running=True),
    ),
    Operation(
        name="abandon",
        help="Give up an instance for good, with its unfinished children.",
        form=AbandonForm,
        function=_abandon,
        bulk=Bulk(
            past_tense="abandoned",
            explanation=(
                "They and their unfinished children can then never run again. The rows that they committed stay."
            ),
            is_final=True,
            abandons_children=True,
        ),
    ),
    Operation(
        name="undo",
        help="Take back the rows of an instance and its children.",
        form=UndoForm,
        function=_undo,
        goes_on_in_background=True,
    ),
    Operation(
        name="settle",
        help="Record whether an outside call with an unknown outcome happened.",
        form=SettleForm,
        function=_settle,
    ),
    Operation(
        name="approve",
        help="Approve an instance's request for approval, and resume the instance.",
        form=AnswerForm,
        function=_approve,
        begins_an_attempt=True,
        goes_on_in_background=True,
        right=Right.APPROVE,
    ),
    Operation(
        name="decline",
        help="Decline an instance's request for approval, and abandon the instance.",
        form=AnswerForm,
        function=_decline,
        goes_on_in_background=True,
        right=Right.APPROVE,
    ),
    Operation(name="verify", help="Check that an instance's input is still the one that was pinned.", function=_verify),
    Operation(name="note", help="Add a note to an instance's timeline.", form=NoteForm, function=_note),
]
OPERATIONS = {operation.name: operation for operation in _ALL}


def audit_names() -> list[str]:
    """Every name that an audit entry can have."""
    of_schedules = [*SCHEDULE_OPERATIONS, "catch up"]
    of_alerts = [undelivered.RESEND, undelivered.DISMISS]
    return ["launch", *OPERATIONS, *of_schedules, "recover", "purge", "layout", "token", *of_alerts]
