from collections.abc import Sequence

from batchadmin.definition.job import Job
from batchadmin.definition.undo import UNDO_JOB
from batchadmin.errors import InvalidJobDefinition, NoSuchJob
from batchadmin.text import quoted

_jobs: dict[str, Job] = {}


def register(job: Job) -> Job:
    """Makes the job and its children known to `runjob` and the console, and returns it."""
    for member in job.family:
        if _jobs.setdefault(member.name, member) is not member:
            raise InvalidJobDefinition(f"Two jobs are named {member.name}; rename one.")
    return job


def all_jobs() -> list[Job]:
    """The project's own jobs, by name. The undo job is not among them."""
    return [_jobs[name] for name in sorted(_jobs)]


def find_job(name: str) -> Job | None:
    return UNDO_JOB if name == UNDO_JOB.name else _jobs.get(name)


def get_job(name: str) -> Job:
    job = find_job(name)
    if job is None:
        raise no_such_job(name, all_jobs())
    return job


def no_such_job(name: str, known: Sequence[Job]) -> NoSuchJob:
    return NoSuchJob(
        f"No job named {quoted(name)} is registered in an installed app's batch.py; "
        f"the jobs are: {', '.join(job.name for job in known) or 'none yet'}."
    )
