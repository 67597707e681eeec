"""Addresses in replies. They have no scheme or host, which the server may not know behind a proxy."""

from typing import Any

from django.http import JsonResponse
from django.urls import reverse


def address(name: str, *arguments: object, **query: str) -> str:
    return reverse(f"batchadmin:api-{name}", args=arguments, query=query)


def instance_address(instance_id: int) -> str:
    return address("instance", instance_id)


def outcome_response(
    instance_id: int, message: str, status: int, follow_up_refusal: dict[str, Any] | None = None
) -> JsonResponse:
    """The reply to a launch or an operation."""
    where = instance_address(instance_id)
    data = {"instance": instance_id, "address": where, "message": message, "follow_up_refusal": follow_up_refusal}
    return JsonResponse(data, status=status, headers={"Location": where})
