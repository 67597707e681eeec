"""What a correction, a sync or an undo would do to one table: as counts, totals, examples and a list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from batchadmin import plain_json
from batchadmin.engine.stored_rows.descriptions import describe_values
from batchadmin.items.tables.related.lists import without_lists
from batchadmin.items.tables.table_rows import TableRows
from batchadmin.items.values.custom_fields import HIDDEN, converts_values, hides_values
from batchadmin.text import quoted

MAX_EXAMPLES = 10
_VALUES_IN_AN_EXAMPLE = 4
_ALWAYS_SHOWN = ("added", "changed", "unchanged", "missing", "restored")
DIFFERENCE_COLUMNS = ["job", "step", "difference", "key", "where", "reason", "before", "after"]

Values = Mapping[str, Any]
OnDifference = Callable[[Sequence[str]], None]  # is given a row of DIFFERENCE_COLUMNS


@dataclass
class Total:
    """The number of rows, or the sum of a money column, before and after the change."""

    name: str
    before: Decimal = Decimal(0)
    change: Decimal = Decimal(0)
    missing: Decimal = Decimal(0)  # the part of `after` that is in rows which the input lacks

    @property
    def after(self) -> Decimal:
        return self.before + self.change

    def shown(self, figure: str) -> str:
        value = getattr(self, figure)
        return f"{value:+,f}" if figure == "change" and value else f"{value:,f}"

    def as_data(self) -> dict[str, str]:
        figures = {name: format(getattr(self, name), "f") for name in ("before", "change", "after", "missing")}
        return {"name": self.name, **figures}

    @classmethod
    def from_data(cls, data: Mapping[str, str]) -> "Total":
        return cls(data["name"], Decimal(data["before"]), Decimal(data["change"]), Decimal(data["missing"]))


@dataclass
class Effect:
    job: str
    step: str
    rows: TableRows | None = None
    on_difference: OnDifference | None = None
    counts: dict[str, int] = field(default_factory=dict)
    examples: dict[str, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        money = self.rows.target.money_fields if self.rows else []
        fields = self.rows.model._meta.concrete_fields if self.rows else ()
        self.hidden = {field.attname: HIDDEN for field in fields if hides_values(field)}
        self.table = self.rows.table if self.rows else ""
        self._rows_total = Total("rows")
        # By the label of the list that has the field, which is None for the rows' own, and the field's name.
        self._money_totals: dict[tuple[str | None, str], Total] = {
            (None, field.attname): Total(field.name) for field in money
        }
        children = self.rows.target.children if self.rows else None
        if children:
            for each in TableRows.of_list(children, None).target.money_fields:
                self._money_totals[children.label, each.attname] = Total(f"{children.name}.{each.name}")
            if children.hides_values:
                self.hidden[children.label] = HIDDEN

    @property
    def totals(self) -> list[Total]:
        return [self._rows_total, *self._money_totals.values()]

    def count(self, kind: str) -> int:
        return self.counts.get(kind, 0)

    @property
    def changes_rows(self) -> bool:
        return any(self.count(kind) for kind in ("added", "changed", "removed", "marked", "unmarked", "restored"))

    def wants_example(self, kind: str) -> bool:
        return len(self.examples.get(kind, ())) < MAX_EXAMPLES

    def example_of(self, kind: str, label: str, values: Values) -> str | None:
        """A row without a natural key is known by its values. None once there are enough examples."""
        if not self.wants_example(kind):
            return None
        if self.rows is None or self.rows.has_natural_key:
            return quoted(label)
        bookkeeping = {*self.rows.primary_key, *(field.attname for field in self.rows.target.key)}
        shown = [
            f"{name} {self.hidden.get(name) or quoted(value, 30)}"
            for name, value in without_lists(values).items()
            if name not in bookkeeping and value not in (None, "")
        ]
        return f"{quoted(label)} ({'; '.join(shown[:_VALUES_IN_AN_EXAMPLE])})".removeprefix("'' ")

    def describe(self, before: Values, after: Values) -> str:
        """A change to a row, without that of its provenance."""
        provenance = self.rows.target.provenance if self.rows else None
        changed = {name: value for name, value in after.items() if not provenance or name != provenance.attname}
        return describe_values(plain_json.as_json_values(before), plain_json.as_json_values(changed))

    def amounts_in(self, values: Values) -> dict[str, Decimal]:
        """A row's amounts, by the name of each money column."""
        return {total.name: _amount_in(values, *column) for column, total in self._money_totals.items()}

    def add_standing(self, rows: Sequence[Values]) -> None:
        self._rows_total.before += len(rows)
        for column, total in self._money_totals.items():
            total.before += sum(_amount_in(row, *column) for row in rows)

    @property
    def money_names(self) -> list[str] | None:
        """The fields that `add_standing_columns` needs. None if the totals need rows as the table holds them."""
        money = self.rows.target.money_fields if self.rows else []
        if any(label for label, _ in self._money_totals) or any(map(converts_values, money)):
            return None
        return [name for _, name in self._money_totals]

    def add_standing_columns(self, columns: Mapping[str, Sequence[Any]], count: int) -> None:
        self._rows_total.before += count
        for (_, name), total in self._money_totals.items():
            total.before += sum(map(_amount, columns[name]))

    def add(
        self,
        kind: str,
        key: str,
        example: str | None,
        *,
        before: Values | None = None,
        after: Values | None = None,
        where: str = "",
        reason: str = "",
        changes_table: bool = True,
    ) -> None:
        """`before` is None for a new row, and `after` for one that goes."""
        self.counts[kind] = self.count(kind) + 1
        if example and self.wants_example(kind):
            self.examples.setdefault(kind, []).append(example)
        if changes_table:
            if after is not None:
                self._rows_total.change += 1
            if before is not None:
                self._rows_total.change -= 1
            for column, total in self._money_totals.items():
                total.change += _amount_in(after or {}, *column) - _amount_in(before or {}, *column)
        elif kind == "missing" and before:
            self._rows_total.missing += 1
            for column, total in self._money_totals.items():
                total.missing += _amount_in(before, *column)
        if self.on_difference:
            self.on_difference([self.job, self.step, kind, key, where, reason, self._json(before), self._json(after)])

    def _json(self, values: Values | None) -> str:
        if not values:
            return ""
        return plain_json.dumps({name: self.hidden.get(name, value) for name, value in values.items()})

    def as_data(self) -> dict[str, Any]:
        return {
            "job": self.job,
            "step": self.step,
            **self.counts,
            "examples": {kind: self.examples.get(kind, []) for kind in self.counts},
            "totals": [total.as_data() for total in self.totals],
            "notes": self.notes,
        }

    def for_storing(self) -> dict[str, Any]:
        return {**self.as_data(), "table": self.table}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Effect":
        """For showing it again. `data` is that of `for_storing`."""
        counts = {kind: data[kind] for kind in data["examples"]}
        examples = {kind: texts for kind, texts in data["examples"].items() if texts}
        effect = cls(data["job"], data["step"], counts=counts, examples=examples, notes=data["notes"])
        effect.table = data["table"]
        effect._rows_total, *money = map(Total.from_data, data["totals"])
        effect._money_totals = {(None, total.name): total for total in money}
        return effect

    @property
    def shown_counts(self) -> dict[str, int]:
        return {kind: count for kind, count in self.counts.items() if count or kind in _ALWAYS_SHOWN}


def _amount_in(values: Values, list_label: str | None, name: str) -> Decimal:
    if list_label is None:
        return _amount(values.get(name))
    return sum((_amount(row.get(name)) for row in values.get(list_label, ())), Decimal(0))


def _amount(value: Any) -> Decimal:
    if type(value) is Decimal:
        return value
    return Decimal(str(value)) if isinstance(value, Decimal | int | float) else Decimal(0)
