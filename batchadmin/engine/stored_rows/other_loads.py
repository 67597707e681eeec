"""Finds the standing loads that rely on rows which a correction or an undo would change."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from django.core.exceptions import EmptyResultSet
from django.db.models import Model, Q, QuerySet

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.registry import find_job, get_job
from batchadmin.engine.steps.run import Run
from batchadmin.items.tables.related.lists import RelatedList, is_list_label, list_labelled
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import ledger, loads, order, parameters, relatives
from batchadmin.repository.loads import Load, Moment
from batchadmin.repository.models import Amendment, InstanceSummary
from batchadmin.spill import DiskDict, in_pages

_KEYS_PER_QUERY = 900


@dataclass(frozen=True)
class Use:
    summary: InstanceSummary
    keys: Sequence[str]  # some of the rows


class OtherLoads:
    """The loads of one table that are not among `own`, and have worked since `began`."""

    def __init__(self, rows: TableRows, own: Collection[int], began: datetime) -> None:
        self._rows = rows
        self._own = own
        self._began = began

    def _loads(self, having: Q) -> Iterator[tuple[InstanceSummary, Load]]:
        return loads.standing_since(self._rows.table, self._began, self._own, having)

    @property
    def may_exist(self) -> bool:
        return loads.any_standing_since(self._began, self._own)

    def _purged(self) -> Iterator[InstanceSummary]:
        jobs = {job for job, _ in loads.steps_writing(self._rows.table)}
        for summary in loads.purged_since(self._began, self._own):
            if summary.job_name in jobs or self._rows.table in (summary.kept_facts or {}).get("tables", ()):
                yield summary

    def with_purged_keys(self) -> InstanceSummary | None:
        """An instance whose keys were purged, so that there is no way to tell whether it relies on the rows."""
        return next((each for each in self._purged() if each.records and loads.has_lost_its_keys(each)), None)

    def with_purged_updates(self) -> InstanceSummary | None:
        """A purged instance that may have put its own provenance on the rows."""
        if not loads.needs_written_keys(self._rows):
            return None
        return next((each for each in self._purged() if (each.kept_facts or {}).get("changed_rows", True)), None)

    def bringing(self, sought: DiskDict[Moment], *, counts_rejects: bool = True) -> Iterator[Use]:
        """The loads whose input had any of the sought rows, after the moment that is given for that row.

        A rejected record counts too, because without the row it might have been stored.
        """
        needs_written = loads.needs_written_keys(self._rows)
        for summary, load in self._loads(loads.ANY_LOAD if needs_written else loads.MET_STORED_ROWS):
            if not (needs_written or load.met_stored_rows):
                continue
            corrections = [each.pk for each in relatives.standing_corrections(summary.pk)]
            outcomes = ledger.ACCEPTED + ledger.REJECTED if counts_rejects and not corrections else ledger.ACCEPTED
            theirs = self._as_written_by(load)
            if theirs is None:
                continue
            for keys in load.keys(theirs, outcomes):
                ours = self._in_our_terms(theirs, keys)
                found = [key for key, moment in sought.among(ours).items() if load.came_after(moment)]
                given_up = self._given_up_by(corrections, [ours[key] for key in found])
                found = [key for key in found if ours[key] not in given_up]
                if found:
                    yield Use(summary, found)

    def changing(self, sought: DiskDict[Moment], manifest_ids: Sequence[str], kinds: Collection[str]) -> Iterator[Use]:
        """The loads that have changed any of the sought rows, or a row with one of these as its provenance."""
        stamps = [stamp for manifest_id in manifest_ids for stamp in self._rows.stamps_in_history(manifest_id)]
        for summary, load in self._loads(loads.made_changes(kinds)):
            for page in loads.in_order(load.changes().filter(kind__in=kinds)):
                keys = self._rows.canonical([change.key for change in page])
                moments = sought.among(keys) if self._rows.has_natural_key else {}
                found = [
                    change.key
                    for change, key in zip(page, keys, strict=True)
                    if (key in moments and load.came_after(moments[key]))
                    or any(stamp in change.before for stamp in stamps)
                ]
                if found:
                    yield Use(summary, found)

    def syncing(
        self, scope: QuerySet | None, *, for_undo: bool = False
    ) -> Iterator[tuple[InstanceSummary, Load | None]]:
        """The loads that have synced any of these rows. Without a `scope`, any sync of the table counts.

        The load is None if it has been purged. Then, or if its step was renamed, it may have been any sync of its job.
        If its job was renamed, it may have been any sync at all.
        """
        syncs: dict[str, list[ChunkStep]] = defaultdict(list)
        for (job, _), step in loads.steps_writing(self._rows.table).items():
            if step.chunk_writer.sync:
                syncs[job].append(step)
        for summary, load in self._loads(loads.of_jobs(list(syncs)) | loads.of_undefined_jobs()):
            if find_job(summary.job_name) is None and not load.may_have_synced:
                continue
            steps = [load.step] if load.step else syncs[summary.job_name]
            if load.has_worked and _syncs_any_of(scope, summary, steps, for_undo=for_undo):
                yield summary, load
        for summary in self._purged():
            if order.has_worked(summary) and _syncs_any_of(scope, summary, syncs[summary.job_name], for_undo=for_undo):
                yield summary, None

    def with_rows_in_lists(self) -> InstanceSummary | None:
        """An instance whose records have matched stored rows of this table as their child rows or links."""
        parents = {field.related_model for field in self._rows.target.foreign_keys}
        having = loads.MET_STORED_ROWS | loads.made_changes()
        for parent in parents:
            for summary, load in loads.standing_since(parent._meta.db_table, self._began, self._own, having):
                if self._has_met_lists(load, parent):
                    return summary
        return None

    def _has_met_lists(self, load: Load, parent: type[Model]) -> bool:
        lists = (list_labelled(parent, name) for name in recorded_names([load]) if is_list_label(name))
        if not any(related and related.table == self._rows.table for related in lists):
            return False
        return load.met_stored_rows or load.changes().exists()

    def _as_written_by(self, load: Load) -> TableRows | None:
        """None if its records have no natural key, and so never meet another load's rows."""
        theirs = load.step.chunk_writer.table_rows if load.step else None
        if theirs is None:
            return self._rows
        return theirs if theirs.has_natural_key else None

    def _in_our_terms(self, theirs: TableRows, keys: Collection[str]) -> Mapping[str, str]:
        """Their keys by ours. Two writers may know the rows of one table by different fields."""
        if theirs.keys.names == self._rows.keys.names:
            return {key: key for key in keys}
        found = {row.primary_key: key for key, row in theirs.find(keys).items()}
        return {row.key: found[row.primary_key] for row in self._rows.with_primary_keys(list(found))}

    def _given_up_by(self, corrections: Sequence[int], keys: Sequence[str]) -> set[str]:
        if not corrections or not keys:
            return set()
        steps = [load.row.pk for load in loads.of_instances(self._rows.table, corrections)]
        changes = Amendment.objects.filter(step__in=steps, kind__in=Amendment.GIVING_UP).values_list("key", flat=True)
        return {key for page in in_pages(keys, _KEYS_PER_QUERY) for key in changes.filter(key__in=page)}


