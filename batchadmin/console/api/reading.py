"""Jobs, instances and their downloads."""

from dataclasses import asdict
from operator import attrgetter
from typing import Any

from django.http import HttpRequest, JsonResponse
from django.http.response import HttpResponseBase

from batchadmin import queries
from batchadmin.console import download_responses
from batchadmin.console.api.access import api_view
from batchadmin.console.api.addresses import address, instance_address
from batchadmin.console.api.errors import InvalidFields, NoSuchAddress
from batchadmin.console.api.job_schemas import parameters_schema
from batchadmin.console.filters import InstanceFilter
from batchadmin.console.pages import PAGE_SIZE, paged
from batchadmin.definition.job import Job
from batchadmin.queries.mend_offers import mend_offers
from batchadmin.reconciliation import records
from batchadmin.repository import permitted
from batchadmin.repository.read_once import reading_once


@api_view()
def job_list(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"jobs": [_job_data(job) for job in permitted.jobs()]})


@api_view()
def job(request: HttpRequest, name: str) -> JsonResponse:
    return JsonResponse(_job_data(permitted.job(name)))


def _job_data(job: Job) -> dict[str, Any]:
    return {
        "name": job.name,
        "description": job.description,
        "team": job.team or None,
        "identity": list(job.identity_fields),
        "options": list(job.option_fields),
        "steps": job.step_names,
        "parameters": parameters_schema(job)["properties"],
        "launch": address("launch", job.name),
        "schedule": address("schedule", job.name) if job.schedule else None,
    }


@api_view()
def instance_list(request: HttpRequest) -> JsonResponse:
    form = InstanceFilter(request.GET)
    if not form.is_valid():
        problems = {name: list(map(str, messages)) for name, messages in form.errors.items()}
        raise InvalidFields(problems)
    found = queries.list_instances(form.statuses, form.search, form.cleaned_data["before"], PAGE_SIZE + 1)
    page = paged(found, attrgetter("id"))
    return JsonResponse({"instances": list(map(asdict, page["rows"])), "before": page["older"]})


@api_view()
@reading_once()
def instance(request: HttpRequest, instance_id: int) -> JsonResponse:
    detail = queries.instance_detail(instance_id)
    offers = mend_offers(detail.tree, []) if detail.rejects else []
    downloads = {
        "files": [_file_data(each) for each in queries.files_of(detail.tree)],
        "record_lists": {name: address("records", instance_id, name) for name in records.LISTS},
        "rejects": [
            {"step": step, "count": count, "address": address("rejects", offer.original.pk, step=step)}
            for offer in offers
            for step, count in offer.left.items()
        ],
    }
    return JsonResponse(detail.as_data() | {"address": instance_address(instance_id)} | downloads)


def _file_data(file: queries.InstanceFile) -> dict[str, Any]:
    is_there = file.location and not file.is_purged
    facts = {name: getattr(file, name) for name in ("instance", "kind", "step", "name", "size", "sha256")}
    return facts | {"address": address("file", file.instance, file.key) if is_there else None}


@api_view()
def file(request: HttpRequest, instance_id: int, key: str) -> HttpResponseBase:
    return download_responses.file_response(instance_id, key)


@api_view()
def record_list(request: HttpRequest, instance_id: int, listing: str) -> HttpResponseBase:
    if listing not in records.LISTS:
        raise NoSuchAddress(f"The lists of records are {', '.join(records.LISTS)}.")
    return download_responses.record_list_response(instance_id, listing)


@api_view()
def rejects(request: HttpRequest, instance_id: int) -> HttpResponseBase:
    return download_responses.rejects_response(instance_id, request.GET.get("step"))


@api_view(methods=None)
def unknown(request: HttpRequest) -> HttpResponseBase:
    raise NoSuchAddress(f"The API has no such address. Most end in a slash, and {address('openapi')} lists them all.")
