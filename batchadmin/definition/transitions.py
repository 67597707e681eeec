"""What a step's `on` can lead to, besides other steps."""

import re
from dataclasses import dataclass
from typing import Any

from batchadmin.errors import BatchError, InvalidJobDefinition

COMPLETED = "COMPLETED"
FAILED = "FAILED"
MAX_EXIT_CODE_LENGTH = 100

_FAILURE_PREFIX = "FAIL"


def check_exit_code(code: Any, error: type[BatchError] = BatchError) -> str:
    """A custom code cannot pass for a failure or a stop: those follow from what really happened."""
    if (
        not isinstance(code, str)
        or not code.isprintable()
        or not 0 < len(code) <= MAX_EXIT_CODE_LENGTH
        or code.startswith(_FAILURE_PREFIX)
        or code in ("STOPPED", "NOOP")
    ):
        raise error(
            f"{code!r} cannot be an exit code; give up to {MAX_EXIT_CODE_LENGTH} characters of text that is not "
            "STOPPED or NOOP, and does not begin with FAIL. To fail a step, raise an exception."
        )
    return code


def is_for_failure(pattern: str) -> bool:
    return pattern.startswith(_FAILURE_PREFIX)


def matches(pattern: str, code: str) -> bool:
    """A catch-all does not catch a failure, or it would carry on as if the work were done."""
    expression = re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
    return is_for_failure(pattern) == (code == FAILED) and bool(re.fullmatch(expression, code))


def specificity(pattern: str) -> tuple[bool, int, int, int, str]:
    """Sorts patterns into the order in which Spring Batch tries them."""
    return "*" in pattern, -pattern.count("*"), pattern.count("?"), -len(pattern), pattern


@dataclass(frozen=True)
class End:
    """Completes the job, or the FlowStep or Split branch that it is in."""

    exit_code: str = COMPLETED

    def __post_init__(self) -> None:
        check_exit_code(self.exit_code, InvalidJobDefinition)


@dataclass(frozen=True)
class Fail:
    message: str = "A transition failed the job."


@dataclass(frozen=True)
class Stop:
    """Stops the job, once. Its restart goes on at the step named `resume_at`, or else at the next one."""

    resume_at: str | None = None


@dataclass(frozen=True)
class GiveUp:
    """Leaves a failed step unfinished for good, and carries on through `then`."""

    then: Any = ()
