from django.contrib import messages
from django.http import Http404
from django.http.response import HttpResponseBase
from django.shortcuts import redirect

from batchadmin.console.access import VIEW, ConsoleRequest, console_view
from batchadmin.console.download_responses import record_list_response, rejects_response
from batchadmin.console.refusals import refusal_html
from batchadmin.errors import InvalidJobParameters
from batchadmin.reconciliation import records


@console_view(VIEW)
def download(request: ConsoleRequest, instance_id: int, listing: str) -> HttpResponseBase:
    if listing not in records.LISTS:
        raise Http404
    return record_list_response(instance_id, listing)


@console_view(VIEW)
def rejects_to_mend(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    try:
        return rejects_response(instance_id, request.GET.get("step"))
    except InvalidJobParameters as refusal:  # someone has mended the last of them since the page was shown
        messages.error(request, refusal_html(refusal))
        return redirect("batchadmin:instance", instance_id)
