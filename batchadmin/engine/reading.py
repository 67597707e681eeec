"""Opens any kind of reader as chunks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from batchadmin.definition.manifests import QueryManifest
from batchadmin.definition.steps import ChunkStep
from batchadmin.engine.contexts import encoded_contexts
from batchadmin.engine.retrying import Tries
from batchadmin.engine.run import Run
from batchadmin.errors import BatchError, is_no_records_fault
from batchadmin.items.chunk import Chunk, Share
from batchadmin.items.files.reader import FileReader
from batchadmin.items.generator_reader import generator_chunks
from batchadmin.items.queryset_reader import QuerySetReader
from batchadmin.manifests.files import pinned_layout
from batchadmin.manifests.rows import Selection, pinned_chunks, pinned_shares
from batchadmin.repository import database


@contextmanager
def open_chunks(run: Run, step: ChunkStep, cursor: Any, tries: Tries | None = None) -> Iterator[Iterator[Chunk]]:
    reader, declared, size = step.reader, run.job.manifest, step.size_in(run)

    def is_retried(error: Exception) -> bool:
        return tries is not None and tries.could_retry(error)

    def is_skipped(error: Exception) -> bool:
        goes_first = tries is not None and tries.would_retry(error)
        return isinstance(error, step.skip) and not is_no_records_fault(error) and not goes_first

    with ExitStack() as stack:
        if isinstance(reader, FileReader):
            layout = pinned_layout(run.job, run._pinned(), step.name)
            chunks = _ReadAhead(reader.chunks(stack.enter_context(run.open_source()), layout, cursor, size))
            if not reader.uses_database:
                run._read_ahead = chunks.fetch
            yield chunks
        elif isinstance(declared, QueryManifest) and reader is declared.rows:
            yield pinned_chunks(run._pinned(), Selection.of(declared, run), cursor, size, declared.updates_rows)
        elif isinstance(reader, QuerySetReader):
            yield reader.chunks(run, cursor, size, may_rewrite=step.has_own_code)
        else:
            stack.enter_context(database.without_open_cursors())
            pairs: Any = reader(run, cursor)
            if hasattr(pairs, "close"):
                stack.enter_context(closing(pairs))
            yield _refusing_context_changes(
                run, generator_chunks(_explaining_skips(step, pairs), size, is_skipped, is_retried)
            )


def shares_of(run: Run, step: ChunkStep, wanted: int | Sequence[Any]) -> list[Share]:
    reader, declared = step.reader, run.job.manifest
    is_pinned_query = isinstance(declared, QueryManifest) and reader is declared.rows
    if not isinstance(wanted, int):
        if is_pinned_query:
            raise BatchError(f"Step {step.name} reads pinned rows, so give its partitions as a number.")
        return [Share(value=value) for value in wanted]
    if isinstance(reader, FileReader):
        return list(reader.shares(run.open_source, pinned_layout(run.job, run._pinned(), step.name), wanted))
    if isinstance(declared, QueryManifest) and is_pinned_query:
        return pinned_shares(run._pinned(), Selection.of(declared, run), wanted)
    assert isinstance(reader, QuerySetReader)
    return list(reader.shares(run, wanted))


class _ReadAhead(Iterator[Chunk]):
    """The writer calls `fetch` while the database is busy with its rows. An error waits for its own turn."""

    def __init__(self, chunks: Iterator[Chunk]) -> None:
        self._chunks = chunks
        self._fetched: Chunk | Exception | None = None

    def fetch(self) -> None:
        if self._fetched is None:
            try:
                self._fetched = next(self._chunks)
            except Exception as error:
                self._fetched = error

    def __next__(self) -> Chunk:
        fetched, self._fetched = self._fetched, None
        if isinstance(fetched, Exception):
            raise fetched
        return fetched or next(self._chunks)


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
