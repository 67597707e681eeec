"""What became of each record of one chunk. Every record gets exactly one verdict."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from batchadmin import plain_json
from batchadmin.definition.steps import ChunkStep
from batchadmin.errors import BatchError, RecordError
from batchadmin.items.chunk import Chunk, snapshot
from batchadmin.items.model_writer import ModelWriter
from batchadmin.items.table_load import Change
from batchadmin.repository import ledger
from batchadmin.repository.models import Amendment, Reject
from batchadmin.repository.steps import Progress
from batchadmin.text import quoted, storable

if TYPE_CHECKING:
    from batchadmin.engine.run import Run


def work_on(step: ChunkStep, chunk: Chunk, run: "Run") -> "Verdicts":
    verdicts = run._verdicts = Verdicts(chunk)
    if processor := step.processor:
        verdicts.process(lambda item: processor(item, run))
    if items := verdicts.to_write:
        # A writer function gets a list of its own, which it may sort or empty.
        step.writer(items if isinstance(step.writer, ModelWriter) else list(items), run)
    run._verdicts = None
    return verdicts


class Verdicts:
    def __init__(self, chunk: Chunk) -> None:
        self._chunk, self._keys = chunk, chunk.keys
        self._outcomes = dict.fromkeys(chunk.unreadable, ledger.REJECTED)  # the rest are written
        self._rejected = {index: (Reject.Phase.READ, error) for index, error in chunk.unreadable.items()}
        self._changes: dict[int, Change] = {}
        self._processing: int | None = None
        self.to_write: Sequence[Any] = chunk.items
        self._indexes = chunk.indexes  # of each item in to_write
        self._by_identity: dict[int, list[int]] = defaultdict(list)
        self.output: list[bytes] = []  # for the step's file

    def process(self, processor: Callable[[Any], Any]) -> None:
        outputs, indexes = [], []
        for index, item in zip(self._indexes, self.to_write, strict=True):
            self._processing = index
            output = processor(item)
            if index in self._outcomes:
                continue
            if output is None:
                self._outcomes[index] = ledger.FILTERED
            else:
                outputs.append(snapshot(output))
                indexes.append(index)
        self._processing, self.to_write, self._indexes = None, outputs, indexes

    def reject(self, item: Any, error: RecordError) -> None:
        index = self._index_of(item)
        self._outcomes[index] = ledger.REJECTED
        self._rejected.setdefault(
            index, (Reject.Phase.WRITE if self._processing is None else Reject.Phase.PROCESS, error)
        )

    def already_present(self, item: Any) -> None:
        self._outcomes.setdefault(self._index_of(item), ledger.PRESENT)

    def amended(self, item: Any, change: Change) -> None:
        index = self._index_of(item)
        self._outcomes[index], self._changes[index] = ledger.AMENDED, change

    def name(self, items: Sequence[Any], keys: Sequence[str]) -> None:
        """The keys under which a writer stores these items, which say more than the reader's."""
        if self._keys is self._chunk.keys:
            self._keys = list(self._keys or [""] * self._chunk.size)
        assert isinstance(self._keys, list)
        for item, key in zip(items, keys, strict=True):
            for index in self._candidates(item):
                self._keys[index] = key

    def _candidates(self, item: Any) -> list[int]:
        if not self._by_identity:
            for index, each in zip(self._indexes, self.to_write, strict=True):
                self._by_identity[id(each)].append(index)
        return self._by_identity.get(id(item), [])

    def _index_of(self, item: Any) -> int:
        if self._processing is not None:
            return self._processing
        # One object can stand for several records, as equal small numbers do.
        if not (candidates := self._candidates(item)):
            raise BatchError(f"{quoted(item)} is not one of the writer's items; pass the item itself, not a copy.")
        return candidates.pop(0) if len(candidates) > 1 else candidates[0]

    def progress(self, position: int) -> Progress:
        """`position` is the number of records before this chunk."""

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
                error_type=type(error).__name__,
                reason=storable(str(error)),
                text=storable(self._chunk.text(index)),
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
        entry = ledger.Entry(position + 1, "".join(outcomes), self._keys, self._chunk.lines)
        return Progress(self._chunk.cursor, entry, rejects, amendments)
