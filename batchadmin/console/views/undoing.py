"""The preview of an undo, and its confirmation."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, actor_of, console_view
from batchadmin.console.drafts import Draft, draft_in, show_again
from batchadmin.console.pages import page
from batchadmin.console.previews import CHANGED_SINCE, as_label, deeds_of, differences_response, fingerprint_of
from batchadmin.console.results import add_message, outcome_of
from batchadmin.console.views.actions import seen_attempt
from batchadmin.engine.leases.recovery import is_live
from batchadmin.engine.undo.rules import UndoPlan
from batchadmin.errors import JobExecutionAlreadyRunning, Refusal
from batchadmin.operations.table import OPERATIONS, OperationRequest
from batchadmin.repository import instances
from batchadmin.repository.models.spring import FINISHED
from batchadmin.repository.read_once import reading_once
from batchadmin.ways_forward import OpenInstance


@console_view(OPERATE, READ + POST)
def preview(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    """A POST changes nothing. It brings the reason from the Abandon form."""
    if request.method == "POST":
        return _back_to_preview(request, instances.get(instance_id).pk)
    return _preview_page(request, instance_id, draft_in(request))


def _back_to_preview(request: ConsoleRequest, instance_id: int, *, has_changed: bool = False) -> HttpResponse:
    draft = {"reason": request.POST.get("reason", ""), "has_changed": has_changed}
    path = reverse("batchadmin:undo-preview", args=[instance_id])
    return show_again(request, path, draft, partial(_preview_page, request, instance_id))


@console_view(OPERATE)
def differences(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    summary = instances.get(instance_id)
    try:
        return differences_response(f"undo {summary}", partial(operations.preview_undo, instance_id))
    except Refusal:  # the preview shows it
        return redirect("batchadmin:undo-preview", instance_id)


@console_view(OPERATE, POST)
def undo(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    if ":seen" in request.POST:
        with suppress(Refusal):  # the undo itself meets it again, and logs it
            if _fingerprint(_plan(instance_id)) != request.POST[":seen"]:
                return _back_to_preview(request, instance_id, has_changed=True)
    wanted = OperationRequest(instance_id, actor_of(request), seen_attempt(request))
    is_done, outcome = outcome_of(partial(OPERATIONS["undo"].perform, wanted, request.POST))
    add_message(request, outcome, is_done=is_done)
    if not is_done and not instances.get(instance_id).undo_id:
        return _back_to_preview(request, instance_id)
    return redirect("batchadmin:instance", instance_id)


def _plan(instance_id: int) -> UndoPlan:
    summary = instances.get(instance_id)
    if summary.undo_id and is_live(instances.get(summary.undo_id)):
        raise JobExecutionAlreadyRunning(
            f"Instance {summary.pk} ({summary}) is being undone at this moment.", [OpenInstance(summary.undo_id)]
        )
    return operations.preview_undo(instance_id)


def _fingerprint(plan: UndoPlan) -> str:
    """It also changes when an undo begins, is restarted or is called off, so that a stale tab cannot overrule that."""
    states = [[each.pk, each.updated_at] for each in plan.members]
    undo_id = plan.members[0].undo_id
    attempts_to_undo = instances.get(undo_id).attempts if undo_id else 0
    return fingerprint_of(plan.effects, plan.unchecked, states, attempts_to_undo)


def _confirm_label(plan: UndoPlan) -> str:
    root = plan.members[0]
    deeds = deeds_of(plan.effects, {"removed": "remove {}", "restored": "restore {}"})
    if root.status not in FINISHED:
        deeds.insert(0, "abandon it")
    if root.undo_id:
        return as_label([*deeds, "finish the undo"])
    return as_label([*deeds, "mark it as undone"])


@reading_once()
def _preview_page(request: ConsoleRequest, instance_id: int, draft: Draft) -> HttpResponse:
    detail = queries.instance_detail(instance_id)
    context: dict[str, Any] = {"changed_since": CHANGED_SINCE if draft.get("has_changed") else ""}

    def add_plan() -> str:
        plan = _plan(instance_id)
        rows = {row.id: row for row in (detail.row, *detail.descendants)}
        rows |= queries.instance_rows(each.pk for each in plan.members if each.pk not in rows)  # replaced children
        context.update(
            plan=plan,
            members=[rows[each.pk] for each in plan.members],
            changes_rows=any(effect.changes_rows for effect in plan.effects),
            seen=_fingerprint(plan),
            confirm_label=_confirm_label(plan),
        )
        return ""

    _, refusal = outcome_of(add_plan)
    reason = draft.get("reason", "")
    if not reason and detail.undo and detail.undo.launch:
        reason = detail.undo.launch.reason
    return page(request, "undo", "instances", detail=detail, row=detail.row, refusal=refusal, reason=reason, **context)
