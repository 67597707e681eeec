"""Finds the rows with a natural key that a correction lacks, and applies the operator's answer to them."""

from collections.abc import Iterator, Sequence

from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.corrections.lacking_rows import LackingRows
from batchadmin.engine.request import KEEP, REMOVE
from batchadmin.engine.stored_rows.descriptions import EXAMPLES_IN_A_REFUSAL, name_of, some_of
from batchadmin.engine.stored_rows.other_loads import OtherLoads
from batchadmin.items.stored_rows import StoredRow
from batchadmin.repository import ledger, loads, writers
from batchadmin.repository.loads import Moment
from batchadmin.repository.models import Amendment, InstanceSummary
from batchadmin.spill import DiskDict
from batchadmin.text import counted, quoted
from batchadmin.ways_forward import AnswerMissing, ByHand, Undo, WayForward

KEEP_THEM = AnswerMissing(KEEP, wording="add {flag} to leave the missing rows in place")


def find_missing_rows(comparison: Comparison) -> None:
    sync = comparison.step.chunk_writer.sync
    if sync and sync.delete and comparison.run.state.missing != KEEP:  # the sync removes them
        return
    with _keys_not_given(comparison) as brought:
        for page in _with_our_provenance(comparison):
            _answer(comparison, page, brought, is_ours=True)
            brought.discard(row.key for row in page)
        if comparison.table:
            for keys in brought.pages():
                _answer(comparison, list(comparison.table.find(keys).values()), brought, is_ours=False)
    _refuse_if_unknown(comparison)


def _keys_not_given(comparison: Comparison) -> DiskDict[str]:
    if comparison.table is None:
        return DiskDict[str]()
    standing = [each.pk for each in comparison.ancestors] + [comparison.run.instance_id]
    chain = loads.of_instances(comparison.table.table, standing)
    return loads.keys_brought(comparison.table, chain, comparison.scan.given_among)


def _with_our_provenance(comparison: Comparison) -> Iterator[list[StoredRow]]:
    writer = comparison.step.chunk_writer
    if writer.manifest_rows is None:
        return
    table = comparison.table
    if table:
        walk = LackingRows(comparison, None, adds_to_totals=not writer.sync)  # a sync has totals of its own
        yield from walk.among(table.all_rows().filter(table.stamped_by(comparison.ancestor_ids)))
        return
    for page in writer.manifest_rows.pages(comparison.ancestor_ids):
        comparison.effect.add_standing([row.values for row in page])
        lacking = comparison.scan.lacking_among([row.key for row in page])
        yield [row for row in page if row.key in lacking]


def _answer(comparison: Comparison, rows: Sequence[StoredRow], brought: DiskDict[str], *, is_ours: bool) -> None:
    """`is_ours` says that the rows carry the provenance of one of the correction's ancestors."""
    writer = comparison.step.chunk_writer
    first_outcomes = brought.among(row.key for row in rows)
    inserted = []
    amended = []  # they were there before, and have the values of a manifest that is being replaced
    shared = []
    for row in rows:
        outcome = first_outcomes.get(row.key, ledger.WRITTEN)
        if is_ours and not writer.updates_rows:
            inserted.append(row)
        elif not is_ours and writer.manifest_rows:
            shared.append(row)
        elif outcome == ledger.WRITTEN:
            inserted.append(row)
        elif outcome == ledger.AMENDED or is_ours:
            amended.append(row)
        else:
            shared.append(row)
    if writer.sync:  # it deals with the rows that it has only found
        shared = []

    if comparison.run.state.missing != REMOVE or comparison.may_lack_rows_by_design:
        staying = [*inserted, *amended, *shared]
        comparison.note("missing", staying)
        comparison.to_list.extend([(Amendment.Kind.MISSING, row) for row in staying])
        return
    comparison.remove(inserted)
    comparison.note("released", shared)
    comparison.to_list.extend([(Amendment.Kind.RELEASED, row) for row in shared])
    if amended and not comparison.obstacles:
        last = comparison.ancestors[-1]
        comparison.refuse(
            f"Row {quoted(amended[0].key)} was there before {name_of(last)} updated it, so it cannot be removed.",
            [Undo(last.pk, wording="take that back with {flag}, and launch again"), KEEP_THEM],
        )


