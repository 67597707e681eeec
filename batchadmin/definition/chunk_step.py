from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from django import forms
from django.core import checks
from django.db import DEFAULT_DB_ALIAS

from batchadmin import typed_json
from batchadmin.definition.names import MAX_NAME_LENGTH
from batchadmin.definition.retry import Retry, error_types
from batchadmin.definition.steps import Step
from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.chunk import MAX_CHUNK_SIZE
from batchadmin.items.functions import FunctionReader, FunctionWriter
from batchadmin.items.protocols import Reader, Writer
from batchadmin.items.sync import SYNC_OPTIONS

if TYPE_CHECKING:
    from batchadmin.engine.steps.run import Run

CHUNK_OPTIONS: Mapping[str, forms.Field] = {
    "chunk_size": forms.IntegerField(
        required=False,
        min_value=1,
        max_value=MAX_CHUNK_SIZE,
        label="Chunk size",
        help_text="This many records are committed together.",
    ),
    "max_rejects": forms.IntegerField(
        initial=0,
        min_value=0,
        label="Bad records allowed",
        help_text="Each step may set this many bad records aside. One more stops the run.",
    ),
}
REJECT_RECORDS = "reject_records"
_PROCESSOR_OPTIONS = {
    REJECT_RECORDS: forms.RegexField(
        r"\A[\w.:-]+:\d+( +[\w.:-]+:\d+)*\Z",
        required=False,
        label="Records to set aside",
        help_text="List the records that stopped an attempt by their step and number, as in load:17 load:42.",
        error_messages={"invalid": "Enter STEP:RECORD, with spaces between several."},
    )
}
_LOST_RACES_ONLY = Retry(tries=5, delay=0.1)

MAX_PARTITIONS = 256
Partitions = int | Sequence[Any] | None


def records_to_reject(options: Mapping[str, Any]) -> list[str]:
    """Those that the option `reject_records` lists, each as STEP:RECORD."""
    return str(options.get(REJECT_RECORDS) or "").split()


