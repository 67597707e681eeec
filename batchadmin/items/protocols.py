"""What the engine asks of readers and writers. It never tests their classes.

Each base class has a default for nearly everything, so a subclass overrides only what it can do. The members that
docs/own-reader.md and docs/own-writer.md list are public. The others serve the built-in classes, and may change.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

from django import forms
from django.core.checks import CheckMessage
from django.db import DEFAULT_DB_ALIAS, models

from batchadmin.items.chunk import Chunk, PartitionRange
from batchadmin.items.cursor_chunks import chunks_from_pairs, explaining_skips
from batchadmin.items.stored_rows import ManifestRows
from batchadmin.items.sync import Sync
from batchadmin.items.tables.table_rows import TableRows


class ManifestView(Protocol):
    @property
    def id(self) -> str: ...


class RunView(Protocol):
    """The part of a `Run` that readers and writers use."""

    step: str
    params: Mapping[str, Any]
    partition: Any

    @property
    def log(self) -> logging.LoggerAdapter: ...

    @property
    def manifest(self) -> ManifestView: ...

    @property
    def is_correction(self) -> bool: ...

    @property
    def may_amend(self) -> bool: ...

    @property
    def is_dry_run(self) -> bool: ...

    def open_source(self) -> BinaryIO: ...

    def outcomes_for(self, items: Sequence[Any]) -> "Outcomes": ...

    def shares_with_another_team(self, table: str) -> bool: ...


@dataclass(frozen=True)
class Fact:
    """Something that a checkpoint depends on. A restart is refused if its value has changed."""

    value: str
    # Given the recorded value, whether this may be only a new name for it. An operator can then accept the change.
    could_be_renamed_from: Callable[[str], bool] = lambda recorded: False


# Readers


@dataclass(frozen=True, kw_only=True)
class ReadRequest:
    """How the step wants its chunks."""

    cursor: Any
    size: int
    may_rewrite: bool  # the step's own code may change the rows that it reads
    skip: tuple[type[Exception], ...]
    is_skipped: Callable[[Exception], bool]
    is_retried: Callable[[Exception], bool]
    pinned_layout: Callable[[], Any]  # how the manifest says that its file is read
    # Has a thread advance an iterator while the database is busy. That iterator must not use the database.
    read_ahead: Callable[[Iterator[Any]], Iterator[Any]] = iter


class Reader:
    """Gives a step its records. A subclass needs only `read`."""

    kind = ""  # stored with each checkpoint, which a reader of another kind may not resume
    runs_own_code = True  # so it may use the database, or change a context
    reads_pinned_file = False
    can_split = False  # whether it has `partitions`
    reads_partition_value = True  # whether `run.partition` can change what it reads
    gives_querysets = False  # rather than single records
    reads_rows = False  # of a table, whose primary key tells the records apart
    record_number_field: str | None = None  # the one that it fills with each record's place in the input

    @property
    def options(self) -> Mapping[str, forms.Field]:
        """The options that a job accepts because it has this reader."""
        return {}

    def read(self, run: Any, cursor: Any) -> Iterable[tuple[Any, Any]]:
        """Yields each item after `cursor`, with the cursor from which to resume after it."""
        raise NotImplementedError

    def definition(self, run: RunView) -> Mapping[str, Fact | str]:
        """By name, what gives a cursor its meaning."""
        return {}

    @contextmanager
    def open(self, run: RunView, request: ReadRequest) -> Iterator[Iterator[Chunk]]:
        pairs = self.read(run, request.cursor)
        try:
            yield chunks_from_pairs(
                explaining_skips(pairs, request.skip), request.size, request.is_skipped, request.is_retried
            )
        finally:
            if hasattr(pairs, "close"):
                pairs.close()

    def partitions(self, run: RunView, count: int, pinned_layout: Callable[[], Any]) -> list[PartitionRange]:
        raise NotImplementedError

    def feeding(self, writer: "Writer") -> "Reader":
        """The reader to use in a step with that writer."""
        return self

    def models_read(self, run: RunView) -> list[type[models.Model]]:
        return []

    def queryset(self, run: RunView) -> models.QuerySet | None:
        return None

    def primary_key_of(self, run: RunView, item: Any) -> tuple[Any, ...] | None:
        """None if the item is not a row, or lacks it."""
        return None


# Writers


class Outcomes(Protocol):
    """Is told what became of a writer's items, each by its position among them. The rest count as written."""

    def present(self, position: int) -> None: ...

    def all_present(self, positions: Sequence[int]) -> None:
        """Quicker than `present` for each."""

    def rejected(self, position: int, reason: str | Exception) -> None: ...

    def amended(self, position: int, before: Mapping[str, Any], after: Mapping[str, Any]) -> None: ...

    def keyed(self, positions: Sequence[int], keys: Sequence[str]) -> None:
        """The keys by which reports and corrections know these records."""

    def repeats_key(self, position: int) -> bool:
        """Whether an earlier record of the input had the same key, and was accepted."""

    def previewed(self, positions: Sequence[int], rows: Sequence[Mapping[str, Any]]) -> None:
        """In a dry run, the checked values of these records. A later call for a record replaces some of them."""

    def hold(self, value: Any) -> None:
        """Keeps a value for `WriteSession.save`, unless this call of the writer is undone."""

    def wrote_to(self, model: type[models.Model]) -> None:
        """So that values which the model encrypts stay out of the chunk's rejects."""

    @property
    def absent(self) -> Mapping[int, Mapping[str, Any]]:
        """By position, the fields that a record left out, with the values that its item got instead."""

    @property
    def has_too_many_rejects(self) -> bool:
        """Once this is true the chunk cannot commit, so the rest of it need not be looked at."""

    @property
    def session(self) -> "WriteSession":
        """That of the step's own writer."""


