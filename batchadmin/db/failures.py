"""What a database's error means. An error does not say which alias raised it, so every backend is asked."""

from django.db import OperationalError

from batchadmin.db.backends import BY_VENDOR
from batchadmin.db.protocol import ErrorKind


class StaleSnapshot(OperationalError):
    """A serialization failure that we noticed, and PostgreSQL did not."""


def is_of_kind(driver_error: BaseException | None, kind: ErrorKind) -> bool:
    return any(backend.error_kind(driver_error) is kind for backend in BY_VENDOR.values())


def lost_a_race(error: BaseException) -> bool:
    """A deadlock, a serialization failure or a lock timeout: the same transaction may well succeed next time."""
    return isinstance(error, StaleSnapshot) or is_of_kind(error.__cause__, ErrorKind.LOST_RACE)


def is_duplicate(error: BaseException | None) -> bool:
    """Whether a row was refused because of another row."""
    if error is None:
        return False
    return is_of_kind(error, ErrorKind.DUPLICATE) or is_duplicate(error.__cause__)


def is_broken_reference(error: BaseException) -> bool:
    """Whether a foreign key refused a row."""
    return is_of_kind(error.__cause__, ErrorKind.BROKEN_REFERENCE)
