"""Opens a step's reader as chunks."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from django.utils import translation

from batchadmin import db
from batchadmin.db.routing import reading_from_primaries
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.manifests import QueryManifest
from batchadmin.engine.steps.contexts import encoded_contexts
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.run import Run, pinned_manifest
from batchadmin.error_causes import is_unskippable
from batchadmin.errors import BatchError
from batchadmin.items.chunk import Chunk, PartitionRange
from batchadmin.items.files.layout import Layout
from batchadmin.items.protocols import Reader, ReadRequest
from batchadmin.manifests.files import pinned_layout
from batchadmin.manifests.querysets import PinnedRowsReader
from batchadmin.repository import ledger


class ReadAhead:
    """Takes an iterator's next value on a thread, from the moment when the writer says that the database is busy."""

    def __init__(self, *, is_for_the_ledger: bool) -> None:
        self._is_for_the_ledger = is_for_the_ledger
        self._values: Iterator[Any] | None = None
        self._thread: ThreadPoolExecutor | None = None
        self._next: Future[Any] | None = None

    def fetch(self) -> None:
        if self._values and self._thread and not self._next:
            self._next = self._thread.submit(_next_value, self._values, translation.get_language())

    def of(self, values: Iterator[Any]) -> Iterator[Any]:
        self._values = map(_with_packed_places, values) if self._is_for_the_ledger else values
        return iter(self._take, None)

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with ThreadPoolExecutor(1, "batchadmin-reader") as self._thread:
                yield
        finally:
            self._values = None
            self._thread = None
            self._next = None

    def _take(self) -> Any:
        """An error in reading ahead is raised only now, in its own turn."""
        assert self._values
        fetched = self._next
        self._next = None
        return fetched.result() if fetched else next(self._values, None)


def _next_value(values: Iterator[Any], language: str | None) -> Any:
    """The reasons for rejects may quote Django's messages."""
    with translation.override(language):
        return next(values, None)


@contextmanager
def open_chunks(
    run: Run, step: ChunkStep, cursor: Any, retrier: Retrier | None = None, read_ahead: ReadAhead | None = None
) -> Iterator[Iterator[Chunk]]:
    def is_retried(error: Exception) -> bool:
        return retrier is not None and retrier.could_retry(error)

    def is_skipped(error: Exception) -> bool:
        will_retry = retrier is not None and retrier.would_retry(error)
        return isinstance(error, step.skip) and not is_unskippable(error) and not will_retry

    request = ReadRequest(
        cursor=cursor,
        size=step.size_in(run),
        may_rewrite=step.has_own_code,
        skip=step.skip,
        is_skipped=is_skipped,
        is_retried=is_retried,
        pinned_layout=partial(_layout, run),
        read_ahead=read_ahead.of if read_ahead else iter,
    )
    reader = _reader_of(run, step)
    with reading_from_primaries(), ExitStack() as stack:  # a preview reads too, outside any run
        if reader.runs_own_code:
            stack.enter_context(db.without_open_cursors())
        chunks = stack.enter_context(reader.open(run, request))
        if reader.runs_own_code:
            chunks = _refusing_context_changes(run, chunks)
        if read_ahead:  # after the reader, so that the thread has ended before the file is closed
            stack.enter_context(read_ahead.running())
        yield chunks


def partition_ranges(run: Run, step: ChunkStep, wanted: int | Sequence[Any]) -> list[PartitionRange]:
    reader = _reader_of(run, step)
    if isinstance(wanted, int):
        return reader.partitions(run, wanted, partial(_layout, run))
    if not reader.reads_partition_value:
        raise BatchError(f"Step {step.name} reads pinned rows, so give its partitions as a number.")
    return [PartitionRange(value=value) for value in wanted]


def _reader_of(run: Run, step: ChunkStep) -> Reader:
    declared = run.job.manifest
    if isinstance(declared, QueryManifest) and step.reader is declared.rows:
        return PinnedRowsReader(declared, pinned_manifest(run))
    return step.chunk_reader


def _layout(run: Run) -> Layout:
    return pinned_layout(run.job, pinned_manifest(run), run.step)


def _with_packed_places(chunk: Any) -> Any:
    if not isinstance(chunk, Chunk):
        return chunk
    return replace(chunk, packed_places=ledger.pack_places(chunk.keys, chunk.lines))


def _refusing_context_changes(run: Run, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """A reader runs ahead of the commit, so a restart would make part of its change twice."""
    before = encoded_contexts(run)
    for chunk in chunks:
        if encoded_contexts(run) != before:
            raise BatchError(
                "The reader changed a context, which a restart could not repeat safely; keep the reader's state "
                "in its cursor, or change the context in the processor."
            )
        yield chunk
        before = encoded_contexts(run)
