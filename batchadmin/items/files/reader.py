from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from operator import itemgetter
from typing import Any, BinaryIO, Self

from django import forms
from django.db import models

from batchadmin.errors import BatchError, InvalidJobParameters, JobNotRestartable, UnreadableInput
from batchadmin.items.chunk import Chunk, PartitionRange, even_ranges
from batchadmin.items.files.conversion import Conversion
from batchadmin.items.files.detect.header import ExpectedColumn, columns_in, plain_header
from batchadmin.items.files.detect.scan import survey
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import BUILT_IN_FORMATS, checked_formats, choose_format, format_names
from batchadmin.items.files.formats.csv_format import CSV
from batchadmin.items.files.formats.jsonl_format import JSON_LINES
from batchadmin.items.files.formats.xlsx_format import XLSX
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.lookup import Lookup
from batchadmin.items.files.options import options_for, parse_columns
from batchadmin.items.files.records import RecordStream
from batchadmin.items.protocols import Reader, ReadRequest, RunView, Writer
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.model_fields import field_among, needs_a_value, storable_fields, unbound_fields
from batchadmin.items.values.rules import ValueRule
from batchadmin.text import quoted

_SKIPPED_AT_ONCE = 5000


class FileReader(Reader):
    """Reads the job's pinned file as dicts of values that fit `model`.

    `fields` are the ones to read, by default all that are editable; without a model, they are a dict of model
    fields. `headers` gives other names that a field's column goes by. `record_number` names a field to fill with
    each record's number. `lookup` names, for a foreign key, the unique field by which the file refers to its rows.
    `formats` are those that the file may have, by default CSV, JSON Lines and xlsx.
    """

    kind = "a file"
    runs_own_code = False
    reads_pinned_file = True
    reads_partition_value = False
    can_split = True
    formats: Sequence[Format] = BUILT_IN_FORMATS

    def __init__(
        self,
        model: type[models.Model] | None = None,
        *,
        fields: Sequence[str] | Mapping[str, models.Field] | None = None,
        headers: Mapping[str, str | Sequence[str]] | None = None,
        record_number: str | None = None,
        lookup: Mapping[str, str] | None = None,
        formats: Sequence[Format] | None = None,
    ) -> None:
        if formats is not None:
            self.formats = checked_formats(formats)
        self.model = model
        self._fields_are_chosen = fields is not None
        self._known = storable_fields(model) if model else unbound_fields(fields)
        self._record_number = self._field(record_number) if record_number else None
        self.record_number_field = self._record_number.attname if self._record_number else None
        chosen = [self._field(name) for name in fields or ()]
        # Fields that are not editable are read only if the launch names their column.
        on_request = []
        if chosen:
            to_read = chosen
        else:
            to_read = [field for field in self._known if field.editable and not isinstance(field, models.AutoField)]
            on_request = [field for field in self._known if not field.editable]
        self._fields = [field for field in to_read if field != self._record_number]
        self._read_on_request = [field for field in on_request if field != self._record_number]
        self._feeds_a_table = False
        self._filled_by_save: Sequence[models.Field] = ()
        self._key: Sequence[models.Field]
        if model:
            self._key = model._meta.pk_fields
        else:
            self._key = [field for field in chosen if field.primary_key]
        self._required: Sequence[models.Field] = ()
        self._headers = {
            self._field(name): [names] if isinstance(names, str) else list(names)
            for name, names in (headers or {}).items()
        }
        self._lookups = {self._field(name): Lookup(self._field(name), by) for name, by in (lookup or {}).items()}

    def _field(self, name: str) -> models.Field:
        return field_among(self._known, name, self.model.__name__ if self.model else "The reader")

    def _rule(self, field: models.Field) -> ValueRule:
        return rule_for(field, self._lookups[field].natural_key if field in self._lookups else None)

    @property
    def options(self) -> Mapping[str, forms.Field]:
        return options_for(self.formats)

    def models_read(self, run: RunView) -> list[type[models.Model]]:
        return [self.model] if self.model else []

    @property
    def can_read_ahead(self) -> bool:
        """Not if converting a value may need the database, whose connection belongs to the step's thread."""
        fields = [*self._fields, *self._read_on_request]
        return not self._lookups and all(self._rule(field).is_pure for field in fields)

    def feeding(self, writer: Writer) -> Self:
        """For a writer of the same model, a copy that reads the writer's key and leaves its provenance to it."""
        if not isinstance(writer, ModelWriter):
            return self
        if writer.model is not self.model:
            return self._with_key_named([field.attname for field in writer.table.record_key])
        table = writer.table
        reader = copy(self)
        reader._key = table.record_key
        reader._feeds_a_table = True
        reader._read_on_request = [
            field for field in self._read_on_request if field != table.provenance and field not in table.key
        ]
        if writer.save:
            reader._filled_by_save = [field for field in self._known if field.blank and field not in table.key]
        if not self._fields_are_chosen:
            reader._required = table.key
            fields = dict.fromkeys([*self._fields, *table.key])
            reader._fields = [field for field in fields if field not in (table.provenance, self._record_number)]
        return reader

    def _with_key_named(self, names: Sequence[str]) -> Self:
        """A processor builds the rows. If it keeps the key's fields, the records that it drops are known by them."""
        by_name = {field.attname: field for field in self._fields}
        if self._key or self.model or not set(names) <= by_name.keys():
            return self
        reader = copy(self)
        reader._key = [by_name[name] for name in names]
        return reader

    def survey(self, open_file: OpenFile, options: Mapping[str, Any]) -> Layout:
        expected = self._expected_columns(options.get("columns"))
        file_format = choose_format(open_file, options["encoding"], self.formats)
        located = file_format.locate(open_file, options, expected)
        self._refuse_unread_columns(located, options.get("columns"))
        located = replace(located, date_order=options.get("date_order"), decimal_mark=options.get("decimal_mark"))
        return survey(file_format, open_file, located, expected)

    def pinned_format(self, layout: Layout) -> Format:
        """Only the format that a file was pinned with knows what its cursors mean."""
        for file_format in self.formats:
            if file_format.name == layout.format:
                return file_format
        raise JobNotRestartable(
            f"The file was pinned as {layout.format}, but its reader now reads only {format_names(self.formats)}; "
            f"put {layout.format} back among the reader's formats, or read the file anew in a correction."
        )

    def fields_read_differently(self, layout: Layout, columns: str | None) -> list[str]:
        """The fields that this reader would not take from the columns that `layout` has for them."""
        try:
            now = columns_in(layout.header, self._expected_columns(columns))
        except InvalidJobParameters:  # `columns` names a field that it no longer reads
            return sorted(parse_columns(columns))
        return sorted(name for name in {*now, *layout.positions} if now.get(name) != layout.positions.get(name))

    def _refuse_unread_columns(self, layout: Layout, columns: str | None) -> None:
        """Neither guess is safe: the file's values would be lost, or would replace ones that the model must make."""
        answered = parse_columns(columns)
        unused = [header for at, header in enumerate(layout.header) if at not in layout.positions.values()]
        for field in self._read_on_request:
            if field.name in answered or field.attname in answered:
                continue
            names = {plain_header(name) for group in self._header_names(field) for name in group}
            for header in unused:
                if plain_header(header) in names:
                    raise UnreadableInput(
                        f"The file has the column {quoted(header)}, but {field} is not editable; add "
                        f"columns='{field.name}=HEADER' to read it, or columns='{field.name}=' to load without it. "
                        "The reader's fields= makes that choice for every file."
                    )

    def _header_names(self, field: models.Field) -> list[list[str]]:
        return [self._own_names(field), [str(field.verbose_name), *self._headers.get(field, ())]]

    def _own_names(self, field: models.Field) -> list[str]:
        lookup = self._lookups.get(field)
        if lookup:
            return [field.name, f"{field.name}_{lookup.natural_key.name}"]
        return [field.name, field.attname]

    def _expected_columns(self, columns: str | None) -> dict[str, ExpectedColumn]:
        renamed = parse_columns(columns)
        expected = {}
        for field in self._fields:
            required = (needs_a_value(field) and field not in self._filled_by_save) or field in self._required
            rule = self._rule(field)
            header = _pop_header(renamed, field)
            if header is None:
                expected[field.attname] = ExpectedColumn(rule, required=required, names=self._header_names(field))
            elif header:
                expected[field.attname] = ExpectedColumn(rule, required=True, names=[[header]])
            elif required:  # the launch says that it has no column, so the file will be refused
                expected[field.attname] = ExpectedColumn(rule, required=True, names=[])
        for field in self._read_on_request:
            if header := _pop_header(renamed, field):
                expected[field.attname] = ExpectedColumn(self._rule(field), required=True, names=[[header]])
        if renamed:
            raise InvalidJobParameters(
                f"columns names {', '.join(map(repr, renamed))}, which this job does not read; "
                f"write FIELD=HEADER for any of {', '.join(field.name for field in self._fields)}."
            )
        return expected

    def partitions(self, run: RunView, count: int, pinned_layout: Callable[[], Layout]) -> list[PartitionRange]:
        return list(self._ranges(run.open_source, pinned_layout(), count))

    @contextmanager
    def open(self, run: RunView, request: ReadRequest) -> Iterator[Iterator[Chunk]]:
        layout = request.pinned_layout()
        with run.open_source() as binary:
            yield self._chunks(binary, layout, request)

    def _ranges(self, open_file: OpenFile, layout: Layout, parts: int) -> Iterator[PartitionRange]:
        for before, until in even_ranges(layout.count, parts):
            # Begin at the last mark that is not past the range's start, and skip the records in between.
            marks = [mark for mark in [_beginning(layout), *layout.marks] if mark["records"] <= before]
            mark = max(marks, key=itemgetter("records"))
            with open_file() as binary:
                stream = self.pinned_format(layout).stream(binary, layout, mark)
                _skip(stream, before - mark["records"])
                yield PartitionRange({**stream.place, "records": before, "until": until}, before, until - before)

    def _chunks(self, binary: BinaryIO, layout: Layout, request: ReadRequest) -> Iterator[Chunk]:
        cursor = request.cursor or _beginning(layout)
        stream = self.pinned_format(layout).stream(binary, layout, cursor)
        conversion = Conversion(
            self.model,
            layout,
            stream,
            rules={name: self._rule(self._field(name)) for name in layout.positions},
            key=self._key,
            lookups=self._lookups,
            record_number=self._record_number,
            takes_raw_rows=request.takes_raw_rows,
            feeds_a_table=self._feeds_a_table,
        )
        done = cursor["records"]
        until = cursor.get("until", layout.count)
        last = False
        while not last:
            # One record is asked for even when none is left, to find out whether the file agrees.
            chunk = conversion.take(min(request.size, until - done) or 1, done)
            done += chunk.size
            last = done >= until or not chunk.size
            if last and done != until:
                raise _wrong_count(layout)
            if done == layout.count and stream.take(1):
                raise _wrong_count(layout)
            yield replace(chunk, cursor={**cursor, **stream.place, "records": done}, last=last)


class CsvReader(FileReader):
    formats = (CSV,)


class JsonLinesReader(FileReader):
    formats = (JSON_LINES,)


class XlsxReader(FileReader):
    formats = (XLSX,)


def _pop_header(renamed: dict[str, str], field: models.Field) -> str | None:
    """Removes the field under both of its names. If both were given, `name` wins over `attname`."""
    by_attname = renamed.pop(field.attname, None)
    return renamed.pop(field.name, by_attname)


def _beginning(layout: Layout) -> dict[str, Any]:
    return {**layout.start, "records": 0}


def _skip(stream: RecordStream, count: int) -> None:
    while count:
        skipped = len(stream.take(min(count, _SKIPPED_AT_ONCE)))
        if not skipped:
            return
        count -= skipped


def _wrong_count(layout: Layout) -> BatchError:
    return BatchError(f"The file does not give the {layout.count:,} records that its manifest counts.")
