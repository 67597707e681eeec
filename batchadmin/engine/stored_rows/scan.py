"""What a whole input holds, as a dry run finds it. It is kept on disk, so that it can be compared with the table."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing
from itertools import compress, filterfalse
from typing import Any, NamedTuple

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.dry_run import DryChunk, dry_run
from batchadmin.engine.stored_rows.set_aside import SetAsideKeys
from batchadmin.errors import RecordConflict, RecordError
from batchadmin.items.stored_rows import ManifestRows
from batchadmin.items.tables.comparable import digest_of
from batchadmin.items.tables.related.lists import names_given
from batchadmin.items.values.columns import picked
from batchadmin.repository import ledger
from batchadmin.repository.models import Reject
from batchadmin.spill import DiskDict, DiskList
from batchadmin.text import quoted


class Record(NamedTuple):
    """A record that would insert or change a row."""

    number: int
    line: int | None
    key: str
    values: Mapping[str, Any]  # empty if the writer does not say
    change: tuple[Mapping[str, Any], Mapping[str, Any]] | None  # a stored row's values before and after

    @property
    def place(self) -> str:
        return str(Reject(record=self.number, line=self.line))

    def refused(self, reason: str, *, is_conflict: bool = False) -> "BadRecord":
        return BadRecord(self.number, self.line, self.key, reason, is_conflict, values=self.values)


class BadRecord(NamedTuple):
    number: int
    line: int | None
    key: str
    reason: str
    is_conflict: bool = False
    lacks_parent: bool = False
    may_need_other_rows: bool = False  # a processor can look for anything
    sought_parent: tuple[str, str] | None = None
    values: Mapping[str, Any] | None = None  # if the dry run accepted it

    @property
    def place(self) -> str:
        return str(Reject(record=self.number, line=self.line))

    @classmethod
    def of(cls, reject: Reject, error: Exception) -> "BadRecord":
        lacks_parent = isinstance(error, RecordError) and error.lacks_parent
        return cls(
            reject.record,
            reject.line,
            reject.key,
            reject.reason,
            is_conflict=isinstance(error, RecordConflict),
            lacks_parent=lacks_parent,
            may_need_other_rows=lacks_parent or reject.phase == Reject.Phase.PROCESS,
            sought_parent=error.sought_parent if isinstance(error, RecordError) else None,
        )


class Accepted(NamedTuple):
    outcome: str  # of the first record with a key
    digest: str  # of its values, if it is not stored as it is
    names: tuple[str, ...]  # of the fields that it gives, if the scan keeps those


class InputScan(ExitStack):
    def __init__(self, step: ChunkStep, run: Run, *, keeps_names: bool = False) -> None:
        """With `keeps_names`, it also notes which fields each record gives, and fills `unequal`."""
        super().__init__()
        self._keeps_names = keeps_names
        self._step = step
        self._run = run
        writer = step.chunk_writer
        self._rows: ManifestRows | None = writer.table_rows or writer.manifest_rows
        self._table = writer.table_rows
        has_record_key = writer.table_rows is not None and bool(writer.table_rows.target.record_key)
        self.has_keys = writer.has_natural_key or has_record_key

        self.accepted = self.enter_context(DiskDict[Accepted]())
        self.records = self.enter_context(DiskList[Record]())
        self.bad = self.enter_context(DiskList[BadRecord]())
        self.counts = Counter[str]()
        self.names: set[str] = set()  # of the fields that the records give
        self.repeated = self.enter_context(DiskDict[bool]())  # the keys that several records have
        self.unequal = self.enter_context(DiskDict[Mapping[str, Any]]())  # of the first record that differs from a row
        self.set_aside = self.enter_context(SetAsideKeys(self._canonical, may_be_tidied=step.has_own_code))
        self.wrote_elsewhere = False
        self.wrote_for_filtered = False

    @property
    def has_made_up_ids(self) -> bool:
        """The job's code may have made the rows that its records refer to, and each chunk's are rolled back."""
        if not self.wrote_elsewhere or self._table is None:
            return False
        lists = self._table.including(self.names).lists
        return bool(self._table.target.foreign_keys) or any(related.other_foreign_keys for related in lists)

    def read(
        self,
        amendable: Sequence[str],
        raise_if_stopping: Callable[[], None] = lambda: None,
        last_record: int | None = None,
        on_chunk: Callable[[DryChunk], None] | None = None,
    ) -> None:
        with closing(dry_run(self._run, self._step, amendable, self)) as chunks:
            for chunk in chunks:
                self._add(chunk)
                if on_chunk:
                    on_chunk(chunk)
                raise_if_stopping()
                if last_record is not None and self.counts.total() >= last_record:
                    return

    def was_accepted(self, key: str) -> bool:
        return self.accepted.get(self._canonical([key])[0]) is not None

    def given_among(self, keys: Collection[str]) -> set[str]:
        """The keys among these that the input has a record for, whatever becomes of that record."""
        return set(keys) - self.lacking_among(keys)

    def lacking_among(self, keys: Collection[str]) -> set[str]:
        not_accepted = self.accepted.missing_among(keys)
        return not_accepted - self.set_aside.among(not_accepted)

    def _canonical(self, keys: Sequence[str]) -> Sequence[str]:
        return self._rows.canonical(keys) if self._rows else keys

    def _names_given(self, dry: DryChunk, index: int) -> tuple[str, ...]:
        if not self._keeps_names:
            return ()
        absent = dry.outcomes.chunk.absent.get(index, ())
        return tuple(name for name in names_given(dry.outcomes.previews.of(index)) if name not in absent)

    def _simply_present(self, dry: DryChunk, keys: Sequence[str], earlier: Collection[str]) -> list[int]:
        """The indexes of the records of which only the key need be noted. Most are such, unless much has changed."""
        if self._keeps_names or not self.has_keys or self._table is None:
            return []
        indexes = compress(range(len(keys)), map(ledger.PRESENT.__eq__, dry.progress.entry.outcomes))
        previewed = dry.outcomes.previews.among(indexes)
        if not earlier and len(set(keys)) == len(keys):
            return previewed
        times = Counter(keys)
        return [index for index in previewed if times[keys[index]] == 1 and keys[index] not in earlier]

    def _add(self, dry: DryChunk) -> None:
        self.wrote_elsewhere |= dry.wrote_elsewhere
        self.wrote_for_filtered |= dry.wrote_for_filtered
        entry = dry.progress.entry
        keys = self._canonical(entry.keys or [""] * len(entry.outcomes))
        earlier = self.accepted.among(keys) if self.has_keys else {}
        rejects = {each.record - entry.first_record: each for each in dry.progress.rejects}
        accepted: dict[str, Accepted] = {}
        unequal: dict[str, Mapping[str, Any]] = {}
        records = []
        bad = []
        self.names |= dry.outcomes.previews.names
        has_made_up_ids = self.has_made_up_ids
        present = self._simply_present(dry, keys, earlier)
        self.counts[ledger.PRESENT] += len(present)
        self.accepted.add_new(picked(keys, present), Accepted(ledger.PRESENT, "", ()))
        for index in filterfalse(set(present).__contains__, range(len(keys))):
            key = keys[index]
            outcome = entry.outcomes[index]
            values = dry.outcomes.previews.of(index)
            record = Record(entry.first_record + index, entry.lines[index] if entry.lines else None, key, values, None)
            reached_writer = bool(values) or (self._table is None and outcome in ledger.ACCEPTED)
            first = None
            if self.has_keys and reached_writer and not has_made_up_ids:
                first = earlier.get(key) or accepted.get(key)

            if first and first.digest:
                # The dry run has stored nothing. The real load compares it with the row that the first has left.
                self.repeated.update({key: True})
                outcome = ledger.PRESENT if digest_of(values) == first.digest else ledger.REJECTED
                if outcome == ledger.REJECTED:
                    reason = f"an earlier record has the key {quoted(key)}"
                    refused = record.refused(reason, is_conflict=True)
                    bad.append(refused._replace(values=None) if index in rejects else refused)
            elif index in rejects:
                known_key = rejects[index].key or dry.outcomes.chunk.readable_keys.get(index, "")
                bad.append(BadRecord.of(rejects[index], dry.outcomes.error_at(index))._replace(key=known_key))
                self.set_aside.add(dry, index, record.place)
            elif not reached_writer:
                self.set_aside.add(dry, index, None if outcome == ledger.FILTERED else record.place)
            elif outcome == ledger.PRESENT:
                accepted.setdefault(key, Accepted(outcome, "", self._names_given(dry, index)))
            else:
                accepted[key] = Accepted(
                    outcome, digest_of(values) if self.has_keys else "", self._names_given(dry, index)
                )
                change = dry.outcomes.change_at(index) if outcome == ledger.AMENDED else None
                records.append(record._replace(change=change))
            if self._keeps_names and self.has_keys and values and outcome in (ledger.AMENDED, ledger.REJECTED):
                given = self._names_given(dry, index)
                unequal.setdefault(key, {name: value for name, value in values.items() if name in given})
            self.counts[outcome] += 1

        if self.has_keys:
            self.accepted.update({key: each for key, each in accepted.items() if key not in earlier})
            self.set_aside.compare_keys_of(dry)
        if self._table and self._table.has_natural_key:
            # A column that ignores letter case, say, finds a row for a key that is spelled otherwise.
            self.set_aside.add_keys(self._table.find([record.key for record in records if record.change is None]))
        self.unequal.update(unequal | self.unequal.among(unequal))
        self.records.extend(records)
        self.bad.extend(bad)
