"""What a reader can say about a feed, apart from its file options."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Literal

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.files.options import Column, column_text

# The kinds of control record, as messages and layouts name them.
HEADER = "header record"
TRAILER = "trailer record"


@dataclass(frozen=True)
class Children:
    """Says that consecutive lines form one record, and that each line gives a row of a related model.

    `name` is the related name of that model's foreign key. `fields`, `headers`, `columns` and `lookup` are as for a
    reader. The lines of one record share the fields in `group_by`, by default the writer's key. In a feed with record
    types, they are instead the lines of `record_type` that follow the record's own line, and `among` lists the
    other types that may stand between them.
    """

    name: str
    _: KW_ONLY
    fields: Sequence[str] | None = None
    headers: Mapping[str, str | Sequence[str]] | None = None
    columns: Mapping[str, Column] | None = None
    lookup: Mapping[str, str] | None = None
    group_by: str | Sequence[str] | None = None
    record_type: str | None = None
    among: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.columns or {}, Mapping):
            raise InvalidJobDefinition('Give Children its columns by field, as in columns={"price": 3}.')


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
        if not all(isinstance(each, Mapping) for each in (self.columns, *self.all_sums.values())):
            raise InvalidJobDefinition('Give ControlRecord its sums and columns by field, as in sums={"amount": 3}.')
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
    types_among_children: Sequence[str] = ()
    other_types: Sequence[str] = ()
    type_column: Column = 1
    header_record: ControlRecord | None = None
    trailer_record: ControlRecord | None = None
    is_fixed_width: bool = False
    record_length: int | Mapping[str, int] | None = None
    pad_short_lines: bool = False

    def __post_init__(self) -> None:
        if not all(
            each is None or isinstance(each, ControlRecord) for each in (self.header_record, self.trailer_record)
        ):
            raise InvalidJobDefinition('Make header_record and trailer_record like ControlRecord("T", count=2).')
        are_lists = all(isinstance(each, list | tuple) for each in (self.other_types, self.types_among_children))
        if not are_lists or not all(isinstance(each, str) and each for each in self.all_types):
            raise InvalidJobDefinition('Give each record type as text, as in record_type="D", other_types=["A"].')
        types = self.all_types
        if len(set(types)) != len(types):
            raise InvalidJobDefinition(f"The reader's record types are {types}; name each of them only once.")
        if (self.child_type or self.other_types) and not self.record_type:
            raise InvalidJobDefinition("The feed has several record types, so give the reader its own record_type.")
        if not column_text(self.type_column):
            raise InvalidJobDefinition("Give type_column as a header or a number.")
        if not set(self.types_among_children) <= set(self.other_types):
            raise InvalidJobDefinition("List the types that stand among the children in the reader's other_types too.")
        trailer = self.trailer_record
        if trailer and not self.record_type and trailer.count is None and not any(trailer.all_sums.values()):
            raise InvalidJobDefinition(
                "A last record could be taken for the trailer; give the trailer a count or a sum, or the reader a "
                "record_type."
            )
        lengths = self.record_length.values() if isinstance(self.record_length, Mapping) else [self.record_length]
        if not all(length is None or (type(length) is int and length > 0) for length in lengths):
            raise InvalidJobDefinition('Give record_length as a number, or by record type, as in {"O": 80, "L": 40}.')

    def length_of(self, record_type: str) -> int | None:
        if isinstance(self.record_length, Mapping):
            return self.record_length.get(record_type)
        return self.record_length

    @property
    def control_records(self) -> dict[str, ControlRecord]:
        records = {HEADER: self.header_record, TRAILER: self.trailer_record}
        return {kind: record for kind, record in records.items() if record}

    @property
    def read_types(self) -> list[str]:
        return [each for each in (self.record_type, self.child_type) if each is not None]

    @property
    def all_types(self) -> list[str]:
        return [*self.read_types, *self.other_types, *(each.record_type for each in self.control_records.values())]

    def as_text(self) -> dict[str, str]:
        """For a restart to compare: the arguments that are not at their defaults, apart from the control records."""
        values = {
            each.name: getattr(self, each.name) for each in fields(self) if getattr(self, each.name) != each.default
        }
        return {name: str(value) for name, value in values.items() if not isinstance(value, ControlRecord)}
