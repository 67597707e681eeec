"""A correction replaces the rows that have no natural key, except those that one of its records equals."""

from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.stored_rows.by_content import ContentMatcher
from batchadmin.repository import manifests


def find_replaced_rows(comparison: Comparison) -> None:
    rows = comparison.step.chunk_writer.manifest_rows
    if rows is None:
        return
    if comparison.table is None or not _can_match(comparison):
        for page in rows.pages(comparison.ancestor_ids):
            comparison.effect.add_standing([row.values for row in page])
            comparison.remove(page)
        return
    names = comparison.scan.names | _columns_of_ancestors(comparison)
    with ContentMatcher(comparison.table, names, comparison.step.chunk_reader.record_number_field) as matcher:
        for page in rows.pages(comparison.ancestor_ids):
            comparison.effect.add_standing([row.values for row in page])
            matcher.count_rows(page)
        for records in comparison.scan.records.pages():
            for record, is_matched in zip(records, matcher.matched(records), strict=True):
                if is_matched:
                    comparison.unchanged.add(record.number)
        for page in matcher.unmatched():
            comparison.remove(page)


def _can_match(comparison: Comparison) -> bool:
    """The load knows a matched record by its number, so that must mean the same record each time it is read."""
    step = comparison.step
    run = comparison.run
    reads_pinned_input = step.name in run.job.manifest_steps or run.state.has_opened_source
    has_listed_partitions = isinstance(step.partitions_in(run), list)
    return reads_pinned_input and not has_listed_partitions and not comparison.table_has_other_steps


def _columns_of_ancestors(comparison: Comparison) -> set[str]:
    """A column that the correction no longer has must not keep its old values."""
    manifest = comparison.run.state.manifest
    assert manifest
    layouts = [each.layouts.get(comparison.step.name) or {} for each in manifests.ancestors(manifest)]
    return {name for layout in layouts for name in layout.get("positions", ())}
