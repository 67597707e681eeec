"""Puts an operation's result, or its refusal, into words."""

from collections.abc import Callable

from django.contrib import messages
from django.db import OperationalError
from django.http import HttpRequest

from batchadmin import errors
from batchadmin.console.refusals import PreviewForm, refusal_html
from batchadmin.operations.bulk import BulkResult


def outcome_of(operation: Callable[[], str], form: PreviewForm | None = None) -> tuple[bool, str]:
    """Whether it was done, and what to say."""
    try:
        return True, operation()
    except errors.NoSuchInstance:
        raise
    except (errors.Refusal, OperationalError) as error:
        return False, _why_not(error, form)


def outcome_in_bulk(result: BulkResult) -> tuple[bool, str]:
    """Whether it was done, and what to say."""
    if result.error:
        return False, _why_not(result.error)
    return True, result.message


def _why_not(error: errors.Refusal | OperationalError, form: PreviewForm | None = None) -> str:
    if isinstance(error, errors.Refusal):
        return refusal_html(error, form=form)
    return "The database is busy or out of reach. Check the instance, then try again."


def report_outcome(request: HttpRequest, operation: Callable[[], str]) -> None:
    is_done, text = outcome_of(operation)
    add_message(request, text, is_done=is_done)


def add_message(request: HttpRequest, text: str, *, is_done: bool) -> None:
    if is_done:
        messages.success(request, text)
    else:
        messages.error(request, text)
