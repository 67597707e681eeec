"""What would become of the records that one step reads, as a plan shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from batchadmin import plain_json
from batchadmin.engine.stored_rows.scan import BadRecord
from batchadmin.items.values.custom_fields import HIDDEN
from batchadmin.text import cause_in, storable

FIRST_ROWS = 10
_MOST_CAUSES = 20
_LONGEST_CELL = 200


@dataclass
class Cause:
    """Bad records whose reasons differ only in their values."""

    count: int
    place: str  # of the first, as is the reason
    reason: str


@dataclass
class FirstRow:
    record: int
    line: int | None
    cells: dict[str, str]  # by field, as they would be stored


@dataclass
class RecordsPreview:
    """It holds only plain data, so that it can be stored as JSON."""

    job: str
    step: str
    # Of "new", "present", "changed", "filtered" and "bad". A writer that cannot be previewed has "readable" and "bad".
    counts: dict[str, int] = field(default_factory=dict)
    totals: dict[str, str] = field(default_factory=dict)  # by money column, of the records that are not set aside
    first_rows: list[FirstRow] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)  # the commonest first
    other_bad: int = 0  # records whose causes are not listed
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "RecordsPreview":
        first_rows = [FirstRow(**row) for row in data["first_rows"]]
        return cls(**{**data, "first_rows": first_rows, "causes": [Cause(**cause) for cause in data["causes"]]})

    @property
    def field_names(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.first_rows for name in row.cells))

    @property
    def table_rows(self) -> list[tuple[int, list[str]]]:
        """Each first row's line, or else its number, with a cell for each of `field_names`."""
        names = self.field_names
        return [(row.line or row.record, [row.cells.get(name, "") for name in names]) for row in self.first_rows]

    @property
    def wants_rows(self) -> bool:
        return len(self.first_rows) < FIRST_ROWS

    def add_row(self, record: int, line: int | None, values: Mapping[str, Any], hidden: Mapping[str, str]) -> None:
        cells = {name: HIDDEN if name in hidden else _cell(value) for name, value in values.items()}
        self.first_rows.append(FirstRow(record, line, cells))


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, list):
        return storable(", ".join(map(_cell, value))[:_LONGEST_CELL])
    if isinstance(value, dict):
        return storable("(" + ", ".join(f"{name} {_cell(each)}" for name, each in value.items())[:_LONGEST_CELL] + ")")
    if type(value) in plain_json.EXACT_TEXT_BY_TYPE or isinstance(value, bytes):
        value = plain_json.exact_text(value)
    return storable(str(value)[:_LONGEST_CELL])


class Causes:
    """Groups bad records."""

    def __init__(self) -> None:
        self._by_wording: dict[str, Cause] = {}
        self._others = 0

    def add(self, bad: BadRecord) -> None:
        wording = cause_in(bad.reason)
        if wording in self._by_wording:
            self._by_wording[wording].count += 1
        elif len(self._by_wording) < _MOST_CAUSES:
            self._by_wording[wording] = Cause(1, bad.place, bad.reason)
        else:
            self._others += 1

    def add_to(self, preview: RecordsPreview) -> None:
        preview.causes = sorted(self._by_wording.values(), key=lambda cause: -cause.count)
        preview.other_bad = self._others
