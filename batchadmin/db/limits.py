"""Names the project's PostgreSQL setting that failed a step. We obey these limits, and never lift them."""

from django.db import Error

from batchadmin.error_chain import chain_of

_IDLE_SESSION = "57P05"
_SHORTEN = "Lower chunk_size or have the task return AGAIN sooner, or raise the setting for the role that runs jobs."
_ADVICE_BY_SQLSTATE = {
    "25P03": f"The step spent longer between two queries than idle_in_transaction_session_timeout allows. {_SHORTEN}",
    "25P04": f"The step's transaction took longer than transaction_timeout allows. {_SHORTEN}",
    _IDLE_SESSION: "The connection was idle for longer than idle_session_timeout allows. A restart goes on from here. "
    "Raise the setting for the role that runs jobs.",
    "57014": f"A query took longer than statement_timeout allows, unless someone cancelled it. {_SHORTEN}",
    "55P03": "A lock was not free within lock_timeout, or at once for NOWAIT. Give the step a Retry with more tries.",
    "40001": "Above the isolation level READ COMMITTED, PostgreSQL cancels a transaction that conflicts with another. "
    "Give the step a Retry with more tries.",
}


def was_idle_too_long(error: BaseException) -> bool:
    return any(getattr(each, "sqlstate", None) == _IDLE_SESSION for each in chain_of(error))


def explain(error: BaseException) -> None:
    """Adds to a database error's message. Its type stays, since that is what a job's author catches."""
    if not isinstance(error, Error):
        return
    for each in chain_of(error):  # a closed connection raises further errors, which hide the first
        advice = _ADVICE_BY_SQLSTATE.get(getattr(each, "sqlstate", None) or "")
        if advice and advice not in str(error):
            error.args = (f"{str(error).rstrip('.')}. {advice}",)
            return
