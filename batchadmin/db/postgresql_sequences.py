"""Keeps a table's sequence from handing out an id that a record has brought with it."""

from typing import Any

from django.db import models, transaction

from batchadmin.db.protocol import Connection
from batchadmin.errors import BatchError

_DESCRIBE_SEQUENCE = """
    SELECT
        name,
        has_sequence_privilege(name, 'SELECT'),
        has_sequence_privilege(name, 'USAGE, UPDATE'),
        has_sequence_privilege(name, 'UPDATE')
    FROM pg_get_serial_sequence(%s, %s) AS name JOIN pg_sequence ON seqrelid = name::regclass
    WHERE seqincrement > 0
"""


def move_sequence_past(connection: Connection, model: type[models.Model], highest_id: int) -> None:
    id_field = model._meta.auto_field
    if id_field is None:
        return
    with transaction.atomic(connection.alias), connection.cursor() as cursor:
        cursor.execute(_DESCRIBE_SEQUENCE, [connection.ops.quote_name(model._meta.db_table), id_field.column])
        description = cursor.fetchone()
        if description is None:
            return
        name, may_read, may_draw, may_set = description
        # Two partitions could both find it too low, and the one with the lower ids could set it last.
        cursor.execute("SELECT pg_advisory_xact_lock('pg_sequence'::regclass::int, %s::regclass::int)", [name])
        if may_read or may_draw:
            is_past = _next_id(cursor, name, may_read=may_read) > highest_id
        else:
            rows = model._base_manager.using(connection.alias)
            is_past = rows.filter(**{f"{id_field.attname}__gt": highest_id}).exists()
        if not is_past:
            if not may_set:
                raise BatchError(
                    f"A record has the id {highest_id}, and this database role cannot make sure that {name} will not "
                    f"hand it out again; run GRANT SELECT, UPDATE ON SEQUENCE {name} TO the role, then restart."
                )
            # Others may have drawn ids since it was read.
            cursor.execute("SELECT setval(%s, greatest(%s, nextval(%s)))", [name, highest_id, name])
        # This frees the lock now. A sequence is never rolled back.
        transaction.set_rollback(True, connection.alias)


def _next_id(cursor: Any, sequence: str, *, may_read: bool) -> int:
    """For a sequence that counts in steps wider than 1, the result can be lower than the next id."""
    if may_read:
        cursor.execute(f"SELECT last_value + is_called::int::numeric FROM {sequence}")
    else:
        cursor.execute("SELECT nextval(%s) + 1", [sequence])
    return int(cursor.fetchone()[0])
