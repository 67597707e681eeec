"""The buttons of undelivered alerts, under Attention."""

from functools import partial

from django.http import HttpResponse
from django.shortcuts import redirect

from batchadmin.console.access import OPERATE, POST, ConsoleRequest, actor_of, console_view
from batchadmin.console.results import report_outcome
from batchadmin.operations import undelivered


@console_view(OPERATE, POST)
def resend(request: ConsoleRequest, delivery_id: int) -> HttpResponse:
    report_outcome(request, partial(undelivered.resend, actor_of(request), delivery_id))
    return redirect("batchadmin:home")


@console_view(OPERATE, POST)
def dismiss(request: ConsoleRequest, delivery_id: int) -> HttpResponse:
    report_outcome(request, partial(undelivered.dismiss, actor_of(request), delivery_id))
    return redirect("batchadmin:home")
