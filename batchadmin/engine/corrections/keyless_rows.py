"""A correction replaces the rows that have no natural key, except those that one of its records equals."""

from batchadmin.definition.chunk_step import ChunkStep
from batchadmin.definition.external import ExternalStep
from batchadmin.engine.corrections import after_mends
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.stored_rows.by_content import ContentMatcher
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.model_fields import fixed_defaults
from batchadmin.repository import loads, manifests
from batchadmin.repository.purging import HISTORY


def find_replaced_rows(comparison: Comparison) -> None:
    rows = comparison.rows
    if rows is None or comparison.step.chunk_writer.manifest_rows is None:
        return
    reads_a_table = comparison.step.chunk_reader.reads_rows and not comparison.reads_pinned_input
    if comparison.run.manifest.mends and reads_a_table and not after_mends.replaces_earlier_rows(comparison):
        return
    if comparison.table is None or comparison.table.lists or not _can_match(comparison):
        for page in rows.pages(comparison.ancestor_ids):
            comparison.effect.add_standing([row.values for row in page])
            comparison.remove(page)
        return
    names = comparison.scan.names | _names_that_ancestors_gave(comparison, comparison.table)
    with ContentMatcher(comparison.table, names, comparison.step.chunk_reader.record_number_field) as matcher:
        for page in rows.pages(comparison.ancestor_ids):
            comparison.effect.add_standing([row.values for row in page])
            matcher.count_rows(page)
        for all_records in comparison.scan.records.pages():
            # A key that is repeated must reach the writer the first time too, or the repeat would be stored.
            repeated = comparison.scan.repeated.among(record.key for record in all_records)
            records = [record for record in all_records if record.key not in repeated]
            for record, is_matched in zip(records, matcher.matched(records), strict=True):
                if is_matched:
                    comparison.unchanged.add(record.number)
        for page in matcher.unmatched():
            comparison.remove(page)


def _can_match(comparison: Comparison) -> bool:
    """The load knows a matched record by its number, so that must mean the same record each time it is read."""
    step = comparison.step
    run = comparison.run
    has_listed_partitions = isinstance(step.partitions_in(run), list)
    if has_listed_partitions or comparison.table_has_other_steps or not comparison.reads_pinned_input:
        return False
    return not any(_reads_by_provenance(other, comparison) for other in run.job.chunk_steps if other is not step)


def _reads_by_provenance(step: ChunkStep, comparison: Comparison) -> bool:
    """Whether another step may select these rows by the correction's id, which unchanged rows would not have."""
    assert comparison.table
    if isinstance(step, ExternalStep):  # it has made its calls for those
        return False
    run = comparison.run.as_dry_run()
    run.step = step.name
    try:
        queryset = step.chunk_reader.queryset(run)
    except Exception:  # the job's own function may count on the steps before it
        return True
    if queryset is None or run.state.has_used_rows_of:
        return False
    return bool(queryset.model._meta.db_table == comparison.table.table)


def _names_that_ancestors_gave(comparison: Comparison, table: TableRows) -> set[str]:
    """A field that the correction no longer gives must not keep its old value."""
    recorded = loads.of_instances(table.table, [summary.pk for summary in comparison.ancestors])
    writing = [load.row for load in recorded if load.row.write_count and not load.row.partitions.exists()]
    outputs = [row.checkpoint.output or {} for row in writing]
    if all(outputs) and not any(HISTORY in summary.purged for summary in comparison.ancestors):
        return {name for output in outputs for name in output["fields"]}

    # That was purged, or the first release did not record it.
    step = comparison.step
    if step.processor or not step.chunk_reader.reads_pinned_file:
        return set(fixed_defaults(table.model))
    manifest = comparison.run.state.manifest
    assert manifest
    layouts = [layout for each in manifests.ancestors(manifest) for layout in each.layouts.values()]
    return {name for layout in layouts for name in layout.get("positions", ())}
