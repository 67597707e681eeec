"""What comparing a step's whole input with the stored rows has found. Nothing has changed yet."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.engine.stored_rows.scan import InputScan
from batchadmin.errors import CorrectionRefused, Refusal, SyncRefused
from batchadmin.items.stored_rows import ManifestRows, StoredRow
from batchadmin.repository import manifests, relatives
from batchadmin.repository.models import Amendment, InstanceSummary, Manifest, SyncMark
from batchadmin.repository.permitted import name_for
from batchadmin.repository.preparations import RecordNumbers
from batchadmin.spill import DiskDict, DiskList
from batchadmin.ways_forward import WayForward

KINDS = [
    "added",
    "changed",
    "unchanged",
    "missing",
    "removed",
    "released",
    "marked",
    "unmarked",
    "filtered",
    "rejected",
]


def reads_mended_rejects(step: ChunkStep, run: Run) -> bool:
    """Such a step only adds to its import. A step that works on from the table is judged as in any correction."""
    manifest = run.state.manifest
    return manifest is not None and manifest.mends_id is not None and step.name in run.job.file_readers


class Comparison(ExitStack):
    def __init__(self, step: ChunkStep, run: Run, on_difference: OnDifference | None) -> None:
        super().__init__()
        self.step = step
        self.run = run
        self.table = step.chunk_writer.table_rows
        self.rows: ManifestRows | None = self.table or step.chunk_writer.manifest_rows
        self.scan = self.enter_context(InputScan(step, run))
        self.effect = Effect(
            run.job.name, step.name, step.chunk_writer.target_rows, on_difference, dict.fromkeys(KINDS, 0)
        )
        self.obstacles: list[Refusal] = []

        # What is to be done before the records are loaded, by each row's key.
        self.to_remove = self.enter_context(DiskDict[bool]())
        self.to_list = self.enter_context(DiskList[tuple[Amendment.Kind, StoredRow]]())
        self.to_mark = self.enter_context(DiskList[str]())
        self.to_unmark = self.enter_context(DiskList[SyncMark]())
        self.unchanged = RecordNumbers()

    @cached_property
    def ancestor_manifests(self) -> list[Manifest]:
        """The manifests whose rows it corrects, oldest first."""
        manifest = self.run.state.manifest
        if manifest is None or reads_mended_rejects(self.step, self.run):
            return []
        return manifests.standing(manifests.ancestors(manifest))

    @cached_property
    def ancestors(self) -> list[InstanceSummary]:
        return [each.instance.summary for each in self.ancestor_manifests]

    @cached_property
    def ancestor_ids(self) -> list[str]:
        if self.run.state.manifest is None or reads_mended_rejects(self.step, self.run):
            return []
        return self.run.corrected

    @cached_property
    def chain(self) -> list[int]:
        """Its own instance, if that exists yet, and those that it replaces. The first is the newest."""
        newest = self.run.instance_id or self.run.state.replaces
        return relatives.lineage(newest) if newest else []

    def name_of(self, other: InstanceSummary) -> str:
        return name_for(self.run.state.team, other)

    def refuse(self, cause: str, ways_forward: Sequence[WayForward] = ()) -> None:
        kind = CorrectionRefused if self.run.is_correction else SyncRefused
        self.obstacles.append(kind(cause, ways_forward))

    def remove(self, rows: Sequence[StoredRow]) -> None:
        self.to_remove.update({row.key: True for row in rows})
        self.note("removed", rows, changes_table=True)

    def note(self, kind: str, rows: Sequence[StoredRow], *, changes_table: bool = False) -> None:
        for row in rows:
            label = row.label or row.key
            example = self.effect.example_of(kind, label, row.values)
            self.effect.add(kind, label, example, before=row.values, changes_table=changes_table)

    def rows_to_remove(self) -> Iterator[list[StoredRow]]:
        assert self.table
        for keys in self.to_remove.pages():
            yield list(self.table.find(keys).values())

    @property
    def reads_pinned_input(self) -> bool:
        """Whether the step reads the manifest's input. Ask only after the scan, which may open the source."""
        return self.step.name in self.run.job.manifest_steps or self.run.state.has_opened_source

    @property
    def may_lack_rows_by_design(self) -> bool:
        """A step that reads a table may be given only the rows that the correction has written there."""
        reads_whole_input = self.reads_pinned_input or self.run.state.has_used_rows_of
        return self.step.chunk_reader.reads_rows and not reads_whole_input

    @property
    def table_has_other_steps(self) -> bool:
        """Whether other steps write the same table.

        Their rows have the same provenance, and so look like this step's.
        """
        own = self.step.chunk_writer.manifest_rows
        others = [rows for name, rows in self.run.job.manifest_rows.items() if name != self.step.name]
        if own:
            return any(own.may_share_rows_with(other) for other in others)
        tables = [step.chunk_writer.table_rows for step in self.run.job.chunk_steps if step is not self.step]
        return any(rows and self.rows and rows.table == self.rows.table for rows in tables)
