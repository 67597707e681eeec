"""The `Backend` for any other database, such as a MySQL one that a job reads or that its own code writes.

It sets no limits and makes no commit more durable than the project's own. The functions that it takes from
`sqlite.py` use standard SQL or do nothing, except `table_traits` and `foreign_keys_to`. Those fail on a database
without SQLite's catalogue, which keeps a ModelWriter from writing a table whose triggers it cannot see.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

from django.db import transaction

from batchadmin.db import sqlite
from batchadmin.db.protocol import Connection

CAN_HOLD_REPOSITORY = False
HAS_ONE_WRITER = False
CAN_DEFER_CONSTRAINTS = False
CHECKS_FOREIGN_KEYS_ONLY_AT_COMMIT = False
EXACT_DIGITS: int | None = None

has_unsupported_driver = sqlite.has_unsupported_driver
uses_snapshots = sqlite.uses_snapshots
take_turn_to_commit = sqlite.take_turn_to_commit
lock_against_deletion = sqlite.lock_against_deletion
check_deferred_constraints = sqlite.check_deferred_constraints
end_transactions = sqlite.end_transactions
lock_timeout = sqlite.lock_timeout
error_kind = sqlite.error_kind
advice_for = sqlite.advice_for
table_exists = sqlite.table_exists
sql_table_name = sqlite.sql_table_name
foreign_keys_to = sqlite.foreign_keys_to
table_traits = sqlite.table_traits
move_sequence_past = sqlite.move_sequence_past
fetch_columns = sqlite.fetch_columns
prepare_column = sqlite.prepare_column
has_search_index = sqlite.has_search_index
update_at_once = sqlite.update_at_once
insert_many = sqlite.insert_many


def fails_instead_of_waiting(connection: Connection) -> bool:
    return False


@contextmanager
def durable(connection: Connection, *, keeps_isolation: bool, settings: Mapping[str, str]) -> Iterator[None]:
    with transaction.atomic(connection.alias):
        yield


def write_turn(begin: Callable[[], AbstractContextManager[None]], *, patient: bool) -> AbstractContextManager[None]:
    return begin()


def let_others_write() -> None:
    pass


def brief_lock_wait(connection: Connection) -> AbstractContextManager[None]:
    return nullcontext()


def time_limit(connection: Connection, seconds: float | None) -> AbstractContextManager[None]:
    return nullcontext()


def key_list_sql(sql_type: str) -> str | None:
    return None
