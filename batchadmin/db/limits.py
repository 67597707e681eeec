"""Limits on waiting: the ones that we set, and the project's own, which a job's work obeys and we explain."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from django.db import Error, OperationalError, connection, connections

from batchadmin.db.backends import BY_VENDOR, backend
from batchadmin.db.failures import is_of_kind
from batchadmin.db.protocol import ErrorKind
from batchadmin.error_chain import chain_of


class TookTooLong(Exception):
    pass


def lock_timeout(seconds: float | None) -> AbstractContextManager[None]:
    """For the job's own work in a transaction. After it, the project's own lock_timeout holds again."""
    if not seconds:
        return nullcontext()
    return backend().lock_timeout(connection, seconds)


def brief_lock_wait() -> AbstractContextManager[None]:
    """For a write that is not worth waiting out another worker's chunk."""
    return backend().brief_lock_wait(connection)


@contextmanager
def time_limit(aliases: Collection[str], seconds: float | None) -> Iterator[None]:
    """For queries that only read. One that takes longer is cancelled, and raises TookTooLong."""
    try:
        with ExitStack() as stack:
            for alias in set(aliases):
                stack.enter_context(backend(alias).time_limit(connections[alias], seconds))
            yield
    except OperationalError as error:
        if seconds is not None and is_of_kind(error.__cause__, ErrorKind.CANCELLED):
            raise TookTooLong from error
        raise


def was_idle_too_long(error: BaseException) -> bool:
    return any(is_of_kind(each, ErrorKind.IDLE_TOO_LONG) for each in chain_of(error))


def explain(error: BaseException) -> None:
    """Adds the setting that caused a database error to its message. Its type stays, since authors catch that."""
    if not isinstance(error, Error):
        return
    for each in chain_of(error):  # a closed connection raises further errors, which hide the first
        for candidate in BY_VENDOR.values():
            advice = candidate.advice_for(each)
            if advice and advice not in str(error):
                error.args = (f"{str(error).rstrip('.')}. {advice}",)
                return
