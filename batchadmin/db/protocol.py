"""What the module for each kind of database offers, and the values that its functions take and return."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from django.db.models import Field, Model

Connection = Any  # Django's DatabaseWrapper, whose stubs lack what each vendor adds to it
Column = Sequence[Any]  # one field's value for each row


class ErrorKind(Enum):
    LOST_RACE = auto()
    DUPLICATE = auto()
    BROKEN_REFERENCE = auto()
    CANCELLED = auto()
    IDLE_TOO_LONG = auto()


@dataclass(frozen=True)
class TableTraits:
    """What a table does with rows besides storing them. Only the database knows, since a model does not say."""

    has_rules: bool = False  # or has row-level security, or is a view. COPY would bypass those, or be refused.
    has_row_security: bool = False
    has_triggers: bool = False
    has_insert_triggers: bool = False
    unique_columns: Sequence[Sequence[str]] = ()  # of each index that keeps all its rows apart

    def refuses_duplicates_of(self, columns: Collection[str]) -> bool:
        """A model may say that its key is unique, although a table that it does not manage has no such index."""
        return any(set(unique) <= set(columns) for unique in self.unique_columns)

    @property
    def is_plain(self) -> bool:
        return not (self.has_rules or self.has_triggers)


@dataclass(frozen=True)
class ForeignKeyColumns:
    """The columns by which one table refers to another."""

    table: str  # the one that refers, as `sql_table_name` gives it
    columns: tuple[str, ...]
    target_columns: tuple[str, ...]


class Backend(Protocol):
    """A module implements this, with a plain function for each method."""

    CAN_HOLD_REPOSITORY: bool  # whether batchadmin's own tables can be in this kind of database
    HAS_ONE_WRITER: bool  # whether one open transaction makes every other writer wait, heartbeats included
    CAN_DEFER_CONSTRAINTS: bool  # whether triggers, and constraints other than foreign keys, can wait for the commit
    CHECKS_FOREIGN_KEYS_ONLY_AT_COMMIT: bool  # and so never inside a test's transaction
    EXACT_DIGITS: int | None  # how many digits of a decimal are stored without rounding, if there is a limit

    # Settings

    def has_unsupported_driver(self, connection: Connection) -> bool: ...

    def fails_instead_of_waiting(self, connection: Connection) -> bool:
        """Whether, as configured, the project's transactions fail at once when they meet a running job."""

    # Transactions

    def durable(
        self, connection: Connection, *, keeps_isolation: bool, settings: Mapping[str, str]
    ) -> AbstractContextManager[None]:
        """An outermost transaction whose commit waits for the disk."""

    def write_turn(
        self, begin: Callable[[], AbstractContextManager[None]], *, patient: bool
    ) -> AbstractContextManager[None]:
        """Enters the transaction that `begin` returns, once it is this thread's turn to write."""

    def let_others_write(self) -> None:
        """Pauses if the last write turn has only just ended."""

    def uses_snapshots(self, connection: Connection) -> bool:
        """Whether a new transaction would miss what others commit while it is open."""

    def take_turn_to_commit(self, connection: Connection) -> None:
        """In a SERIALIZABLE transaction, waits briefly for any other that has taken its turn."""

    def lock_against_deletion(self, connection: Connection, model: type[Model], pk: int) -> bool:
        """Returns False if the row is gone."""

    def check_deferred_constraints(self, connection: Connection, tables: Collection[str]) -> None:
        """`tables` are the ones to read, for a database that cannot tell which rows the transaction wrote."""

    def end_transactions(self, connection: Connection, application_name: str) -> None:
        """Ends other sessions' transactions that have this name, if the database can."""

    # Limits

    def lock_timeout(self, connection: Connection, seconds: float) -> AbstractContextManager[None]:
        """Within a transaction, limits how long a statement waits for a row's or a table's lock."""

    def brief_lock_wait(self, connection: Connection) -> AbstractContextManager[None]:
        """Shortens the wait for the lock on the whole database."""

    def time_limit(self, connection: Connection, seconds: float | None) -> AbstractContextManager[None]:
        """For queries that only read. One that takes longer raises an error of the kind CANCELLED."""

    # Errors. These take the driver's own error, which is the cause of Django's.

    def error_kind(self, error: BaseException | None) -> ErrorKind | None:
        """Returns None for another driver's error too."""

    def advice_for(self, error: BaseException) -> str | None:
        """Names the setting that caused the error, and says what to do about it."""

    # Tables

    def table_exists(self, connection: Connection, name: str) -> bool: ...

    def sql_table_name(self, connection: Connection, name: str) -> str | None:
        """The database's one spelling of a db_table, quoted for SQL. None if there is no such table, or only a view."""

    def foreign_keys_to(self, connection: Connection, name: str) -> list[ForeignKeyColumns]:
        """The constraints that refer to this table, whether or not a model declares them."""

    def table_traits(self, connection: Connection, name: str) -> TableTraits: ...

    def has_search_index(self, connection: Connection) -> bool:
        """Of the text that the console searches. A test database may have been built without migrations."""

    def move_sequence_past(self, connection: Connection, model: type[Model], highest_id: int) -> None: ...

    def key_list_sql(self, sql_type: str) -> str | None:
        """What follows a column to test that it is in one parameter, a JSON array. None if there is no such thing."""

    # Reading many rows

    def fetch_columns(self, connection: Connection, cursor: Any) -> list[Column]:
        """The whole result of the query that the cursor has just run."""

    # Writing many rows

    def prepare_column(self, connection: Connection, field: Field, values: Column) -> Column:
        """Returns the values as the driver takes them."""

    def insert_many(
        self, connection: Connection, table: str, columns: Mapping[Field, Column], meanwhile: Callable[[], None]
    ) -> int:
        """Returns how many rows the table took. `meanwhile` may be called while the database is busy."""

    def update_at_once(
        self, connection: Connection, table: str, changes: Mapping[Field, Column], keys: Mapping[Field, Column]
    ) -> int | None:
        """Takes prepared columns. Returns None, having done nothing, unless one statement is quicker than one for
        each row, and is certain to have the same result.
        """
