"""What became of each record of one chunk. Every record gets exactly one verdict."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from batchadmin.errors import BatchError, RecordError
from batchadmin.items.chunk import Chunk, snapshot
from batchadmin.repository.models import Reject
from batchadmin.repository.steps import Progress
from batchadmin.text import quoted, storable


class Verdicts:
    def __init__(self, chunk: Chunk) -> None:
        self._chunk = chunk
        self._rejected = {index: (Reject.Phase.READ, error) for index, error in chunk.unreadable.items()}
        self._present: set[int] = set()
        self._processing: int | None = None
        self._filtered = 0
        self.to_write: Sequence[Any] = chunk.items
        self._indexes = chunk.indexes  # of each item in to_write
        self._by_identity: dict[int, list[int]] = defaultdict(list)

    def process(self, processor: Callable[[Any], Any]) -> None:
        outputs, indexes = [], []
        for index, item in zip(self._indexes, self.to_write, strict=True):
            self._processing = index
            output = processor(item)
            if self._is_settled(index):
                continue
            if output is None:
                self._filtered += 1
            else:
                outputs.append(snapshot(output))
                indexes.append(index)
        self._processing, self.to_write, self._indexes = None, outputs, indexes

    def reject(self, item: Any, error: RecordError) -> None:
        index = self._index_of(item)
        self._present.discard(index)
        self._rejected.setdefault(
            index, (Reject.Phase.WRITE if self._processing is None else Reject.Phase.PROCESS, error)
        )

    def already_present(self, item: Any) -> None:
        if (index := self._index_of(item)) not in self._rejected:
            self._present.add(index)

    def _is_settled(self, index: int) -> bool:
        return index in self._rejected or index in self._present

    def _index_of(self, item: Any) -> int:
        if self._processing is not None:
            return self._processing
        if not self._by_identity:
            for index, each in zip(self._indexes, self.to_write, strict=True):
                self._by_identity[id(each)].append(index)
        # One object can stand for several records, as equal small numbers do.
        candidates = self._by_identity.get(id(item))
        if not candidates:
            raise BatchError(f"{quoted(item)} is not one of the writer's items; pass the item itself, not a copy.")
        return candidates.pop(0) if len(candidates) > 1 else candidates[0]

    def progress(self, position: int) -> Progress:
        """`position` is the number of records before this chunk."""
        rejects = []
        for index, (phase, error) in sorted(self._rejected.items()):
            line, text = self._chunk.origin(index)
            rejects.append(
                Reject(
                    record=position + index + 1,
                    line=line,
                    phase=phase,
                    error_type=type(error).__name__,
                    reason=storable(str(error)),
                    text=storable(text),
                )
            )
        written = self._chunk.size - self._filtered - len(self._present) - len(rejects)
        return Progress(self._chunk.cursor, self._chunk.size, written, len(self._present), self._filtered, rejects)
