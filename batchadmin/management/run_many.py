"""Runs several instances in one command, as cron does, and sums them up."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from batchadmin.engine.launch.drop_folder import Candidate
from batchadmin.errors import (
    InvalidJobParameters,
    JobExecutionAlreadyRunning,
    JobInstanceAlreadyComplete,
    Refusal,
    StaleRequest,
)
from batchadmin.management.base import EXIT_FAILED, EXIT_STOPPED, BatchCommand, RefusalResult, exit_code_of
from batchadmin.operations import admit_here
from batchadmin.repository.results import ErrorResult, Result
from batchadmin.storages import local_copies
from batchadmin.text import printable

_WORST_FIRST = (EXIT_STOPPED, EXIT_FAILED, Refusal.exit_code, InvalidJobParameters.exit_code)


@dataclass(frozen=True)
class _Entry:
    """What became of one candidate."""

    candidate: Candidate
    outcome: str
    exit_code: int = 0
    is_finished: bool = False
    error: ErrorResult | None = None
    result: Result | None = None

    def __str__(self) -> str:
        return f"{self.candidate.name}: {self.outcome}"

    def as_data(self) -> dict[str, Any]:
        return {
            "name": self.candidate.name,
            "outcome": self.outcome,
            "error": asdict(self.error) if self.error else None,
            "result": asdict(self.result) if self.result else None,
        }


def run_all(command: BatchCommand, candidates: Iterable[Candidate], *, json_key: str, in_order: bool) -> int:
    """Returns the worst exit code. With `in_order`, nothing runs after a candidate that is not finished."""
    entries = []
    for candidate in candidates:
        entry = _run(command, candidate)
        entries.append(entry)
        if entry.exit_code == EXIT_STOPPED or (in_order and not entry.is_finished):
            break
    _print(command, entries, json_key)
    exit_codes = {entry.exit_code for entry in entries}
    return next((code for code in _WORST_FIRST if code in exit_codes), 0)


def _print(command: BatchCommand, entries: list[_Entry], json_key: str) -> None:
    shown = [entry for entry in entries if not entry.candidate.is_finished or command.verbosity > 1]
    lines = []
    for entry in shown:
        if entry.error:  # cron mails standard error even when standard output is thrown away
            command.stderr.write(printable(str(entry)))
        else:
            lines.append(str(entry))
    if command.as_json or lines or not shown:
        command.emit({json_key: [entry.as_data() for entry in entries]}, "\n".join(lines) or "Nothing to do.")


@local_copies.reusing()
def _run(command: BatchCommand, candidate: Candidate) -> _Entry:
    if not candidate.request:
        if candidate.problem:
            return _refused(candidate, candidate.problem)
        return _Entry(candidate, candidate.outcome, is_finished=candidate.is_finished)

    action = "restart" if candidate.request.after_attempt else "launch"
    try:
        execution_id = admit_here(candidate.request, command.actor, action)
    except (JobExecutionAlreadyRunning, JobInstanceAlreadyComplete, StaleRequest) as lost_race:
        return _Entry(candidate, f"left alone: {lost_race}")
    except Refusal as refusal:
        return _refused(candidate, refusal)

    result = command.run_to_its_end(execution_id)
    outcome = f"{result.status} as instance {result.instance}."
    if result.error:
        outcome += f" {result.error.type}: {result.error.message}"
    exit_code = exit_code_of(result)
    return _Entry(candidate, outcome, exit_code, is_finished=exit_code == 0, error=result.error, result=result)


def _refused(candidate: Candidate, refusal: Refusal) -> _Entry:
    error = RefusalResult.of(refusal)
    return _Entry(candidate, f"REFUSED. {error.type}: {error.message}", refusal.exit_code, error=error)
