"""Judges the whole of an undo, so that it is refused before a row changes."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from batchadmin.engine.stored_rows.descriptions import name_of, some_of
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.engine.stored_rows.removing import Removal
from batchadmin.engine.stored_rows.side_effects import OutsideCalls, wrote_elsewhere
from batchadmin.engine.undo import later_loads, related_rows
from batchadmin.engine.undo.edits import Differing, EditCheck
from batchadmin.engine.undo.family import Family
from batchadmin.engine.undo.judge_restoring import judge_restoring
from batchadmin.engine.undo.old_values import is_back
from batchadmin.engine.undo.reversals import Reversal, fold
from batchadmin.engine.undo.table_undo import TableUndo
from batchadmin.errors import UndoRefused
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.comparable import digest_of
from batchadmin.items.tables.fetch import Key
from batchadmin.items.tables.restoring import NotRestorable
from batchadmin.repository.purging import HISTORY
from batchadmin.spill import DiskDict
from batchadmin.text import counted, quoted
from batchadmin.ways_forward import ByHand


class UndoJudgement(ExitStack):
    """An obstacle is raised as UndoRefused. `unchecked` has what only the operator can accept."""

    def __init__(
        self,
        family: Family,
        on_difference: OnDifference | None = None,
        raise_if_stopping: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self._family = family
        self._on_difference = on_difference
        self._raise_if_stopping = raise_if_stopping
        self.tables: list[TableUndo] = []
        self.unchecked: list[str] = []

    def judge(self) -> None:
        self._family.refuse_unless_writers_can_undo()
        for table in self._family.tables():
            later_loads.refuse_if_rows_cannot_be_told(table)
            summary, step = table.steps[-1]
            counts = {"removed": 0, "restored": 0}
            effect = Effect(summary.job_name, step.name, table.rows, self._on_difference, counts)
            undo = TableUndo(table, self.enter_context(DiskDict[Reversal]()), effect)
            self.tables.append(undo)
            try:
                self._judge_table(undo)
            except NotRestorable as error:
                raise UndoRefused(f"The rows of {table.rows.table} cannot be restored, because {error}.") from None

    def _judge_table(self, undo: TableUndo) -> None:
        fold(undo.table, undo.reversals)
        later_loads.refuse_if_built_upon(self._family, undo.table, undo.reversals)
        with EditCheck(undo.table, self._raise_if_stopping) as edits:
            undo.table.rows = undo.rows.including(related_rows.labels_of_lists(undo, edits.names_in_input))
            later_loads.refuse_if_lists_are_shared(self._family, undo.table)
            not_found = self._find_inserted_rows(undo, edits)
            edits.finish()
            self._weigh_edits(undo, edits)
            self._weigh_absences(undo, not_found)
            edited = judge_restoring(undo, self.tables, self._raise_if_stopping)
            if edited.count:
                raise _edited(undo.rows.table, edited)
            _refuse_strays(undo)
            if undo.effect.changes_rows:
                self._refuse_other_writes(undo, edits)
        obstacle = Removal(undo.rows).obstacle(undo.rows_to_remove(), partial(self._stops_referring, undo))
        if obstacle:
            raise UndoRefused(f"{obstacle}.", [ByHand("change that first")])
        self._note_calls(undo)

    def _find_inserted_rows(self, undo: TableUndo, edits: EditCheck) -> Differing:
        """It leaves `inserted` set only for those that are still there, and returns the others."""
        not_found = Differing()
        for page in undo.reversals.pages():
            insertions = {key: each.inserted for key, each in page.items() if each.inserted}
            stored = undo.rows.find(insertions)
            found = []
            for key, insertion in insertions.items():
                row = stored.get(key)
                if row and _is_the_inserted_row(undo, page[key], row):
                    found.append((row, insertion))
                    page[key] = page[key]._replace(inserted=insertion._replace(digest=digest_of(row.values)))
                    undo.effect.add_standing([row.values])
                    example = undo.effect.example_of("removed", row.label, row.values)
                    undo.effect.add("removed", row.label, example, before=row.values)
                else:
                    not_found.add([quoted(page[key].label)])
                    page[key] = page[key]._replace(inserted=None)
            undo.reversals.update({key: page[key] for key in insertions})
            edits.add(found)
            self._raise_if_stopping()
        return not_found

    def _weigh_absences(self, undo: TableUndo, not_found: Differing) -> None:
        """A row that someone has deleted needs no undoing, but one that cannot be found would stay."""
        if self._family.has_begun_to_be_undone:
            return
        table = undo.rows.table
        purged = [each for each in undo.table.summaries if HISTORY in each.purged and each.records > each.rejected]
        if not_found.count and undo.rows.target.provenance:
            undo.effect.notes.append(f"It inserted rows that are no longer there: {_rows(not_found)}.")
        elif not_found.count:
            self.unchecked.append(
                f"In {table}, it inserted rows that cannot be found, {_rows(not_found)}. There is no way to tell "
                "whether they were deleted, or are still there under another key."
            )
        elif purged and not undo.effect.count("removed"):
            self.unchecked.append(
                f"No row of {table} has the provenance of {name_of(purged[0])}, whose history was purged. There is no "
                "way to tell whether it inserted any."
            )

    def _weigh_edits(self, undo: TableUndo, edits: EditCheck) -> None:
        table = undo.rows.table
        if edits.unreadable:
            rows = counted(undo.effect.count("removed"), "row")
            self.unchecked.append(
                f"There is no way to tell whether any of the {rows} in {table} was edited: {edits.unreadable}."
            )
        elif edits.differing.count and edits.is_exact:
            raise _edited(table, edits.differing)
        elif edits.differing.count:
            self.unchecked.append(
                f"In {table}, the job now gives other values for {_rows(edits.differing)}. "
                "There is no way to tell whether they were edited, or the job's own code gives new values each time."
            )
        if edits.has_unchecked_lists:
            lists = " and ".join(related.name for related in undo.rows.lists)
            self.unchecked.append(
                f"The rows of {table} have no key, so there is no way to tell whether their {lists} were edited."
            )
        if edits.filled_in.count:
            self.unchecked.append(
                f"In {table}, fields that the input does not give have been filled in, in {_rows(edits.filled_in)}. "
                "There is no way to tell whether the job did that, or a person."
            )

    def _refuse_other_writes(self, undo: TableUndo, edits: EditCheck) -> None:
        for summary, step in undo.table.steps:
            if not wrote_elsewhere(step, [summary], does_so_now=step.processor is not None):
                continue
            # Where the first release did not record it, a dry run shows what the processor does.
            if wrote_elsewhere(step, [summary], does_so_now=edits.writes_elsewhere(step)):
                raise UndoRefused(
                    f"Step {step.name} of {name_of(summary)} also wrote elsewhere, beyond storing its records. An "
                    "undo cannot take those writes back, and loading the records again would make them twice.",
                    [ByHand("make a repeat of them harmless, and give the step replay_safe=True")],
                )
            if edits.unreadable:
                self.unchecked.append(
                    f"There is no way to tell whether step {step.name} of {name_of(summary)} wrote elsewhere, beyond "
                    "storing its records."
                )

    def _note_calls(self, undo: TableUndo) -> None:
        with OutsideCalls(undo.rows, since=undo.table.summaries[0].created_at) as calls:
            if not calls:
                return
            pages = undo.rows_to_remove()
            by_step = Counter(step.name for page in pages for step, _ in calls.losing_their_key(page, {}))
        for name, count in by_step.items():
            undo.effect.notes.append(
                f"Step {name} has made its outside call for {count:,} of these rows. If they are loaded again, it may "
                "make those calls again."
            )

    def _stops_referring(self, to: TableUndo, table: str, referrer: Key) -> bool:
        """Whether that row goes too, or gets back what it referred to before."""
        for undo in self.tables:
            if undo.rows.table == table:
                foreign_keys = undo.rows.target.foreign_keys
                names = [each.attname for each in foreign_keys if each.related_model._meta.db_table == to.rows.table]
                if undo is to and undo.rows.save:  # its old value comes back only after delete() has cascaded
                    names = []
                return bool(undo.losing_any_of(names)([referrer]))
            for related in undo.rows.lists:
                if related.table == table:
                    return bool(related_rows.giving_way(undo, related, is_in_order=True)([referrer]))
        return False


def _is_the_inserted_row(undo: TableUndo, reversal: Reversal, row: StoredRow) -> bool:
    """Another load, or an earlier attempt of this undo, may have put another row under its key."""
    assert reversal.inserted
    if reversal.is_removed and is_back(undo.rows, reversal, row):
        return False
    position = reversal.inserted.step
    is_stamped = position is None or undo.table.have_provenance[position]
    return not is_stamped or undo.rows.is_stamped_by(row.values, undo.table.manifest_ids)


def _refuse_strays(undo: TableUndo) -> None:
    """Refuses rows that have these manifests as their provenance, but a key that the manifests never wrote."""
    manifest_ids = [each for each in undo.table.manifest_ids if each not in undo.table.manifests_without_ledger]
    if not manifest_ids or undo.table.namesake(manifest_ids):
        return
    strays = Differing()
    if undo.rows.count(manifest_ids) != undo.effect.count("removed") or undo.effect.count("restored"):
        for rows in undo.rows.pages(manifest_ids):
            known = undo.reversals.among(row.key for row in rows)
            strays.add(f"{quoted(row.label)} (its key)" for row in rows if row.key not in known)
    if strays.count:
        raise _edited(undo.rows.table, strays)


def _rows(differing: Differing) -> str:
    return f"{counted(differing.count, 'row')}: {some_of(differing.examples, differing.count)}"


def _edited(table: str, differing: Differing) -> UndoRefused:
    return UndoRefused(
        f"An undo would lose later edits to {table}, in {_rows(differing)}.",
        [ByHand("change those rows back, or delete them, first")],
    )
