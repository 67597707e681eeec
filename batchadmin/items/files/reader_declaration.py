"""What a file reader was declared with, and the columns that it therefore expects."""

from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Any

from batchadmin.errors import InvalidJobDefinition, InvalidJobParameters
from batchadmin.items.files.declarations import Children, Feed
from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.fields import FieldsToRead
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.option_fields import parse_columns
from batchadmin.items.files.options import quoted_label, without_fields


@dataclass(frozen=True, kw_only=True)
class ReaderDeclaration:
    options: Mapping[str, Any]
    feed: Feed
    fields: FieldsToRead
    children: Children | None
    child_fields: FieldsToRead | None
    names_of_others: Set[str] = frozenset()  # the fields that only the job's other readers have

    @property
    def name_of_children(self) -> str:
        return self.children.name if self.children else ""

    @property
    def names(self) -> list[str]:
        return [name for each in self.all_fields for name in each.names]

    def own_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if not self.names_of_others:
            return dict(given)
        reads_amounts = any(each.has_amounts for each in self.all_fields)
        return without_fields(given, self.names_of_others, reads_amounts=reads_amounts)

    @property
    def all_fields(self) -> list[FieldsToRead]:
        return [self.fields, self.child_fields] if self.child_fields else [self.fields]

    def with_header_line(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """A feed with record types has a header only if the reader needs one to find a column."""
        columns = [column for each in self.all_fields for column in each.declared_columns.values() if column]
        if columns and all(column.startswith("#") for column in columns):
            return {"header_line": 0, **options}
        return dict(options)

    def expected_columns(self, columns: str | None, *, has_no_header: bool) -> dict[str, ExpectedColumn]:
        given = parse_columns(columns)
        names = self.names
        if has_no_header and not given and not any(each.declared_columns for each in self.all_fields):
            if self.feed.is_fixed_width or self.feed.record_type:
                raise InvalidJobDefinition("Give the reader columns, which says where each field stands in a line.")
            given = {name: f"#{number}" for number, name in enumerate(names, 1)}
        expected: dict[str, ExpectedColumn] = {}
        for fields in self.all_fields:
            expected |= fields.expected_columns(given, in_order=has_no_header)
        if given:
            problem = (
                f"names {', '.join(map(repr, given))}, which this job does not read; "
                f"write FIELD=HEADER for any of {', '.join(names)}."
            )
            raise InvalidJobParameters(f"{quoted_label('columns')} {problem}", command_line_cause=f"columns {problem}")
        return expected

    def group_by(self, layout: Layout) -> list[str]:
        if not self.children:
            return []
        names = self.children.group_by
        if isinstance(names, str):
            names = [names]
        fields = [self.fields.field(name) for name in names] if names else self.fields.key
        if fields and all(field.attname in layout.positions for field in fields):
            return [field.attname for field in fields]
        if self.children.record_type:  # the types say where a record begins
            return []
        raise InvalidJobDefinition(
            "The file has no column for the key that the lines of one record share; "
            "give Children a group_by that names a field which is read."
        )

    def as_text(self) -> dict[str, str]:
        """What a restart compares with the manifest, so that a change to the reader is not silently ignored."""
        declared: dict[str, Any] = dict(self.options)
        for fields in self.all_fields:
            declared |= {f"column of {name}": column for name, column in fields.declared_columns.items()}
        if self.children and self.children.group_by:
            declared["group_by"] = self.children.group_by
        declared |= self.feed.as_text()
        return {name: str(value) for name, value in declared.items()}
