"""The keys of the records that a writer would not store: rejected ones, and those that a processor keeps from it.

Such a record keeps its row. Unless it reached the writer, only the reader's key is known, and the job's own code may
make another key of that.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack

from batchadmin.engine.stored_rows.dry_run import DryChunk
from batchadmin.repository import ledger
from batchadmin.spill import DiskDict


class SetAsideKeys(ExitStack):
    def __init__(self, canonical: Callable[[Sequence[str]], Sequence[str]], *, may_be_tidied: bool) -> None:
        """`may_be_tidied` says that own code could change the case or spacing of only some keys."""
        super().__init__()
        self._canonical = canonical
        self._spelling = _untidy_spelling if may_be_tidied else str
        self._writers_keys = self.enter_context(DiskDict[bool]())
        self._readers_keys = self.enter_context(DiskDict[bool]())
        self._readers_keys_hold = True
        # The place of the first record of each kind. A filtered one is left out, since a clean load has no row for it.
        self._first_without_key: str | None = None
        self._first_with_readers_key: str | None = None

    def add(self, dry: DryChunk, index: int, place: str | None) -> None:
        """`place` is None for a filtered record."""
        chunk = dry.outcomes.chunk
        final_keys = dry.progress.entry.keys
        final_key = final_keys[index] if final_keys else ""
        readers_key = chunk.keys[index] if chunk.keys else ""
        if index in chunk.unreadable:
            readers_key = chunk.readable_keys.get(index, "")
        elif final_key and (index in dry.outcomes.previews or final_key != readers_key):
            self.add_keys(self._canonical([final_key]))
            return
        if readers_key:
            self._readers_keys.update({self._spelling(self._canonical([readers_key])[0]): True})
            self._first_with_readers_key = self._first_with_readers_key or place
        else:
            self._first_without_key = self._first_without_key or place

    def add_keys(self, keys: Collection[str]) -> None:
        self._writers_keys.update(dict.fromkeys(keys, True))

    def compare_keys_of(self, dry: DryChunk) -> None:
        """The accepted records show whether the reader's keys are the writer's."""
        readers_keys = dry.outcomes.chunk.keys
        entry = dry.progress.entry
        if readers_keys and entry.keys and entry.keys is not readers_keys:
            records = zip(readers_keys, entry.keys, entry.outcomes, strict=True)
            if any(ours != theirs for ours, theirs, outcome in records if outcome in ledger.ACCEPTED):
                self._readers_keys_hold = False

    def among(self, keys: Collection[str]) -> set[str]:
        found = set(self._writers_keys.among(keys))
        if self._readers_keys:
            spellings = self._readers_keys.among(map(self._spelling, keys))
            found.update(key for key in keys if self._spelling(key) in spellings)
        return found

    @property
    def record_with_unknown_key(self) -> str | None:
        """The place of a rejected record whose key is unknown, if there is one. It could be the record of any row."""
        if self._first_without_key or self._readers_keys_hold:
            return self._first_without_key
        return self._first_with_readers_key


def _untidy_spelling(key: str) -> str:
    return "".join(key.casefold().split())
