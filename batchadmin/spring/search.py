"""Which of an attached repository's instances a list shows. An instance has the status of its last execution.

We can add no index there, so some searches could be answered only by a scan: those for a word too short to have a
trigram, or too common to list. Unless a person asks for that scan, they cover only the newest instances, and say so.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from batchadmin.queries import UNKNOWN, Search
from batchadmin.repository.models import Status
from batchadmin.spring import search_sql as sql
from batchadmin.spring.repositories import Session

# For each row that is wanted, this many of the newest instances are tried before listing all that have a word.
_NEWEST_PER_ROW = 120
_MOST_TO_READ = 3120  # as many as for a page of the list, so that its tab counts agree with it
# How many executions are few enough to look at each.
_MOST_WITH_A_WORD = 3000
_MOST_FILTERED = 1000


class FoundIds(NamedTuple):
    ids: list[int]  # newest first
    searched: range | None = None  # the only ids among which words were sought, if older instances may match too


class Finder:
    """It asks for one status at a time, since only then does that index give the instances in order."""

    def __init__(
        self, query: Session, search: Search, limit: int, before: int | None, job_names: Sequence[str]
    ) -> None:
        """A word finds the instances of those `job_names` that contain it."""
        self._query = query
        self._search = search
        self._limit = limit
        self._values = _values(query, search, before, [search.job] if search.job else job_names)
        self._words = {f"word{number}": word for number, (word, _) in enumerate(search.words)}

    def find(self, statuses: Sequence[str]) -> FoundIds:
        names = _status_names(statuses)
        if not self._words:
            return FoundIds(self._matches(names))
        if not all(self._words.values()):  # a word such as #47
            return FoundIds(self._matches_by_id(names))
        if not self._recent:
            return FoundIds([])
        found = self._matches(names, **self._bounds_of_recent)
        if len(found) == self._limit or self._recent == self._possible:
            return FoundIds(found)
        if self._search.may_scan:
            return FoundIds(self._matches(names))

        of_all = []
        for status in names:
            without_scan = self._matches_without_scan(status)
            if without_scan is None:
                return FoundIds(self._newest([*found, *self._matches_by_id(names)]), searched=self._recent)
            of_all += without_scan
        return FoundIds(self._newest(of_all))

    @cached_property
    def _possible(self) -> range:
        return _id_range(self._query, self._values)

    @property
    def _recent(self) -> range:
        count = self._limit * _NEWEST_PER_ROW
        if not self._words_with_trigrams:  # then each of them has to be read
            count = min(count, _MOST_TO_READ)
        return self._possible[-count:]

    @cached_property
    def _words_with_trigrams(self) -> set[str]:
        return {row.word for row in self._ask(sql.WITH_TRIGRAMS, words=list(self._words.values()))}

    @cached_property
    def _bounds_of_recent(self) -> dict[str, int]:
        (bounds,) = self._ask(sql.BOUNDS, floor=self._recent[0], ceiling=self._recent[-1])
        return dict(bounds._asdict())

    @cached_property
    def _indexed_words(self) -> list[str]:
        """Their names. The longest word comes first, since it is likely to be the rarest."""
        with_trigrams = self._words_with_trigrams
        names = [name for name, word in self._words.items() if word in with_trigrams and not self._names_busy_job(name)]
        return sorted(names, key=lambda name: -len(self._words[name]))

    def _names_busy_job(self, word_name: str) -> bool:
        """To list the executions of such a job, the planner would scan those of all."""
        jobs = self._values[f"{word_name}_jobs"]
        return bool(jobs and self._ask(sql.INSTANCE_AFTER, jobs=jobs, skipped=_MOST_WITH_A_WORD))

    def _matches(self, statuses: Sequence[str | None], **bounds: int) -> list[int]:
        rows = [row for status in statuses for row in self._latest(status, self._words, self._limit, **bounds)]
        return self._newest(row.id for row in rows)

    def _matches_by_id(self, statuses: Sequence[str | None]) -> list[int]:
        """Those whose id is one of the words."""
        ids = [instance_id for _, instance_id in self._search.words if instance_id is not None]
        among = [row.job_execution_id for row in self._ask(sql.EXECUTIONS_OF_IDS, ids=ids)] if ids else []
        return self._newest(each for status in statuses for each in self._matches_among(among, status, self._words))

    def _matches_without_scan(self, status: str | None) -> list[int] | None:
        """None unless a word, or else the filters, leave few executions to look at."""
        for name in self._indexed_words:
            rows = self._ask(sql.FIRST_WITH_WORD.replace("WORD", name), status=status, limit=_MOST_WITH_A_WORD + 1)
            if len(rows) <= _MOST_WITH_A_WORD:
                other_words = [other for other in self._words if other != name]
                return self._matches_among([row.job_execution_id for row in rows], status, other_words)
        rows = self._latest(status, [], _MOST_FILTERED + 1)
        if len(rows) <= _MOST_FILTERED:
            return self._matches_among([row.job_execution_id for row in rows], status, self._words)
        return None

    def _matches_among(self, executions: list[int], status: str | None, word_names: Collection[str]) -> list[int]:
        if not executions:
            return []
        return [row.id for row in self._latest(status, word_names, self._limit, among=executions)]

    def _latest(self, status: str | None, word_names: Collection[str], limit: int, **narrowing: Any) -> list[Any]:
        """The last executions that pass the filters, and have these words."""
        if not self._search.job:
            executions = sql.ALL_EXECUTIONS
        elif status in (None, Status.COMPLETED) or word_names or narrowing:  # too many to merge, or narrowed otherwise
            executions = sql.EXECUTIONS_OF_JOB
        else:
            executions = sql.MERGED_EXECUTIONS
        conditions = [sql.LATEST.replace("EXECUTIONS", executions)]
        if status:
            conditions.append("e.status = %(status)s")
        conditions += [condition for name, condition in sql.FILTERS.items() if self._values[name]]
        for name in word_names:
            conditions.append((sql.HAS_WORD if self._words[name] else sql.HAS_ID).replace("WORD", name))
        statement = " AND ".join(conditions) + " ORDER BY e.job_instance_id DESC LIMIT %(limit)s"
        return self._ask(statement, status=status, limit=limit, **narrowing)

    def _ask(self, statement: str, **values: Any) -> list[Any]:
        return self._query(statement, **sql.UNBOUNDED | self._values | values)

    def _newest(self, ids: Iterable[int]) -> list[int]:
        return sorted(set(ids), reverse=True)[: self._limit]


def _status_names(statuses: Sequence[str]) -> Sequence[str | None]:
    """None stands for any status."""
    names = [str(status) for status in statuses]
    if Status.FAILED in statuses:  # the Failed tab also shows Spring Batch's UNKNOWN
        names.append(UNKNOWN)
    return names or [None]


def count_among(query: Session, ids: Sequence[int], groups: Sequence[Sequence[str]]) -> list[int]:
    """A count for each group of statuses."""
    found = Counter(row.status for row in query(sql.LAST_STATUSES, ids=list(ids)))
    return [sum(found[name] for name in _status_names(statuses)) if statuses else len(ids) for statuses in groups]


def _id_range(query: Session, values: Mapping[str, Any]) -> range:
    """The ids that the job, the dates and the page leave."""
    (ids,) = query(sql.IDS + (" WHERE job_name = %(job)s" if values["job"] else ""), **values)
    lowest = [ids.lowest]
    highest = [ids.highest]
    if values["since"]:
        lowest.append(query(f"SELECT {sql.FIRST_SINCE} AS id", **values)[0].id)
    if values["until"]:
        highest.append(query(f"SELECT {sql.LAST_UNTIL} AS id", **values)[0].id)
    if values["before"]:
        highest.append(values["before"] - 1)
    if None in lowest or None in highest:
        return range(0)
    return range(max(lowest), min(highest) + 1)


def _values(query: Session, search: Search, before: int | None, job_names: Sequence[str]) -> dict[str, Any]:
    naive = query.repository.naive
    values: dict[str, Any] = {
        "job": search.job,
        "before": before,
        "since": naive(search.since) if search.since else None,
        "until": naive(search.until) if search.until else None,
    }
    for number, (word, instance_id) in enumerate(search.words):
        name = f"word{number}"
        values |= {
            name: "%" + re.sub(r"[\\%_]", r"\\\g<0>", word) + "%",
            f"{name}_jobs": [job for job in job_names if word.casefold() in job.casefold()],
            f"{name}_id": instance_id,
        }
    return values
