"""What readers hand to the engine."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from django.db.models import Model

from batchadmin.items.values.columns import DictsByColumn, picked

MAX_CHUNK_SIZE = 1_000_000

_COPIED = (dict, list)


def snapshot(item: Any) -> Any:
    """A shallow copy of a dict or a list. Code that refills one for each record must not change earlier records."""
    return item.copy() if isinstance(item, _COPIED) else item


@dataclass(frozen=True)
class Chunk:
    """Consecutive records. Each is known by its index here, whether or not it could be read."""

    items: Sequence[Any]
    indexes: Sequence[int]  # of each item
    cursor: Any  # where reading resumes after this chunk
    last: bool
    text: Callable[[int], str]  # a record as its source has it
    unreadable: Mapping[int, Exception] = field(default_factory=dict)
    lines: Sequence[int] | None = None  # of each record
    keys: Sequence[str] | None = None
    readable_keys: Mapping[int, str] = field(default_factory=dict)  # of unreadable records whose key is sound
    packed_places: Mapping[str, bytes] | None = None  # `lines` and `keys`, if already packed for the ledger
    lock_and_reread: Callable[[], "Chunk"] | None = None  # to call in the chunk's transaction
    check: Callable[[], None] | None = None  # in that transaction, after the work
    queryset: Any = None  # what the writer is given instead of the items
    fraction_read: float | None = None  # roughly how much of an input of unknown size is read by its end
    # By record, the fields that it leaves out, each with the empty value that its item has instead.
    absent: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.items) + len(self.unreadable)


class CheckedColumns(DictsByColumn):
    """Items whose values already fit `model`."""

    def __init__(self, model: type[Model] | None, columns: dict[str, Sequence[Any]], length: int) -> None:
        super().__init__(columns, length)
        self.model = model

    def only(self, positions: Sequence[int]) -> "CheckedColumns":
        columns = {name: picked(values, positions) for name, values in self.columns.items()}
        return CheckedColumns(self.model, columns, len(positions))


@dataclass(frozen=True)
class PartitionRange:
    """The part of an input that one partition reads."""

    cursor: Any = None  # where it begins, and for a range also where it ends
    before: int | None = None  # records, if the input is pinned
    count: int | None = None
    value: Any = None


def even_ranges(count: int, parts: int) -> list[tuple[int, int]]:
    """Splits `count` records into at most `parts` ranges, each as its start and its end. None of them is empty."""
    return list(pairwise(sorted({count * part // parts for part in range(parts + 1)})))
