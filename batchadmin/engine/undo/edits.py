"""Finds the inserted rows that someone has edited since, by comparing them with the pinned input."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from django.db import Error

from batchadmin import db
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.steps.endings import Stopped
from batchadmin.engine.stored_rows.by_content import ContentMatcher
from batchadmin.engine.stored_rows.effect import MAX_EXAMPLES
from batchadmin.engine.stored_rows.other_loads import run_of
from batchadmin.engine.stored_rows.scan import Accepted, InputScan
from batchadmin.engine.undo import old_values
from batchadmin.engine.undo.family import WrittenTable
from batchadmin.engine.undo.reversals import Insertion
from batchadmin.errors import Refusal, SourceMissing, StorageUnavailable
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.comparable import Contents
from batchadmin.items.tables.related.changes import unmatched
from batchadmin.items.tables.related.lists import names_given, without_lists
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.model_fields import field_named, fixed_defaults, is_stamped, storable_fields
from batchadmin.repository import ledger, step_history
from batchadmin.repository.models import InstanceSummary
from batchadmin.text import quoted, text_of


@dataclass
class Differing:
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, examples: Iterable[str]) -> None:
        for example in examples:
            self.count += 1
            if len(self.examples) < MAX_EXAMPLES:
                self.examples.append(example)


class EditCheck(ExitStack):
    """Give it each page of inserted rows, and then call `finish`."""

    def __init__(self, table: WrittenTable, raise_if_stopping: Callable[[], None]) -> None:
        super().__init__()
        self._table = table
        self._raise_if_stopping = raise_if_stopping
        self._scans: list[InputScan] | None = None
        self._matcher: ContentMatcher | None = None
        self.unreadable: str | None = None  # why an input could not be compared
        self.is_exact = db.table_traits(table.rows.model).is_plain  # whether a difference can only be an edit
        self.differing = Differing()  # from the input
        self.filled_in = Differing()  # in a field that the input does not give
        self.has_unchecked_lists = False

    @property
    def _rows(self) -> TableRows:
        return self._table.rows

    def names_in_input(self) -> set[str]:
        return set.union(*(scan.names for scan in self._read()))

    def add(self, page: Sequence[tuple[StoredRow, Insertion]]) -> None:
        if not page:
            return
        scans = self._read()
        if self.unreadable:
            return
        rows = [row for row, _ in page]
        if not all(db.table_traits(related.model).is_plain for related in self._rows.lists):
            self.is_exact = False
        if self._matcher:
            self.has_unchecked_lists = bool(self._rows.lists)
            self._matcher.count_rows(rows)
            self._look_at_other_fields(rows, [self._matcher.names] * len(rows))
            return
        records = [scan.accepted.among(row.label for row in rows) for scan in scans]
        equal_rows = []
        given = []
        for row, insertion in page:
            positions = range(len(scans)) if insertion.step is None else [insertion.step]
            found = (self._names_if_equal(row, insertion, scans[at], records[at]) for at in positions)
            names = next((each for each in found if each is not None), None)
            if names is None or not self._has_later_values(row, insertion):
                self.differing.add([quoted(row.label)])
            else:
                equal_rows.append(row)
                given.append({*names, *names_given(insertion.later_values or {})})
        self._look_at_other_fields(equal_rows, given)
        self._look_at_lists(equal_rows, given)

    def _names_if_equal(
        self, row: StoredRow, insertion: Insertion, scan: InputScan, accepted: Mapping[str, Accepted]
    ) -> Collection[str] | None:
        """The fields that the row's record gives, if it still has them, apart from those that a later step set."""
        first = accepted.get(row.label)
        if first and first.outcome == ledger.PRESENT:
            return first.names
        record = scan.unequal.get(row.label) if insertion.later_values else None
        if record is None:
            return None
        left_alone = {name: value for name, value in record.items() if name not in (insertion.later_values or ())}
        names = list(without_lists(left_alone))
        contents = Contents([field_named(self._rows.model, name) for name in names])
        (values,) = self._rows.as_fields_give([row], names)
        is_equal = contents.of_record(record) == contents.of_row(values) and self._has_lists_of(row, left_alone)
        return names_given(record) if is_equal else None

    def _has_lists_of(self, row: StoredRow, record: Mapping[str, Any]) -> bool:
        for related in self._rows.lists:
            if related.label in record:
                (parent,) = self._rows.parent_values(related, [row])
                stored = related.stored([parent]).get(parent, [])
                if any(unmatched(related, stored, dict(enumerate(record[related.label])))):
                    return False
        return True

    def _has_later_values(self, row: StoredRow, insertion: Insertion) -> bool:
        if not insertion.later_values:
            return True
        later = old_values.decoded(self._rows, insertion.later_values)
        names = [field.attname for field in storable_fields(self._rows.model) if not is_stamped(field)]
        names += [related.label for related in self._rows.lists]
        return all(old_values.has_value(self._rows, row, name, later[name]) for name in names if name in later)

    def finish(self) -> None:
        if self._matcher is None or self.unreadable:
            return
        for scan in self._read():
            for records in scan.records.pages():
                self._matcher.matched(records)
        for page in self._matcher.unmatched():
            self.differing.add(quoted(row.label) for row in page)

    def writes_elsewhere(self, step: ChunkStep) -> bool:
        scans = zip(self._table.steps, self._read(), strict=True)
        return any(scan.wrote_elsewhere for (_, each), scan in scans if each is step)

    def _read(self) -> list[InputScan]:
        if self._scans is None:
            self._scans = [self._scan(summary, step) for summary, step in self._table.steps]
            if not self._rows.target.record_key:
                self._matcher = self.enter_context(ContentMatcher(self._rows, self.names_in_input(), None))
        return self._scans

    def _scan(self, summary: InstanceSummary, step: ChunkStep) -> InputScan:
        run = run_of(summary, step.name, for_undo=True).as_dry_run()
        scan = self.enter_context(InputScan(step, run, keeps_names=True))
        if run.state.manifest is None:
            self.unreadable = f"{summary.job_name} pins no input"
            return scan
        past = step_history.history(summary.pk).get(step.name)
        read_in_order = past is not None and not past.partitions and not past.earlier_run
        committed = past.last.checkpoint.position if past and read_in_order else None
        if committed == 0:
            return scan
        try:
            scan.read((), self._raise_if_stopping, committed)
        except (Stopped, Error, StorageUnavailable):
            raise
        except SourceMissing:
            self.unreadable = f"the input of {summary} is no longer at {run.state.manifest.shown_source}"
        except Exception as error:  # the file may be gone or changed, and the job's own code can raise anything
            cause = error.cause if isinstance(error, Refusal) else f"{type(error).__name__}: {text_of(error, 300)}"
            self.unreadable = f"the input of {summary} can no longer be read. {cause.rstrip('.')}"
        has_new_rejects = sum(not bad.is_conflict for bad in scan.bad) > summary.rejected
        if step.has_own_code or step.name not in run.job.manifest_steps or has_new_rejects:
            self.is_exact = False
        return scan

    def _look_at_other_fields(self, rows: Sequence[StoredRow], given_names: Sequence[Collection[str]]) -> None:
        """Those that a row's record did not give should still have their defaults."""
        defaults = fixed_defaults(self._rows.model)
        if self._rows.target.provenance:
            defaults.pop(self._rows.target.provenance.attname, None)
        for row, given, values in zip(rows, given_names, self._rows.as_fields_give(rows, list(defaults)), strict=True):
            names = [name for name, default in defaults.items() if name not in given and values[name] != default]
            if names:
                self.filled_in.add([f"{quoted(row.label)} ({', '.join(names)})"])

    def _look_at_lists(self, rows: Sequence[StoredRow], given_names: Sequence[Collection[str]]) -> None:
        """The same for the fields of child rows. A list that the record did not give should be empty."""
        for related in self._rows.lists:
            defaults = fixed_defaults(related.model)
            defaults.pop(related.foreign_key.attname, None)
            parents = self._rows.parent_values(related, rows)
            stored = related.stored(parents)
            for row, given, parent in zip(rows, given_names, parents, strict=True):
                not_given = [name for name in defaults if f"{related.label}.{name}" not in given]
                if any(
                    related.label not in given or any(listed[name] != defaults[name] for name in not_given)
                    for listed in stored.get(parent, ())
                ):
                    self.filled_in.add([f"{quoted(row.label)} ({related.name})"])
