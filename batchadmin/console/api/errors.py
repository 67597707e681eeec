"""Refusals as the API answers them."""

from typing import Any

from django.http import JsonResponse

from batchadmin import errors
from batchadmin.console.api.addresses import instance_address
from batchadmin.errors import Refusal


class BadRequest(Refusal):
    pass


class InvalidFields(errors.InvalidJobParameters):
    def __init__(self, problems: dict[str, list[str]]) -> None:
        super().__init__(" ".join(f"{name}: {' '.join(messages)}" for name, messages in problems.items()))
        self.problems = problems


class NoSuchAddress(Refusal):
    pass


class MethodNotAllowed(Refusal):
    pass


class LengthRequired(Refusal):
    pass


class TooLarge(Refusal):
    pass


class ServerError(Refusal):
    pass


CONFLICT = 409  # of any refusal that is not listed here
_REFUSALS_BY_STATUS: dict[int, tuple[type[Refusal], ...]] = {
    400: (BadRequest, errors.InvalidJobParameters, errors.UnreadableInput),
    401: (errors.NotAuthenticated,),
    403: (errors.NotPermitted, errors.PathNotAllowed),
    404: (NoSuchAddress, errors.NoSuchJob, errors.NoSuchInstance, errors.NoSuchFile),
    405: (MethodNotAllowed,),
    410: (errors.Purged,),
    411: (LengthRequired,),
    413: (TooLarge,),
    500: (ServerError,),
    503: (errors.DatabaseUnavailable, errors.BrokerUnavailable, errors.StorageUnavailable),
}


def status_of(refusal: Refusal) -> int:
    return next((status for status, kinds in _REFUSALS_BY_STATUS.items() if isinstance(refusal, kinds)), CONFLICT)


def error_data(refusal: Refusal) -> dict[str, Any]:
    return {
        "type": "InvalidJobParameters" if isinstance(refusal, InvalidFields) else type(refusal).__name__,
        "message": refusal.in_words,
        "ways_forward": [way.as_data() for way in refusal.ways_forward],
    }


def error_response(refusal: Refusal, status: int | None = None) -> JsonResponse:
    instance_id = refusal.instance_id
    data: dict[str, Any] = {
        "error": error_data(refusal),
        "instance": instance_id,
        "address": instance_address(instance_id) if instance_id else None,
    }
    if isinstance(refusal, InvalidFields):
        data["errors"] = refusal.problems
    response = JsonResponse(data, status=status or status_of(refusal))
    if isinstance(refusal, errors.NotAuthenticated):
        response["WWW-Authenticate"] = "Bearer"
    return response
