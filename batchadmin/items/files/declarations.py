"""What a reader can say about a feed, apart from its file options."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Literal

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.files.options import Column, column_text


@dataclass(frozen=True)
class Children:
    """Says that consecutive lines form one record, and that each line gives a row of a related model.

    `name` is the related name of that model's foreign key. `fields`, `headers`, `columns` and `lookup` are as for a
    reader. The lines of one record share the fields in `group_by`, by default the writer's key. In a feed with record
    types, they are instead the lines of `record_type` that follow the record's own line.
    """

    name: str
    _: KW_ONLY
    fields: Sequence[str] | None = None
    headers: Mapping[str, str | Sequence[str]] | None = None
    columns: Mapping[str, Column] | None = None
    lookup: Mapping[str, str] | None = None
    group_by: str | Sequence[str] | None = None
    record_type: str | None = None


@dataclass(frozen=True)
class ControlRecord:
    """A feed's first or last row, known by its record type, with the counts and sums that the records must have.

    Each of the sums maps a field to the column that has its sum. `columns` gives fields whose value stands only in
    this row, and holds for every record.
    """

    record_type: str
    _: KW_ONLY
    count: Column = None
    counts: Literal["records", "rows between", "all rows"] = "records"
    sums: Mapping[str, Column] = field(default_factory=dict)
    positive_sums: Mapping[str, Column] = field(default_factory=dict)
    negative_sums: Mapping[str, Column] = field(default_factory=dict)
    unsigned_sums: Mapping[str, Column] = field(default_factory=dict)
    columns: Mapping[str, Column] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.record_type, str) or not self.record_type.strip():
            raise InvalidJobDefinition('Give ControlRecord its record type as text, such as ControlRecord("T").')
        if self.counts not in ("records", "rows between", "all rows"):
            raise InvalidJobDefinition(f"Make counts 'records', 'rows between' or 'all rows', not {self.counts!r}.")
        columns = [*self.columns.values(), *(column for sums in self.all_sums.values() for column in sums.values())]
        if self.count is not None:
            columns.append(self.count)
        if not all(column_text(column).startswith("#") for column in columns):
            raise InvalidJobDefinition("A control record has no header, so give its columns by their numbers.")

    @property
    def all_sums(self) -> dict[str, Mapping[str, Column]]:
        return {
            "sum": self.sums,
            "positive sum": self.positive_sums,
            "negative sum": self.negative_sums,
            "unsigned sum": self.unsigned_sums,
        }


@dataclass(frozen=True, kw_only=True)
class Feed:
    """The reader's arguments about record types."""

    record_type: str | None = None
    child_type: str | None = None
    other_types: Sequence[str] = ()
    type_column: Column = 1
    header_record: ControlRecord | None = None
    trailer_record: ControlRecord | None = None
    is_fixed_width: bool = False
    record_length: int | None = None
    pad_short_lines: bool = False

    def __post_init__(self) -> None:
        if not all(
            each is None or isinstance(each, ControlRecord) for each in (self.header_record, self.trailer_record)
        ):
            raise InvalidJobDefinition('Make header_record and trailer_record like ControlRecord("T", count=2).')
        types = self.all_types
        if isinstance(self.other_types, str) or not all(isinstance(each, str) and each for each in types):
            raise InvalidJobDefinition('Give each record type as text, as in record_type="D", other_types=["A"].')
        if len(set(types)) != len(types):
            raise InvalidJobDefinition(f"The reader's record types are {types}; name each of them only once.")
        if (self.child_type or self.other_types) and not self.record_type:
            raise InvalidJobDefinition("The feed has several record types, so give the reader its own record_type.")
        if not column_text(self.type_column):
            raise InvalidJobDefinition("Give type_column as a header or a number.")

    @property
    def control_records(self) -> dict[str, ControlRecord]:
        records = {"header record": self.header_record, "trailer record": self.trailer_record}
        return {kind: record for kind, record in records.items() if record}

    @property
    def read_types(self) -> list[str]:
        return [each for each in (self.record_type, self.child_type) if each is not None]

    @property
    def all_types(self) -> list[str]:
        return [*self.read_types, *self.other_types, *(each.record_type for each in self.control_records.values())]

    def as_text(self) -> dict[str, str]:
        """Those that differ from their defaults, and that change how a record is read."""
        values = {
            each.name: getattr(self, each.name) for each in fields(self) if getattr(self, each.name) != each.default
        }
        return {name: str(value) for name, value in values.items() if not isinstance(value, ControlRecord)}
