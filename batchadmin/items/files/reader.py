from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from operator import itemgetter
from typing import Any, Self

from django import forms
from django.db import models

from batchadmin.errors import InvalidJobDefinition, InvalidJobParameters, JobNotRestartable
from batchadmin.items.chunk import Chunk, PartitionRange, even_ranges
from batchadmin.items.files import compression
from batchadmin.items.files.declarations import Children, ControlRecord, Feed
from batchadmin.items.files.detect.all_rejected import refuse_if_all_rejected
from batchadmin.items.files.detect.declared import locate
from batchadmin.items.files.detect.header import ExpectedColumn, columns_in
from batchadmin.items.files.detect.survey import survey
from batchadmin.items.files.fields import FieldsToRead, key_to_parent
from batchadmin.items.files.file_chunks import FileChunks, beginning
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import BUILT_IN_FORMATS, checked_formats, choose_format, format_names
from batchadmin.items.files.formats.csv_format import CSV
from batchadmin.items.files.formats.fixed_width_format import FIXED_WIDTH
from batchadmin.items.files.formats.jsonl_format import JSON_LINES
from batchadmin.items.files.formats.xlsx_format import XLSX
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.option_fields import parse_columns
from batchadmin.items.files.options import (
    DEFAULT_ENCODING,
    FILE_OPTIONS,
    OWN_EXPORT,
    Column,
    declared_options,
    encoding_option,
    options_for,
    without_fields,
)
from batchadmin.items.files.record_rows import Source
from batchadmin.items.protocols import Reader, ReadRequest, RunView, Writer
from batchadmin.items.tables.writer import ModelWriter


