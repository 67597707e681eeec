"""Turns what either engine did into lines that can be compared.

`job 2.1 FAILED: a, b FAILED` is the first execution of the second instance, and its step rows. An exit code follows
a slash where it is not the status. A step shows neither COMPLETED, nor counts that are those of a plain task.
Each action adds the executions that it made or changed.
"""

from itertools import groupby
from operator import itemgetter

COUNTS = ["read", "filter", "write", "read_skip", "process_skip", "write_skip", "commit", "rollback"]
ROWS_QUERY = f"""
    SELECT split_part(job_name, '.', 2) AS job, job_execution_id AS execution,
        dense_rank() OVER (PARTITION BY job_name ORDER BY job_instance_id) AS instance,
        dense_rank() OVER (PARTITION BY job_instance_id ORDER BY job_execution_id) AS attempt,
        job.status AS job_status, job.exit_code AS job_exit_code, step_name, step.status, step.exit_code,
        {", ".join(f"{name}_count" for name in COUNTS)}
    FROM batch_job_instance JOIN batch_job_execution job USING (job_instance_id)
        LEFT JOIN batch_step_execution step USING (job_execution_id)
    WHERE split_part(job_name, '.', 1) = ?
    ORDER BY job_execution_id, step_execution_id
"""
OUR_NAMES = {
    "JobRestartException": "JobNotRestartable",
    "JobExecutionNotRunningException": "JobNotRunning",
    "JobParametersInvalidException": "InvalidJobParameters",
}
TELLING_ERRORS = {"StartLimitExceeded", "SkipLimitExceeded", "JobInstanceAlreadyComplete"}
PARALLEL_STEPS = {"left", "right", "right_2"}  # they start in no fixed order, so they are sorted
PLAIN_TASK = {"COMPLETED": {"commit": 1}, "FAILED": {"rollback": 1}, "ABANDONED": {"rollback": 1}}


def transcript(events):
    lines, shown, errors = [], set(), []
    for event in events:
        match event:
            case {"rows": rows}:
                now = [_execution(list(steps)) for _, steps in groupby(rows, itemgetter("execution"))]
                lines += [line for line in now if line not in shown] + errors
                shown, errors = set(now), []
            case {"errors": names}:
                errors = [f"because {name}" for name in sorted(TELLING_ERRORS.intersection(map(_our_name, names)))]
            case {"refused": name}:
                lines.append(f"refused {_our_name(name)}")
            case {"observed": text}:
                lines.append(text)
            case {"written": numbers} if numbers:
                lines.append(f"written {_ranges(numbers)}")
    return lines


def _our_name(error):
    return OUR_NAMES.get(error, error.removesuffix("Exception"))


def _outcome(status, exit_code):
    return status if exit_code == status else f"{status}/{exit_code}"


def _execution(rows):
    steps = []
    for is_parallel, group in groupby(rows, lambda row: row["step_name"] in PARALLEL_STEPS):
        texts = [_step(row) for row in group if row["step_name"]]
        steps += sorted(texts) if is_parallel else texts
    first = rows[0]
    outcome = _outcome(first["job_status"], first["job_exit_code"])
    return f"{first['job']} {first['instance']}.{first['attempt']} {outcome}: {', '.join(steps) or 'no steps'}"


def _step(row):
    words = [row["step_name"]]
    if (outcome := _outcome(row["status"], row["exit_code"])) != "COMPLETED":
        words.append(outcome)
    counts = {name: row[f"{name}_count"] for name in COUNTS if row[f"{name}_count"]}
    if counts != PLAIN_TASK.get(row["status"]):
        words.append(f"({' '.join(f'{name}={count}' for name, count in counts.items())})")
    return " ".join(words)


def _ranges(numbers):
    """`1-4 6-9`. A number that was written twice begins a new range."""
    runs = ([number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return " ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
