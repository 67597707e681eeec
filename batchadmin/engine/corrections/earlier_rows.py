"""What a correction does about the rows of the manifests that it corrects, before and after a step's chunks."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from django.db import reset_queries

from batchadmin import plain_json
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks.seen_keys import SeenKeys
from batchadmin.engine.steps.run import Run
from batchadmin.engine.steps.runner import StepRunner
from batchadmin.errors import RecordConflict
from batchadmin.items.protocols import ManifestRows, StoredRow
from batchadmin.repository import steps
from batchadmin.repository.models import Amendment
from batchadmin.ways_forward import Amend


@dataclass(frozen=True)
class EarlierRows:
    """Those that a correction's ancestors wrote through one step's writer."""

    rows: ManifestRows
    manifest_ids: Sequence[str]

    @classmethod
    def of(cls, step: ChunkStep, run: Run) -> "EarlierRows | None":
        rows = step.chunk_writer.manifest_rows
        ancestors = run.corrected if rows else []
        return cls(rows, ancestors) if rows and ancestors else None

    @property
    def are_matched(self) -> bool:
        """Without a natural key no record can be matched with a row, so adding to the rows would double them."""
        return self.rows.has_natural_key

    def missing(self, seen: SeenKeys) -> Iterator[list[StoredRow]]:
        return self.rows.missing(self.manifest_ids, seen.was_given)

    def remove_all(self, runner: StepRunner, chunk_size: int) -> None:
        while self.rows.exist(self.manifest_ids):
            if not runner.run.may_amend:
                raise RecordConflict(
                    "The manifests that this one corrects have rows to remove.", [Amend(wording="restart with {flag}")]
                )
            runner.raise_if_stopping()
            with runner.transaction():
                _archive(runner, Amendment.Kind.REMOVED, self.rows.remove(self.manifest_ids, chunk_size))
            reset_queries()

    def list_missing(self, runner: StepRunner) -> None:
        """Once the step has committed all its records."""
        series = steps.history(runner.run.instance_id)[runner.run.step].series
        with runner.transaction():
            runner.record(None, last=False)
            steps.forget_missing(series)
        with closing(SeenKeys.of_steps(series)) as seen:
            for page in self.missing(seen):
                if page:
                    runner.raise_if_stopping()
                    with runner.transaction():
                        _archive(runner, Amendment.Kind.MISSING, page)


def amendable_manifests(step: ChunkStep, run: Run) -> Sequence[str]:
    """The ids of those whose rows a record may replace."""
    earlier = EarlierRows.of(step, run)
    if earlier and earlier.are_matched and run.may_amend:
        return earlier.manifest_ids
    return []


def _archive(runner: StepRunner, kind: Amendment.Kind, rows: Sequence[StoredRow]) -> None:
    runner.record(None, last=False)
    archive = [Amendment(kind=kind, key=row.key, before=plain_json.dumps(row.values)) for row in rows]
    steps.save_records(runner.row.pk, archive)
