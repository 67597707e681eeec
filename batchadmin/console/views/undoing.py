"""The preview of an undo, and its confirmation."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db import OperationalError
from django.http import HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, console_view
from batchadmin.console.background import WorkResult
from batchadmin.console.drafts import Draft, draft_in, show_again
from batchadmin.console.instance_work import InstanceWork, refusal_in
from batchadmin.console.launch.downloads import Downloads
from batchadmin.console.pages import page
from batchadmin.console.previews import (
    CHANGED_SINCE,
    as_label,
    change_phrases,
    differences_address,
    differences_response,
    fingerprint_of,
)
from batchadmin.console.refusals import refusal_html
from batchadmin.console.results import refusal_for, report_result
from batchadmin.console.views.actions import OperationWork, posted_for, seen_attempt
from batchadmin.definition.undo import INSTANCE, UNDO_JOB
from batchadmin.engine.approvals.reasons import Reason, changes_to_approve
from batchadmin.engine.leases.recovery import is_live
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.engine.undo.rules import UndoPlan
from batchadmin.errors import JobExecutionAlreadyRunning, Refusal
from batchadmin.operations.table import OPERATIONS
from batchadmin.repository import instances
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import LaunchCheck
from batchadmin.repository.models.spring import FINISHED
from batchadmin.repository.read_once import reading_once
from batchadmin.ways_forward import OpenInstance


@dataclass(frozen=True, kw_only=True)
class UndoPreviewWork(InstanceWork):
    kind = "undo preview"
    is_preview = True

    draft: Draft

    @reading_once()
    def do(self, actor: Actor, *, is_in_request: bool) -> WorkResult:
        instances.get(self.instance_id)  # an unknown instance has no page on which to show a refusal
        with Downloads() as downloads:
            try:
                plan = _plan(self.instance_id, None if is_in_request else downloads.add_difference)
            except (Refusal, OperationalError) as error:
                return {"refusal": refusal_for(error).as_data()}
            return {
                "members": [each.pk for each in plan.members],
                "effects": [each.for_storing() for each in plan.effects],
                "stays": plan.stays,
                "unchecked": plan.unchecked,
                "seen": _fingerprint(plan),
                "confirm_label": _confirm_label(plan),
                "downloads": downloads.save(),
            }

    def respond(self, request: ConsoleRequest, result: WorkResult, check: LaunchCheck | None) -> HttpResponse:
        return _preview_page(request, self.instance_id, self.draft, result, check)


@dataclass(frozen=True, kw_only=True)
class UndoWork(OperationWork):
    kind = "undo"

    fingerprint: str | None  # of the preview that was confirmed

    def do(self, actor: Actor, *, is_in_request: bool) -> WorkResult:
        if self.fingerprint is not None:
            with suppress(Refusal):  # the undo itself meets it again, and logs it
                if _fingerprint(_plan(self.instance_id)) != self.fingerprint:
                    return {"has_changed": True}
        return super().do(actor, is_in_request=is_in_request)

    def respond(self, request: ConsoleRequest, result: WorkResult, check: LaunchCheck | None) -> HttpResponse:
        draft: Draft = {"reason": self.posted.get("reason", "")}
        if result.get("has_changed"):
            return _back_to_preview(request, self.instance_id, draft | {"has_changed": True})
        report_result(request, result)
        if refusal_in(result) and not instances.get(self.instance_id).undo_id:
            return _back_to_preview(request, self.instance_id, draft)
        return redirect("batchadmin:instance", self.instance_id)


@console_view(OPERATE, READ + POST)
def preview(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    """A POST changes nothing. It brings the reason from the Abandon form."""
    if request.method == "POST":
        return _back_to_preview(request, instances.get(instance_id).pk, {"reason": request.POST.get("reason", "")})
    return _show_preview(request, instance_id, draft_in(request))


def _back_to_preview(request: ConsoleRequest, instance_id: int, draft: Draft) -> HttpResponse:
    path = reverse("batchadmin:undo-preview", args=[instance_id])
    return show_again(request, path, draft, partial(_show_preview, request, instance_id))


@reading_once()
def _show_preview(request: ConsoleRequest, instance_id: int, draft: Draft) -> HttpResponse:
    return UndoPreviewWork(instance_id=instance_id, draft=draft).run(request)


@console_view(OPERATE)
def differences(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    summary = instances.get(instance_id)
    try:
        return differences_response(f"undo {summary}", partial(operations.preview_undo, instance_id))
    except Refusal:  # the preview shows it
        return redirect("batchadmin:undo-preview", instance_id)


@console_view(OPERATE, POST)
def undo(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    work = UndoWork(
        instance_id=instance_id,
        name="undo",
        posted=posted_for(OPERATIONS["undo"], request),
        attempt=seen_attempt(request),
        fingerprint=request.POST.get(":seen"),
    )
    return work.run(request)


def _plan(instance_id: int, on_difference: OnDifference | None = None) -> UndoPlan:
    summary = instances.get(instance_id)
    if summary.undo_id and is_live(instances.get(summary.undo_id)):
        raise JobExecutionAlreadyRunning(
            f"Instance {summary.pk} ({summary}) is being undone at this moment.", [OpenInstance(summary.undo_id)]
        )
    return operations.preview_undo(instance_id, on_difference)


def _fingerprint(plan: UndoPlan) -> str:
    """It also changes when an undo begins, is restarted or is called off, so that a stale tab cannot overrule that."""
    states = [[each.pk, each.updated_at] for each in plan.members]
    undo_id = plan.members[0].undo_id
    attempts_to_undo = instances.get(undo_id).attempts if undo_id else 0
    return fingerprint_of(plan.effects, plan.unchecked, states, attempts_to_undo)


def _confirm_label(plan: UndoPlan) -> str:
    root = plan.members[0]
    phrases = change_phrases(plan.effects, {"removed": "remove {}", "restored": "restore {}"})
    if root.status not in FINISHED:
        phrases.insert(0, "abandon it")
    if root.undo_id:
        return as_label([*phrases, "finish the undo"])
    return as_label([*phrases, "mark it as undone"])


@reading_once()
def _preview_page(
    request: ConsoleRequest, instance_id: int, draft: Draft, result: WorkResult, check: LaunchCheck | None
) -> HttpResponse:
    detail = queries.instance_detail(instance_id)
    context: dict[str, Any] = {"changed_since": CHANGED_SINCE if draft.get("has_changed") else ""}
    refusal = refusal_in(result)
    if refusal:
        context["refusal"] = refusal_html(refusal)
    else:
        rows = {row.id: row for row in (detail.row, *detail.descendants)}
        rows |= queries.rows_of_relatives(each for each in result["members"] if each not in rows)  # replaced children
        effects = list(map(Effect.from_data, result["effects"]))
        context.update(
            plan=result,
            members=[rows[each] for each in result["members"]],
            effects=effects,
            to_approve=Reason.in_words(changes_to_approve(UNDO_JOB, {INSTANCE: instance_id})),
            changes_rows=any(effect.changes_rows for effect in effects),
            stored_differences=differences_address(instance_id, check),
        )
    reason = draft.get("reason", "")
    if not reason and detail.undo and detail.undo.launch:
        reason = detail.undo.launch.reason
    return page(request, "undo", "instances", detail=detail, row=detail.row, reason=reason, **context)
