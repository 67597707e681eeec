"""Everything that depends on the kind of database. Nothing that it sets outlasts a PostgreSQL transaction.

`postgresql.py` and `sqlite.py` offer the same functions, which `protocol.py` describes, and `backend(alias)` picks
between them. The other modules hold what the two share.
"""

from batchadmin.db.backends import backend
from batchadmin.db.connecting import current_session, drop_broken_connection
from batchadmin.db.failures import StaleSnapshot, is_broken_reference, is_duplicate, lost_a_race
from batchadmin.db.limits import TookTooLong, brief_lock_wait, lock_timeout, time_limit
from batchadmin.db.protocol import Backend, ForeignKeyColumns, TableTraits
from batchadmin.db.raw_values import ColumnType, RawField, read_through_sql, written_through_sql
from batchadmin.db.statements import exists, insert, update, update_many, update_without_search
from batchadmin.db.tables import foreign_keys_to, move_sequence_past, sql_table_name, table_exists, table_traits
from batchadmin.db.transactions import (
    check_deferred_constraints,
    durable,
    end_transactions,
    has_one_writer,
    in_outer_transaction,
    let_others_write,
    lock_against_deletion,
    long_transaction,
    read_committed,
    tagging_transactions,
    take_turn_to_commit,
    uses_snapshots,
    without_open_cursors,
    writing,
)

__all__ = [
    "Backend",
    "ColumnType",
    "ForeignKeyColumns",
    "RawField",
    "StaleSnapshot",
    "TableTraits",
    "TookTooLong",
    "backend",
    "brief_lock_wait",
    "check_deferred_constraints",
    "current_session",
    "drop_broken_connection",
    "durable",
    "end_transactions",
    "exists",
    "foreign_keys_to",
    "has_one_writer",
    "in_outer_transaction",
    "insert",
    "is_broken_reference",
    "is_duplicate",
    "let_others_write",
    "lock_against_deletion",
    "lock_timeout",
    "long_transaction",
    "lost_a_race",
    "move_sequence_past",
    "read_committed",
    "read_through_sql",
    "sql_table_name",
    "table_exists",
    "table_traits",
    "tagging_transactions",
    "take_turn_to_commit",
    "time_limit",
    "update",
    "update_many",
    "update_without_search",
    "uses_snapshots",
    "without_open_cursors",
    "writing",
    "written_through_sql",
]
