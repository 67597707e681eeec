"""Keeps the ids that PostgreSQL hands out later from meeting the ids that records supply. SQLite does so by itself."""

from typing import Any

from django.db import connections, models, router, transaction

from batchadmin.errors import BatchError

_DESCRIBE = """
    SELECT
        name,
        has_sequence_privilege(name, 'SELECT'),
        has_sequence_privilege(name, 'USAGE, UPDATE'),
        has_sequence_privilege(name, 'UPDATE')
    FROM pg_get_serial_sequence(%s, %s) AS name JOIN pg_sequence ON seqrelid = name::regclass
    WHERE seqincrement > 0
"""


def move_sequence_past(model: type[models.Model], highest_id: int) -> None:
    """Call it before the rows are committed. The sequence never moves backwards."""
    alias, id_field = router.db_for_write(model), model._meta.auto_field
    connection = connections[alias]
    if connection.vendor != "postgresql" or id_field is None:
        return
    with transaction.atomic(alias), connection.cursor() as cursor:
        cursor.execute(_DESCRIBE, [connection.ops.quote_name(model._meta.db_table), id_field.column])
        if (description := cursor.fetchone()) is None:
            return
        name, may_read, may_draw, may_set = description
        # Two partitions could both find it too low, and the one with the lower ids could set it last.
        cursor.execute("SELECT pg_advisory_xact_lock('pg_sequence'::regclass::int, %s::regclass::int)", [name])
        if may_read or may_draw:
            is_past = _next_id(cursor, name, may_read=may_read) > highest_id
        else:
            is_past = model._base_manager.using(alias).filter(**{f"{id_field.attname}__gt": highest_id}).exists()
        if not is_past and not may_set:
            raise BatchError(
                f"A record has the id {highest_id}, and this database role cannot make sure that {name} will not "
                f"hand it out again; run GRANT SELECT, UPDATE ON SEQUENCE {name} TO the role, then restart."
            )
        if not is_past:
            # Others may have drawn ids since it was read.
            cursor.execute("SELECT setval(%s, greatest(%s, nextval(%s)))", [name, highest_id, name])
        transaction.set_rollback(True, alias)  # this frees the lock now, and a sequence is never rolled back


def _next_id(cursor: Any, sequence: str, *, may_read: bool) -> int:
    """Or for a sequence with a wider step, a number up to it."""
    if may_read:
        cursor.execute(f"SELECT last_value + is_called::int::numeric FROM {sequence}")
    else:
        cursor.execute("SELECT nextval(%s) + 1", [sequence])
    return int(cursor.fetchone()[0])
