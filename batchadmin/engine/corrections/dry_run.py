"""Reads a correction against the stored rows, and writes nothing."""

import math
from collections import Counter
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from batchadmin import db
from batchadmin.definition.job import Job
from batchadmin.definition.steps import ChunkStep
from batchadmin.engine.chunks.processing import ChunkProcessor
from batchadmin.engine.chunks.reading import open_chunks
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.corrections.earlier_rows import EarlierRows, amending
from batchadmin.engine.launch.request import refusing_errors
from batchadmin.engine.steps.run import Run
from batchadmin.errors import RecordConflict
from batchadmin.items.chunk import Chunk
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.reconciliation.records import describe_change
from batchadmin.repository import instances, ledger
from batchadmin.repository.models import Manifest
from batchadmin.text import counted, quoted

MAX_EXAMPLES = 10

_IN_A_REFUSAL = 3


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
        usual = {name: getattr(self, name) for name in ("added", "changed", "unchanged", "missing")}
        return usual | {name: count for name in ("removed", "filtered", "rejected") if (count := getattr(self, name))}

    def show(self, kind: str, examples: Iterator[str]) -> None:
        while len(self.examples[kind]) < MAX_EXAMPLES and (example := next(examples, None)):
            self.examples[kind].append(example)


def compare(job: Job, manifest: Manifest, params: Mapping[str, Any], whole: bool) -> list[Comparison]:
    """Unless `whole`, it looks only for what would need `amend`."""
    assert manifest.corrects
    # Earlier steps have not run, so what they left for the manifest that is corrected stands in.
    job_context = instances.job_context(manifest.corrects.instance.summary.last_execution_id)
    comparisons = []
    for step in job.chunk_steps:
        if isinstance(step.writer, ModelWriter) and (whole or step.writer.provenance):
            run = Run.of(job, step.name, None, params, {}, manifest)
            run.job_context, run._rehearsal = job_context.decode(), True
            with refusing_errors(f"Comparing the correction in step {step.name}, which --amend passes over,"):
                comparisons.append(_compare_step(run, step, step.writer, whole))
    return comparisons


def _compare_step(run: Run, step: ChunkStep, writer: ModelWriter, whole: bool) -> Comparison:
    comparison = Comparison(run.job.name, step.name)
    inheritance = EarlierRows(writer, run.corrected) if writer.provenance else None
    matching = inheritance if inheritance and not inheritance.is_replaced_whole else None
    if inheritance and not matching:
        comparison.removed = inheritance.rows.count()
    with closing(SeenKeys()) as seen:
        if whole or (matching and matching.rows.exists()):
            run._amending = amending(writer, seen, matching)
            _rehearse(run, step, comparison, seen if writer.has_natural_key else None)
        for page in matching.missing(seen) if whole and matching else ():
            comparison.missing += len(page)
            comparison.show("missing", (quoted(row.key) for row in page))
    return comparison


def _rehearse(run: Run, step: ChunkStep, comparison: Comparison, seen: SeenKeys | None) -> None:
    position, outcomes = 0, Counter[str]()
    # A transaction makes SQLite's other writers wait, so there is one only around code that may write.
    around_reader = _rolled_back(step) if callable(step.reader) else nullcontext()
    with around_reader, closing(_all_chunks(run, step)) as chunks:
        for chunk in chunks:
            with _rolled_back(step) if step.has_own_code or step.skip else nullcontext():
                progress = ChunkProcessor(step, run, position, math.inf).run(chunk).progress(position)
            entry, position = progress.entry, position + chunk.size
            outcomes.update(entry.outcomes)
            if seen:
                for key, outcome in zip(entry.keys or (), entry.outcomes, strict=False):
                    if outcome == ledger.WRITTEN and seen.was_accepted(key):  # by then it is stored
                        outcomes.update({ledger.WRITTEN: -1, ledger.PRESENT: 1})
                seen.add(entry)
            comparison.show(
                "changed", (f"{quoted(each.key)} ({describe_change(each)})" for each in progress.amendments)
            )
            comparison.show("rejected", (f"{each}: {each.reason}" for each in progress.rejects))
    comparison.added, comparison.unchanged = outcomes[ledger.WRITTEN], outcomes[ledger.PRESENT]
    comparison.changed, comparison.filtered = outcomes[ledger.AMENDED], outcomes[ledger.FILTERED]
    comparison.rejected = outcomes[ledger.REJECTED]


def _all_chunks(run: Run, step: ChunkStep) -> Generator[Chunk, None, None]:
    wanted = step.partitions_in(run)
    for value in wanted if isinstance(wanted, list) else [None]:
        run.partition = value
        with open_chunks(run, step, None) as chunks:
            yield from chunks


@contextmanager
def _rolled_back(step: ChunkStep) -> Iterator[None]:
    """A preview never commits what the job's code writes. Only a replay_safe step may write to any database."""
    with ExitStack() as stack:
        stack.enter_context(db.writing())
        stack.callback(transaction.set_rollback, True)
        for alias in list(connections) if step.replay_safe else step.databases:
            if alias != DEFAULT_DB_ALIAS:
                stack.enter_context(transaction.atomic(alias))
                stack.callback(transaction.set_rollback, True, alias)
        yield


def refusal_without_amend(comparisons: list[Comparison]) -> RecordConflict | None:
    for each in comparisons:
        if each.removed:
            return RecordConflict(
                f"The rows of {each.job} have no key to match them by, so a correction replaces all "
                f"{each.removed:,} that are committed; add --amend to archive and remove them first."
            )
        if each.changed:
            more = f" and {each.changed - _IN_A_REFUSAL:,} more" if each.changed > _IN_A_REFUSAL else ""
            return RecordConflict(
                f"The correction would change {counted(each.changed, 'committed row')}: "
                f"{', '.join(each.examples['changed'][:_IN_A_REFUSAL])}{more}; "
                "look at it with --plan, then add --amend to replace them."
            )
    return None
