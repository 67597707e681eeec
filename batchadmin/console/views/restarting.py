"""Confirms a restart plan. Restart has a view of its own because its form depends on the job."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.http import HttpResponse
from django.shortcuts import redirect

from batchadmin import operations, queries
from batchadmin.console.access import OPERATE, POST, ConsoleRequest, actor_of, console_view
from batchadmin.console.background import WorkResult
from batchadmin.console.drafts import Draft
from batchadmin.console.instance_work import InstanceWork
from batchadmin.console.previews import fingerprint_of
from batchadmin.console.results import report_result, run_operation
from batchadmin.console.views.actions import seen_attempt
from batchadmin.console.views.restart_plan import back_to_plan, compare_rows, draft_of, posted_form
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.errors import Refusal
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import LaunchCheck


@dataclass(frozen=True, kw_only=True)
class RestartWork(InstanceWork):
    kind = "restart"
    is_preview = False

    draft: Draft
    changed_options: dict[str, str]
    remedy: dict[str, Any]  # the options that reject the records at fault
    attempt: int | None
    fingerprint: str | None  # of what the plan said about the stored rows
    accepted_changes: list[str]
    amend: bool

    def do(self, actor: Actor, *, is_in_request: bool) -> WorkResult:
        if self.fingerprint is not None:
            effects, _ = compare_rows(self.instance_id, self.changed_options, self.draft["answer"])
            if fingerprint_of(effects) != self.fingerprint:
                return {"has_changed": True}
        start = partial(
            operations.restart_in_background,
            self.instance_id,
            self.remedy | self.changed_options,
            actor,
            after_attempt=self.attempt,
            note=self.draft["note"],
            accepted_changes=self.accepted_changes,
            amend=self.amend,
            missing=self.draft["answer"],
        )
        return run_operation(start)

    def respond(self, request: ConsoleRequest, result: WorkResult, check: LaunchCheck | None) -> HttpResponse:
        if result.get("has_changed"):
            return back_to_plan(request, self.instance_id, self.draft | {"has_changed": True})
        report_result(request, result)
        return redirect("batchadmin:instance", self.instance_id)


@console_view(OPERATE, POST)
def restart(request: ConsoleRequest, instance_id: int) -> HttpResponse:
    detail = queries.instance_detail(instance_id)
    form = posted_form(request, detail)
    draft = draft_of(request, detail, form)
    if not form.is_valid():
        if form.denied:
            form.denied.instance_id = instance_id
            with suppress(Refusal), logging_refusals("restart", actor_of(request), draft["note"]):
                raise form.denied
        return back_to_plan(request, instance_id, draft)
    # A stale tab is left to the restart itself, which refuses it and says who came first.
    may_restart = seen_attempt(request) == detail.row.attempts and not detail.row.live
    remedy = None
    if ":reject" in request.POST:
        cause = detail.cause
        # A child can fail on other records while its parent's page is open.
        present = str(cause.failure.pk) if cause.failure else None
        if may_restart and request.POST[":reject"] != present:
            return back_to_plan(request, instance_id, draft | {"has_changed": True})
        remedy = cause.blame["remedy"] if cause.blame else None
    work = RestartWork(
        instance_id=instance_id,
        draft=draft,
        changed_options=form.changed,
        remedy=remedy or {},
        attempt=seen_attempt(request),
        fingerprint=request.POST.get(":seen") if may_restart else None,
        accepted_changes=request.POST.getlist(":accept"),
        amend=":amend" in request.POST,
    )
    return work.run(request)
