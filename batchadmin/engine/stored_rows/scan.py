"""What a whole input holds, as a dry run finds it. It is kept on disk, so that it can be compared with the table."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.dry_run import DryChunk, dry_run
from batchadmin.errors import RecordConflict, RecordError
from batchadmin.items.stored_rows import ManifestRows
from batchadmin.items.tables.comparable import digest_of
from batchadmin.repository import ledger
from batchadmin.repository.models import Reject
from batchadmin.spill import DiskDict, DiskList
from batchadmin.text import quoted


class Record(NamedTuple):
    """One that would insert or change a row."""

    number: int
    line: int | None
    key: str
    values: Mapping[str, Any]  # empty if the writer does not say
    change: tuple[Mapping[str, Any], Mapping[str, Any]] | None  # a stored row's values before and after

    @property
    def place(self) -> str:
        return str(Reject(record=self.number, line=self.line))


class BadRecord(NamedTuple):
    place: str
    key: str
    reason: str
    is_conflict: bool = False
    lacks_parent: bool = False
    may_need_other_rows: bool = False  # a processor can look for anything

    @classmethod
    def of(cls, reject: Reject, error: Exception) -> "BadRecord":
        lacks_parent = isinstance(error, RecordError) and error.lacks_parent
        may_need_other_rows = lacks_parent or reject.phase == Reject.Phase.PROCESS
        is_conflict = isinstance(error, RecordConflict)
        return cls(str(reject), reject.key, reject.reason, is_conflict, lacks_parent, may_need_other_rows)


class Accepted(NamedTuple):
    outcome: str  # of the first record with a key
    digest: str  # of its values, if it is not stored as it is


class InputScan(ExitStack):
    def __init__(self, step: ChunkStep, run: Run) -> None:
        super().__init__()
        self._step = step
        self._run = run
        writer = step.chunk_writer
        self._rows: ManifestRows | None = writer.table_rows or writer.manifest_rows
        has_record_key = writer.table_rows is not None and bool(writer.table_rows.target.record_key)
        self.has_keys = writer.has_natural_key or has_record_key

        self.accepted = self.enter_context(DiskDict[Accepted]())
        self.records = self.enter_context(DiskList[Record]())
        self.bad = self.enter_context(DiskList[BadRecord]())
        self.counts = Counter[str]()
        self.names: set[str] = set()  # of the fields that the records give
        self.wrote_elsewhere = False

        # The keys of rejected and filtered records. Such a record keeps its row.
        self._writers_keys = self.enter_context(DiskDict[bool]())
        self._readers_keys = self.enter_context(DiskDict[bool]())
        self._readers_keys_hold = True  # a processor may make other keys of them
        self._reject_without_key: str | None = None
        self._reject_with_readers_key: str | None = None

    def read(
        self,
        amendable: Sequence[str],
        raise_if_stopping: Callable[[], None] = lambda: None,
        last_record: int | None = None,
    ) -> None:
        with closing(dry_run(self._run, self._step, amendable, self)) as chunks:
            for chunk in chunks:
                self._add(chunk)
                raise_if_stopping()
                if last_record is not None and self.counts.total() >= last_record:
                    return

    def was_accepted(self, key: str) -> bool:
        return self.accepted.get(self._canonical([key])[0]) is not None

    def given_among(self, keys: Collection[str]) -> set[str]:
        """Those that the input has a record for, whatever becomes of it."""
        given = set(self.accepted.among(keys))
        rest = [key for key in keys if key not in given]
        given.update(self._writers_keys.among(rest))
        if self._readers_keys_hold:
            given.update(self._readers_keys.among(rest))
        return given

    @property
    def reject_with_unknown_key(self) -> str | None:
        """The place of one. It could be the record of any row."""
        if self._reject_without_key or self._readers_keys_hold:
            return self._reject_without_key
        return self._reject_with_readers_key

    def _canonical(self, keys: Sequence[str]) -> Sequence[str]:
        return self._rows.canonical(keys) if self._rows else keys

    def _add(self, dry: DryChunk) -> None:
        entry = dry.progress.entry
        outcomes = dry.outcomes
        keys = self._canonical(entry.keys or [""] * len(entry.outcomes))
        earlier = self.accepted.among(keys) if self.has_keys else {}
        rejects = {each.record - entry.first_record: each for each in dry.progress.rejects}
        accepted: dict[str, Accepted] = {}
        records = []
        bad = []
        for index, (key, outcome) in enumerate(zip(keys, entry.outcomes, strict=True)):
            values = outcomes.previews.get(index, {})
            record = Record(entry.first_record + index, entry.lines[index] if entry.lines else None, key, values, None)
            first = (earlier.get(key) or accepted.get(key)) if self.has_keys else None
            reject = rejects.get(index)
            is_repeat = first is not None and bool(first.digest) and (bool(values) or outcome in ledger.ACCEPTED)
            if first and is_repeat:  # the real load would compare it with the row that the first record has left
                outcome = ledger.PRESENT if digest_of(values) == first.digest else ledger.REJECTED
                if outcome == ledger.REJECTED:
                    bad.append(
                        BadRecord(record.place, key, f"an earlier record has the key {quoted(key)}", is_conflict=True)
                    )
            elif reject:
                bad.append(BadRecord.of(reject, outcomes.error_at(index)))
                self._keep_row_of(dry, index, record.place)
            elif outcome == ledger.FILTERED:
                self._keep_row_of(dry, index, None)
            elif outcome == ledger.PRESENT:
                accepted.setdefault(key, Accepted(outcome, ""))
            else:
                accepted[key] = Accepted(outcome, digest_of(values) if self.has_keys else "")
                change = outcomes.change_at(index) if outcome == ledger.AMENDED else None
                records.append(record._replace(change=change))
            self.counts[outcome] += 1
            self.names.update(values)

        if self.has_keys:
            self.accepted.update({key: each for key, each in accepted.items() if key not in earlier})
            self._check_readers_keys(dry)
        self.records.extend(records)
        self.bad.extend(bad)
        self.wrote_elsewhere |= dry.wrote_elsewhere

    def _check_readers_keys(self, dry: DryChunk) -> None:
        readers_keys = dry.outcomes.chunk.keys
        writers_keys = dry.progress.entry.keys
        if readers_keys and writers_keys is not readers_keys and list(readers_keys) != writers_keys:
            pairs = zip(readers_keys, writers_keys or (), dry.progress.entry.outcomes, strict=False)
            if any(ours != theirs for ours, theirs, outcome in pairs if outcome in ledger.ACCEPTED):
                self._readers_keys_hold = False

    def _keep_row_of(self, dry: DryChunk, index: int, place_of_reject: str | None) -> None:
        chunk = dry.outcomes.chunk
        final_keys = dry.progress.entry.keys
        final_key = final_keys[index] if final_keys else ""
        readers_key = chunk.keys[index] if chunk.keys else ""
        if index in chunk.unreadable:
            readers_key = chunk.readable_keys.get(index, "")
        elif final_key and (index in dry.outcomes.previews or final_key != readers_key):
            self._writers_keys.update({self._canonical([final_key])[0]: True})
            return
        if readers_key:
            self._readers_keys.update({self._canonical([readers_key])[0]: True})
            self._reject_with_readers_key = self._reject_with_readers_key or place_of_reject
        else:
            self._reject_without_key = self._reject_without_key or place_of_reject
