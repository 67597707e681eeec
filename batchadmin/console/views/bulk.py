"""One operation on the instances that were selected in the list.

Every POST redirects, so the question and the result each have an address that can be reloaded or gone back to.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from django.contrib import messages
from django.db import OperationalError
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.html import conditional_escape
from django.utils.http import urlencode
from django.utils.safestring import mark_safe

from batchadmin import queries, teams
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, actor_of, console_view
from batchadmin.console.filters import InstanceFilter
from batchadmin.console.pages import id_in_address, page
from batchadmin.console.results import add_message, outcome_in_bulk
from batchadmin.engine.execution.abandoning import unfinished_children
from batchadmin.errors import Refusal
from batchadmin.operations.bulk import perform_in_bulk
from batchadmin.operations.table import OPERATIONS, Operation
from batchadmin.repository import bulk_reports
from batchadmin.repository.models import Status
from batchadmin.repository.models.spring import RESUMABLE, RUNNING

MAX_BULK = 100

_SELECTION = re.compile(r"(?P<instance>\d{1,18}):(?P<attempt>\d{1,9})", re.ASCII)


def offered_operations() -> dict[str, Operation]:
    return {name: each for name, each in OPERATIONS.items() if each.bulk and not each.bulk.is_for_running}


@console_view(OPERATE, READ + POST)
def bulk(request: ConsoleRequest) -> HttpResponse:
    """The list's POST leads to the question. Only a POST with `confirmed` acts, on exactly what that showed."""
    given = request.POST if request.method == "POST" else request.GET
    filters = QueryDict(given.get("filters", ""))  # of the list, to which every page here leads back
    if "result" in request.GET:
        return _result_page(request, filters)

    operation = offered_operations().get(given.get("action", ""))
    seen_attempts = _all_matching(given, filters) if "matching" in given else _attempts_in(given, "selected")
    rows = [row for row in queries.instance_rows(seen_attempts).values() if teams.may(OPERATE, row.team)]
    if operation is None or not rows:
        messages.error(request, "Select at least one instance that has failed, stopped or lost its worker.")
        return redirect(_list_address(filters))
    if request.method != "POST":
        return _question_page(request, operation, rows, seen_attempts, filters)

    if "confirmed" in given and _is_filled_in(request, operation):
        return _perform(request, operation, {row.id: seen_attempts[row.id] for row in rows}, filters)
    selected = " ".join(f"{row.id}:{seen_attempts[row.id]}" for row in rows)
    return redirect(_address({"action": operation.name, "selected": selected}, filters))


def _is_filled_in(request: ConsoleRequest, operation: Operation) -> bool:
    """A mistake in the form is said once, and not for each instance."""
    try:
        operation.form(request.POST).arguments()
    except Refusal as refusal:
        messages.error(request, f"Nothing was done. {refusal.in_words}")
        return False
    return True


def _perform(
    request: ConsoleRequest, operation: Operation, seen_attempts: Mapping[int, int], filters: QueryDict
) -> HttpResponse:
    actor = actor_of(request)
    answers = []
    for result in perform_in_bulk(operation, seen_attempts, actor, request.POST):
        is_done, text = outcome_in_bulk(result)
        answers.append((result.row.id, is_done, conditional_escape(text)))
    try:
        report = bulk_reports.create(operation.name, actor.name, answers)
    except OperationalError:  # on SQLite, a run that was just restarted can hold the lock
        for _, is_done, html in answers:
            add_message(request, html, is_done=is_done)
        return redirect(_list_address(filters))
    return redirect(_address({"result": str(report.pk)}, filters))


def _question_page(
    request: ConsoleRequest,
    operation: Operation,
    rows: list[queries.InstanceRow],
    seen_attempts: Mapping[int, int],
    filters: QueryDict,
) -> HttpResponse:
    children = None
    if operation.bulk and operation.bulk.abandons_children:
        children = unfinished_children([row.id for row in rows if row.unfinished and not row.live])
    return page(
        request,
        "bulk",
        "instances",
        operation=operation,
        form=operation.form(auto_id=False),
        chosen=[(row, seen_attempts[row.id]) for row in rows],
        children=children,
        is_capped=len(rows) == MAX_BULK,
        list_address=_list_address(filters),
    )


def _result_page(request: ConsoleRequest, filters: QueryDict) -> HttpResponse:
    report_id = id_in_address(request, "result")
    report = None if report_id is None else bulk_reports.find(report_id)
    rows = queries.instance_rows(instance_id for instance_id, _, _ in report.answers) if report else {}
    if report is None or report.operation not in OPERATIONS or not rows:
        messages.error(request, "That result is no longer kept. The audit log has what was done.")
        return redirect("batchadmin:audit")
    # The text was escaped before it was stored.
    results = [
        (rows[instance_id], is_done, mark_safe(html))
        for instance_id, is_done, html in report.answers
        if instance_id in rows
    ]
    done = sum(is_done for _, is_done, _ in results)
    return page(
        request,
        "bulk_result",
        "instances",
        report=report,
        operation=OPERATIONS[report.operation],
        results=results,
        done=done,
        refused=len(results) - done,
        running=sum(row.live for row in rows.values()),
        failed_again=sum(is_done and row.status == Status.FAILED for row, is_done, _ in results),
        list_address=_list_address(filters),
    )


def _address(query: dict[str, str], filters: QueryDict) -> str:
    if filters:
        query = {**query, "filters": filters.urlencode()}
    return f"{reverse('batchadmin:bulk')}?{urlencode(query)}"


def _list_address(filters: QueryDict) -> str:
    return f"{reverse('batchadmin:instances')}?{filters.urlencode()}".removesuffix("?")


def _attempts_in(given: QueryDict, name: str) -> dict[int, int]:
    """The id of each instance in that field, with the attempt that the operator saw."""
    matches = map(_SELECTION.fullmatch, " ".join(given.getlist(name)).split()[:MAX_BULK])
    return {int(match["instance"]): int(match["attempt"]) for match in matches if match}


def _all_matching(given: QueryDict, filters: QueryDict) -> dict[int, int]:
    """The waiting instances that match the list's filters, except those that the operator unticked.

    If no row is ticked at all, the browser has no JavaScript to tick them, so none counts as unticked.
    """
    form = InstanceFilter(filters)
    if not form.is_valid():
        return {}
    statuses = [status for status in (*RESUMABLE, *RUNNING) if not form.statuses or status in form.statuses]
    if not statuses:
        return {}
    ticked = _attempts_in(given, "selected")
    unticked = _attempts_in(given, "listed").keys() - ticked.keys() if ticked else set()
    search = queries.with_shown_errors(replace(form.search, right=OPERATE))
    rows = queries.list_instances(statuses, search, limit=MAX_BULK + len(unticked))
    waiting = [row for row in rows if not row.live and row.id not in unticked]
    return {row.id: row.attempts for row in waiting[:MAX_BULK]}
