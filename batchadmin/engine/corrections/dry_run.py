"""Reads a correction against the stored rows, and writes nothing."""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from batchadmin import db
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.job import Job
from batchadmin.engine.chunks.hidden_text import HiddenFields
from batchadmin.engine.chunks.outcomes import ChunkOutcomes
from batchadmin.engine.chunks.processing import ChunkProcessor
from batchadmin.engine.chunks.reading import open_chunks
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.corrections.changes import describe_change
from batchadmin.engine.corrections.earlier_rows import EarlierRows
from batchadmin.engine.request import refusing_errors
from batchadmin.engine.steps.run import Run, RunState
from batchadmin.errors import RecordConflict
from batchadmin.items.chunk import Chunk
from batchadmin.items.protocols import WriterStart, WriteSession
from batchadmin.repository import instances, ledger
from batchadmin.repository.models import Manifest
from batchadmin.repository.steps import Progress
from batchadmin.text import counted, quoted
from batchadmin.ways_forward import Amend

MAX_EXAMPLES = 10

_EXAMPLES_IN_A_REFUSAL = 3


@dataclass
class Comparison:
    job: str
    step: str
    added: int = 0
    changed: int = 0
    unchanged: int = 0
    missing: int = 0  # rows that stay, although the correction lacks them
    removed: int = 0  # rows without a natural key, which all make way
    filtered: int = 0
    rejected: int = 0
    examples: dict[str, list[str]] = field(default_factory=lambda: {"changed": [], "missing": [], "rejected": []})

    @property
    def counts(self) -> dict[str, int]:
        counts = {"added": self.added, "changed": self.changed, "unchanged": self.unchanged, "missing": self.missing}
        unusual = {"removed": self.removed, "filtered": self.filtered, "rejected": self.rejected}
        return counts | {name: count for name, count in unusual.items() if count}

    def add_examples(self, kind: str, examples: Iterator[str]) -> None:
        wanted = MAX_EXAMPLES - len(self.examples[kind])
        self.examples[kind].extend(islice(examples, wanted))


def compare(job: Job, manifest: Manifest, params: Mapping[str, Any], *, in_full: bool) -> list[Comparison]:
    """Unless `in_full`, it looks only for what would need `amend`."""
    assert manifest.corrects
    # Earlier steps have not run, so what they left for the manifest that is corrected stands in.
    job_context = instances.job_context(manifest.corrects.instance.summary.last_execution_id)
    comparisons = []
    for step in job.chunk_steps:
        if step.chunk_writer.can_preview and (in_full or step.chunk_writer.manifest_rows):
            run = Run.before_launch(job, step.name, params, RunState(manifest, is_dry_run=True))
            run.job_context = job_context.decode()
            with refusing_errors(f"Comparing the correction in step {step.name}, which amending passes over,"):
                comparisons.append(_compare_step(run, step, in_full=in_full))
    return comparisons


def _compare_step(run: Run, step: ChunkStep, *, in_full: bool) -> Comparison:
    comparison = Comparison(run.job.name, step.name)
    earlier = EarlierRows.of(step, run)
    if earlier and not earlier.are_matched:
        comparison.removed = earlier.rows.count(earlier.manifest_ids)
        earlier = None
    with closing(SeenKeys()) as seen:
        if in_full or (earlier and earlier.rows.exist(earlier.manifest_ids)):
            amendable = earlier.manifest_ids if earlier else ()
            start = WriterStart(amendable=amendable, was_accepted=seen.was_accepted)
            with (
                closing(step.chunk_writer.open(run, start)) as session,
                closing(_dry_run(run, step, session, seen)) as chunks,
            ):
                _count_outcomes(step, chunks, comparison, seen)
        if in_full and earlier:
            for page in earlier.missing(seen):
                comparison.missing += len(page)
                comparison.add_examples("missing", (quoted(row.key) for row in page))
    return comparison


def _count_outcomes(step: ChunkStep, chunks: Iterator[Progress], comparison: Comparison, seen: SeenKeys) -> None:
    counts = Counter[str]()
    for progress in chunks:
        entry = progress.entry
        counts.update(entry.outcomes)
        if step.chunk_writer.has_natural_key:
            for key, outcome in zip(entry.keys or (), entry.outcomes, strict=False):
                if outcome == ledger.WRITTEN and seen.was_accepted(key):  # in a real run it is stored by then
                    counts[ledger.WRITTEN] -= 1
                    counts[ledger.PRESENT] += 1
            seen.add(entry)
        comparison.add_examples(
            "changed", (f"{quoted(each.key)} ({describe_change(each)})" for each in progress.amendments)
        )
        comparison.add_examples("rejected", (f"{each}: {each.reason}" for each in progress.rejects))
    comparison.added = counts[ledger.WRITTEN]
    comparison.unchanged = counts[ledger.PRESENT]
    comparison.changed = counts[ledger.AMENDED]
    comparison.filtered = counts[ledger.FILTERED]
    comparison.rejected = counts[ledger.REJECTED]


def _dry_run(run: Run, step: ChunkStep, session: WriteSession, seen: SeenKeys) -> Generator[Progress, None, None]:
    hidden = HiddenFields(step, run)
    position = 0
    # A transaction makes SQLite's other writers wait, so there is one only around code that may write.
    around_reader = _rolled_back(step) if step.chunk_reader.runs_own_code else nullcontext()
    with around_reader, closing(_all_chunks(run, step)) as chunks:
        for chunk in chunks:
            outcomes = ChunkOutcomes(chunk, session, hidden, rejects_left=math.inf, seen=seen)
            around_chunk = _rolled_back(step) if step.has_own_code or step.skip else nullcontext()
            with around_chunk:
                ChunkProcessor(step, run, outcomes, position=position, rejects_left=math.inf).run()
                progress = outcomes.progress(position)
            yield progress
            position += chunk.size


def _all_chunks(run: Run, step: ChunkStep) -> Generator[Chunk, None, None]:
    wanted = step.partitions_in(run)
    values = wanted if isinstance(wanted, list) else [None]
    for value in values:
        run.partition = value
        with open_chunks(run, step, None) as chunks:
            yield from chunks


@contextmanager
def _rolled_back(step: ChunkStep) -> Iterator[None]:
    """A preview never commits what the job's code writes. Only a replay_safe step may write to any database."""
    with ExitStack() as stack:
        stack.enter_context(db.writing())
        stack.callback(transaction.set_rollback, rollback=True)
        aliases = list(connections) if step.replay_safe else step.databases
        for alias in aliases:
            if alias != DEFAULT_DB_ALIAS:
                stack.enter_context(transaction.atomic(alias))
                stack.callback(transaction.set_rollback, rollback=True, using=alias)
        yield


def refusal_without_amend(comparisons: list[Comparison]) -> RecordConflict | None:
    for each in comparisons:
        if each.removed:
            return RecordConflict(
                f"The rows of {each.job} have no key to match them by, so a correction replaces all "
                f"{each.removed:,} that are committed.",
                [Amend(wording="add {flag} to archive and remove them first")],
            )
        if each.changed:
            examples = ", ".join(each.examples["changed"][:_EXAMPLES_IN_A_REFUSAL])
            if each.changed > _EXAMPLES_IN_A_REFUSAL:
                examples += f" and {each.changed - _EXAMPLES_IN_A_REFUSAL:,} more"
            return RecordConflict(
                f"The correction would change {counted(each.changed, 'committed row')}: {examples}.",
                [Amend(wording="look at it with --plan, then add {flag} to replace them")],
            )
    return None
