"""Opens any kind of reader as chunks."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from django.db import connections

from batchadmin import db
from batchadmin.db.routing import reading_from_primaries
from batchadmin.definition.manifests import QueryManifest
from batchadmin.definition.steps import ChunkStep
from batchadmin.engine.steps.contexts import encoded_contexts
from batchadmin.engine.steps.retry import Retrier
from batchadmin.engine.steps.run import Run
from batchadmin.errors import BatchError, is_unskippable
from batchadmin.items.chunk import Chunk, PartitionRange
from batchadmin.items.files.reader import FileReader
from batchadmin.items.generator_reader import generator_chunks
from batchadmin.items.tables.reader import QuerySetReader
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.manifests.files import pinned_layout
from batchadmin.manifests.querysets import Selection, pinned_chunks, pinned_shares
from batchadmin.repository import ledger


@contextmanager
def open_chunks(run: Run, step: ChunkStep, cursor: Any, tries: Retrier | None = None) -> Iterator[Iterator[Chunk]]:
    reader, declared, size = step.reader, run.job.manifest, step.size_in(run)

    def is_retried(error: Exception) -> bool:
        return tries is not None and tries.could_retry(error)

    def is_skipped(error: Exception) -> bool:
        goes_first = tries is not None and tries.would_retry(error)
        return isinstance(error, step.skip) and not is_unskippable(error) and not goes_first

    with reading_from_primaries(), ExitStack() as stack:  # a preview reads too, outside any run
        if isinstance(reader, FileReader):
            layout = pinned_layout(run.job, run._pinned(), step.name)
            in_turn = reader.chunks(stack.enter_context(run.open_source()), layout, cursor, size, _takes_text(step))
            chunks = _ReadAhead(
                map(_with_packed_places, in_turn), stack.enter_context(ThreadPoolExecutor(1, "batchadmin-reader"))
            )
            if not reader.may_use_database:
                run._read_ahead = chunks.fetch
            yield chunks
        elif isinstance(declared, QueryManifest) and reader is declared.rows:
            yield pinned_chunks(run._pinned(), Selection.of(declared, run), cursor, size, declared.updates_rows)
        elif isinstance(reader, QuerySetReader):
            yield reader.chunks(run, cursor, size, may_rewrite=step.has_own_code)
        else:
            stack.enter_context(db.without_open_cursors())
            pairs: Any = reader(run, cursor)
            if hasattr(pairs, "close"):
                stack.enter_context(closing(pairs))
            yield _refusing_context_changes(
                run, generator_chunks(_explaining_skips(step, pairs), size, is_skipped, is_retried)
            )


def _takes_text(step: ChunkStep) -> bool:
    """Whether most records will reach the database without anything having looked at their values."""
    writer = step.writer
    is_direct = isinstance(writer, ModelWriter) and not (step.has_own_code or step.skip or writer.update)
    return is_direct and connections[step.databases[-1]].vendor == "postgresql"


def _with_packed_places(chunk: Chunk) -> Chunk:
    return replace(chunk, packed_places=ledger.pack_places(chunk.keys, chunk.lines))


def shares_of(run: Run, step: ChunkStep, wanted: int | Sequence[Any]) -> list[PartitionRange]:
    reader, declared = step.reader, run.job.manifest
    is_pinned_query = isinstance(declared, QueryManifest) and reader is declared.rows
    if not isinstance(wanted, int):
        if is_pinned_query:
            raise BatchError(f"Step {step.name} reads pinned rows, so give its partitions as a number.")
        return [PartitionRange(value=value) for value in wanted]
    if isinstance(reader, FileReader):
        return list(reader.shares(run.open_source, pinned_layout(run.job, run._pinned(), step.name), wanted))
    if isinstance(declared, QueryManifest) and is_pinned_query:
        return pinned_shares(run._pinned(), Selection.of(declared, run), wanted)
    assert isinstance(reader, QuerySetReader)
    return list(reader.shares(run, wanted))


class _ReadAhead(Iterator[Chunk]):
    """The writer calls `fetch` as the database gets busy with its rows. An error waits for its own turn."""

    def __init__(self, chunks: Iterator[Chunk], thread: ThreadPoolExecutor) -> None:
        self._chunks, self._thread = chunks, thread
        self._fetched: Future[Chunk] | None = None

    def fetch(self) -> None:
        self._fetched = self._fetched or self._thread.submit(next, self._chunks)

    def __next__(self) -> Chunk:
        fetched, self._fetched = self._fetched, None
        return fetched.result() if fetched else next(self._chunks)


def _explaining_skips(step: ChunkStep, pairs: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from pairs
    except step.skip as error:
        error.add_note(
            "A generator that raises cannot go on to the next record, so this was not skipped. "
            "Catch it in the reader, and `yield error, cursor`."
        )
        raise


def _refusing_context_changes(run: Run, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """A reader runs ahead of the commit, so a restart would make part of its change twice."""
    before = encoded_contexts(run)
    for chunk in chunks:
        if encoded_contexts(run) != before:
            raise BatchError("The reader changed a context; keep its state in the cursor, or use the processor.")
        yield chunk
        before = encoded_contexts(run)