def _refuse_if_unknown(comparison: Comparison) -> None:
    """Without the ledger, only their provenance can tell which rows a manifest inserted."""
    missing = comparison.run.state.missing
    table = comparison.table
    if table is None or not loads.needs_written_keys(table) or missing not in ("", REMOVE):
        return
    is_asked_anyway = table.target.provenance is not None and not comparison.to_remove
    if is_asked_anyway or (comparison.step.chunk_writer.sync and missing != REMOVE):
        return
    for summary in comparison.ancestors:
        if summary.records and loads.has_lost_its_keys(summary):
            comparison.refuse(
                f"The history of {name_of(summary)} was purged, so there is no way to tell which rows it inserted.",
                [KEEP_THEM],
            )
            return
        if table.target.provenance is None and _stored_rows_without_keys(comparison, summary):
            comparison.refuse(
                f"The writer of step {comparison.step.name} had no key when {name_of(summary)} ran, so there is no "
                "way to tell which rows it inserted.",
                [KEEP_THEM],
            )
            return


def _stored_rows_without_keys(comparison: Comparison, summary: InstanceSummary) -> bool:
    assert comparison.table
    counts = writers.stored_counts(summary)
    if not any(counts.get(name) for name in writers.of_step(summary, comparison.run.job, comparison.step.name)):
        return False
    return not any(load.has_keys for load in loads.of_instances(comparison.table.table, [summary.pk]))


def question_about_missing_rows(comparison: Comparison) -> tuple[str, list[WayForward]] | None:
    """A corrected file is usually whole, but some have only the changed records. Only the operator knows which."""
    count = comparison.effect.count("missing")
    if comparison.run.state.missing or not count or comparison.may_lack_rows_by_design:
        return None
    examples = some_of(comparison.effect.examples["missing"], count)
    ways: list[WayForward] = [
        AnswerMissing(REMOVE, wording="add {flag} if they were withdrawn"),
        AnswerMissing(KEEP, wording="{flag} if they still stand"),
    ]
    return f"The correction lacks {counted(count, 'row')} that it corrects: {examples}.", ways


def refuse_unsafe_removal(comparison: Comparison) -> None:
    if comparison.table_has_other_steps:
        comparison.refuse(
            f"Another step of {comparison.run.job.name} writes the same table, so there is no way to tell which of "
            f"the missing rows step {comparison.step.name} wrote.",
            [KEEP_THEM, Undo(comparison.ancestors[-1].pk, wording="take the load back with {flag}, and launch again")],
        )
    if comparison.table is None:
        return
    others = _other_loads(comparison)
    purged = others.with_purged_keys()
    if purged:
        comparison.refuse(
            f"The history of {comparison.name_of(purged)} was purged, so there is no way to tell whether its input "
            "had the missing rows too.",
            [KEEP_THEM],
        )
    with DiskDict[Moment]() as sought:
        for keys in comparison.to_remove.pages():
            sought.update(dict.fromkeys(keys, _beginning(comparison)))
        for use in others.bringing(sought):
            comparison.refuse(
                f"Row {quoted(use.keys[0])} would be removed, but {comparison.name_of(use.summary)} brought it too.",
                [ByHand("correct or undo that instance first"), KEEP_THEM],
            )
            return


def note_other_holders(comparison: Comparison) -> None:
    """Notes which other loads also have rows that the correction would amend."""
    if comparison.table is None or not comparison.effect.count("changed"):
        return
    holders: dict[str, str] = {}
    beginning = _beginning(comparison)
    with DiskDict[Moment]() as sought:
        for records in comparison.scan.records.pages():
            sought.update({record.key: beginning for record in records if record.change})
        for use in _other_loads(comparison).bringing(sought):
            holders.setdefault(comparison.name_of(use.summary), use.keys[0])
    for holder, key in list(holders.items())[:EXAMPLES_IN_A_REFUSAL]:
        comparison.effect.notes.append(f"Row {quoted(key)} would change, and {holder} also holds it.")


def _beginning(comparison: Comparison) -> Moment:
    return Moment.at_launch_of(comparison.ancestors[0])


def _other_loads(comparison: Comparison) -> OtherLoads:
    assert comparison.table
    return OtherLoads(comparison.table, comparison.chain, comparison.ancestors[0].created_at)
