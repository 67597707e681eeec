"""One operation on the instances that were selected in the list."""

import re

from django.contrib import messages
from django.http import HttpResponse, QueryDict
from django.shortcuts import redirect

from batchadmin import queries
from batchadmin.console.access import OPERATE, POST, ConsoleRequest, actor_of, console_view
from batchadmin.console.filters import InstanceFilter
from batchadmin.console.pages import page
from batchadmin.console.results import outcome_in_bulk
from batchadmin.engine.execution.abandoning import unfinished_children
from batchadmin.operations.bulk import perform_in_bulk
from batchadmin.operations.table import OPERATIONS, Operation
from batchadmin.repository.models.spring import RESUMABLE, RUNNING

MAX_BULK = 100

_SELECTION = re.compile(r"(?P<instance>\d{1,18}):(?P<attempt>\d{1,9})", re.ASCII)


def offered_operations() -> dict[str, Operation]:
    return {name: each for name, each in OPERATIONS.items() if each.bulk and not each.bulk.is_for_running}


@console_view(OPERATE, POST)
def bulk(request: ConsoleRequest) -> HttpResponse:
    """The first POST shows what was chosen. The second, with `confirmed`, acts on exactly that."""
    operation = offered_operations().get(request.POST.get("action", ""))
    seen_attempts = _selection(request)
    rows = queries.instance_rows(seen_attempts).values()
    if operation is None or not rows:
        messages.error(request, "Select at least one instance that has failed, stopped or lost its worker.")
        return redirect("batchadmin:instances")

    if "confirmed" not in request.POST:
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
        )

    results = perform_in_bulk(operation, seen_attempts, actor_of(request), request.POST)
    refused = sum(1 for result in results if result.error)
    return page(
        request,
        "bulk",
        "instances",
        operation=operation,
        results=[(result.row, *outcome_in_bulk(result)) for result in results],
        refused=refused,
        done=len(results) - refused,
    )


def _selection(request: ConsoleRequest) -> dict[int, int]:
    """The id of each selected instance, with the attempt that the operator saw."""
    if "matching" in request.POST:
        form = InstanceFilter(QueryDict(request.POST["matching"]))
        if form.is_valid():
            return _all_matching(form)
    selection = {}
    for value in request.POST.getlist("selected")[:MAX_BULK]:
        if match := _SELECTION.fullmatch(value):
            selection[int(match["instance"])] = int(match["attempt"])
    return selection


def _all_matching(form: InstanceFilter) -> dict[int, int]:
    statuses = [status for status in (*RESUMABLE, *RUNNING) if not form.statuses or status in form.statuses]
    if not statuses:
        return {}
    rows = queries.list_instances(statuses, form.search, limit=MAX_BULK)
    return {row.id: row.attempts for row in rows if not row.live}
