"""Refuses a correction that would make a processor's other writes, or an outside call, happen a second time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.stored_rows.descriptions import name_of
from batchadmin.engine.stored_rows.side_effects import OutsideCalls, wrote_elsewhere
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.text import quoted
from batchadmin.ways_forward import ByHand


def refuse_repeated_effects(comparison: Comparison) -> None:
    step = comparison.step
    replaces_rows = bool(comparison.to_remove or comparison.effect.count("changed"))
    what_it_does = _what_would_repeat_writes(comparison, replaces_rows=replaces_rows)
    summary = wrote_elsewhere(step, comparison.ancestors, does_so_now=comparison.scan.wrote_elsewhere)
    if what_it_does and summary:
        comparison.refuse(
            f"Step {step.name} of {name_of(summary)} also wrote elsewhere, beyond storing its records, and the "
            f"correction would {what_it_does}. Those writes cannot be taken back, and could be made twice.",
            [ByHand("make a repeat of them harmless, and give the step replay_safe=True")],
        )
    if replaces_rows and comparison.table:
        _refuse_second_calls(comparison, comparison.table)


def _what_would_repeat_writes(comparison: Comparison, *, replaces_rows: bool) -> str | None:
    """Only a processor's writes for a present record are rolled back."""
    if replaces_rows:
        return "change or remove its rows"
    if comparison.scan.wrote_for_filtered:
        return "write again for records that it filters out"
    is_subclassed = comparison.table is not None and comparison.step.chunk_writer.may_write_for_rejects
    if is_subclassed and comparison.effect.count("unchanged"):
        return "give its writer's own code the same records again"
    return None


def _refuse_second_calls(comparison: Comparison, table: TableRows) -> None:
    with OutsideCalls(table, since=comparison.ancestors[0].created_at) as calls:
        if not calls:
            return
        for rows, new_values in _rows_concerned(comparison, table):
            for step, row in calls.losing_their_key(rows, new_values):
                comparison.refuse(
                    f"Step {step.name} has made its call for row {quoted(row.label)} of {table.table}. The correction "
                    "would remove that row or change its key, so the call could be made again.",
                    ways_past_a_second_call(step.name),
                )
                return


def ways_past_a_second_call(step_name: str) -> list[ByHand]:
    return [
        ByHand("leave that record as it was"),
        ByHand(f"give step {step_name} replay_safe=True, if a second call does no harm"),
    ]


def _rows_concerned(
    comparison: Comparison, table: TableRows
) -> Iterator[tuple[Sequence[StoredRow], Mapping[str, Mapping[str, Any]]]]:
    for rows in comparison.rows_to_remove():
        yield rows, {}
    for records in comparison.scan.records.pages():
        new_values = {record.key: record.values for record in records if record.change}
        yield list(table.find(new_values).values()), new_values
