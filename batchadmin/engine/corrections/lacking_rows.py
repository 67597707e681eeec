"""Walks the rows that stand, and picks out those for which the input has no record."""

from collections.abc import Iterator
from itertools import compress

from django.db.models import QuerySet

from batchadmin import check_progress
from batchadmin.engine.corrections.comparison import Comparison
from batchadmin.items.stored_rows import StoredRow
from batchadmin.items.tables.marking import Marking
from batchadmin.items.values.columns import Columns, as_dicts


class LackingRows:
    """Usually only those rows are fetched whole. Rows that have the mark of `marking` are passed over."""

    def __init__(self, comparison: Comparison, marking: Marking | None, *, adds_to_totals: bool) -> None:
        self._comparison = comparison
        self._marking = marking
        self._adds_to_totals = adds_to_totals
        money_names = comparison.effect.money_names if adds_to_totals else []
        self._totals_need_whole_rows = money_names is None
        self._money_names = money_names or []
        self.standing = 0  # is counted as the rows are walked

    def among(self, queryset: QuerySet) -> Iterator[list[StoredRow]]:
        table = self._comparison.table
        assert table
        names = [*self._money_names, *(self._marking.names if self._marking else ())]
        check_progress.begin("Looking for rows that the input lacks")
        for page in table.pages_chosen(queryset, names, self._choose):
            if self._totals_need_whole_rows:
                self._comparison.effect.add_standing([row.values for row in page])
                lacking = self._comparison.scan.lacking_among([row.key for row in page])
                page = [row for row in page if row.key in lacking]
            yield page

    def _choose(self, keys: list[str], columns: Columns) -> list[bool]:
        are_standing = self._are_unmarked(columns) if self._marking else [True] * len(keys)
        count = sum(are_standing)
        self.standing += count
        check_progress.advance()
        if self._totals_need_whole_rows:
            return are_standing
        if self._adds_to_totals:
            amounts = {name: list(compress(columns[name], are_standing)) for name in self._money_names}
            self._comparison.effect.add_standing_columns(amounts, count)
        lacking = self._comparison.scan.lacking_among(list(compress(keys, are_standing)))
        return list(map(lacking.__contains__, keys))

    def _are_unmarked(self, columns: Columns) -> list[bool]:
        assert self._marking
        marks = as_dicts({name: columns[name] for name in self._marking.names})
        return [not self._marking.is_on(mark) for mark in marks]
