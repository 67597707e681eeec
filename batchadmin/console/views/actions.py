"""The view that the operations on one instance share."""

from dataclasses import dataclass
from functools import partial

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from batchadmin.console.access import ConsoleRequest
from batchadmin.console.background import WorkResult
from batchadmin.console.instance_work import InstanceWork
from batchadmin.console.results import report_result, run_operation
from batchadmin.operations.table import OPERATIONS, Operation, OperationRequest
from batchadmin.repository.actions import Actor
from batchadmin.repository.models import LaunchCheck
from batchadmin.teams import Right


@dataclass(frozen=True, kw_only=True)
class OperationWork(InstanceWork):
    kind = "operation"
    is_preview = False

    name: str
    posted: dict[str, str]
    attempt: int | None

    @property
    def right(self) -> Right:
        return OPERATIONS[self.name].right

    def do(self, actor: Actor, *, is_in_request: bool) -> WorkResult:
        wanted = OperationRequest(self.instance_id, actor, self.attempt)
        return run_operation(partial(OPERATIONS[self.name].perform, wanted, self.posted))

    def respond(self, request: ConsoleRequest, result: WorkResult, check: LaunchCheck | None) -> HttpResponse:
        report_result(request, result)
        return redirect("batchadmin:instance", self.instance_id)


def perform(request: ConsoleRequest, instance_id: int, operation: Operation) -> HttpResponse:
    """Its address wraps it in `console_view`, with the right that the operation needs."""
    posted = posted_for(operation, request)
    work = OperationWork(instance_id=instance_id, name=operation.name, posted=posted, attempt=seen_attempt(request))
    return work.run(request)


def posted_for(operation: Operation, request: HttpRequest) -> dict[str, str]:
    return {name: request.POST[name] for name in operation.form.base_fields if name in request.POST}


def seen_attempt(request: HttpRequest) -> int | None:
    """The attempt that was on the operator's page, so that a stale tab can be refused."""
    attempt = request.POST.get(":attempt", "")
    if not attempt.isdecimal():
        return None
    return int(attempt[:9])
