"""Forms that begin an instance: a launch, a correction, and a load of mended rejects.

Sending the form stores a check, and leads to the same address with `?check=`. So every state of the page can be
reloaded, and a check that takes long can be followed.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from batchadmin import queries
from batchadmin.console import background
from batchadmin.console.access import OPERATE, POST, READ, ConsoleRequest, actor_of, console_view
from batchadmin.console.correction_form import options_for_mending, suggested_for_mending, suggested_values
from batchadmin.console.launch.asked import Asked
from batchadmin.console.launch.checking import LaunchWork
from batchadmin.console.launch.downloads import DIFFERENCES, download_response
from batchadmin.console.launch.layouts import save_layout
from batchadmin.console.launch.outcome import LaunchOutcome
from batchadmin.console.launch.sending import asked_in, posted_values
from batchadmin.console.launch.showing import outcome_context
from batchadmin.console.pages import id_in_address, page
from batchadmin.console.parameter_form import ParameterForm
from batchadmin.console.results import report_outcome
from batchadmin.console.schedules import values_of_slot
from batchadmin.definition.job import LAYOUT, RUN_ID, Job
from batchadmin.definition.parameter_types import to_text
from batchadmin.definition.registry import get_job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.launch.team_rules import team_of_form
from batchadmin.errors import InvalidJobParameters, Refusal
from batchadmin.repository import instances, launch_checks, saved_layouts
from batchadmin.repository.models import LaunchCheck
from batchadmin.text import storable


@console_view(OPERATE, READ + POST)
def launch(request: ConsoleRequest, name: str) -> HttpResponseBase:
    job = get_job(name)
    if job is UNDO_JOB:
        raise Http404("An undo begins on the page of the instance that it takes back.")
    # Filled in now, so that a second click names the same instance.
    suggested = {RUN_ID: str(instances.next_run_id(job))} if list(job.identity_fields) == [RUN_ID] else {}
    suggested |= {name: to_text(each.initial()) for name, each in job.identity.items() if callable(each.initial)}
    suggested |= values_of_slot(job, request.GET.get("slot", ""))
    return LaunchPage(request, job, suggested).respond()


@console_view(OPERATE, READ + POST)
def correct(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    detail = queries.instance_detail(instance_id)
    if detail.job is None or detail.input is None:
        raise Http404("This instance has no manifest to correct.")
    # The address names a later manifest once a child has been corrected without its parent.
    old_id = storable(request.GET.get("manifest", "")) or detail.input.manifest_id
    return LaunchPage(request, detail.job, suggested_values(detail, old_id), detail.row, corrects=old_id).respond()


@console_view(OPERATE, READ + POST)
def mend(request: ConsoleRequest, instance_id: int) -> HttpResponseBase:
    detail = queries.instance_detail(instance_id)
    if detail.job is None or detail.manifest is None or not detail.job.file_readers:
        raise Http404("This instance has read no file, so it has no rejects to mend.")
    suggested = suggested_for_mending(detail)
    return LaunchPage(request, detail.job, suggested, detail.row, mends=detail.manifest.manifest_id).respond()


def _asked_in_check(check: LaunchCheck) -> Asked:
    work = LaunchWork.stored_in(check, [LaunchWork])
    assert work
    return work.asked


class LaunchPage:
    def __init__(
        self,
        request: ConsoleRequest,
        job: Job,
        suggested: Mapping[str, str],
        earlier: queries.InstanceRow | None = None,
        *,
        corrects: str | None = None,
        mends: str | None = None,
    ) -> None:
        self._request = request
        self._job = job
        self._suggested = suggested
        self._earlier = earlier
        try:
            self._team = team_of_form(job, corrects, mends)
        except InvalidJobParameters as refusal:
            raise Http404(refusal) from None
        self._subject = Asked(values={}, team=self._team, corrects=corrects, mends=mends)
        self._actor = actor_of(request)

    def respond(self) -> HttpResponseBase:
        check = self._check_in_address()
        if self._request.method == "POST":
            return self._receive(check)
        if check is None:
            if "check" in self._request.GET:
                messages.error(self._request, "That preview has expired, or is someone else's. Fill the form in again.")
                return redirect(self._address(None))
            return self._page(self._form())
        asked = _asked_in_check(check)
        if check.result is None:
            return self._page(None, check=check, launches=asked.launches, is_silent=background.is_silent(check))
        outcome = LaunchOutcome.from_data(check.result)
        if self._request.htmx:  # the poll has seen it end
            return HttpResponseClientRedirect(self._address_after(check))
        form = self._form()
        form.show(asked.values, asked.errors)
        return self._page(form, note=asked.note, **outcome_context(self._job, asked, outcome, list(form.fields)))

    def _check_in_address(self) -> LaunchCheck | None:
        check_id = id_in_address(self._request, "check")
        check = None if check_id is None else launch_checks.find(check_id, self._job.name, self._actor.name)
        if check is None or check.request["kind"] != LaunchWork.kind:
            return None
        asked = _asked_in_check(check)
        is_about_the_same = (asked.corrects, asked.mends) == (self._subject.corrects, self._subject.mends)
        return check if is_about_the_same and asked.team == self._team else None

    def _receive(self, check: LaunchCheck | None) -> HttpResponseBase:
        request = self._request
        earlier = None
        outcome = LaunchOutcome()
        if check and check.result:
            earlier = _asked_in_check(check)
            outcome = LaunchOutcome.from_data(check.result)
        if ":differences" in request.POST:
            return download_response(outcome.downloads, DIFFERENCES, self._job.name)
        if ":bad-records" in request.POST:
            return download_response(outcome.downloads, request.POST[":bad-records"], self._job.name)
        if ":save-layout" in request.POST:
            report_outcome(
                request, partial(save_layout, outcome, self._team, request.POST.get(":layout-name", ""), self._actor)
            )
            return redirect(self._address(check))

        form = self._form(posted_values(request), request.FILES.dict())
        asked = asked_in(request, form, self._subject, earlier, outcome)
        if form.denied:  # the form shows the refusal, and the audit log gets it too
            form.denied.team = self._team
            with suppress(Refusal), logging_refusals("launch", self._actor, asked.note, self._job.name):
                raise form.denied
        address = self._address_after(self._begin(asked))
        return HttpResponseClientRedirect(address) if request.htmx else redirect(address)

    def _begin(self, asked: Asked) -> LaunchCheck:
        """The check that it returns has its result, unless that will take a while."""
        work = LaunchWork(job_name=self._job.name, asked=asked)
        check = background.store(work, self._job.name, self._actor)
        check.result = background.do_if_quick(work, self._actor)
        if check.result is None:
            background.start_process(check)
        else:
            launch_checks.end(check.pk, check.result)
        return check

    def _form(self, posted: Mapping[str, Any] | None = None, files: Mapping[str, Any] | None = None) -> ParameterForm:
        job = self._job
        options = options_for_mending(job) if self._subject.mends else job.option_fields
        form = ParameterForm({**job.identity_fields, **options}, self._team, self._suggested, posted, files)
        if job.takes_layout and LAYOUT in options:
            form.offer(LAYOUT, [layout.name for layout in saved_layouts.of_job(job, self._team)])
        return form

    def _address(self, check: LaunchCheck | None) -> str:
        query = self._request.GET.copy()
        query.pop("check", None)
        if check:
            query["check"] = str(check.pk)
        return f"{self._request.path}?{query.urlencode()}".removesuffix("?")

    def _address_after(self, check: LaunchCheck) -> str:
        launched = (check.result or {}).get("launched")
        if not launched:
            return self._address(check)
        messages.success(self._request, f"{instances.get(launched)} was launched.")
        return reverse("batchadmin:instance", args=[launched])

    def _page(self, form: ParameterForm | None, **context: Any) -> HttpResponse:
        return page(
            self._request,
            "launch" if form else "launch/checking",
            "jobs",
            job=self._job,
            form=form,
            corrects=self._subject.corrects,
            mends=self._subject.mends,
            old=self._earlier,
            blank_form=self._address(None),
            **context,
        )
