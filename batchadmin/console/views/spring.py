"""An instance in an attached Spring Batch repository."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

from django.http import Http404, HttpResponse
from django.shortcuts import redirect

from batchadmin.console.access import OPERATE, POST, VIEW, ConsoleRequest, actor_of, console_view, may_here
from batchadmin.console.pages import page, timeline
from batchadmin.console.results import report_outcome
from batchadmin.errors import Refusal
from batchadmin.queries.instance_detail import SHOWN_ROWS
from batchadmin.repository.models import Status
from batchadmin.spring import contexts, histories, operations, releases
from batchadmin.spring.repositories import get_repository

_MOST_CONTEXTS = 30
_MOST_ERRORS = 30
_MOST_STEP_ROWS = 500


def _first_within(items: Sequence[Any], size_of: Callable[[Any], int], limit: int) -> list[Any]:
    return [item for item, total in zip(items, accumulate(map(size_of, items)), strict=True) if total <= limit]


@console_view(VIEW)
def instance_page(request: ConsoleRequest, repository: str, instance_id: int) -> HttpResponse:
    attached = get_repository(repository)
    with attached.session() as query:
        history = operations.history_of(query, instance_id)
        restart_refusal = None
        steps = [each for step in history.totals.values() for each in (step, *step.partitions)]
        steps.sort(key=lambda step: step.status == Status.COMPLETED)
        stored = histories.step_contexts(query, [step.id for step in steps[:_MOST_CONTEXTS]])
        texts = [("The job", histories.job_context(query, history.latest.id) or "")]
        faulty_release = releases.with_faulty_chunks(query, history.latest) if history.open_attempts else None
        try:
            operations.restart_command(query, history)
        except Refusal as refusal:
            restart_refusal = str(refusal)
    texts += [(step.name, stored.get(step.id, "")) for step in steps[:_MOST_CONTEXTS]]
    shown = _first_within(texts, lambda pair: len(pair[1]), 2 * contexts.MAX_LENGTH)
    with_steps = _first_within(history.attempts[::-1], lambda attempt: len(attempt.all_steps), _MOST_STEP_ROWS)
    return page(
        request,
        "spring/instance",
        "instances",
        history=history,
        row=history.row,
        latest=history.latest,
        failed_steps=history.latest.failed_steps[:_MOST_ERRORS],
        contexts=[(name, contexts.decode(text, attached.time_zone)) for name, text in shown if text],
        contexts_left_out=len(steps) + 1 - len(shown),
        with_steps=[attempt.id for attempt in with_steps],
        totals=list(history.totals.values()),
        timeline=timeline(history.attempts, operations.actions_on(attached, history, SHOWN_ROWS)),
        has_actions=attached.actions,
        may_act=attached.actions and may_here(request, OPERATE),
        needs_recovery=bool(history.open_attempts),
        faulty_release=faulty_release,
        restart_refusal=restart_refusal,
    )


@console_view(OPERATE, POST)
def act(request: ConsoleRequest, repository: str, instance_id: int, action: str) -> HttpResponse:
    given = request.POST
    operator = operations.Operator(get_repository(repository), instance_id, actor_of(request), given.get("seen", ""))
    choices = {
        "stop": operator.stop,
        "abandon": lambda: operator.abandon(given.get("reason", "")),
        "recover": lambda: operator.recover(is_confirmed="confirmed" in given),
        "restart": lambda: operator.restart(given.get("note", "")),
    }
    if action not in choices:
        raise Http404
    report_outcome(request, choices[action])
    return redirect("batchadmin:spring-instance", repository, instance_id)
