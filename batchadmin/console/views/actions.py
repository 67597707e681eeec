"""What an operator can do to instances that exist."""

import re
from collections.abc import Callable
from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect

from batchadmin.console.access import OPERATE, POST, actor_of, console_view
from batchadmin.console.forms import InstanceFilter
from batchadmin.console.headlines import headline, restart_label
from batchadmin.console.outcomes import explained, outcome_of, report_outcome
from batchadmin.console.pages import page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.engine import operations, overview
from batchadmin.engine.admission import logging_refusals
from batchadmin.errors import InvalidJobParameters, ManifestMismatch, UnreadableInput
from batchadmin.repository.models.spring import RESUMABLE

MAX_BULK = 100

_SELECTION = re.compile(r"(\d{1,18}):(\d{1,9})", re.ASCII)


def _seen_attempt(request: HttpRequest) -> int | None:
    attempt = request.POST.get("attempt", "")
    return int(attempt[:9]) if attempt.isdecimal() else None


def _operate(request: HttpRequest, instance_id: int, operation: Callable[[], str]) -> HttpResponse:
    report_outcome(request, operation)
    return redirect("batchadmin:instance", instance_id)


def _options_form(request: HttpRequest, detail: overview.InstanceDetail) -> ParameterForm:
    return ParameterForm(request, detail.job.restart_options if detail.job else {}, detail.attempts[0].options)


@console_view(OPERATE)
def plan(request: HttpRequest, instance_id: int) -> HttpResponse:
    refusal = operations.check_restart(instance_id)
    detail = overview.instance_detail(instance_id)
    failure = detail.attempts[0].failure
    return page(
        request,
        "plan",
        "instances",
        detail=detail,
        row=detail.row,
        headline=headline(detail),
        restart_label=restart_label(detail),
        refusal=refusal and explained(refusal),
        is_about_input=isinstance(refusal, ManifestMismatch | UnreadableInput),
        is_possible=detail.restart_plan
        and (not refusal or refusal.exit_code == 2 or isinstance(refusal, ManifestMismatch)),
        blame=failure.blame if failure and not refusal else None,
        form=_options_form(request, detail),
    )


@console_view(OPERATE, POST)
def restart(request: HttpRequest, instance_id: int) -> HttpResponse:
    form, actor = _options_form(request, overview.instance_detail(instance_id)), actor_of(request)

    def operation() -> str:
        if not form.is_valid():
            with logging_refusals("restart", actor):
                refusal = form.denied or InvalidJobParameters(" ".join(map(str, (e[0] for e in form.errors.values()))))
                refusal.instance_id = instance_id
                raise refusal
        note = request.POST.get(":note", "")
        return operations.restart_in_background(instance_id, form.changed, actor, _seen_attempt(request), note)

    return _operate(request, instance_id, operation)


@console_view(OPERATE, POST)
def stop(request: HttpRequest, instance_id: int) -> HttpResponse:
    return _operate(
        request, instance_id, lambda: operations.stop(instance_id, actor_of(request), _seen_attempt(request))
    )


@console_view(OPERATE, POST)
def abandon(request: HttpRequest, instance_id: int) -> HttpResponse:
    reason, seen = request.POST.get("reason", ""), _seen_attempt(request)
    return _operate(request, instance_id, lambda: operations.abandon(instance_id, reason, actor_of(request), seen))


@console_view(OPERATE, POST)
def verify(request: HttpRequest, instance_id: int) -> HttpResponse:
    return _operate(request, instance_id, lambda: operations.verify_input(instance_id, actor_of(request)))


@console_view(OPERATE, POST)
def note(request: HttpRequest, instance_id: int) -> HttpResponse:
    text = request.POST.get("note", "")
    return _operate(request, instance_id, lambda: operations.add_note(instance_id, text, actor_of(request)))


@console_view(OPERATE, POST)
def bulk(request: HttpRequest) -> HttpResponse:
    """The first POST shows what was chosen, and the second, with `confirmed`, acts on exactly that."""
    action, reason, seen = request.POST.get("action"), request.POST.get("reason", ""), _selection(request)
    rows = list(overview.instance_rows(seen).values())
    if action not in ("restart", "abandon") or not rows:
        messages.error(request, "Select at least one instance that has failed or stopped.")
        return redirect("batchadmin:instances")
    if "confirmed" not in request.POST:
        chosen = [(row, seen[row.id]) for row in rows]
        return page(request, "bulk", "instances", action=action, chosen=chosen, is_capped=len(rows) == MAX_BULK)

    actor, results, restarted = actor_of(request), [], set[int]()
    for row in rows:  # parents come first
        if action == "abandon":
            outcome = outcome_of(partial(operations.abandon, row.id, reason, actor, seen[row.id]))
        elif restarted.intersection(row.parents):
            outcome = True, "Its parent was restarted, and will resume it."
        else:
            outcome = outcome_of(partial(operations.restart_in_background, row.id, {}, actor, seen[row.id], reason))
        if outcome[0]:
            restarted.add(row.id)
        results.append((row, *outcome))
    refused = sum(not done for _, done, _ in results)
    return page(request, "bulk", "instances", action=action, results=results, refused=refused, done=len(rows) - refused)


def _selection(request: HttpRequest) -> dict[int, int]:
    """By instance, the attempt that the operator saw."""
    if "matching" in request.POST and (form := InstanceFilter(QueryDict(request.POST["matching"]))).is_valid():
        statuses = [status for status in RESUMABLE if status in (form.statuses or RESUMABLE)]
        rows = overview.list_instances(statuses, form.search, limit=MAX_BULK) if statuses else []
        return {row.id: row.attempts for row in rows}
    found = filter(None, map(_SELECTION.fullmatch, request.POST.getlist("selected")[:MAX_BULK]))
    return {int(each[1]): int(each[2]) for each in found}
