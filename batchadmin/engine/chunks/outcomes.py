"""What became of each record of one chunk. Every record gets exactly one outcome."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import filterfalse
from typing import Any

from django.db import models

from batchadmin import plain_json
from batchadmin.engine.chunks.hidden_text import HiddenFields, without_quoted_values
from batchadmin.engine.chunks.previews import Previews
from batchadmin.engine.chunks.seen_keys import AcceptedKeys
from batchadmin.errors import BadValue, BatchError, RecordError, RecordRejected
from batchadmin.items.chunk import Chunk, snapshot
from batchadmin.items.files.records import MAX_RECORD_LENGTH
from batchadmin.items.protocols import Outcomes, WriteSession
from batchadmin.items.values.columns import picked
from batchadmin.repository import ledger
from batchadmin.repository.models import Reject
from batchadmin.repository.steps import Amended, Progress
from batchadmin.text import quoted, storable, text_of

_LONGEST_REASON = 10_000
_LARGEST_ESTIMATE = 10**12  # records. A larger one comes from keys that say nothing, as a single UUID does.

Rejection = tuple[Reject.Phase, Exception]


class ChunkOutcomes:
    """A record is known by its index in the chunk. One that is given no other outcome counts as written."""

    def __init__(
        self, chunk: Chunk, session: WriteSession, hidden: HiddenFields, rejects_left: float, seen: AcceptedKeys | None
    ) -> None:
        self._seen = seen
        self.chunk = chunk
        self.session = session
        self.hidden = hidden
        self._rejects_left = rejects_left
        self._keys = chunk.keys
        self._outcomes = dict.fromkeys(chunk.unreadable, ledger.REJECTED)
        self._rejected: dict[int, Rejection] = {
            index: (Reject.Phase.READ, error) for index, error in chunk.unreadable.items()
        }
        self._changes: dict[int, tuple[Mapping[str, Any], Mapping[str, Any]]] = {}
        self.previews = Previews()
        self.held: list[Any] = []  # for the writer's `save`
        self.undone_rejects: dict[int, Rejection] = {}
        self.processing: int | None = None  # the record that the processor has, or had when it raised

        self._indexes_by_key: dict[str, list[int]] = {}

        # What the writer was last given.
        self._items: Sequence[Any] = ()
        self._indexes: Sequence[int] = ()
        self._indexes_by_id: dict[int, list[int]] = defaultdict(list)

    @property
    def reject_count(self) -> int:
        return len(self._rejected)

    @property
    def has_too_many_rejects(self) -> bool:
        return self.reject_count > self._rejects_left

    def error_at(self, index: int) -> Exception:
        return self._rejected[index][1]

    def outcome_at(self, index: int) -> str:
        return self._outcomes.get(index, ledger.WRITTEN)

    def change_at(self, index: int) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
        """The values that an amended record's row had before and after."""
        return self._changes[index]

    def is_rejected(self, index: int) -> bool:
        return index in self._rejected

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """An exception takes back the outcomes that were given inside the block, which are the last in each dict."""
        outcomes = len(self._outcomes)
        rejects = len(self._rejected)
        changes = len(self._changes)
        held = len(self.held)
        try:
            yield
        except Exception:
            self.undone_rejects = _cut_to(self._rejected, rejects)
            _cut_to(self._outcomes, outcomes)
            _cut_to(self._changes, changes)
            del self.held[held:]
            raise

    # The processor

    def processed(self, index: int, output: Any) -> Any:
        """Takes the processor's output, and returns what is left to write, or None."""
        self.processing = None
        if output is None:
            self._outcomes.setdefault(index, ledger.FILTERED)
        if index in self._outcomes:
            return None
        return snapshot(output)

    # Outcomes by item, which is how the job's code gives them

    def give_to_writer(self, items: Sequence[Any], indexes: Sequence[int]) -> None:
        self._items = items
        self._indexes = indexes
        self._indexes_by_id.clear()

    def of_items(self, items: Sequence[Any]) -> Outcomes:
        return _OutcomesByPosition(self, items)

    def reject(self, item: Any, reason: str | Exception) -> None:
        self.reject_for(self._index_of(item), reason if isinstance(reason, RecordError) else RecordRejected(reason))

    def already_present(self, item: Any) -> None:
        self.present_at(self._index_of(item))

    def index_at(self, items: Sequence[Any], position: int) -> int:
        """The job's code may have handed a writer a list of its own."""
        if items is self._items:
            return self._indexes[position]
        return self._index_of(items[position])

    def indexes_at(self, items: Sequence[Any], positions: Sequence[int]) -> Sequence[int]:
        if items is self._items:
            return picked(self._indexes, positions)
        return [self._index_of(items[position]) for position in positions]

    def by_possible_index(
        self, items: Sequence[Any], positions: Sequence[int], values: Sequence[Any]
    ) -> tuple[Sequence[int], Sequence[Any]]:
        """The indexes of all the records that these items may stand for, and a value for each index."""
        if items is self._items:
            return picked(self._indexes, positions), values
        indexes = []
        repeated_values = []
        for position, value in zip(positions, values, strict=True):
            for index in self._possible_indexes(items[position]):
                indexes.append(index)
                repeated_values.append(value)
        return indexes, repeated_values

    def possible_indexes_at(self, items: Sequence[Any], position: int) -> list[int]:
        if items is self._items:
            return [self._indexes[position]]
        return self._possible_indexes(items[position])

    def _possible_indexes(self, item: Any) -> list[int]:
        """One object can stand for several records, as equal small numbers do."""
        if not self._indexes_by_id:
            for index, each in zip(self._indexes, self._items, strict=True):
                self._indexes_by_id[id(each)].append(index)
        return self._indexes_by_id.get(id(item), [])

    def _index_of(self, item: Any) -> int:
        if self.processing is not None:
            return self.processing
        indexes = self._possible_indexes(item)
        if not indexes:
            raise BatchError(f"{quoted(item)} is not one of the writer's items; pass the item itself, not a copy.")
        return indexes.pop(0) if len(indexes) > 1 else indexes[0]

    # Outcomes by index

    def reject_at(self, index: int, phase: Reject.Phase, error: Exception) -> None:
        self._outcomes[index] = ledger.REJECTED
        self._rejected.setdefault(index, (phase, error))

    def reject_for(self, index: int, error: Exception) -> None:
        """For an error that the processor or the writer gave."""
        phase = Reject.Phase.WRITE if self.processing is None else Reject.Phase.PROCESS
        self.reject_at(index, phase, error)

    def present_at(self, index: int) -> None:
        self._outcomes.setdefault(index, ledger.PRESENT)

    def all_present_at(self, indexes: Sequence[int]) -> None:
        without_outcome = filterfalse(self._outcomes.__contains__, indexes)
        self._outcomes.update(dict.fromkeys(without_outcome, ledger.PRESENT))

    def amended_at(self, index: int, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        self._outcomes[index] = ledger.AMENDED
        self._changes[index] = before, after

    def editable_keys(self) -> list[str]:
        """A writer's keys replace the reader's, because they say where a record was stored."""
        self._indexes_by_key.clear()
        if self._keys is self.chunk.keys:
            self._keys = list(self._keys or [""] * self.chunk.size)
        assert isinstance(self._keys, list)
        return self._keys

    @property
    def has_writers_keys(self) -> bool:
        return self._keys is not self.chunk.keys

    def repeats_key(self, index: int) -> bool:
        if not self._keys:
            return False
        if not self._indexes_by_key:
            for each, key in enumerate(self._keys):
                self._indexes_by_key.setdefault(key, []).append(each)
        key = self._keys[index]
        for earlier in self._indexes_by_key[key]:
            if earlier < index and self._outcomes.get(earlier, ledger.WRITTEN) in ledger.ACCEPTED:
                return True
        return self._seen is not None and self._seen.was_accepted(key)

    # What is committed

    def progress(self, position: int, *, with_amendments: bool = True) -> Progress:
        """`position` is the number of records before this chunk."""
        chunk = self.chunk
        if chunk.unreadable and self.hidden.fields:
            self._hide_unreadable()
        outcomes = [ledger.WRITTEN] * chunk.size
        for index, outcome in self._outcomes.items():
            outcomes[index] = outcome
        rejects = [
            Reject(
                phase=phase,
                error_type=storable(type(error).__name__),
                reason=text_of(error, _LONGEST_REASON),
                text=self.hidden.text_of(chunk, index, MAX_RECORD_LENGTH),
                **self._place(position, index),
            )
            for index, (phase, error) in sorted(self._rejected.items())
        ]
        changes = self._changes if with_amendments else {}
        amendments = [
            Amended(before=plain_json.dumps(before), after=plain_json.dumps(after), **self._place(position, index))
            for index, (before, after) in sorted(changes.items())
            if index not in self._rejected
        ]
        packed = chunk.packed_places if self._keys == chunk.keys else None
        entry = ledger.Entry(position + 1, "".join(outcomes), self._keys, chunk.lines, packed)
        return Progress(chunk.cursor, entry, rejects, amendments, self._estimated_total(position))

    def _place(self, position: int, index: int) -> dict[str, Any]:
        return {
            "record": position + index + 1,
            "line": self.chunk.lines[index] if self.chunk.lines else None,
            "key": storable(self._keys[index]) if self._keys else "",
        }

    def _estimated_total(self, position: int) -> int | None:
        if not self.chunk.fraction_read:
            return None
        total = round((position + self.chunk.size) / self.chunk.fraction_read)
        return total if 0 < total < _LARGEST_ESTIMATE else None

    def _hide_unreadable(self) -> None:
        for index, error in self.chunk.unreadable.items():
            if isinstance(error, BadValue):
                self._rejected[index] = Reject.Phase.READ, BadValue(without_quoted_values(str(error)))
                if self._keys:
                    self.editable_keys()[index] = ""


def _cut_to(entries: dict[int, Any], size: int) -> dict[int, Any]:
    """Removes all but the first `size`, and returns the rest in their order."""
    removed = [entries.popitem() for _ in range(len(entries) - size)]
    return dict(reversed(removed))


class _OutcomesByPosition:
    """What a writer reports to. It knows its items only by their positions."""

    def __init__(self, outcomes: ChunkOutcomes, items: Sequence[Any]) -> None:
        self._outcomes = outcomes
        self._items = items

    def _index(self, position: int) -> int:
        return self._outcomes.index_at(self._items, position)

    def present(self, position: int) -> None:
        self._outcomes.present_at(self._index(position))

    def all_present(self, positions: Sequence[int]) -> None:
        self._outcomes.all_present_at(self._outcomes.indexes_at(self._items, positions))

    def rejected(self, position: int, reason: str | Exception) -> None:
        self._outcomes.reject_for(self._index(position), RecordRejected(reason) if isinstance(reason, str) else reason)

    def amended(self, position: int, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
        self._outcomes.amended_at(self._index(position), before, after)

    def keyed(self, positions: Sequence[int], keys: Sequence[str]) -> None:
        chunk_keys = self._outcomes.editable_keys()
        indexes, texts = self._outcomes.by_possible_index(self._items, positions, list(map(str, keys)))
        for index, key in zip(indexes, texts, strict=True):
            chunk_keys[index] = key

    def repeats_key(self, position: int) -> bool:
        return self._outcomes.repeats_key(self._outcomes.possible_indexes_at(self._items, position)[0])

    def previewed(self, positions: Sequence[int], rows: Sequence[Mapping[str, Any]]) -> None:
        self._outcomes.previews.add(*self._outcomes.by_possible_index(self._items, positions, rows))

    def hold(self, value: Any) -> None:
        self._outcomes.held.append(value)

    def wrote_to(self, model: type[models.Model]) -> None:
        self._outcomes.hidden.add_model(model)

    @property
    def absent(self) -> Mapping[int, Mapping[str, Any]]:
        by_index = self._outcomes.chunk.absent
        if not by_index:
            return {}
        return {
            position: by_index[index]
            for position in range(len(self._items))
            for index in self._outcomes.possible_indexes_at(self._items, position)
            if index in by_index
        }

    @property
    def has_too_many_rejects(self) -> bool:
        return self._outcomes.has_too_many_rejects

    @property
    def session(self) -> WriteSession:
        return self._outcomes.session
