"""Reads a step's input against the stored rows, and keeps no write."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from django.db import DEFAULT_DB_ALIAS, connections, reset_queries, transaction

from batchadmin import check_progress, db
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks.hidden_text import HiddenFields
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.processing import ChunkProcessor
from batchadmin.engine.chunks.reading import ReadAhead, open_chunks
from batchadmin.engine.chunks.seen_keys import AcceptedKeys
from batchadmin.engine.steps.run import Run
from batchadmin.items.chunk import Chunk
from batchadmin.items.protocols import WriterStart
from batchadmin.repository.steps import Progress


@dataclass(frozen=True)
class DryChunk:
    outcomes: ChunkOutcomes
    progress: Progress
    wrote_elsewhere: bool
    wrote_for_filtered: bool


class _DryOutcomes(ChunkOutcomes):
    def processed(self, index: int, output: Any) -> Any:
        check_progress.go_on()  # a slow processor must not hold a web request for a whole chunk
        return super().processed(index, output)


def dry_run(run: Run, step: ChunkStep, amendable: Sequence[str], seen: AcceptedKeys) -> Generator[DryChunk, None, None]:
    assert run.is_dry_run
    hidden = HiddenFields(step, run)
    position = 0
    # A transaction makes SQLite's other writers wait, so there is one only around code that may write.
    around_reader = _rolled_back(step) if step.chunk_reader.runs_own_code else nullcontext()
    read_ahead = ReadAhead(is_for_the_ledger=False)
    start = WriterStart(amendable=amendable, was_accepted=seen.was_accepted, read_ahead=read_ahead.fetch)
    with (
        closing(step.chunk_writer.open(run, start)) as session,
        around_reader,
        closing(all_chunks(run, step, read_ahead)) as chunks,
    ):
        for chunk in chunks:
            outcomes = _DryOutcomes(chunk, session, hidden, rejects_left=math.inf, seen=seen)
            processor = ChunkProcessor(step, run, outcomes, position=position, rejects_left=math.inf)
            with _rolled_back(step) if step.has_own_code or step.skip else nullcontext():
                try:
                    processor.run()
                except Exception as error:
                    if outcomes.processing is not None:
                        error.add_note(f"It was processing record {position + outcomes.processing + 1:,}.")
                    raise
                progress = outcomes.progress(position, with_amendments=False)
            yield DryChunk(outcomes, progress, processor.wrote_elsewhere, processor.wrote_for_filtered)
            position += chunk.size
            reset_queries()


def all_chunks(run: Run, step: ChunkStep, read_ahead: ReadAhead | None = None) -> Generator[Chunk, None, None]:
    wanted = step.partitions_in(run)
    values = wanted if isinstance(wanted, list) else [None]
    total = run.state.manifest.count_in(step.name) if run.state.manifest else None
    done = 0
    for value in values:
        run.partition = value
        with open_chunks(run, step, None, read_ahead=read_ahead) as chunks:
            for chunk in chunks:
                yield chunk
                done += chunk.size
                check_progress.advance(done, total)


@contextmanager
def _rolled_back(step: ChunkStep) -> Iterator[None]:
    """A dry run never commits what the job's code writes. Only a replay_safe step may write to any database."""
    with ExitStack() as stack:
        stack.enter_context(db.long_transaction())
        stack.callback(transaction.set_rollback, rollback=True)
        aliases = list(connections) if step.replay_safe else step.databases
        for alias in aliases:
            if alias != DEFAULT_DB_ALIAS:
                _roll_back_or_refuse(stack, alias)
        yield


def _roll_back_or_refuse(stack: ExitStack, alias: str) -> None:
    """A database that is down, or closed to a test, matters only if the job's code turns to it."""
    try:
        stack.enter_context(transaction.atomic(alias))
    except Exception as error:
        stack.enter_context(connections[alias].execute_wrapper(partial(_raise, error)))
    else:
        stack.callback(transaction.set_rollback, rollback=True, using=alias)


def _raise(error: Exception, *statement: Any) -> NoReturn:
    raise error