class Draft(Protocol):
    """Where a file's bytes stay until it is published."""

    def append(self, start: int, data: bytes) -> None:
        """In the chunk's transaction. `start` is the number of bytes that have been committed."""

    def read(self, size: int) -> Iterator[bytes]:
        """All the committed bytes. It raises unless there are `size` of them."""


@dataclass(frozen=True, kw_only=True)
class WriterStart:
    """Where a step stands when its writer is opened."""

    state: Any = None  # what `WriteSession.save` last returned
    draft: Draft | None = None  # for a writer that `writes_a_file`
    amendable: Sequence[str] = ()  # the ids of the manifests whose rows a correction may replace
    was_accepted: Callable[[str], bool] = lambda key: False  # whether an earlier chunk had a record with that key
    read_ahead: Callable[[], None] = lambda: None  # to call while the database is busy


@dataclass(frozen=True, kw_only=True)
class WholeFile:
    """A file that is ready to be published."""

    write_to: Callable[[Callable[[bytes], object]], None]  # it gives that function all the file's bytes
    escapes_formulas: bool  # in the way that `from_spreadsheet_text` reverses
    state: Any  # the writer's, as it is committed


class WriteSession:
    """A writer's state for one start of a step."""

    @property
    def has_work_at_end(self) -> bool:
        """Then the step ends only after `finish`, so that a restart calls that again if it was cut off."""
        return type(self).finish is not WriteSession.finish

    def write(self, items: Sequence[Any], outcomes: Outcomes) -> None:
        """In the chunk's transaction. After a reject or an error it may be undone, and called with fewer items."""
        raise NotImplementedError

    def save(self, held: Sequence[Any], *, is_last: bool) -> Any:
        """Just before the chunk commits. Returns a new state to commit with it, as JSON, or None."""
        return None

    def committed(self) -> None:
        pass

    def rolled_back(self) -> None:
        """The commit after `save` was refused, and the chunk will be written again."""

    def whole_file(self) -> WholeFile | None:
        """After the last chunk. What it returns is published before `finish` is called."""
        return None

    def finish(self) -> None:
        """After the last chunk has committed. A crash can make it run again."""

    def close(self) -> None:
        """However the step has ended."""


class Writer:
    """Stores a step's items. A subclass needs only `open`."""

    kind = ""  # stored with each checkpoint, which a writer of another kind may not resume
    runs_own_code = True  # so its chunks have the project's isolation level
    may_write_for_rejects = True  # so its call is undone and made again, once it has rejected an item
    matches_stored_rows = False  # it compares a record with the row that has its key
    takes_querysets = False
    writes_a_file = False  # and no rows, so an undo has nothing to take back
    target_parameter: str | None = None  # the job's TargetField that it needs
    sync: Sync | None = None

    @property
    def database(self) -> str:
        return DEFAULT_DB_ALIAS

    @property
    def replay_safe(self) -> bool:
        """Whether it stores nothing twice when it is given a record again."""
        return self.manifest_rows is not None

    @property
    def manifest_rows(self) -> ManifestRows | None:
        return None

    @property
    def table_rows(self) -> TableRows | None:
        """What an undo and a sync need. Its rows are known by a provenance, a natural key or both."""
        return None

    @property
    def target_rows(self) -> TableRows | None:
        """Those of its table, even if nothing tells which of them it wrote."""
        return self.table_rows

    @property
    def has_natural_key(self) -> bool:
        """Whether a record is known again when another manifest brings it."""
        return self.manifest_rows is not None and self.manifest_rows.has_natural_key

    @property
    def can_preview(self) -> bool:
        """Whether a correction's dry run may open it."""
        return self.manifest_rows is not None

    @property
    def writes_only_to_database(self) -> bool:
        """Whether a rollback takes back all that its session has done, as an atomic step needs."""
        return self.matches_stored_rows

    @property
    def updates_rows(self) -> bool:
        """Whether it amends rows outside a correction too, and so needs `WriterStart.was_accepted`."""
        return False

    def open(self, run: Any, start: WriterStart) -> WriteSession:
        raise NotImplementedError

    def definition(self, run: RunView) -> Mapping[str, Fact | str]:
        """By name, what says where and how the committed records were stored."""
        return {}

    def check(self, job: object) -> Iterable[CheckMessage]:
        """Django's system checks. An error refuses a launch."""
        return []

    def why_not_partitioned(self) -> str | None:
        return None

    def why_not_target(self, target: str, state: Any) -> str | None:
        """A message, if that name promises another kind of file. `state` is what the step has committed, if any."""
        return None

    def models_written(self) -> list[type[models.Model]]:
        return []

    def models_written_for(self, items: Sequence[Any]) -> list[type[models.Model]]:
        """With those that are written only because of what these items give."""
        return self.models_written()

    def files_written(self, run: RunView) -> list[str]:
        """Each is an absolute path, or `storage://ALIAS/NAME`."""
        return []
