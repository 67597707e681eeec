"""What the pages of lists need from a job repository, be it ours or Spring Batch's."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from batchadmin import queries
from batchadmin.definition.job import Job
from batchadmin.queries import AttachedJob, Attention, JobHistory, JobRow, Listing, Search, TabCount
from batchadmin.repository import permitted
from batchadmin.spring.overview import SpringOverview
from batchadmin.spring.repositories import get_repository


class Source(Protocol):
    def jobs(self) -> Sequence[Job | AttachedJob]: ...
    def attention(self) -> Attention: ...
    def job_rows(self) -> list[JobRow]: ...
    def job_history(self, name: str, before: int | None, limit: int) -> JobHistory: ...
    def tab_counts(self, search: Search, groups: Sequence[Sequence[str]]) -> list[TabCount]: ...
    def listing(self, statuses: Sequence[str], search: Search, before: int | None, limit: int) -> Listing: ...


class _Ours:
    jobs = staticmethod(permitted.jobs)
    attention = staticmethod(queries.attention)
    job_rows = staticmethod(queries.job_rows)
    job_history = staticmethod(queries.job_history)

    def tab_counts(self, search: Search, groups: Sequence[Sequence[str]]) -> list[TabCount]:
        return [TabCount(number) for number in queries.count_by_status(queries.with_shown_errors(search), groups)]

    def listing(self, statuses: Sequence[str], search: Search, before: int | None, limit: int) -> Listing:
        return Listing(queries.list_instances(statuses, queries.with_shown_errors(search), before, limit))


@contextmanager
def source_of(repository: str | None) -> Iterator[Source]:
    if repository is None:
        yield _Ours()
    else:
        with get_repository(repository).session() as session:
            yield SpringOverview(session)
