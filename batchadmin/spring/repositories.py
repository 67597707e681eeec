"""The attached repositories. They are not in Django's DATABASES, so nothing can ever migrate them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.text import slugify

from batchadmin import conf, teams
from batchadmin.errors import DatabaseUnavailable, NoSuchRepository
from batchadmin.teams import NO_TEAM, Right

_TABLES = {
    "instance": "job_instance",
    "execution": "job_execution",
    "params": "job_execution_params",
    "step": "step_execution",
    "job_context": "job_execution_context",
    "step_context": "step_execution_context",
}
_CONNECT_SECONDS = 5
_QUERY_SECONDS = 10


@dataclass(frozen=True, kw_only=True, repr=False)
class Repository:
    name: str
    url: str
    time_zone: str  # the JVM's, whose clock the timestamps are in
    schema: str = "public"
    table_prefix: str = "BATCH_"
    actions: bool = False
    restart: Sequence[str] = ()
    team: str = NO_TEAM

    def __post_init__(self) -> None:
        ZoneInfo(self.time_zone)
        if slugify(self.name) != self.name:
            raise ValueError("give it a name of small letters, digits, - and _")
        if not teams.is_team_name(self.team):
            raise ValueError(f"name its team with {teams.TEAM_NAME_RULE}")
        if type(self.actions) is not bool:
            raise ValueError("make actions true or false")
        if not isinstance(self.restart, list | tuple) or not all(isinstance(each, str) for each in self.restart):
            raise ValueError("give restart as a list of arguments, since no shell runs it")

    def aware(self, moment: datetime) -> datetime:
        """In UTC, since Python subtracts the times of one zone by their wall clocks."""
        zoned = moment.replace(tzinfo=ZoneInfo(self.time_zone)).astimezone(UTC)
        return zoned if settings.USE_TZ else zoned.astimezone().replace(tzinfo=None)

    def naive(self, moment: datetime) -> datetime:
        return moment.astimezone(ZoneInfo(self.time_zone)).replace(tzinfo=None)

    def with_table_names(self, statement: str) -> Any:
        """With the tables' real names in place of {instance}, {execution} and so on."""
        from psycopg import sql

        tables = {key: sql.Identifier(self.schema, self.table_prefix.lower() + name) for key, name in _TABLES.items()}
        return sql.SQL(statement).format(**tables)

    @contextmanager
    def session(self, *, writing: bool = False) -> Iterator["Session"]:
        """One transaction. Unless it is `writing`, it sees one moment, and the server refuses it any change."""
        import psycopg
        from psycopg.rows import namedtuple_row

        options: dict[str, Any] = {"connect_timeout": _CONNECT_SECONDS, "application_name": "batchadmin console"}
        try:
            with psycopg.connect(self.url, row_factory=namedtuple_row, prepare_threshold=None, **options) as connection:
                if not writing:
                    connection.read_only = True
                    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                connection.execute(f"SET LOCAL statement_timeout = '{_QUERY_SECONDS}s'; SET LOCAL jit = off".encode())
                yield Session(self, connection)
        except psycopg.Error as error:
            raise DatabaseUnavailable(f"The repository {self.name} {_explained(error)}") from None


def _explained(error: Any) -> str:
    if error.sqlstate == "57014":
        return (
            f"took over {_QUERY_SECONDS} s to answer. Narrow the search to one job or a few days, "
            "or ask an administrator to add the recommended indexes."
        )
    if error.sqlstate == "42P01":
        return "lacks the tables of Spring Batch. Ask an administrator to check its schema and table prefix."
    if error.sqlstate == "42703":
        return (
            "lacks columns that Spring Batch 5 added, so it probably belongs to version 4 or older. "
            "It cannot be shown here until its owner has upgraded it."
        )
    if error.sqlstate:
        return f"answered: {error.diag.message_primary}."
    # The text of a connection's error can quote its URL.
    return "cannot be reached. Try again, or ask an administrator to check its database and its address."


class Session:
    def __init__(self, repository: Repository, connection: Any) -> None:
        self.repository = repository
        self._connection = connection

    def __call__(self, statement: str, **values: Any) -> list[Any]:
        return list(self._connection.execute(self.repository.with_table_names(statement), values))


def attached() -> dict[str, Repository]:
    found = {}
    for name, given in conf.spring_repositories().items():
        try:
            if "team" in given:
                raise ValueError("write the key team as TEAM")
            others = {key: value for key, value in dict(given).items() if key != "TEAM"}
            found[name] = Repository(name=name, team=given.get("TEAM", NO_TEAM), **others)
        except (TypeError, ValueError, KeyError, AttributeError) as error:
            raise ImproperlyConfigured(f"BATCHADMIN_SPRING has a mistake under {name!r}: {error}.") from None
    return found


def get_repository(name: str) -> Repository:
    """One that the acting user may not see is answered as if it were not attached."""
    found = {each.name: each for each in attached().values() if teams.may(Right.VIEW, each.team)}
    if name not in found:
        raise NoSuchRepository(
            f"No repository {name!r} is attached; BATCHADMIN_SPRING has {', '.join(found) or 'none'}."
        )
    return found[name]
