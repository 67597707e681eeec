"""Says what kind of error PostgreSQL has raised, and what to do about it."""

from batchadmin.db.protocol import ErrorKind

_ERROR_KINDS = {
    "40001": ErrorKind.LOST_RACE,  # serialization_failure
    "40P01": ErrorKind.LOST_RACE,  # deadlock_detected
    "55P03": ErrorKind.LOST_RACE,  # lock_not_available
    "23505": ErrorKind.DUPLICATE,  # unique_violation
    "23P01": ErrorKind.DUPLICATE,  # exclusion_violation
    "23503": ErrorKind.BROKEN_REFERENCE,  # foreign_key_violation
    "57014": ErrorKind.CANCELLED,
    "57P05": ErrorKind.IDLE_TOO_LONG,
}
_SHORTEN = "Lower chunk_size or have the task return AGAIN sooner, or raise the setting for the role that runs jobs."
_ADVICE = {
    "25P03": f"The step spent longer between two queries than idle_in_transaction_session_timeout allows. {_SHORTEN}",
    "25P04": f"The step's transaction took longer than transaction_timeout allows. {_SHORTEN}",
    "57P05": "The connection was idle for longer than idle_session_timeout allows. A restart goes on from here. "
    "Raise the setting for the role that runs jobs.",
    "57014": f"A query took longer than statement_timeout allows, unless someone cancelled it. {_SHORTEN}",
    "55P03": "A lock was not free within lock_timeout, or at once for NOWAIT. Give the step a Retry with more tries.",
    "40001": "Above the isolation level READ COMMITTED, PostgreSQL cancels a transaction that conflicts with another. "
    "Give the step a Retry with more tries.",
}


def error_kind(error: BaseException | None) -> ErrorKind | None:
    return _ERROR_KINDS.get(_sqlstate(error))


def advice_for(error: BaseException) -> str | None:
    return _ADVICE.get(_sqlstate(error))


def _sqlstate(error: BaseException | None) -> str:
    return getattr(error, "sqlstate", None) or ""
