"""What became of each record of one chunk. Every record gets exactly one verdict."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from batchadmin import plain_json
from batchadmin.engine.chunks.hidden_text import without_quoted_values
from batchadmin.errors import BadValue, BatchError
from batchadmin.items.chunk import Chunk, snapshot
from batchadmin.items.files.layout import MAX_RECORD_LENGTH
from batchadmin.items.tables.matching import Change
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.repository import ledger
from batchadmin.repository.models import Amendment, Reject
from batchadmin.repository.steps import Progress
from batchadmin.text import quoted, storable, text_of

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run


_LONGEST_REASON = 10_000
_MOST = 10**12  # records. A larger estimate comes from keys that say nothing, as one UUID does.

Rejection = tuple[Reject.Phase, Exception]


class ChunkOutcomes:
    def __init__(self, chunk: Chunk, rejects_left: float, hides_values: Callable[[], bool] = lambda: False) -> None:
        self._rejects_left, self._hides_values = rejects_left, hides_values
        self._chunk, self._keys = chunk, chunk.keys
        self._outcomes = dict.fromkeys(chunk.unreadable, ledger.REJECTED)  # the rest are written
        self._rejected: dict[int, Rejection] = {
            at: (Reject.Phase.READ, error) for at, error in chunk.unreadable.items()
        }
        self._changes: dict[int, Change] = {}
        self._items: Sequence[Any] = ()  # those that the writer has
        self._indexes: Sequence[int] = ()
        self._by_identity: dict[int, list[int]] = defaultdict(list)
        self.processing: int | None = None  # the record that the processor has, or had when it raised
        self.undone_rejects: dict[int, Rejection] = {}
        self.output: list[bytes] = []  # for the step's file

    @property
    def reject_count(self) -> int:
        return len(self._rejected)

    @property
    def has_too_many_rejects(self) -> bool:
        return self.reject_count > self._rejects_left

    @contextmanager
    def given_to(self, run: "Run") -> Iterator[None]:
        run._verdicts = self
        try:
            yield
        finally:
            run._verdicts = None

    def process(self, run: "Run", processor: Any, index: int, item: Any) -> Any:
        """What is left to write, or None."""
        self.processing = index
        output = processor(item, run)
        self.processing = None
        if output is None:
            self._outcomes.setdefault(index, ledger.FILTERED)
        return None if index in self._outcomes else snapshot(output)

    def write(self, run: "Run", writer: Any, items: Sequence[Any], indexes: Sequence[int]) -> None:
        self._items, self._indexes = items, indexes
        self._by_identity.clear()
        if self._chunk.whole is not None:
            writer(self._chunk.whole.order_by(), run)
        elif items:
            # The job's own code gets a list of its own, which it may sort, empty or change.
            is_ours = isinstance(writer, ModelWriter) and not writer.is_subclassed
            writer(items if is_ours else list(items), run)

    def error_at(self, index: int) -> Exception:
        return self._rejected[index][1]

    def is_rejected(self, index: int) -> bool:
        return index in self._rejected

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """An exception takes back the verdicts that were given inside. They are the latest in each table."""
        sizes = len(self._outcomes), len(self._rejected), len(self._changes), len(self.output)
        try:
            yield
        except Exception:
            self.undone_rejects = dict([self._rejected.popitem() for _ in range(len(self._rejected) - sizes[1])][::-1])
            for table, size in ((self._outcomes, sizes[0]), (self._changes, sizes[2])):
                while len(table) > size:
                    table.popitem()
            del self.output[sizes[3] :]
            raise

    def reject(self, item: Any, error: Exception) -> None:
        self.reject_by_job(self._index_of(item), error)

    def reject_at(self, index: int, phase: Reject.Phase, error: Exception) -> None:
        self._outcomes[index] = ledger.REJECTED
        self._rejected.setdefault(index, (phase, error))

    def reject_by_job(self, index: int, error: Exception) -> None:
        self.reject_at(index, Reject.Phase.WRITE if self.processing is None else Reject.Phase.PROCESS, error)

    def already_present(self, item: Any) -> None:
        self.present_at(self._index_of(item))

    def present_at(self, index: int) -> None:
        self._outcomes.setdefault(index, ledger.PRESENT)

    def amended_at(self, index: int, change: Change) -> None:
        self._outcomes[index], self._changes[index] = ledger.AMENDED, change

    def index_in(self, items: Sequence[Any], position: int) -> int:
        """A writer function may have handed a ModelWriter a list of its own."""
        return self._indexes[position] if items is self._items else self._index_of(items[position])

    def name(self, items: Sequence[Any], positions: Sequence[int], keys: Sequence[str]) -> None:
        """The keys under which a writer stores these items, which say more than the reader's."""
        if self._keys is self._chunk.keys:
            self._keys = list(self._keys or [""] * self._chunk.size)
        assert isinstance(self._keys, list)
        for position, key in zip(positions, keys, strict=True):
            for index in self._possible_indexes(items, position):
                self._keys[index] = key

    def absent_in(self, items: Sequence[Any]) -> dict[int, Mapping[str, Any]]:
        """By position in `items`, the fields that the item's record left out."""
        absent = self._chunk.absent
        if not absent:
            return {}
        return {
            position: absent[index]
            for position in range(len(items))
            for index in self._possible_indexes(items, position)
            if index in absent
        }

    def _possible_indexes(self, items: Sequence[Any], position: int) -> list[int]:
        return [self._indexes[position]] if items is self._items else self._candidates(items[position])

    def _candidates(self, item: Any) -> list[int]:
        if not self._by_identity:
            for index, each in zip(self._indexes, self._items, strict=True):
                self._by_identity[id(each)].append(index)
        return self._by_identity.get(id(item), [])

    def _index_of(self, item: Any) -> int:
        if self.processing is not None:
            return self.processing
        # One object can stand for several records, as equal small numbers do.
        if not (candidates := self._candidates(item)):
            raise BatchError(f"{quoted(item)} is not one of the writer's items; pass the item itself, not a copy.")
        return candidates.pop(0) if len(candidates) > 1 else candidates[0]

    def _hide_unreadable(self) -> None:
        keys = list(self._keys or ())
        for index, error in self._chunk.unreadable.items():
            if isinstance(error, BadValue):
                self._rejected[index] = Reject.Phase.READ, BadValue(without_quoted_values(str(error)))
                if keys:
                    keys[index] = ""
        self._keys = keys or None

    def progress(self, position: int) -> Progress:
        """`position` is the number of records before this chunk."""

        if self._chunk.unreadable and self._hides_values():
            self._hide_unreadable()

        def place(index: int) -> dict[str, Any]:
            line = self._chunk.lines[index] if self._chunk.lines else None
            return {
                "record": position + index + 1,
                "line": line,
                "key": storable(self._keys[index]) if self._keys else "",
            }

        outcomes = [ledger.WRITTEN] * self._chunk.size
        for index, outcome in self._outcomes.items():
            outcomes[index] = outcome
        rejects = [
            Reject(
                phase=phase,
                error_type=storable(type(error).__name__),
                reason=text_of(error, _LONGEST_REASON),
                text=text_of(index, MAX_RECORD_LENGTH, self._chunk.text),
                **place(index),
            )
            for index, (phase, error) in sorted(self._rejected.items())
        ]
        amendments = [
            Amendment(
                kind=Amendment.Kind.AMENDED,
                before=plain_json.dumps(change.before),
                after=plain_json.dumps(change.after),
                **place(index),
            )
            for index, change in sorted(self._changes.items())
        ]
        packed = self._chunk.packed_places if self._keys is self._chunk.keys else None
        entry = ledger.Entry(position + 1, "".join(outcomes), self._keys, self._chunk.lines, packed)
        total = round((position + self._chunk.size) / self._chunk.share) if self._chunk.share else None
        return Progress(self._chunk.cursor, entry, rejects, amendments, total if total and total < _MOST else None)
