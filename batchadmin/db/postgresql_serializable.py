"""Keeps SERIALIZABLE from cancelling a step because of batchadmin's own rows.

A step's row that no longer fits on its page gets new index entries when it is updated. SERIALIZABLE takes those for a
conflict with every transaction that has looked up a neighbouring row. But it cancels a transaction only if a conflict
leads back to an earlier commit. None does if each transaction uses the table of steps only in its turn to commit.
"""

import time

from batchadmin.db.protocol import Connection

_STEPS = "'batch_step_execution'::regclass"
_LONGEST_WAIT = 1.0  # seconds, because the worker that has the turn may be frozen
_BETWEEN_TRIES = 0.002
_TRY_TO_TAKE_THE_TURN = f"SELECT pg_try_advisory_xact_lock('pg_class'::regclass::int, {_STEPS}::int)"
# A deferred check is a trigger that waits, and only a table that the transaction has written can have one.
_CONSTRAINTS_OF_WRITTEN_TABLES = f"""
    SELECT DISTINCT connamespace::regnamespace || '.' || quote_ident(conname), confrelid = {_STEPS}
    FROM pg_trigger JOIN pg_constraint ON pg_constraint.oid = tgconstraint
    WHERE tgrelid = ANY(ARRAY(SELECT relation FROM pg_locks WHERE pid = pg_backend_pid() AND mode = 'RowExclusiveLock'))
    AND tgdeferrable AND has_schema_privilege(connamespace, 'USAGE')
"""


def take_turn_to_commit(connection: Connection) -> None:
    deadline = time.monotonic() + _LONGEST_WAIT
    with connection.cursor() as cursor:
        while time.monotonic() < deadline:
            cursor.execute(_TRY_TO_TAKE_THE_TURN)
            if cursor.fetchone()[0]:
                return
            time.sleep(_BETWEEN_TRIES)


def constraints_to_check_early(connection: Connection) -> list[str]:
    """For SET CONSTRAINTS. Checking a foreign key to a step looks that step up, so those are left for the commit."""
    with connection.cursor() as cursor:
        cursor.execute(_CONSTRAINTS_OF_WRITTEN_TABLES)
        refers_to_steps = dict(cursor.fetchall())
    if not any(refers_to_steps.values()):
        return ["ALL"]  # which also reaches those that cannot be listed, such as one that a deferred trigger meets
    return [name for name in refers_to_steps if not refers_to_steps[name]]
