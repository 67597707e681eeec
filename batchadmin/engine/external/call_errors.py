"""Whether the error from an outside call proves that nothing happened.

It does only if `skip` names a class that is too narrow to include a network failure, and no such failure,
server error or unreadable reply led to it.
"""

import http.client
import re
import socket
import ssl
from collections.abc import Iterator, Sequence

from django.db import Error

from batchadmin.error_chain import chain_of
from batchadmin.errors import BatchError

_NEVER_CONNECTED = (ConnectionRefusedError, socket.gaierror)
_CUT_OFF = (TimeoutError, ConnectionError, EOFError, ssl.SSLError, http.client.HTTPException)
# HTTP clients and payment libraries share no base class, but do name these errors alike.
_NETWORK_FAILURE_NAME = re.compile("Timeout|TimedOut|(Connect|Connection|Network|Transport|Protocol)Error")
_DECODING_FAILURE_NAME = re.compile("(Decode|Decoding|Parse|Parser|Expat|XMLSyntax)Error")
_FIRST_SERVER_ERROR = 500


def reason_to_doubt(error: Exception, skip: Sequence[type[Exception]], *, is_repeat: bool) -> str | None:
    """Why an error that `skip` catches does not prove that nothing happened, or None if it does.

    `is_repeat` says that an earlier try of the call may have had its effect.
    """
    if isinstance(error, BatchError | Error):
        return "the error comes from batchadmin or the database, and not from the service that was called"
    catching = [named for named in skip if isinstance(error, named)]
    if all(_is_too_broad(named, error) for named in catching):
        return f"{catching[0].__name__} is too broad a class to prove that nothing happened"
    chain = chain_of(error)
    for each in chain:
        if _is_cut_off(each):
            return f"the request may have arrived before the {type(each).__name__}"
    if any(_http_status(each) >= _FIRST_SERVER_ERROR for each in chain):
        return "a server can fail after it has acted"
    for each in chain:
        if _is_named_like(type(each), _DECODING_FAILURE_NAME):
            return f"the reply that led to the {type(each).__name__} may have reported success"
    if is_repeat and (isinstance(error, OSError) or any(isinstance(each, _NEVER_CONNECTED) for each in chain)):
        return "it says nothing of the earlier try, which may have had its effect"
    return None


def _is_too_broad(named: type[Exception], error: Exception) -> bool:
    if named.__module__ == "builtins":
        # Any library may derive from these, as json does from ValueError for a reply that it cannot read.
        return type(error) is not named or issubclass(ConnectionResetError, named)
    return any(_is_network_failure(kind) for kind in _with_subclasses(named))


def _with_subclasses(kind: type[Exception]) -> Iterator[type[Exception]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def _is_network_failure(kind: type[BaseException]) -> bool:
    if issubclass(kind, _NEVER_CONNECTED):
        return False
    return issubclass(kind, _CUT_OFF) or _is_named_like(kind, _NETWORK_FAILURE_NAME)


def _is_named_like(kind: type[BaseException], name: re.Pattern[str]) -> bool:
    return any(name.search(base.__name__) for base in kind.__mro__)


def _is_cut_off(error: BaseException) -> bool:
    # A socket raises a plain OSError when, for example, the route to the host goes down.
    return type(error) is OSError or _is_network_failure(type(error))


def _http_status(error: BaseException) -> int:
    """The error's HTTP status, from the places where HTTP clients put it, or else 0."""
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "http_status"):
            status = getattr(holder, name, None)
            if isinstance(status, int):
                return status
    return 0