def other_writer_of(related: RelatedList, since: datetime) -> InstanceSummary | None:
    """A standing instance that has since loaded rows straight into the table of these child rows or links."""
    for summary, load in loads.standing_since(related.table, since, ()):
        if load.has_worked:
            return summary
    return None


def describe_later_sync(summary: InstanceSummary, name: str) -> str:
    """The start of a sentence about an instance that `syncing` has found."""
    if find_job(summary.job_name) is None:
        return f"The same rows may have since been synced by {name}, whose job is no longer defined"
    return f"The same rows have since been synced by {name}"


def recorded_names(own_loads: Sequence[Load]) -> set[str]:
    """The names of the fields and lists that these loads' records gave. A ModelWriter records them if any is a list."""
    states = [load.row.checkpoint.output for load in own_loads]
    return {name for state in states if isinstance(state, dict) for name in state.get("fields", ())}


def run_of(summary: InstanceSummary, step: str, *, for_undo: bool = False) -> Run:
    """What the job's own functions were given in that instance.

    With `for_undo`, its `rows_of` still gives the rows that are being undone.
    """
    run = Run.of(get_job(summary.job_name), step, summary, parameters.load_all(summary.last_execution_id), {})
    run.state.is_judged_for_undo = for_undo
    return run


def _syncs_any_of(
    scope: QuerySet | None, summary: InstanceSummary, steps: Sequence[ChunkStep], *, for_undo: bool
) -> bool:
    if find_job(summary.job_name) is None:
        return True
    for step in steps:
        sync = step.chunk_writer.sync
        if sync and (scope is None or _may_overlap(scope, sync.rows(run_of(summary, step.name, for_undo=for_undo)))):
            return True
    return False


def _may_overlap(one: QuerySet, other: QuerySet) -> bool:
    """An empty queryset may be so only because a sync has marked or deleted all that it selects."""
    if one.order_by().values("pk").intersection(other.order_by().values("pk")).exists():
        return True
    with suppress(EmptyResultSet):
        return one.query.sql_with_params() == other.query.sql_with_params()
    return False
