"""The slow work of an instance's pages. If it moves to another process, it is followed at an address of its own."""

from dataclasses import dataclass
from typing import ClassVar

from django.db import OperationalError
from django.http import HttpResponse
from django.shortcuts import redirect

from batchadmin.console import background
from batchadmin.console.access import ConsoleRequest, actor_of
from batchadmin.console.background import Work, WorkResult
from batchadmin.errors import Refusal
from batchadmin.repository import instances, launch_checks, permitted
from batchadmin.repository.models import LaunchCheck
from batchadmin.teams import Right

DATABASE_IS_BUSY = "The database is busy or out of reach. Check the instance, then try again."


@dataclass(frozen=True, kw_only=True)
class InstanceWork(Work):
    is_preview: ClassVar[bool]  # it changes nothing

    instance_id: int

    @property
    def right(self) -> Right:
        return Right.OPERATE

    def require_permission(self) -> None:
        permitted.instance(self.instance_id, self.right)

    def respond(self, request: ConsoleRequest, result: WorkResult, check: LaunchCheck | None) -> HttpResponse:
        """`check` is given if the result came from another process."""
        raise NotImplementedError

    def run(self, request: ConsoleRequest) -> HttpResponse:
        actor = actor_of(request)
        result = background.do_if_quick(self, actor)
        if result is not None:
            return self.respond(request, result, None)
        job_name = instances.get(self.instance_id).job_name
        check = launch_checks.find_open(job_name, actor.name, self.as_data())  # Reload must not add a process
        if check is None or background.is_silent(check):
            try:
                check = background.store(self, job_name, actor)
            except OperationalError:
                return self.respond(request, {"refusal": Refusal(DATABASE_IS_BUSY).as_data()}, None)
            background.start_process(check)
        return redirect("batchadmin:check", self.instance_id, check.pk)


def refusal_in(result: WorkResult) -> Refusal | None:
    return Refusal.from_data(result["refusal"]) if result.get("refusal") else None
