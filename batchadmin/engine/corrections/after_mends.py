"""Whether a later step without a key adds to its earlier rows or replaces them, in a load of mended rejects.

Adding doubles them if it is given the import's rows again, and replacing loses them if it is not.
"""

from collections.abc import Mapping, Sequence

from django.db.models import QuerySet

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.steps.run import Run
from batchadmin.engine.stored_rows.by_content import ContentMatcher
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.manifests.rows import rows_of
from batchadmin.repository import step_history
from batchadmin.ways_forward import ByHand, Undo

Writers = Mapping[str, TableRows]  # of one table, by step name


def replaces_earlier_rows(comparison: Comparison) -> bool:
    """Whether the step replaces its earlier rows. False if it adds to them, and also if it is refused."""
    assert comparison.rows
    run = comparison.run.as_dry_run()  # a processor's use of rows_of says nothing about what the step is given
    given = _querysets(comparison.step, run)
    if given is None:
        return _refuse(comparison)
    if not any(queryset.exists() for queryset in given):
        return False
    writers = _writers_of(given, run)
    if not writers:  # in that table, the import's rows cannot be told from the mended ones
        return _refuse(comparison)
    if _have_only_the_new_id(given, writers, run):
        # A later step may stamp the import's rows with the new id too.
        if writers.keys() <= run.job.file_readers.keys() or not any(comparison.rows.pages(comparison.ancestor_ids)):
            return False
        if not _have_replaced_all_their_rows(writers, run):
            return _refuse(comparison)
    if not run.state.has_used_rows_of and not _are_the_rows_of_the_chain(given, writers, run):
        return _refuse(comparison)
    if comparison.table_has_other_steps:
        cause = (
            f"Step {comparison.step.name} would replace its earlier rows, but another step has rows in that table too."
        )
        comparison.refuse(cause, [_undo(comparison)])
        return False
    if not _gives_every_earlier_row_again(comparison):
        cause = (
            f"There is no way to tell whether step {comparison.step.name} would make each of its earlier rows again "
            "with the same values, so it cannot replace them. The import needs a correction with a whole file instead."
        )
        comparison.refuse(cause, [_undo(comparison)])
        return False
    return True


def _gives_every_earlier_row_again(comparison: Comparison) -> bool:
    """Nothing else proves that a filter on rows_of has not left the import's records out."""
    if comparison.table is None:
        return False
    number_field = comparison.step.chunk_reader.record_number_field
    with ContentMatcher(comparison.table, comparison.scan.names, number_field) as matcher:
        for page in comparison.table.pages(comparison.ancestor_ids):
            matcher.count_rows(page)
        for records in comparison.scan.records.pages():
            matcher.matched(records)
        return not any(matcher.unmatched())


def _querysets(step: ChunkStep, run: Run) -> list[QuerySet] | None:
    """The querysets that the step reads, one for each listed partition. None if the reader does not tell."""
    partitions = step.partitions_in(run)
    run.state.has_used_rows_of = False  # only the reader's use of it counts
    querysets = []
    for value in partitions if isinstance(partitions, list) else [None]:
        run.partition = value
        queryset = step.chunk_reader.queryset(run)
        if queryset is None:
            return None
        querysets.append(queryset)
    return querysets


def _writers_of(given: Sequence[QuerySet], run: Run) -> Writers:
    """The job's steps that write the table of these querysets. Empty unless they are all of one table."""
    tables = {queryset.model._meta.db_table for queryset in given}
    written = {step.name: step.chunk_writer.table_rows for step in run.job.chunk_steps}
    return {name: rows for name, rows in written.items() if rows and tables == {rows.table}}


def _have_only_the_new_id(given: Sequence[QuerySet], writers: Writers, run: Run) -> bool:
    stamps = (rows.stamped_by([run.manifest.id]) for rows in writers.values() if rows.target.provenance)
    return any(not any(queryset.exclude(stamp).exists() for queryset in given) for stamp in stamps)


def _have_replaced_all_their_rows(writers: Writers, run: Run) -> bool:
    """That the earlier rows are gone does not prove it, since a task may have emptied the table."""
    return all(
        rows.target.provenance
        and not rows.count(run.corrected)
        and step_history.has_changed_rows(run.instance_id, name)
        for name, rows in writers.items()
    )


def _are_the_rows_of_the_chain(given: Sequence[QuerySet], writers: Writers, run: Run) -> bool:
    """Whether the querysets select all the rows of this chain of manifests, and no others.

    Another import's rows may have been worked on already.
    """
    name = next((name for name, rows in writers.items() if rows.target.provenance), None)
    if name is None:
        return False
    chain = rows_of(run.job, [run.manifest.id], name, with_shared=True)
    left_out = chain
    for each in given:
        queryset = each.using(chain.db)
        if queryset.exclude(pk__in=chain.values("pk")).exists():
            return False
        left_out = left_out.exclude(pk__in=queryset.values("pk"))
    return not left_out.exists()


def _refuse(comparison: Comparison) -> bool:
    ways = [
        ByHand("have that step read all its rows with run.rows_of"),
        _undo(comparison),
    ]
    cause = (
        f"There is no way to tell whether step {comparison.step.name} reads only the mended rows, or the import's "
        "earlier rows too, so it could double or lose rows."
    )
    comparison.refuse(cause, ways)
    return False


def _undo(comparison: Comparison) -> Undo:
    return Undo(comparison.run.instance_id, wording="take this load back with {flag}")
