"""Tells an error that one record has caused from an outage or a mistake in the job."""

from typing import Any

from django import db
from django.db.transaction import TransactionManagementError

from batchadmin.errors import BatchError, RecordError

# PostgreSQL's classes of error.
_ROW_CLASSES = ("P0", "54", "44")  # raised in PL/pgSQL; a value too large, as for an index; a view's check option
_PASSING_CLASSES = ("08", "40", "53", "55", "57", "58")  # outages and lost races, even if a trigger raises them
# Where PostgreSQL raises errors whose code says too little: a trigger's own code, and row-level security.
_ROW_CHECKS = ("exec_stmt_raise", "ExecWithCheckOptions")


def is_refused_row(error: BaseException) -> bool:
    """Whether the database refused a row for what is in it, so that the other rows can still be stored."""
    if isinstance(error, db.IntegrityError | db.DataError):
        return True
    cause: Any = error.__cause__
    if not isinstance(error, db.DatabaseError) or not getattr(cause, "sqlstate", None):
        return False
    error_class = cause.sqlstate[:2]
    if error_class in _PASSING_CLASSES:
        return False
    return error_class in _ROW_CLASSES or cause.diag.source_function in _ROW_CHECKS


def is_unskippable(error: BaseException) -> bool:
    """Even `skip=Exception` must not turn an outage, or a mistake in the job, into rejects."""
    if isinstance(error, BatchError):
        return not isinstance(error, RecordError)
    if isinstance(error, TransactionManagementError) or is_refused_row(error):
        return False
    outages = (db.OperationalError, db.InterfaceError, db.ProgrammingError, db.NotSupportedError, MemoryError)
    return isinstance(error, outages)
