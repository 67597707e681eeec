from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from django import forms
from django.db.models import QuerySet

from batchadmin.errors import InvalidJobDefinition

MAX_MISSING = "max_missing"
SYNC_OPTIONS: Mapping[str, forms.Field] = {
    MAX_MISSING: forms.FloatField(
        required=False,
        min_value=0,
        max_value=1,
        label="Share of rows that may be missing",
        help_text="An input that lacks more of the stored rows is refused. Give 0.25 for a quarter.",
    )
}


@dataclass(frozen=True, eq=False)
class Sync:
    """Says what happens to the rows of `queryset` that an input lacks: they get the values in `mark`, or are deleted.

    `queryset` may be a function `fn(run)`, and a value in `mark` a function without arguments, such as `timezone.now`.
    An input that lacks a larger share of the rows than `max_missing` is refused.
    """

    queryset: QuerySet | Callable[[Any], QuerySet]
    _: KW_ONLY
    mark: Mapping[str, Any] = field(default_factory=dict)
    delete: bool = False
    max_missing: float = 0.1

    def __post_init__(self) -> None:
        if not isinstance(self.queryset, QuerySet) and (isinstance(self.queryset, type) or not callable(self.queryset)):
            raise InvalidJobDefinition("Give Sync a queryset, such as Product.objects.all(), or a function fn(run).")
        if not isinstance(self.mark, Mapping) or bool(self.mark) == bool(self.delete):
            raise InvalidJobDefinition('Give Sync either mark={"field": value} or delete=True.')
        if not isinstance(self.max_missing, int | float) or not 0 <= self.max_missing <= 1:
            raise InvalidJobDefinition("Give Sync a max_missing from 0 to 1; it is a share of the rows.")

    def rows(self, run: Any) -> QuerySet:
        return self.queryset if isinstance(self.queryset, QuerySet) else self.queryset(run)

    def limit(self, run: Any) -> float:
        given = run.params.get(MAX_MISSING)
        return self.max_missing if given is None else float(given)
