"""The two ways in which a flow unwinds before its end."""

import traceback
from collections.abc import Sequence

from batchadmin.repository.models import Failure
from batchadmin.text import storable

_LONGEST_ERROR = 100_000


class Stopped(Exception):
    def __init__(self, pauses: Sequence[tuple[int, str]] = ()) -> None:
        self.pauses = pauses  # the Stop transitions that led here, each with its instance; none when someone asked


class Failed(Exception):
    def __init__(self, error: BaseException, final: bool = False) -> None:
        self.error = error
        self.final = final  # no transition may handle it


def failure_from(error: BaseException) -> Failure:
    try:
        message = str(error)
    except Exception:
        message = "(its message could not be shown)"
    trace = "".join(traceback.format_exception(error)) if error.__traceback__ else ""
    return Failure(
        error_type=type(error).__name__,
        message=storable(message[:_LONGEST_ERROR]),
        traceback=storable(trace[:_LONGEST_ERROR]),
    )
