"""What the pages of lists need from a job repository, be it ours or Spring Batch's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from batchadmin import queries
from batchadmin.definition.job import Job
from batchadmin.definition.registry import all_jobs
from batchadmin.queries import AttachedJob, Attention, InstanceRow, JobHistory, JobRow, Search
from batchadmin.spring.overview import SpringOverview
from batchadmin.spring.repositories import get_repository


class Source(Protocol):
    def jobs(self) -> Sequence[Job | AttachedJob]: ...
    def attention(self) -> Attention: ...
    def job_rows(self) -> list[JobRow]: ...
    def job_history(self, name: str, before: int | None, limit: int) -> JobHistory: ...
    def count_by_status(self, search: Search, groups: Sequence[Sequence[str]]) -> list[int]: ...
    def list_instances(
        self, statuses: Sequence[str], search: Search, before: int | None, limit: int
    ) -> list[InstanceRow]: ...


class _Ours:
    jobs = staticmethod(all_jobs)
    attention = staticmethod(queries.attention)
    job_rows = staticmethod(queries.job_rows)
    job_history = staticmethod(queries.job_history)
    count_by_status = staticmethod(queries.count_by_status)
    list_instances = staticmethod(queries.list_instances)


@contextmanager
def source_of(repository: str | None) -> Iterator[Source]:
    if repository is None:
        yield _Ours()
    else:
        with get_repository(repository).session() as session:
            yield SpringOverview(session)