@dataclass(frozen=True, eq=False, kw_only=True)
class ChunkStep(Step):
    """Reads, processes and writes records, committing a checkpoint with each chunk."""

    stored_name = "ChunkStep"

    reader: Reader | Callable[["Run", Any], Iterable[tuple[Any, Any]]]
    writer: Writer | Callable[[Any, "Run"], Any]
    processor: Callable[[Any, "Run"], Any] | None = None
    chunk_size: int = 5000
    skip: Any = ()  # the exception types that reject their record
    retry: Retry | None = _LOST_RACES_ONLY
    pause: float = 0  # seconds between transactions
    throttle: Callable[["Run"], float | None] | None = None  # seconds to wait before it is asked again
    lock_timeout: float | None = None
    partitions: Partitions | Callable[["Run"], Partitions] = None  # how many ranges, or values for `run.partition`
    replay_safe: bool = False  # a promise that the writer stores nothing twice, if it is given a record again
    atomic: bool = False  # the whole step commits, or nothing
    # The reader and writer as the engine uses them, with any function wrapped.
    chunk_reader: Reader = field(init=False, repr=False)
    chunk_writer: Writer = field(init=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._wrap_functions()
        if self.processor is not None:
            self.require_plain_function("processor", self.processor)
        self._require_retry(self.retry)
        object.__setattr__(self, "skip", error_types(f"skip in step {self.name}", self.skip))
        if not 1 <= self.chunk_size <= MAX_CHUNK_SIZE:
            raise InvalidJobDefinition(f"Step {self.name}: give a chunk_size from 1 to {MAX_CHUNK_SIZE:,}.")
        if self.throttle is not None:
            self.require_plain_function("throttle", self.throttle)
        if self.pause < 0 or (self.lock_timeout is not None and self.lock_timeout < 0.001):
            raise InvalidJobDefinition(f"Step {self.name}: give pause and lock_timeout as seconds, above zero.")
        if self.chunk_reader.gives_querysets and (self.processor or self.skip or not self.chunk_writer.takes_querysets):
            raise InvalidJobDefinition(
                f"Step {self.name}: with ranges=True, a range has no single records, so leave out processor and "
                "skip, and make the writer a function fn(queryset, run)."
            )
        if self.atomic and (problem := self._why_not_atomic()):
            raise InvalidJobDefinition(f"Step {self.name} cannot be atomic: {problem}.")
        if self.partitions is not None and not callable(self.partitions):
            self._checked_partitions(self.partitions)

    def _why_not_atomic(self) -> str | None:
        if self.partitions is not None:
            return "each partition commits by itself, so leave out either partitions or atomic"
        if self.pause or self.throttle:
            return "it would keep its locks while it waits, so leave out either pause and throttle, or atomic"
        if not self.chunk_writer.writes_only_to_database:
            return (
                f"a rollback may not take back what {type(self.chunk_writer).__name__} writes, so leave out atomic; "
                "a writer of your own whose output is all in the database can set writes_only_to_database = True"
            )
        return None

    def check(self, job: object) -> Iterator[checks.CheckMessage]:
        yield from self.chunk_writer.check(job)
        if self.atomic and self.chunk_writer.database != DEFAULT_DB_ALIAS:
            yield checks.Error(
                f"Step {self.name} is atomic, but it writes to the database {self.chunk_writer.database!r}, "
                "which cannot commit together with the default one.",
                hint="Leave out atomic=True, or route the model to the default database.",
                obj=job,
                id="batchadmin.E004",
            )

    def _wrap_functions(self) -> None:
        reader = self.reader
        writer = self.writer
        for given in (reader, writer):
            if isinstance(given, type) and issubclass(given, Reader | Writer):
                raise InvalidJobDefinition(f"Step {self.name}: give an instance, {given.__name__}(), not its class.")
        if not isinstance(writer, Writer):
            self.require_plain_function("writer", writer)
            writer = FunctionWriter(writer)
        if not isinstance(reader, Reader):
            if not callable(reader):
                raise InvalidJobDefinition(
                    f"Step {self.name}: make the reader a CsvReader or another file reader, a QuerySetReader, "
                    "or a generator function fn(run, cursor)."
                )
            reader = FunctionReader(reader)
        object.__setattr__(self, "chunk_reader", reader.feeding(writer))
        object.__setattr__(self, "chunk_writer", writer)

    @property
    def kind(self) -> str:
        kind = self.stored_name
        if self.chunk_reader.kind:
            kind += f" from {self.chunk_reader.kind}"
        if self.chunk_writer.kind:
            kind += f" to {self.chunk_writer.kind}"
        return kind

    @property
    def options(self) -> Mapping[str, forms.Field]:
        options = dict(CHUNK_OPTIONS)
        if self.processor or self.partitions:
            options |= _PROCESSOR_OPTIONS
        if self.chunk_writer.sync:
            options |= SYNC_OPTIONS
        return {**options, **self.chunk_reader.options}

    @property
    def databases(self) -> list[str]:
        return list(dict.fromkeys([DEFAULT_DB_ALIAS, self.chunk_writer.database]))

    def size_in(self, run: "Run") -> int:
        return int(run.params.get("chunk_size") or self.chunk_size)

    def partitions_in(self, run: "Run") -> Partitions:
        """None if the step is to run whole."""
        given = self.partitions(run) if callable(self.partitions) else self.partitions
        if given is None or given == 1:
            return None
        return self._checked_partitions(given)

    def _checked_partitions(self, given: Any) -> Partitions:
        if problem := self._why_not_partitioned(given):
            raise InvalidJobDefinition(f"Step {self.name} cannot have these partitions: {problem}.")
        return given if isinstance(given, int) else list(given)

    def _why_not_partitioned(self, given: Any) -> str | None:
        if type(given) is int:
            if not 0 < given <= MAX_PARTITIONS:
                return f"give from 1 to {MAX_PARTITIONS} partitions"
            if not self.chunk_reader.can_split:
                return "its reader cannot be split into ranges, so give a list of values for run.partition"
        elif isinstance(given, list | tuple | range):
            if len(given) > MAX_PARTITIONS:
                return f"give from 1 to {MAX_PARTITIONS} partitions"
            if not self.chunk_reader.reads_partition_value:
                return "its reader would give each of them the same records, so give a number"
            if None in given or len(set(map(typed_json.dumps, given))) < len(given):
                return "list each value once, and leave out None"
        else:
            return "give a number, or a list of values for run.partition"
        if len(self.name) + len(f":partition{MAX_PARTITIONS}") > MAX_NAME_LENGTH:
            return "their names would be too long, so shorten the step's name"
        return self.chunk_writer.why_not_partitioned()

    @property
    def can_reject_single_records(self) -> bool:
        return not self.chunk_reader.gives_querysets

    @property
    def has_own_code(self) -> bool:
        return self.processor is not None or self.chunk_writer.runs_own_code

    @property
    def may_write_for_rejects(self) -> bool:
        return self.processor is not None or self.chunk_writer.may_write_for_rejects

    @property
    def can_be_replayed(self) -> bool:
        return self.replay_safe or self.chunk_writer.replay_safe
