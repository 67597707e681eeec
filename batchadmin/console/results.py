"""Puts an operation's result, or its refusal, into words."""

from collections.abc import Callable

from django.contrib import messages
from django.db import OperationalError
from django.http import HttpRequest

from batchadmin import errors
from batchadmin.repository import actions
from batchadmin.text import local_time

_OF_A_LOST_RACE = (
    errors.StaleRequest,
    errors.JobExecutionAlreadyRunning,
    errors.JobInstanceAlreadyComplete,
    errors.JobInstanceAbandoned,
    errors.JobNotRunning,
)


def outcome_of(operation: Callable[[], str]) -> tuple[bool, str]:
    """Whether it was done, and what to say."""
    try:
        return True, operation()
    except errors.NoSuchInstance:
        raise
    except errors.Refusal as refusal:
        return False, explained(refusal)
    except OperationalError:
        return False, "The database is busy or out of reach. Check the instance, then try again."


def explained(refusal: errors.Refusal) -> str:
    # It may be about a child, whose number it then names instead.
    is_own = f"nstance {refusal.instance_id} " in str(refusal) or isinstance(refusal, errors.StaleRequest)
    if is_own and isinstance(refusal, _OF_A_LOST_RACE) and (last := actions.last_accepted(refusal.instance_id or 0)):
        return f"{refusal} The last action was {last}, at {local_time(last.at)}."
    return str(refusal)


def report_outcome(request: HttpRequest, operation: Callable[[], str]) -> None:
    done, text = outcome_of(operation)
    (messages.success if done else messages.error)(request, text)
