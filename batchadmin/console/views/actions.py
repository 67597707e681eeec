"""The view that the operations on one instance share."""

from functools import partial

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from batchadmin.console.access import OPERATE, POST, actor_of, console_view
from batchadmin.console.results import report_outcome
from batchadmin.operations.table import Operation, OperationRequest


@console_view(OPERATE, POST)
def perform(request: HttpRequest, instance_id: int, operation: Operation) -> HttpResponse:
    wanted = OperationRequest(instance_id, actor_of(request), seen_attempt(request))
    report_outcome(request, partial(operation.perform, wanted, request.POST))
    return redirect("batchadmin:instance", instance_id)


def seen_attempt(request: HttpRequest) -> int | None:
    """The attempt that was on the operator's page, so that a stale tab can be refused."""
    attempt = request.POST.get(":attempt", "")
    if not attempt.isdecimal():
        return None
    return int(attempt[:9])
