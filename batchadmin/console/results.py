"""Runs an operation, and turns its result or its refusal into a message for the page."""

from collections.abc import Callable

from django.contrib import messages
from django.db import OperationalError
from django.http import HttpRequest

from batchadmin import errors
from batchadmin.console.background import WorkResult
from batchadmin.console.instance_work import DATABASE_IS_BUSY, refusal_in
from batchadmin.console.refusals import refusal_html
from batchadmin.operations.bulk import BulkResult


def outcome_in_bulk(result: BulkResult) -> tuple[bool, str]:
    """Whether it was done, and what to say."""
    if result.error:
        return False, refusal_html(refusal_for(result.error))
    return True, result.message


def refusal_for(error: errors.Refusal | OperationalError) -> errors.Refusal:
    if isinstance(error, errors.Refusal):
        return error
    return errors.Refusal(DATABASE_IS_BUSY)


def run_operation(operation: Callable[[], str]) -> WorkResult:
    try:
        return {"message": operation()}
    except errors.NoSuchInstance:
        raise
    except (errors.Refusal, OperationalError) as error:
        return {"refusal": refusal_for(error).as_data()}


def report_result(request: HttpRequest, result: WorkResult) -> None:
    refusal = refusal_in(result)
    if refusal:
        messages.error(request, refusal_html(refusal))
    else:
        messages.success(request, result["message"])


def report_outcome(request: HttpRequest, operation: Callable[[], str]) -> None:
    report_result(request, run_operation(operation))


def add_message(request: HttpRequest, text: str, *, is_done: bool) -> None:
    if is_done:
        messages.success(request, text)
    else:
        messages.error(request, text)
