from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from batchadmin.errors import InvalidJobDefinition

ErrorTypes = type[Exception] | tuple[type[Exception], ...]


def error_types(role: str, given: Any) -> tuple[type[Exception], ...]:
    kinds = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds):
        raise InvalidJobDefinition(f"Give {role} an exception class, or a tuple of them, not {given!r}.")
    return kinds


@dataclass(frozen=True)
class Retry:
    """Tries a chunk or task up to `tries` times in all. The wait begins at `delay` seconds, and doubles.

    `delay_of(error)` may return the seconds that a server asked for. No wait is longer than `max_delay`.
    """

    on: ErrorTypes = ()
    _: KW_ONLY
    tries: int = 3
    delay: float = 1
    max_delay: float = 300
    delay_of: Callable[[Any], float | str | None] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "on", error_types("Retry", self.on))
        if self.tries < 1 or not 0 <= self.delay <= self.max_delay:
            raise InvalidJobDefinition("Give Retry at least 1 try, and a delay from 0 to its max_delay.")
