"""Records of a table that refers to itself, whose parent is not stored until the same input brings it.

A dry run stores nothing, so it rejects them, and never learns their values.
"""

from collections.abc import Iterator

from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.engine.stored_rows.scan import BadRecord
from batchadmin.spill import in_pages
from batchadmin.text import counted, quoted


def may_find_its_parent(comparison: Comparison, bad: BadRecord) -> bool:
    table = comparison.table
    if table is None or not table.target.may_need_earlier_records or not bad.lacks_parent:
        return False
    if bad.sought_parent is None:
        return True
    field, value = bad.sought_parent
    return [field] != list(map(str, table.target.key)) or bool(comparison.scan.given_among([value]))


def has_new_parent(comparison: Comparison, bad: BadRecord) -> bool:
    """Whether the input is known to have a record for the parent that was looked up."""
    table = comparison.table
    if table is None or not table.has_natural_key or bad.sought_parent is None:
        return False
    return [bad.sought_parent[0]] == list(map(str, table.target.key)) and may_find_its_parent(comparison, bad)


def count_records_with_new_parents(comparison: Comparison) -> None:
    """Such a record counts as changed if its row is stored, since that row cannot have the new parent yet."""
    effect = comparison.effect
    count = 0
    for page in in_pages(bad for bad in comparison.scan.bad if has_new_parent(comparison, bad)):
        assert comparison.table
        keys = comparison.table.canonical([bad.key for bad in page])
        stored = comparison.table.find(keys)
        for bad, key in zip(page, keys, strict=True):
            if key in stored:
                effect.add("changed", key, f"{quoted(key)} (a new parent)", where=bad.place, changes_table=False)
            else:
                effect.add("added", key, None, where=bad.place, changes_table=False)
        count += len(page)
    if count:
        effect.notes.append(f"The totals leave out {counted(count, 'record')} whose parent is added by the same input.")


def keys_that_may_be_accepted(comparison: Comparison) -> Iterator[list[str]]:
    for page in in_pages(bad.key for bad in comparison.scan.bad if may_find_its_parent(comparison, bad)):
        assert comparison.table
        yield list(comparison.table.canonical(page))
