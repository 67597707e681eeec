"""Launches a job. However often a request is repeated, it starts at most one run."""

from dataclasses import replace

from django.http import HttpRequest, JsonResponse

from batchadmin import operations
from batchadmin.console.access import POST
from batchadmin.console.api.access import actor_of, api_view
from batchadmin.console.api.addresses import outcome_response
from batchadmin.console.api.body import Body, reading_body
from batchadmin.console.api.errors import CONFLICT, BadRequest, NoSuchAddress, error_response, status_of
from batchadmin.console.api.fields import LAUNCH_FIELDS
from batchadmin.console.api.parameters import checked_form
from batchadmin.console.api.plans import plan_response
from batchadmin.console.api.request_keys import HEADER, key_of
from batchadmin.definition.job import RUN_ID, Job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.engine.launch.admit import logging_refusals
from batchadmin.engine.launch.team_rules import team_of_form
from batchadmin.engine.request import LaunchRequest, tag_team
from batchadmin.errors import PathNotAllowed, Refusal
from batchadmin.repository import instances, keyed_requests, permitted
from batchadmin.repository.actions import Actor
from batchadmin.repository.keyed_requests import RequestKey
from batchadmin.teams import Right


@api_view(POST)
def launch(request: HttpRequest, name: str) -> JsonResponse:
    job = permitted.job_or_child(name, Right.OPERATE)
    if job is UNDO_JOB:
        raise NoSuchAddress("An undo cannot be launched as a job. Post to the undo/ address of the instance to undo.")
    with reading_body(request, LAUNCH_FIELDS) as body:
        key = None if body.fields.get("plan") else key_of(request, f"launch {job.name}", body)
        return _Launch(job, body, key, actor_of(request)).respond()


class _Launch:
    def __init__(self, job: Job, body: Body, key: RequestKey | None, actor: Actor) -> None:
        self._job = job
        self._body = body
        self._fields = body.fields
        self._key = key
        self._actor = actor
        self._team = team_of_form(job, body.fields.get("corrects"), body.fields.get("mends"))

    def respond(self) -> JsonResponse:
        if reply := self._earlier_reply():
            return reply
        given = self._given()
        if self._key is None and not self._fields.get("plan"):
            self._refuse_if_a_retry_would_differ(given)
        while True:
            wanted = self._request(given)
            try:
                if self._fields.get("plan"):
                    return plan_response(wanted, self._fields)
                return _launched(operations.launch_in_background(wanted, self._actor))
            except Refusal as refusal:
                if reply := self._earlier_reply():  # a request with the same key has just come first
                    return reply
                if not self._lost_its_number(wanted):
                    return _refused(wanted, refusal)

    def _earlier_reply(self) -> JsonResponse | None:
        earlier = keyed_requests.find(self._key) if self._key else None
        return _launched(earlier.instance_id) if earlier and earlier.instance_id else None

    def _given(self) -> dict[str, str]:
        job = self._job
        fields = job.parameter_fields
        filled_in = [RUN_ID] if self._fields.get("next") else []
        if "mends" in self._fields:  # those of its import apply
            filled_in += job.own_settings
        required = [name for name, field in fields.items() if field.required and name not in filled_in]
        try:
            form = checked_form(self._body, fields, self._team, {}, required)
        except PathNotAllowed:
            with logging_refusals("launch", self._actor, subject=job.name), tag_team(self._team):
                raise
        return {name: text for name, text in form.values.items() if text.strip()}

    def _refuse_if_a_retry_would_differ(self, given: dict[str, str]) -> None:
        if self._fields.get("next"):
            raise BadRequest(f"Asking for the next {RUN_ID} needs an {HEADER}, so that a retry starts no second run.")
        for name, field in self._job.identity_fields.items():
            if name not in given and callable(field.initial):
                raise BadRequest(f"The default of {name} can change between retries, so give {name}, or an {HEADER}.")

    def _request(self, given: dict[str, str]) -> LaunchRequest:
        fields = self._fields
        wanted = LaunchRequest.to_launch(
            self._job,
            given,
            next_run=fields.get("next", False),
            corrects=fields.get("corrects"),
            mends=fields.get("mends"),
            amend=fields.get("amend", False),
            missing=fields.get("missing"),
        )
        return replace(wanted, must_be_new=True, note=fields.get("note", ""), key=self._key, team=self._team)

    def _lost_its_number(self, wanted: LaunchRequest) -> bool:
        """Whether another launch has just taken the run_id that was the next."""
        if not self._fields.get("next") or instances.find(wanted.job, wanted.identity) is None:
            return False
        return str(instances.next_run_id(wanted.job)) != str(wanted.identity[RUN_ID])


def _launched(instance_id: int) -> JsonResponse:
    return outcome_response(instance_id, f"Instance {instance_id} was launched.", 202)


def _refused(wanted: LaunchRequest, refusal: Refusal) -> JsonResponse:
    """The reply names an instance only if the launch repeats it. It never names a child that caused the refusal."""
    existing = instances.find(wanted.job, wanted.identity)
    refusal.instance_id = existing.pk if existing and permitted.may_see(existing) else None
    if refusal.instance_id and status_of(refusal) == 400:  # such as when the file has since been archived
        return error_response(refusal, CONFLICT)
    return error_response(refusal)
