"""Which fields of one model a reader fills, and under which headers it looks for them."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Self

from django.db import models

from batchadmin.errors import InvalidJobDefinition, UnreadableInput
from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.headings import plain_header
from batchadmin.items.files.layout import Layout
from batchadmin.items.files.lookup import LinkLookup, Lookup
from batchadmin.items.files.options import Column, column_text
from batchadmin.items.files.questions import answer
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import field_among, needs_a_value, storable_fields, unbound_fields
from batchadmin.items.values.rules import ValueRule
from batchadmin.text import quoted


class FieldsToRead:
    def __init__(
        self,
        model: type[models.Model] | None,
        *,
        fields: Sequence[str] | Mapping[str, models.Field] | None,
        headers: Mapping[str, str | Sequence[str]] | None,
        columns: Mapping[str, Column] | None,
        lookup: Mapping[str, str] | None,
        record_number: str | None = None,
        parent_key: models.ForeignKey | None = None,
    ) -> None:
        """`parent_key` makes these the fields of children, whose foreign key the writer fills."""
        self.model = model
        self.prefix = f"{parent_key.remote_field.get_accessor_name()}." if parent_key else ""
        self._are_chosen = fields is not None
        self._known = storable_fields(model) if model else unbound_fields(fields)
        if model and not parent_key:
            self._known += model._meta.many_to_many
        self.record_number = self.field(record_number) if record_number else None
        chosen = [self.field(name) for name in fields or ()]
        # Fields that are not editable are read only if the launch names their column.
        on_request = []
        if chosen:
            to_read = chosen
        else:
            to_read = [field for field in self._known if field.editable and not isinstance(field, models.AutoField)]
            on_request = [field for field in self._known if not field.editable]
        filled_otherwise = (self.record_number, parent_key)
        self._fields = [field for field in to_read if field not in filled_otherwise]
        self._read_on_request = [field for field in on_request if field not in filled_otherwise]
        self.feeds_a_table = False
        self._filled_by_save: Sequence[models.Field] = ()
        self.key: Sequence[models.Field] = ()
        if not model:
            self.key = [field for field in chosen if field.primary_key]
        elif not parent_key:
            self.key = model._meta.pk_fields
        self._required: Sequence[models.Field] = ()
        self._headers = {
            self.field(name): [names] if isinstance(names, str) else list(names)
            for name, names in (headers or {}).items()
        }
        self._columns = {self.field(name): column_text(column) for name, column in (columns or {}).items()}
        self._named_lookups = {self.field(name): by for name, by in (lookup or {}).items()}
        self.lookups = {
            field: LinkLookup(field, by) if field.many_to_many else Lookup(field, by)
            for field, by in self._named_lookups.items()
        }

    def field(self, name: str) -> models.Field:
        return field_among(self._known, name, self.model.__name__ if self.model else "The reader")

    def lookup_of(self, field: models.Field) -> Lookup | None:
        if field not in self.lookups and isinstance(field, models.ManyToManyField):
            return LinkLookup(field, field.target_field.name)
        return self.lookups.get(field)

    def rule(self, field: models.Field) -> ValueRule:
        lookup = self.lookup_of(field)
        return lookup.rule if lookup else rule_for(field)

    @property
    def names(self) -> list[str]:
        return [self.prefix + field.name for field in self._fields]

    @property
    def has_amounts(self) -> bool:
        return any(isinstance(field, models.DecimalField) for field in self._fields)

    @property
    def hidden_fields(self) -> list[models.Field]:
        return [field for field in self._fields if hides_values(self.rule(field).typed_by)]

    @property
    def may_query(self) -> bool:
        """Whether converting a value may need the database."""
        fields = [*self._fields, *self._read_on_request]
        return bool(self.lookups) or not all(self.rule(field).is_pure for field in fields)

    def positions_in(self, layout: Layout) -> dict[str, int]:
        """The layout's positions of these fields. A child's field is named as in its item, without the prefix."""
        if self.prefix:
            own = {name: position for name, position in layout.positions.items() if name.startswith(self.prefix)}
            return {name.removeprefix(self.prefix): position for name, position in own.items()}
        return {name: position for name, position in layout.positions.items() if "." not in name or not self.model}

    def for_writer(self, writer: ModelWriter) -> Self:
        """For a writer of the same model, a copy that reads the writer's key and leaves its provenance to it."""
        table = writer.table
        fields = copy(self)
        fields.feeds_a_table = writer.model is self.model or bool(self.prefix)
        if not fields.feeds_a_table:
            return self._with_key_named([field.attname for field in table.record_key])
        if writer.save:
            fields._filled_by_save = [field for field in self._known if field.blank and field not in table.key]
        if self.prefix:
            return fields
        fields.key = table.record_key
        fields._read_on_request = [
            field for field in self._read_on_request if field != table.provenance and field not in table.key
        ]
        if not self._are_chosen:
            fields._required = table.key
            with_key = dict.fromkeys([*self._fields, *table.key])
            fields._fields = [field for field in with_key if field not in (table.provenance, self.record_number)]
        return fields

    def _with_key_named(self, names: Sequence[str]) -> Self:
        """For a reader whose items a processor turns into rows.

        If the reader has fields with the names of the writer's key, they become its key. Then even a record that the
        processor drops has one.
        """
        by_name = {field.attname: field for field in self._fields}
        if self.key or self.model or not set(names) <= by_name.keys():
            return self
        fields = copy(self)
        fields.key = [by_name[name] for name in names]
        return fields

    def expected_columns(self, given: dict[str, str], *, in_order: bool) -> dict[str, ExpectedColumn]:
        """The columns to look for. `given` is the option `columns`, and this removes its own fields from it.

        With `in_order` the file has no header, so a field whose column is not given is not looked for.
        """
        for field, declared in self._columns.items():
            if declared and field not in (*self._fields, *self._read_on_request):
                raise InvalidJobDefinition(
                    f"The reader's columns= names {field.name}, which is not read from the file; "
                    "take it out of columns=."
                )
        expected = {}
        for field in [*self._fields, *self._read_on_request]:
            column = self._pop_column(given, field)
            is_read_by_default = field in self._fields
            required = is_read_by_default and self._is_required(field)
            if column:
                names = [[column]]
            elif column is None and is_read_by_default and not in_order:
                names = self._header_names(field)
            elif required:  # it is said to have no column, so the file will be refused
                names = []
            else:
                continue
            expected[self.prefix + field.attname] = ExpectedColumn(
                self.rule(field),
                required=required or bool(column),
                names=names,
                chosen=column or "",
                is_optional_field=not required,
                is_key=field in self.key,
            )
        return expected

    @property
    def declared_columns(self) -> dict[str, str]:
        return {self.prefix + field.attname: column for field, column in self._columns.items()}

    def refuse_unread_columns(self, layout: Layout, given: Mapping[str, str]) -> None:
        """Asks about a column that is named like a field which is not editable.

        Leaving it out could lose the file's values, and reading it could replace values that the model must make.
        """
        unused = [header for at, header in enumerate(layout.header) if at not in layout.used_positions]
        for field in self._read_on_request:
            if self._pop_column(dict(given), field) is not None:
                continue
            names = {plain_header(name) for group in self._header_names(field) for name in group}
            for header in unused:
                if plain_header(header) in names:
                    name = self.prefix + field.name
                    raise UnreadableInput(
                        f"The file has the column {quoted(header)}, but {field} is not editable.",
                        [
                            answer("columns", f"{name}={header}", "to read it"),
                            answer("columns", f"{name}=", "to load without it"),
                        ],
                        hint="To decide this once for every file, list the fields to read in the reader's fields=.",
                    )

    def _is_required(self, field: models.Field) -> bool:
        if field.many_to_many:
            return False
        return (needs_a_value(field) and field not in self._filled_by_save) or field in self._required

    def _pop_column(self, given: dict[str, str], field: models.Field) -> str | None:
        """Removes the field under both of its names. If both were given, `name` wins over `attname`."""
        by_attname = given.pop(self.prefix + field.attname, self._columns.get(field))
        return given.pop(self.prefix + field.name, by_attname)

    def _header_names(self, field: models.Field) -> list[list[str]]:
        own = [field.name, field.attname]
        if field in self._named_lookups:
            own = [field.name, f"{field.name}_{self.lookups[field].natural_key.name}"]
        groups = [own, [str(field.verbose_name), *self._headers.get(field, ())]]
        if self.prefix:  # "Line amount" is a better match than "Amount", which the record itself may have too
            owners = (self.prefix, self.prefix.removesuffix("s."))
            groups.insert(0, [f"{owner} {name}" for owner in owners for name in own])
        return groups


def key_to_parent(model: type[models.Model] | None, name: str) -> models.ForeignKey:
    """The foreign key by which the children with that related name refer to `model`."""
    relations = [each for each in model._meta.related_objects if each.one_to_many] if model else []
    for relation in relations:
        if relation.get_accessor_name() == name and isinstance(relation.field, models.ForeignKey):
            return relation.field
    names = ", ".join(str(each.get_accessor_name()) for each in relations) or "none"
    raise InvalidJobDefinition(
        f"Children needs the related name of a foreign key to the reader's model, not {name!r}; it has {names}."
    )
