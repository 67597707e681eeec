"""Judges the whole of a correction or a sync, so that whatever can be known to fail is refused before a row changes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from batchadmin import check_progress
from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.chunks.reject_limit import may_set_aside
from batchadmin.engine.corrections import earlier_writers, keyed_rows, keyless_rows, mends, related_rows, sync
from batchadmin.engine.corrections.comparison import Comparison, reads_mended_rejects
from batchadmin.engine.corrections.new_parents import may_find_its_parent
from batchadmin.engine.corrections.records import count_records
from batchadmin.engine.corrections.repeats import refuse_repeated_effects
from batchadmin.engine.request import KEEP
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.descriptions import some_of
from batchadmin.engine.stored_rows.dry_run import DryChunk
from batchadmin.engine.stored_rows.effect import OnDifference
from batchadmin.engine.stored_rows.removing import Removal
from batchadmin.errors import CorrectionRefused, RecordConflict
from batchadmin.items.tables.fetch import Key, stored_rows
from batchadmin.text import counted, quoted
from batchadmin.ways_forward import Amend, AnswerMissing, ByHand, GiveOption, Undo, WayForward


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
    on_chunk: Callable[[DryChunk], None] | None = None,
    raise_if_stopping: Callable[[], None] = lambda: None,
) -> Iterator[Comparison]:
    """`run` is a dry one. `after_other_rows` says that earlier steps have yet to store rows that this one may need."""
    writer = step.chunk_writer
    sync.refuse_if_overtaken(step, run)
    with Comparison(step, run, on_difference) as comparison:
        is_amendable = writer.manifest_rows is not None and writer.has_natural_key
        check_progress.begin("Comparing the records with the table")
        comparison.scan.read(comparison.ancestor_ids if is_amendable else (), raise_if_stopping, on_chunk=on_chunk)
        earlier_writers.refuse_if_rows_cannot_be_found(comparison)
        related_rows.include_lists(comparison)
        if comparison.ancestors and writer.has_natural_key:
            keyed_rows.find_missing_rows(comparison)
        elif comparison.ancestors:
            keyless_rows.find_replaced_rows(comparison)
        is_removing_its_own = bool(comparison.to_remove)
        is_mend = reads_mended_rejects(step, run)
        if writer.sync and not is_mend:
            sync.compare(comparison, writer.sync)
        raise_if_stopping()

        count_records(comparison)
        _refuse_too_many_rejects(comparison, after_other_rows=after_other_rows)  # the rest may follow from that
        if comparison.ancestors and writer.has_natural_key:
            keyed_rows.note_other_holders(comparison)
            if is_removing_its_own:
                keyed_rows.refuse_unsafe_removal(comparison)
        if is_mend:
            mends.judge_stored_rows(comparison)
        _refuse_blind_removal(comparison)
        _refuse_broken_references(comparison)
        if comparison.ancestors:
            refuse_repeated_effects(comparison)
            related_rows.refuse_if_others_rely_on_lists(comparison)
            _ask_for_answers(comparison)
        yield comparison


def _refuse_too_many_rejects(comparison: Comparison, *, after_other_rows: bool) -> None:
    count = 0
    first = ""
    for bad in comparison.scan.bad:
        may_pass = may_find_its_parent(comparison, bad) or (after_other_rows and bad.may_need_other_rows)
        if not may_pass:
            count += 1
            first = first or f"{bad.place}: {bad.reason.rstrip('.')}"
    if count > (comparison.run.params["max_rejects"] or 0):
        comparison.refuse(*too_many_rejects(comparison.run, count, f"The first is {first}"))


def too_many_rejects(run: Run, count: int, example: str) -> tuple[str, list[WayForward]]:
    allowance = may_set_aside(run.params["max_rejects"])
    set_aside = GiveOption("max_rejects", str(count), condition="to set them aside", wording="{condition}, add {flag}")
    return (
        f"Step {run.step} would reject {counted(count, 'record')}, and {allowance}. {example.rstrip('.')}.",
        [ByHand("fix the input"), set_aside],
    )


def _refuse_blind_removal(comparison: Comparison) -> None:
    place = comparison.scan.set_aside.record_with_unknown_key
    if place and comparison.step.chunk_writer.has_natural_key and (comparison.to_remove or comparison.to_mark):
        comparison.refuse(
            f"The key of {place} cannot be read, so it may be the record of a row that seems to be missing.",
            [ByHand("fix that record"), keyed_rows.KEEP_THEM],
        )


def _refuse_broken_references(comparison: Comparison) -> None:
    if comparison.table is None or not comparison.to_remove:
        return
    table = comparison.table

    def is_going(referring_table: str, referrer: Key) -> bool:
        rows = table.with_primary_keys([referrer]) if referring_table == table.table else []
        return any(comparison.to_remove.get(row.key) for row in rows)

    obstacle = Removal(table).obstacle(comparison.rows_to_remove(), is_going) or _record_of_a_removed_parent(comparison)
    if obstacle:
        ways: list[WayForward] = [ByHand("change that first")]
        if table.has_natural_key:
            ways.append(keyed_rows.KEEP_THEM)
        if comparison.ancestors:
            ways.append(Undo(comparison.ancestors[-1].pk, wording="take the load back with {flag}, and launch again"))
        comparison.refuse(f"{obstacle}.", ways)


def _record_of_a_removed_parent(comparison: Comparison) -> str | None:
    """In a table that refers to itself, describes a record whose parent row would be removed.

    Without a natural key there is none, since a parent that goes may be replaced.
    """
    table = comparison.table
    assert table
    if not table.has_natural_key:
        return None
    for foreign_key in table.target.references_to_itself:
        target = foreign_key.target_field.attname
        for records in comparison.scan.records.pages():
            by_parent = {(record.values.get(foreign_key.attname),): record for record in records}
            parents = stored_rows(table.model, [target], by_parent.keys() - {(None,)}, table.primary_key)
            found = {tuple(row[name] for name in table.primary_key): value for value, row in parents.items()}
            rows = table.with_primary_keys(list(found))
            going = comparison.to_remove.among(row.key for row in rows)
            for row in rows:
                if row.key in going:
                    place = by_parent[found[row.primary_key]].place
                    return f"Row {quoted(row.label)} of {table.table} would be removed, but {place} refers to it"
    return None


def _ask_for_answers(comparison: Comparison) -> None:
    """Both questions are asked at once."""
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
    # Beside steps that have a key, the answer is meant for those.
    has_keys = any(step.chunk_writer.has_natural_key for step in comparison.run.job.chunk_steps)
    if not has_keys and comparison.to_remove and comparison.run.state.missing == KEEP:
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