class FileReader(Reader):
    """Reads the job's pinned file as dicts of values that fit `model`.

    `fields` are the ones to read, by default all that are editable; without a model, they are a dict of model
    fields. `headers` gives other names that a field's column goes by, and `columns` says which column it is.
    `record_number` names a field to fill with each record's number. `lookup` names, for a foreign key or a
    many-to-many field, the unique field by which the file refers to its rows. `formats` are those that the file may
    have, by default CSV, JSON Lines and xlsx. `children` makes one record of consecutive lines. The arguments after
    it declare a feed's record types, and any other argument is a file option.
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
        columns: Mapping[str, Column] | None = None,
        record_number: str | None = None,
        lookup: Mapping[str, str] | None = None,
        formats: Sequence[Format] | None = None,
        children: Children | None = None,
        record_type: str | None = None,
        other_types: Sequence[str] = (),
        type_column: Column = 1,
        header_record: ControlRecord | None = None,
        trailer_record: ControlRecord | None = None,
        **file_options: Any,
    ) -> None:
        if formats is not None:
            self.formats = checked_formats(formats)
        self.model = model
        self._declared = declared_options(file_options, options_for(self.formats))
        self._children = children
        self._child_fields = _fields_of_children(model, children) if children else None
        self._feed = Feed(
            record_type=record_type,
            child_type=children.record_type if children else None,
            types_among_children=children.among if children else (),
            other_types=other_types,
            type_column=type_column,
            header_record=header_record,
            trailer_record=trailer_record,
        )
        if isinstance(columns, str):
            columns = parse_columns(columns)
        if not isinstance(columns or {}, Mapping):
            raise InvalidJobDefinition('Give columns by field, as in columns={"amount": 3}.')
        in_control_records = {
            name: column for each in self._feed.control_records.values() for name, column in each.columns.items()
        }
        self._fields = FieldsToRead(
            model,
            fields=fields,
            headers=headers,
            columns={**(columns or {}), **in_control_records},
            lookup=lookup,
            record_number=record_number,
        )
        self.record_number_field = self._fields.record_number.attname if self._fields.record_number else None
        self._models_stored = [each.model for each in self._all_fields if each.model]
        self._names_of_others: set[str] = set()

    def beside(self, readers: Iterable["FileReader"]) -> Self:
        """A copy that leaves to the job's other readers what a launch says about their fields."""
        reader = copy(self)
        reader._names_of_others = {name for other in readers for name in other._names} - set(self._names)
        return reader

    @property
    def _names(self) -> list[str]:
        return [name for each in self._all_fields for name in each.names]

    def _own_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if not self._names_of_others:
            return dict(given)
        reads_amounts = any(each.has_amounts for each in self._all_fields)
        return without_fields(given, self._names_of_others, reads_amounts=reads_amounts)

    @property
    def _all_fields(self) -> list[FieldsToRead]:
        return [self._fields, self._child_fields] if self._child_fields else [self._fields]

    @property
    def options(self) -> Mapping[str, forms.Field]:
        return {**options_for(self.formats), "encoding": encoding_option(self.encoding)}

    @property
    def encoding(self) -> str:
        """Unless the launch gives another."""
        return str(self._declared.get("encoding", DEFAULT_ENCODING))

    def models_read(self, run: RunView) -> list[type[models.Model]]:
        return [each.model for each in self._all_fields if each.model]

    def feeding(self, writer: Writer) -> Self:
        reader = copy(self)
        reader._models_stored = [*self._models_stored, *writer.models_written()]
        if isinstance(writer, ModelWriter):
            reader._fields = self._fields.for_writer(writer)
            if self._child_fields and writer.model is self.model:
                reader._child_fields = self._child_fields.for_writer(writer)
        return reader

    def survey(
        self,
        open_file: OpenFile,
        params: Mapping[str, Any],
        *,
        known: Mapping[str, Any] | None = None,
        can_look_up: bool = False,
    ) -> Layout:
        """`known` has the options that follow from the file's digest.

        `can_look_up` says that the rows to which the file refers must be stored by now.
        """
        given = self._own_options({name: params[name] for name in self.options if params.get(name) not in (None, "")})
        options = {"encoding": DEFAULT_ENCODING, **(known or {}), **self._declared, **given}
        if options.get("own_export"):
            options = {**OWN_EXPORT, **options}
        if self._feed.record_type or self._feed.is_fixed_width:
            options = self._with_header_line(options)

        packed_with = compression.compression_of(open_file)
        unpacked_size = compression.unpacked_size(open_file, packed_with) if packed_with else None
        open_unpacked = compression.unpacking(open_file, packed_with)
        source = Source(choose_format(open_unpacked, options["encoding"], self.formats), open_unpacked)

        has_no_header = options.get("header_line") == 0 or self._feed.is_fixed_width
        expected = self._expected_columns(options.get("columns"), has_no_header=has_no_header)
        layout = locate(source, options, expected, self._feed, has_no_header=has_no_header)
        for fields in self._all_fields:
            fields.refuse_unread_columns(layout, parse_columns(options.get("columns")))
        layout = replace(
            layout,
            compression=packed_with,
            unpacked_size=unpacked_size,
            declared=self._declarations(),
            given={name: str(value) for name, value in {**(known or {}), **given}.items() if name in FILE_OPTIONS},
            children=self._children.name if self._children else "",
            group_by=self._group_by(layout),
        )
        layout = survey(source, layout, options, expected, self._feed)
        with source.open() as binary:
            chunks = self._file_chunks(layout).for_checking(can_look_up=can_look_up)
            refuse_if_all_rejected(chunks.read(binary, None, size=100), layout.count)
        return layout

    def _with_header_line(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """A feed with record types has a header only if the reader needs one to find a column."""
        columns = [column for each in self._all_fields for column in each.declared_columns.values() if column]
        if columns and all(column.startswith("#") for column in columns):
            return {"header_line": 0, **options}
        return dict(options)

    def _expected_columns(self, columns: str | None, *, has_no_header: bool) -> dict[str, ExpectedColumn]:
        given = parse_columns(columns)
        names = self._names
        if has_no_header and not given and not any(each.declared_columns for each in self._all_fields):
            if self._feed.is_fixed_width or self._feed.record_type:
                raise InvalidJobDefinition("Give the reader columns, which says where each field stands in a line.")
            given = {name: f"#{number}" for number, name in enumerate(names, 1)}
        expected: dict[str, ExpectedColumn] = {}
        for fields in self._all_fields:
            expected |= fields.expected_columns(given, in_order=has_no_header)
        if given:
            raise InvalidJobParameters(
                f"columns names {', '.join(map(repr, given))}, which this job does not read; "
                f"write FIELD=HEADER for any of {', '.join(names)}."
            )
        return expected

    def _group_by(self, layout: Layout) -> list[str]:
        if not self._children:
            return []
        names = self._children.group_by
        if isinstance(names, str):
            names = [names]
        fields = [self._fields.field(name) for name in names] if names else self._fields.key
        if fields and all(field.attname in layout.positions for field in fields):
            return [field.attname for field in fields]
        if self._children.record_type:  # the types say where a record begins
            return []
        raise InvalidJobDefinition(
            "The file has no column for the key that the lines of one record share; "
            "give Children a group_by that names a field which is read."
        )

    def _declarations(self) -> dict[str, str]:
        """What a restart compares, so that a reader that was mended in between is not ignored without a word."""
        declared: dict[str, Any] = dict(self._declared)
        for fields in self._all_fields:
            declared |= {f"column of {name}": column for name, column in fields.declared_columns.items()}
        if self._children and self._children.group_by:
            declared["group_by"] = self._children.group_by
        declared |= self._feed.as_text()
        return {name: str(value) for name, value in declared.items()}

    def pinned_format(self, layout: Layout) -> Format:
        """Only the format that a file was pinned with knows what its cursors mean."""
        for file_format in self.formats:
            if file_format.name == layout.format:
                return file_format
        raise JobNotRestartable(
            f"The file was pinned as {layout.format}, but its reader now reads only {format_names(self.formats)}; "
            f"put {layout.format} back among the reader's formats, or read the file anew in a correction."
        )

    def refuse_if_unable_to_read(self, layout: Layout) -> None:
        self.pinned_format(layout)
        pinned = layout.children
        if pinned != (self._children.name if self._children else ""):
            raise JobNotRestartable(
                f"The file was pinned with {f'the children {pinned}' if pinned else 'no children'}, but its reader "
                "has changed that; put it back, or read the file anew in a correction."
            )

    def declared_differently(self, layout: Layout) -> list[str]:
        """The names of what the reader now declares otherwise than the file was pinned with."""
        now = self._declarations()
        changed = []
        for name in {*now, *layout.declared}:
            was_overridden = name in layout.given and name != "encoding"
            is_as_inferred = name in FILE_OPTIONS and now.get(name) == getattr(layout, name, object())
            if now.get(name) != layout.declared.get(name) and not was_overridden and not is_as_inferred:
                changed.append(name)
        return sorted(changed)

    def fields_read_differently(self, layout: Layout, columns: str | None) -> list[str]:
        """The fields that this reader would not take from the columns that `layout` has for them."""
        columns = self._own_options({"columns": columns or ""}).get("columns")
        try:
            expected = self._expected_columns(columns, has_no_header=not layout.has_header)
        except InvalidJobParameters:  # `columns` names a field that it no longer reads
            return sorted(parse_columns(columns))
        if layout.record_types.get("columns"):  # where each stands is declared, and is compared as that
            return sorted(expected.keys() ^ layout.positions.keys())
        now = columns_in(layout.header, expected)
        return sorted(name for name in {*now, *layout.positions} if now.get(name) != layout.positions.get(name))

    def partitions(self, run: RunView, count: int, pinned_layout: Callable[[], Layout]) -> list[PartitionRange]:
        layout = pinned_layout()
        chunks = self._file_chunks(layout)
        ranges = []
        for before, until in even_ranges(layout.count, count):
            # Begin at the last mark that is not past the range's start, and skip the records in between.
            marks = [mark for mark in [beginning(layout), *layout.marks] if mark["records"] <= before]
            with compression.unpacking(run.open_source, layout.compression)() as binary:
                cursor = chunks.cursor_after(binary, max(marks, key=itemgetter("records")), before)
            ranges.append(PartitionRange({**cursor, "until": until}, before, until - before))
        return ranges

    @contextmanager
    def open(self, run: RunView, request: ReadRequest) -> Iterator[Iterator[Chunk]]:
        layout = request.pinned_layout()
        with compression.unpacking(run.open_source, layout.compression)() as binary:
            chunks = self._file_chunks(layout)
            yield chunks.read(binary, request.cursor, size=request.size, read_ahead=request.read_ahead)

    def _file_chunks(self, layout: Layout) -> FileChunks:
        return FileChunks(self.pinned_format(layout), layout, self._fields, self._child_fields, self._models_stored)


class CsvReader(FileReader):
    formats = (CSV,)


class JsonLinesReader(FileReader):
    formats = (JSON_LINES,)


class XlsxReader(FileReader):
    formats = (XLSX,)


class FixedWidthReader(FileReader):
    """`columns` gives each field's first and last character, counted from 1.

    A line must be as long as `record_length`, or without it end with its last column. `pad_short_lines` is for a
    sender that trims the spaces from the ends of its lines.
    """

    formats = (FIXED_WIDTH,)

    def __init__(
        self,
        model: type[models.Model] | None = None,
        *,
        columns: Mapping[str, Column],
        record_length: int | Mapping[str, int] | None = None,
        pad_short_lines: bool = False,
        **arguments: Any,
    ) -> None:
        super().__init__(model, columns=columns, **arguments)
        self._feed = replace(
            self._feed, is_fixed_width=True, record_length=record_length, pad_short_lines=pad_short_lines
        )


def _fields_of_children(model: type[models.Model] | None, children: Children) -> FieldsToRead:
    if not isinstance(children, Children):
        raise InvalidJobDefinition('Give the reader its children like children=Children("lines").')
    parent_key = key_to_parent(model, children.name)
    return FieldsToRead(
        parent_key.model,
        fields=children.fields,
        headers=children.headers,
        columns=children.columns,
        lookup=children.lookup,
        parent_key=parent_key,
    )
