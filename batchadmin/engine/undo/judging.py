"""Judges the whole of an undo, so that it is refused before a row changes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack

from batchadmin.engine.stored_rows.descriptions import name_of, some_of
from batchadmin.engine.stored_rows.effect import Effect, OnDifference
from batchadmin.engine.stored_rows.removing import Removal
from batchadmin.engine.stored_rows.side_effects import OutsideCalls, wrote_elsewhere
from batchadmin.engine.undo import later_loads
from batchadmin.engine.undo.edits import Differing, EditCheck
from batchadmin.engine.undo.family import Family, WrittenTable
from batchadmin.engine.undo.reversals import (
    Reversal,
    fold_changes,
    inserted_rows,
    is_back,
    row_to_put_back,
    values_to_restore,
)
from batchadmin.errors import UndoRefused
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.fetch import Key, Row
from batchadmin.items.tables.foresight import Foresight, missing_parents
from batchadmin.items.tables.restoring import NotRestorable
from batchadmin.spill import DiskDict
from batchadmin.text import counted, quoted
from batchadmin.ways_forward import ByHand


class TableUndo:
    """What is to be done to one table."""

    def __init__(self, table: WrittenTable, reversals: DiskDict[Reversal], effect: Effect) -> None:
        self.table = table
        self.rows = table.rows
        self.reversals = reversals
        self.effect = effect

    def giving_way(self, primary_keys: Sequence[Key]) -> Collection[Key]:
        rows = self.rows.with_primary_keys(primary_keys)
        reversals = self.reversals.among(row.key for row in rows)
        return {row.primary_key for row in rows if row.key in reversals}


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
            later_loads.refuse_if_history_is_gone(table)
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
        fold_changes(undo.table, undo.reversals)
        with EditCheck(undo.table, self._raise_if_stopping) as edits:
            for page in inserted_rows(undo.table, undo.reversals):
                undo.effect.add_standing([row.values for row in page])
                for row in page:
                    example = undo.effect.example_of("removed", row.label, row.values)
                    undo.effect.add("removed", row.label, example, before=row.values)
                edits.add(page)
                self._raise_if_stopping()
            edits.finish()
            # A later load explains a difference better than an edit does, so it is looked for first.
            later_loads.refuse_if_built_upon(self._family, undo.table, undo.reversals)
            self._weigh_edits(undo, edits)
            self._judge_restoring(undo)
            if undo.effect.changes_rows:
                self._refuse_other_writes(undo, edits)
        obstacle = Removal(undo.rows).obstacle(self._rows_to_remove(undo), self._is_going)
        if obstacle:
            raise UndoRefused(f"{obstacle}.", [ByHand("change that first")])
        self._note_calls(undo)

    def _weigh_edits(self, undo: TableUndo, edits: EditCheck) -> None:
        table = undo.rows.table
        if edits.unreadable:
            rows = counted(undo.effect.count("removed"), "row")
            self.unchecked.append(f"Nothing tells whether any of the {rows} in {table} was edited: {edits.unreadable}.")
        elif edits.differing.count and edits.is_exact:
            raise _edited(table, edits.differing)
        elif edits.differing.count:
            self.unchecked.append(
                f"In {table}, the job now gives other values for {_rows(edits.differing)}. "
                "Nothing tells whether they were edited, or the job's own code gives new values each time."
            )
        if edits.filled_in.count:
            self.unchecked.append(
                f"In {table}, fields that the input does not give have been filled in, in {_rows(edits.filled_in)}. "
                "Nothing tells whether the job did that, or a person."
            )

    def _refuse_other_writes(self, undo: TableUndo, edits: EditCheck) -> None:
        for summary, step in undo.table.steps:
            if not wrote_elsewhere(step, [summary], does_so_now=step.processor is not None):
                continue
            # Where the first release did not record it, a dry run shows what the processor does.
            if wrote_elsewhere(step, [summary], does_so_now=edits.writes_elsewhere(step)):
                raise UndoRefused(
                    f"Step {step.name} of {name_of(summary)} also wrote elsewhere. An undo cannot take those writes "
                    "back, and loading the records again would make them twice.",
                    [ByHand("make a repeat of them harmless, and give the step replay_safe=True")],
                )
            if edits.unreadable:
                self.unchecked.append(f"Nothing tells whether step {step.name} of {name_of(summary)} wrote elsewhere.")

    def _note_calls(self, undo: TableUndo) -> None:
        with OutsideCalls(undo.rows, since=undo.table.summaries[0].created_at) as calls:
            pages = self._rows_to_remove(undo) if calls else ()
            by_step = Counter(step.name for page in pages for step, _ in calls.losing_their_key(page, {}))
        for name, count in by_step.items():
            undo.effect.notes.append(
                f"Step {name} has made its outside call for {count:,} of these rows. If they are loaded anew, it may "
                "call again."
            )

    def _judge_restoring(self, undo: TableUndo) -> None:
        edited = Differing()
        with Foresight(undo.rows.model, undo.giving_way, rehearses=True, is_archived=True) as foresight:
            for page in undo.reversals.pages():
                reversals = {key: each for key, each in page.items() if not each.is_inserted}
                stored = undo.rows.find(reversals)
                undo.effect.add_standing([row.values for row in stored.values()])
                planned = {}
                for key, reversal in reversals.items():
                    change = _plan_restoring(undo, reversal, stored.get(key), edited)
                    if change:
                        planned[key] = change
                self._refuse_if_table_would(undo, foresight, planned, reversals)
                self._raise_if_stopping()
        if edited.count:
            raise _edited(undo.rows.table, edited)

    def _refuse_if_table_would(
        self,
        undo: TableUndo,
        foresight: Foresight,
        planned: Mapping[str, tuple[Key | None, Row]],
        reversals: Mapping[str, Reversal],
    ) -> None:
        if not planned:
            return
        labels = [reversals[key].label for key in planned]
        problems = foresight.problems(list(planned.values()))
        for position, foreign_key, _ in missing_parents(undo.rows.model, [row for _, row in planned.values()]):
            if not self._restores_rows_of(foreign_key.target_field.model._meta.db_table):
                problems.setdefault(position, f"the row that its {foreign_key.name} refers to is gone")
        for position, problem in problems.items():
            raise UndoRefused(
                f"Row {quoted(labels[position])} of {undo.rows.table} cannot be restored: {problem.rstrip('.')}.",
                [ByHand("change that first")],
            )

    def _restores_rows_of(self, table: str) -> bool:
        """Then a missing parent may be among them."""
        return any(undo.rows.table == table and undo.effect.count("restored") for undo in self.tables)

    def _rows_to_remove(self, undo: TableUndo) -> Iterator[list[StoredRow]]:
        for page in undo.reversals.pages():
            yield list(undo.rows.find(key for key, each in page.items() if each.is_inserted).values())

    def _is_going(self, table: str, referrer: Key) -> bool:
        """A row that is put back as it was before cannot refer to one that was inserted."""
        return any(undo.giving_way([referrer]) for undo in self.tables if undo.rows.table == table)


def _plan_restoring(
    undo: TableUndo, reversal: Reversal, row: StoredRow | None, edited: Differing
) -> tuple[Key | None, Row] | None:
    """The primary key and old values of a changed row, or None and all the values of a removed one."""
    rows = undo.rows
    label = quoted(reversal.label)
    if reversal.is_removed and row is None:
        values = row_to_put_back(rows, reversal)
        undo.effect.add(
            "restored", reversal.label, undo.effect.example_of("restored", reversal.label, values), after=values
        )
        return None, values
    if row is None:  # someone has deleted it, and that stands
        return None
    if reversal.is_removed:
        if not is_back(rows, reversal, row):
            edited.add([f"{label} (stored again)"])
        return None
    values, names = values_to_restore(rows, reversal, row)
    if names:
        edited.add([f"{label} ({', '.join(names)})"])
    if not values:
        return None
    before = {name: row.values[name] for name in values}
    example = None
    if undo.effect.wants_example("restored"):
        example = f"{label} ({undo.effect.describe(before, values)})"
    undo.effect.add("restored", reversal.label, example, before=before, after=values)
    return row.primary_key, values


def _rows(differing: Differing) -> str:
    return f"{counted(differing.count, 'row')}: {some_of(differing.examples, differing.count)}"


def _edited(table: str, differing: Differing) -> UndoRefused:
    return UndoRefused(
        f"An undo would lose later edits to {table}, in {_rows(differing)}.",
        [ByHand("change those rows back, or delete them, first")],
    )
