"""Runs several instances in one command, as cron does, and sums them up."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from batchadmin.engine.launch.drop_folder import Candidate
from batchadmin.errors import JobExecutionAlreadyRunning, JobInstanceAlreadyComplete, Refusal, StaleRequest
from batchadmin.management.base import EXIT_FAILED, EXIT_STOPPED, BatchCommand, exit_code_of
from batchadmin.operations import admit_here
from batchadmin.repository.results import ErrorResult
from batchadmin.text import printable

_WORST_FIRST = (EXIT_STOPPED, EXIT_FAILED, 4, 2)


def run_all(command: BatchCommand, arrivals: Iterable[Candidate], in_order: bool, key: str) -> int:
    """`in_order`, nothing runs after one that is not finished."""
    entries, news, codes = [], [], set()
    for arrival in arrivals:
        entry, code, is_settled = _run(command, arrival)
        entries.append(entry)
        news += [entry] * (not arrival.is_settled or command.verbosity > 1)
        codes.add(code)
        if code == EXIT_STOPPED or (in_order and not is_settled):
            break
    lines = {
        is_problem: [f"{each['name']}: {each['outcome']}" for each in news if bool(each["error"]) == is_problem]
        for is_problem in (False, True)
    }
    for line in lines[True]:  # where cron finds them, though the rest is thrown away
        command.stderr.write(printable(line))
    if command.as_json or lines[False] or not news:
        command.emit({key: entries}, "\n".join(lines[False]) or "Nothing to do.")
    return next((code for code in _WORST_FIRST if code in codes), 0)


def _run(command: BatchCommand, arrival: Candidate) -> tuple[dict[str, Any], int, bool]:
    entry: dict[str, Any] = {"name": arrival.name, "outcome": arrival.outcome, "error": None, "result": None}
    problem = arrival.problem
    if arrival.request:
        try:
            execution_id = admit_here(
                arrival.request, command.actor, "restart" if arrival.request.after_attempt else "launch"
            )
        except (JobExecutionAlreadyRunning, JobInstanceAlreadyComplete, StaleRequest) as lost_race:
            return entry | {"outcome": f"left alone: {lost_race}"}, 0, False
        except Refusal as refusal:
            problem = refusal
        else:
            result = command.run_to_its_end(execution_id)
            cause = f" {result.error.type}: {result.error.message}" if result.error else ""
            entry |= {"outcome": f"{result.status} as instance {result.instance}.{cause}", "result": asdict(result)}
            return entry | {"error": entry["result"]["error"]}, exit_code_of(result), exit_code_of(result) == 0
    if problem:
        error = ErrorResult(type(problem).__name__, str(problem))
        return (
            entry | {"outcome": f"REFUSED. {error.type}: {error.message}", "error": asdict(error)},
            problem.exit_code,
            False,
        )
    return entry, 0, arrival.is_settled
