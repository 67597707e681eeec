from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from uuid import UUID

from django.db.models import Model

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.errors import BatchError, InvalidJobDefinition
from batchadmin.items.keys import key_text
from batchadmin.items.protocols import Reader, Writer
from batchadmin.text import quoted, storable

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run

WITH_OUTSIDE_CALLS = " with outside calls"  # it ends the stored kind of such a step


@dataclass(frozen=True, eq=False, kw_only=True)
class ExternalStep(ChunkStep):
    """For each record: commits an intent, runs `call(item, idempotency_key, run)` in no transaction, commits what it
    returned, and passes that to `record(item, result, run)` in the transaction that counts the record.
    """

    call: Callable[[Any, str, "Run"], Any]
    record: Callable[[Any, Any, "Run"], Any] | None = None
    key: Callable[[Any], Any] | None = None  # what tells records apart; by default a QuerySetReader's key
    repeatable: bool = False  # a promise that a second call with one idempotency key has no second effect
    writer: Writer = field(default_factory=Writer, init=False)  # the engine itself records the calls
    processor: None = field(default=None, init=False)
    partitions: None = field(default=None, init=False)
    chunk_size: int = field(default=1, init=False)

    def __post_init__(self) -> None:
        if isinstance(self.reader, Reader) and self.reader.gives_querysets:
            raise InvalidJobDefinition(f"Step {self.name}: it makes a call for each row, so leave out ranges=True.")
        if self.atomic:
            raise InvalidJobDefinition(f"Step {self.name}: its calls cannot be rolled back, so leave out atomic=True.")
        super().__post_init__()
        for role, function in {"call": self.call, "record": self.record, "key": self.key}.items():
            if function is not None:
                self.require_plain_function(role, function)
        if self.key is None and not self.chunk_reader.reads_rows:
            raise InvalidJobDefinition(
                f"Step {self.name}: give key=fn(item), so that a restart can recognise each record."
            )
        if self.retry and self.retry.on and not self.repeatable:
            raise InvalidJobDefinition(
                f"Step {self.name}: a call that raised may have had its effect, so retry needs repeatable=True."
            )

    @property
    def kind(self) -> str:
        return super().kind + WITH_OUTSIDE_CALLS

    @property
    def can_be_replayed(self) -> bool:
        return True

    @property
    def can_reject_single_records(self) -> bool:
        return False  # a record whose call has gone through must never become a reject

    def size_in(self, run: "Run") -> int:
        return 1


def record_key_text(key: Any) -> str:
    """The stored text of what a step's `key` function returns."""
    parts = [part.pk if isinstance(part, Model) else part for part in (key if isinstance(key, tuple) else [key])]
    # Two objects can print alike, and one can print in two ways.
    if parts in ([], [""]) or not all(isinstance(part, str | int | Decimal | date | UUID) for part in parts):
        raise BatchError(f"A record's key is {quoted(key)}; give text, a number, a date, a UUID or a saved instance.")
    return storable(key_text(parts))
