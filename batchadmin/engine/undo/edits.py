"""Finds the inserted rows that someone has edited since, by comparing them with the pinned input."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field

from django.db import Error, models

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.steps.endings import Stopped
from batchadmin.engine.stored_rows.by_content import ContentMatcher
from batchadmin.engine.stored_rows.other_loads import run_of
from batchadmin.engine.stored_rows.scan import InputScan
from batchadmin.engine.undo.family import WrittenTable
from batchadmin.errors import Refusal, SourceMissing
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.values.model_fields import is_stamped, known_default, storable_fields
from batchadmin.repository import ledger, steps
from batchadmin.repository.models import InstanceSummary
from batchadmin.text import quoted, text_of


@dataclass
class Differing:
    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, examples: Iterable[str]) -> None:
        for example in examples:
            self.count += 1
            if len(self.examples) < 10:
                self.examples.append(example)


class EditCheck(ExitStack):
    """Give it each page of inserted rows, and then call `finish`."""

    def __init__(self, table: WrittenTable, raise_if_stopping: Callable[[], None]) -> None:
        super().__init__()
        self._table = table
        self._rows = table.rows
        self._raise_if_stopping = raise_if_stopping
        self._scans: list[InputScan] | None = None
        self._matcher: ContentMatcher | None = None
        self.unreadable: str | None = None  # why an input could not be compared
        self.is_exact = True  # whether a difference can only be an edit
        self.differing = Differing()  # from the input
        self.filled_in = Differing()  # in a field that the input does not give

    def add(self, page: Sequence[StoredRow]) -> None:
        if not page:
            return
        scans = self._read()
        if self.unreadable:
            return
        self.filled_in.add(self._filled_in(page, scans))
        if self._matcher:
            self._matcher.count_rows(page)
            return
        labels = [row.label for row in page]
        equal = {
            key
            for scan in scans
            for key, first in scan.accepted.among(labels).items()
            if first.outcome == ledger.PRESENT
        }
        self.differing.add(quoted(label) for label in labels if label not in equal)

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
                names = set.intersection(*(scan.names for scan in self._scans))
                self._matcher = self.enter_context(ContentMatcher(self._rows, names, None))
        return self._scans

    def _scan(self, summary: InstanceSummary, step: ChunkStep) -> InputScan:
        run = run_of(summary, step.name).as_dry_run()
        scan = self.enter_context(InputScan(step, run))
        if run.state.manifest is None:
            self.unreadable = f"{summary.job_name} pins no input"
            return scan
        past = steps.history(summary.pk).get(step.name)
        read_in_order = past is not None and not past.partitions and not past.earlier_run
        committed = past.last.checkpoint.position if past and read_in_order else None
        if committed == 0:
            return scan
        try:
            scan.read((), self._raise_if_stopping, committed)
        except (Stopped, Error):
            raise
        except SourceMissing:
            self.unreadable = f"the input of {summary} is no longer at {run.state.manifest.source}"
        except Exception as error:  # the file may be gone or changed, and the job's own code can raise anything
            cause = error.cause if isinstance(error, Refusal) else f"{type(error).__name__}: {text_of(error, 300)}"
            self.unreadable = f"the input of {summary} can no longer be read. {cause.rstrip('.')}"
        has_new_rejects = sum(not bad.is_conflict for bad in scan.bad) > summary.rejected
        if step.has_own_code or step.name not in run.job.manifest_steps or has_new_rejects:
            self.is_exact = False
        return scan

    def _filled_in(self, page: Sequence[StoredRow], scans: Sequence[InputScan]) -> Iterator[str]:
        given = set().union(*(scan.names for scan in scans))
        defaults = {
            each.attname: _fixed_default(each)
            for each in storable_fields(self._rows.model)
            if each.attname not in given and each != self._rows.target.provenance
        }
        defaults = {name: value for name, value in defaults.items() if value is not models.NOT_PROVIDED}
        if not defaults:
            return
        for row, values in zip(page, self._rows.as_fields_give(page, list(defaults)), strict=True):
            names = [name for name, default in defaults.items() if values[name] != default]
            if names:
                yield f"{quoted(row.label)} ({', '.join(names)})"


def _fixed_default(each: models.Field) -> object:
    """What a new row has in a field that its record leaves out, if that is always the same."""
    is_computed = callable(each.default) and each.has_default() and each.default not in (dict, list)
    if each.primary_key or is_stamped(each) or is_computed:
        return models.NOT_PROVIDED
    if each.has_default() or each.has_db_default():
        return known_default(each)
    return each.get_default()
