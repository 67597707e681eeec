"""Judges the whole of a correction or a sync, so that whatever can be known to fail is refused before a row changes."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.corrections import keyed_rows, keyless_rows, sync
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.corrections.repeats import refuse_repeated_effects
from batchadmin.engine.request import KEEP
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.descriptions import some_of
from batchadmin.engine.stored_rows.effect import OnDifference
from batchadmin.engine.stored_rows.removing import Removal
from batchadmin.engine.stored_rows.scan import BadRecord, Record
from batchadmin.errors import CorrectionRefused, RecordConflict
from batchadmin.items.tables.fetch import Key, Row
from batchadmin.items.tables.foresight import Foresight
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.repository import ledger
from batchadmin.text import counted, quoted
from batchadmin.ways_forward import Amend, AnswerMissing, ByHand, GiveOption, WayForward


def is_judged(step: ChunkStep, run: Run) -> bool:
    manifest = run.state.manifest
    corrects_rows = manifest is not None and manifest.corrects_id is not None and step.chunk_writer.can_preview
    return corrects_rows or step.chunk_writer.sync is not None


@contextmanager
def judge(
    step: ChunkStep,
    run: Run,
    *,
    after_other_rows: bool = False,
    on_difference: OnDifference | None = None,
    raise_if_stopping: Callable[[], None] = lambda: None,
) -> Iterator[Comparison]:
    """`run` is a dry one. `after_other_rows` says that earlier steps have yet to store rows that this one may need."""
    writer = step.chunk_writer
    sync.refuse_if_overtaken(step, run)
    with Comparison(step, run, on_difference) as comparison:
        is_amendable = writer.manifest_rows is not None and writer.has_natural_key
        comparison.scan.read(comparison.ancestor_ids if is_amendable else (), raise_if_stopping)
        if comparison.ancestors and writer.has_natural_key:
            keyed_rows.find_missing_rows(comparison)
        elif comparison.ancestors:
            keyless_rows.find_replaced_rows(comparison)
        is_removing_its_own = bool(comparison.to_remove)
        if writer.sync:
            sync.find_lacking_rows(comparison, writer.sync)
            sync.find_returning_rows(comparison)
        raise_if_stopping()

        _count_records(comparison)
        if comparison.ancestors and writer.has_natural_key:
            keyed_rows.note_other_holders(comparison)
            if is_removing_its_own:
                keyed_rows.refuse_unsafe_removal(comparison)
        _refuse_blind_removal(comparison)
        _refuse_broken_references(comparison)
        if comparison.ancestors:
            refuse_repeated_effects(comparison)
            _ask_for_answers(comparison)
        _refuse_too_many_rejects(comparison, after_other_rows=after_other_rows)
        yield comparison


def _count_records(comparison: Comparison) -> None:
    scan = comparison.scan
    effect = comparison.effect
    effect.counts["unchanged"] = scan.counts[ledger.PRESENT]
    effect.counts["filtered"] = scan.counts[ledger.FILTERED]
    with ExitStack() as stack:
        foresight = None
        if comparison.table:
            giving_way = _GivingWay(comparison, comparison.table)
            rehearses = not comparison.table.save  # otherwise the dry run has validated each row
            foresight = stack.enter_context(Foresight(comparison.table.model, giving_way, rehearses=rehearses))
        for page in scan.records.pages():
            records = [record for record in page if record.number not in comparison.unchanged]
            effect.counts["unchanged"] += len(page) - len(records)
            problems = foresight.problems(_as_rows(comparison, records)) if foresight and records else {}
            scan.bad.extend(
                [BadRecord(records[at].place, records[at].key, problem) for at, problem in problems.items()]
            )
            for position, record in enumerate(records):
                if position not in problems:
                    _count_record(comparison, record)
    for bad in scan.bad:
        example = f"{bad.place}: {bad.reason}"
        effect.add("rejected", bad.key, example, where=bad.place, reason=bad.reason, changes_table=False)


def _count_record(comparison: Comparison, record: Record) -> None:
    effect = comparison.effect
    where = record.place if effect.on_difference else ""
    if record.change is None:
        is_known_by_key = comparison.step.chunk_writer.has_natural_key
        example = (
            None if is_known_by_key or not record.values else effect.example_of("added", record.key, record.values)
        )
        effect.add("added", record.key, example, after=record.values, where=where)
        return
    before, after = record.change
    example = None
    if effect.wants_example("changed"):
        example = f"{quoted(record.key)} ({effect.describe(before, after)})"
    effect.add("changed", record.key, example, before=before, after=after, where=where)


def _as_rows(comparison: Comparison, records: Sequence[Record]) -> list[tuple[Key | None, Row]]:
    table = comparison.table
    assert table
    provenance = table.target.provenance
    stamp = {provenance.attname: table.target.stamp(comparison.run.manifest.id)} if provenance else {}
    stored = table.find([record.key for record in records if record.change])
    rows: list[tuple[Key | None, Row]] = []
    for record in records:
        if record.change and record.key in stored:
            supplied = {name: value for name, value in record.values.items() if name in record.change[1]}
            rows.append((stored[record.key].primary_key, supplied | stamp))
        else:
            rows.append((None, {**record.values, **stamp}))
    return rows


class _GivingWay:
    """Picks the stored rows that will have been removed or changed."""

    def __init__(self, comparison: Comparison, table: TableRows) -> None:
        self._comparison = comparison
        self._table = table

    def __call__(self, primary_keys: Sequence[Key]) -> Collection[Key]:
        rows = self._table.with_primary_keys(primary_keys)
        keys = [row.key for row in rows]
        accepted = self._comparison.scan.accepted.among(keys) if self._table.has_natural_key else {}
        amended = {key for key, first in accepted.items() if first.outcome == ledger.AMENDED}
        removed = self._comparison.to_remove.among(keys)
        return {row.primary_key for row in rows if row.key in removed or row.key in amended}


def _refuse_too_many_rejects(comparison: Comparison, *, after_other_rows: bool) -> None:
    """It comes first among the obstacles, since the others may only follow from it."""
    refers_to_itself = comparison.table is not None and comparison.table.target.refers_to_itself
    count = 0
    first = ""
    for bad in comparison.scan.bad:
        may_pass = (bad.lacks_parent and refers_to_itself) or (after_other_rows and bad.may_need_other_rows)
        if not may_pass:
            count += 1
            first = first or f"{bad.place}: {bad.reason.rstrip('.')}"
    limit = comparison.run.params["max_rejects"] or 0
    if count <= limit:
        return
    set_aside = GiveOption("max_rejects", str(count), condition="to set them aside", wording="{condition}, add {flag}")
    comparison.refuse(
        f"Step {comparison.step.name} would reject {counted(count, 'record')}, which is more than max_rejects={limit}. "
        f"The first is {first}.",
        [ByHand("mend the input"), set_aside],
    )
    comparison.obstacles.insert(0, comparison.obstacles.pop())


def _refuse_blind_removal(comparison: Comparison) -> None:
    place = comparison.scan.reject_with_unknown_key
    if place and comparison.step.chunk_writer.has_natural_key and (comparison.to_remove or comparison.to_mark):
        comparison.refuse(
            f"The key of {place} cannot be read, so it may be the record of a row that seems to be missing.",
            [ByHand("mend that record"), keyed_rows.KEEP_THEM],
        )


def _refuse_broken_references(comparison: Comparison) -> None:
    if comparison.table is None or not comparison.to_remove:
        return
    table = comparison.table

    def is_going(referring_table: str, referrer: Key) -> bool:
        rows = table.with_primary_keys([referrer]) if referring_table == table.table else []
        return any(comparison.to_remove.get(row.key) for row in rows)

    obstacle = Removal(table).obstacle(comparison.rows_to_remove(), is_going)
    if obstacle:
        ways: list[WayForward] = [ByHand("change that first")]
        if table.has_natural_key:
            ways.append(keyed_rows.KEEP_THEM)
        comparison.refuse(f"{obstacle}.", ways)


def _ask_for_answers(comparison: Comparison) -> None:
    """Both questions are asked at once, and before any obstacle that a different answer might avoid."""
    amend = _question_about_amending(comparison)
    missing = keyed_rows.question_about_missing_rows(comparison)
    if amend and missing:
        ways = [
            Amend(wording="look at it with --plan, then add {flag} with --missing remove or --missing keep"),
            *(AnswerMissing(way.answer) for way in missing[1] if isinstance(way, AnswerMissing)),
        ]
        comparison.obstacles.append(RecordConflict(f"{amend} {missing[0]}", ways))
    elif amend:
        ways = [Amend(wording="look at it with --plan, then add {flag} to replace them")]
        comparison.obstacles.append(RecordConflict(amend, ways))
    elif missing:
        comparison.obstacles.append(CorrectionRefused(*missing))
    has_key = comparison.step.chunk_writer.has_natural_key
    if not has_key and comparison.to_remove and comparison.run.state.missing == KEEP:
        comparison.refuse(
            f"The rows of step {comparison.step.name} have no key, so keeping the missing ones would double each "
            "row that has changed.",
            [Amend(wording="give {flag} without --missing keep")],
        )


def _question_about_amending(comparison: Comparison) -> str | None:
    writer = comparison.step.chunk_writer
    effect = comparison.effect
    if comparison.run.may_amend or writer.manifest_rows is None:
        return None
    if not writer.has_natural_key and effect.count("removed"):
        examples = some_of(effect.examples["removed"], effect.count("removed"))
        return (
            f"The rows of {comparison.run.job.name} have no key, so the correction would remove "
            f"{counted(effect.count('removed'), 'committed row')} that none of its records equals: {examples}."
        )
    if effect.count("changed"):
        examples = some_of(effect.examples["changed"], effect.count("changed"))
        changed = f"The correction would change {counted(effect.count('changed'), 'committed row')}: {examples}."
        return " ".join([changed, *effect.notes])
    return None
