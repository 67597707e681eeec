"""What an operator can do to instances that exist."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, actor_of, console_view
from batchadmin.console.filters import InstanceFilter
from batchadmin.console.headlines import headline, restart_label
from batchadmin.console.pages import page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.results import explained, outcome_of, report_outcome
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.errors import InvalidJobParameters, JobChanged, ManifestMismatch, Refusal, UnreadableInput
from batchadmin.repository import instances
from batchadmin.repository.models.spring import RESUMABLE, RUNNING

MAX_BULK = 100

_SELECTION = re.compile(r"(\d{1,18}):(\d{1,9})", re.ASCII)


def _seen_attempt(request: HttpRequest) -> int | None:
    attempt = request.POST.get(":attempt", "")
    return int(attempt[:9]) if attempt.isdecimal() else None


def _operate(request: HttpRequest, instance_id: int, operation: Callable[[], str]) -> HttpResponse:
    report_outcome(request, operation)
    return redirect("batchadmin:instance", instance_id)


def _options_form(request: HttpRequest, detail: queries.InstanceDetail) -> ParameterForm:
    return ParameterForm(request, detail.job.restart_options if detail.job else {}, detail.attempts[0].options)


@console_view(OPERATE)
def plan(request: HttpRequest, instance_id: int) -> HttpResponse:
    return _plan_page(request, instance_id, None)


def _plan_page(request: HttpRequest, instance_id: int, form: ParameterForm | None) -> HttpResponse:
    refusal = operations.check_restart(instance_id)
    changes = []
    if isinstance(refusal, JobChanged):  # the last rule to be applied, so nothing else stands in the way
        changes, refusal = refusal.changes, None
    detail = queries.instance_detail(instance_id)
    failure = detail.attempts[0].failure
    is_about_input = isinstance(refusal, ManifestMismatch | UnreadableInput)
    options_may_help = not refusal or is_about_input or isinstance(refusal, InvalidJobParameters)
    return page(
        request,
        "plan",
        "instances",
        detail=detail,
        row=detail.row,
        headline=headline(detail),
        restart_label=restart_label(detail),
        refusal=explained(refusal) if refusal else detail.restart_refusal,
        changes=changes,
        is_about_input=is_about_input,
        is_possible=detail.restart_plan and not detail.restart_refusal and options_may_help,
        blame=failure.blame if failure and not refusal else None,
        form=form or _options_form(request, detail),
        note=request.POST.get(":note", ""),
    )


@console_view(OPERATE, POST)
def restart(request: HttpRequest, instance_id: int) -> HttpResponse:
    detail, actor, note = queries.instance_detail(instance_id), actor_of(request), request.POST.get(":note", "")
    form, failure = _options_form(request, detail), detail.attempts[0].failure
    if not form.is_valid():
        if form.denied:
            form.denied.instance_id = instance_id
            with suppress(Refusal), logging_refusals("restart", actor, note):
                raise form.denied
        return _plan_page(request, instance_id, form)
    remedy = failure.blame["remedy"] if ":reject" in request.POST and failure and failure.blame else None
    options, seen = {**(remedy or {}), **form.changed}, _seen_attempt(request)
    accepted = request.POST.getlist(":accept")
    return _operate(
        request,
        instance_id,
        lambda: operations.restart_in_background(instance_id, options, actor, seen, note, accepted),
    )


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
def settle(request: HttpRequest, instance_id: int) -> HttpResponse:
    key, outcome, result, reason = (request.POST.get(name, "") for name in ("key", "outcome", "result", "reason"))

    def operation() -> str:
        instances.get(instance_id)
        if outcome not in ("happened", "not-happened"):
            raise InvalidJobParameters("Say whether the call happened or not.")
        return operations.settle(instance_id, key, outcome == "happened", result, reason, actor_of(request))

    return _operate(request, instance_id, operation)


@console_view(OPERATE, POST)
def note(request: HttpRequest, instance_id: int) -> HttpResponse:
    text = request.POST.get("note", "")
    return _operate(request, instance_id, lambda: operations.add_note(instance_id, text, actor_of(request)))


@console_view(OPERATE, POST)
def bulk(request: HttpRequest) -> HttpResponse:
    """The first POST shows what was chosen, and the second, with `confirmed`, acts on exactly that."""
    action, reason, seen = request.POST.get("action"), request.POST.get("reason", ""), _selection(request)
    rows = list(queries.instance_rows(seen).values())
    if action not in ("restart", "abandon") or not rows:
        messages.error(request, "Select at least one instance that has failed, stopped or lost its worker.")
        return redirect("batchadmin:instances")
    if "confirmed" not in request.POST:
        chosen = [(row, seen[row.id]) for row in rows]
        return page(request, "bulk", "instances", action=action, chosen=chosen, is_capped=len(rows) == MAX_BULK)

    by_id = {row.id: row for row in rows}
    actor, results, restarted = actor_of(request), [], set[int]()
    for row in sorted(rows, key=lambda row: _depth(row.id, by_id)):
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


def _depth(instance_id: int, rows: dict[int, queries.InstanceRow]) -> int:
    """So that parents come first."""
    return max((1 + _depth(parent, rows) for parent in rows[instance_id].parents if parent in rows), default=0)


def _selection(request: HttpRequest) -> dict[int, int]:
    """By instance, the attempt that the operator saw."""
    if "matching" in request.POST and (form := InstanceFilter(QueryDict(request.POST["matching"]))).is_valid():
        statuses = [status for status in (*RESUMABLE, *RUNNING) if not form.statuses or status in form.statuses]
        rows = queries.list_instances(statuses, form.search, limit=MAX_BULK) if statuses else []
        return {row.id: row.attempts for row in rows if not row.live}
    found = filter(None, map(_SELECTION.fullmatch, request.POST.getlist("selected")[:MAX_BULK]))
    return {int(each[1]): int(each[2]) for each in found}
