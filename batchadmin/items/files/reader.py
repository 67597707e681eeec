from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from operator import itemgetter
from typing import Any, Self

from django import forms
from django.db import models

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.chunk import Chunk, PartitionRange, even_ranges
from batchadmin.items.files import compression, reader_changes
from batchadmin.items.files.declarations import Children, ControlRecord, Feed
from batchadmin.items.files.detect.all_rejected import refuse_if_all_rejected
from batchadmin.items.files.detect.declared import locate
from batchadmin.items.files.detect.survey import survey
from batchadmin.items.files.fields import FieldsToRead, key_to_parent
from batchadmin.items.files.file_chunks import FileChunks, beginning
from batchadmin.items.files.file_columns import FileColumns, columns_of
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.choice import BUILT_IN_FORMATS, checked_formats
from batchadmin.items.files.formats.csv_format import CSV
from batchadmin.items.files.formats.fixed_width_format import FIXED_WIDTH
from batchadmin.items.files.formats.jsonl_format import JSON_LINES
from batchadmin.items.files.formats.xlsx_format import XLSX
from batchadmin.items.files.layout import LAYOUT_VERSION, Layout, OpenFile
from batchadmin.items.files.mended_survey import MendedFile
from batchadmin.items.files.option_fields import parse_columns
from batchadmin.items.files.options import (
    DEFAULT_ENCODING,
    FILE_OPTIONS,
    OWN_EXPORT,
    Column,
    declared_options,
    encoding_option,
    options_for,
)
from batchadmin.items.files.reader_declaration import ReaderDeclaration
from batchadmin.items.files.record_rows import Source
from batchadmin.items.protocols import Reader, ReadRequest, RunView, Writer
from batchadmin.items.tables.writer import ModelWriter
from batchadmin.items.values.custom_fields import hides_values
from batchadmin.items.values.model_fields import storable_fields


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
        options = declared_options(file_options, options_for(self.formats))
        child_fields = _fields_of_children(model, children) if children else None
        feed = Feed(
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
            name: column for each in feed.control_records.values() for name, column in each.columns.items()
        }
        own_fields = FieldsToRead(
            model,
            fields=fields,
            headers=headers,
            columns={**(columns or {}), **in_control_records},
            lookup=lookup,
            record_number=record_number,
        )
        self._declaration = ReaderDeclaration(
            options=options, feed=feed, fields=own_fields, children=children, child_fields=child_fields
        )
        self.record_number_field = own_fields.record_number.attname if own_fields.record_number else None
        self._models_stored = [each.model for each in self._declaration.all_fields if each.model]

    def beside(self, readers: Iterable["FileReader"]) -> Self:
        """A copy for a job with several readers.

        It ignores what a launch says about fields that only the others read.
        """
        names = {name for other in readers for name in other._declaration.names} - set(self._declaration.names)
        reader = copy(self)
        reader._declaration = replace(self._declaration, names_of_others=names)
        return reader

    @property
    def options(self) -> Mapping[str, forms.Field]:
        return {**options_for(self.formats), "encoding": encoding_option(self.encoding)}

    @property
    def encoding(self) -> str:
        """The encoding to use unless the launch gives another."""
        return str(self._declaration.options.get("encoding", DEFAULT_ENCODING))

    @property
    def hidden_fields(self) -> list[models.Field]:
        """The encrypted fields that its step reads or stores."""
        read = [field for each in self._declaration.all_fields for field in each.hidden_fields]
        return read + [
            field for model in self._models_stored for field in storable_fields(model) if hides_values(field)
        ]

    def models_read(self, run: RunView) -> list[type[models.Model]]:
        return [each.model for each in self._declaration.all_fields if each.model]

    def feeding(self, writer: Writer) -> Self:
        reader = copy(self)
        reader._models_stored = [*self._models_stored, *writer.models_written()]
        if isinstance(writer, ModelWriter):
            fields = self._declaration.fields.for_writer(writer)
            child_fields = self._declaration.child_fields
            if child_fields and writer.model is self.model:
                child_fields = child_fields.for_writer(writer)
            reader._declaration = replace(self._declaration, fields=fields, child_fields=child_fields)
        return reader

    def survey(
        self,
        open_file: OpenFile,
        params: Mapping[str, Any],
        *,
        known: Mapping[str, Any] | None = None,
        can_look_up: bool = False,
    ) -> Layout:
        """Reads the whole file to decide how it is to be read, or refuses it.

        `known` has the options that follow from the file's digest, as for one of our own exports. `can_look_up` says
        that the rows to which the file refers must be stored by now.
        """
        declaration = self._declaration
        feed = declaration.feed
        given, options = self._options_with(params, known or {})
        source = Source.of(open_file, options["encoding"], self.formats)

        has_no_header = options.get("header_line") == 0 or feed.is_fixed_width
        expected = declaration.expected_columns(options.get("columns"), has_no_header=has_no_header)
        layout = locate(source, options, expected, feed, has_no_header=has_no_header)
        for fields in declaration.all_fields:
            fields.refuse_unread_columns(layout, parse_columns(options.get("columns")))
        layout = replace(
            layout,
            compression=source.compression,
            unpacked_size=source.unpacked_size,
            declared=declaration.as_text(),
            given={name: str(value) for name, value in {**(known or {}), **given}.items() if name in FILE_OPTIONS},
            children=declaration.name_of_children,
            group_by=declaration.group_by(layout),
        )
        layout = survey(source, layout, options, expected, feed)
        self._refuse_if_all_rejected(source, layout, can_look_up=can_look_up)
        return layout

    def survey_mended(self, file: MendedFile, original: Layout) -> tuple[Layout, list[int]]:
        """Returns the layout, and the number that each record had in the import, whose layout is `original`."""
        layout, numbers = file.survey(original, self._declaration)
        self._refuse_if_all_rejected(file.source, layout, can_look_up=False)
        return layout, numbers

    def layout_without_records(self, file: MendedFile) -> Layout:
        return file.without_records(self._declaration)

    def _refuse_if_all_rejected(self, source: Source, layout: Layout, *, can_look_up: bool) -> None:
        with source.open() as binary:
            chunks = self._file_chunks(layout).for_checking(can_look_up=can_look_up)
            refuse_if_all_rejected(chunks.read(binary, None, size=100), layout.count)

    def _options_with(
        self, params: Mapping[str, Any], known: Mapping[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The file options that the launch gives, and all that apply."""
        declaration = self._declaration
        given = declaration.own_options(
            {name: params[name] for name in self.options if params.get(name) not in (None, "")}
        )
        options = {"encoding": DEFAULT_ENCODING, **known, **declaration.options, **given}
        if options.get("own_export"):
            options = {**OWN_EXPORT, **options}
        if declaration.feed.record_type or declaration.feed.is_fixed_width:
            options = declaration.with_header_line(options)
        return given, options

    def columns_of(
        self, open_file: OpenFile, params: Mapping[str, Any], layout: Layout | None, *, shows_samples: bool
    ) -> FileColumns | None:
        """The file's columns, for a person to match with fields. None for a feed, whose reader must declare them.

        `layout` is the result of the survey, or None if that refused the file.
        """
        declaration = self._declaration
        if declaration.feed.all_types or declaration.feed.is_fixed_width:
            return None
        _, options = self._options_with(params, {})
        source = Source.of(open_file, options["encoding"], self.formats, surveyed=layout)
        has_no_header = options.get("header_line") == 0
        expected = declaration.expected_columns(options.get("columns"), has_no_header=has_no_header)
        if layout is None:
            tentative = {name: replace(column, is_tentative=True) for name, column in expected.items()}
            layout = source.format.locate(source.open, options, tentative)
            layout = replace(layout, version=LAYOUT_VERSION, kinds=[""] * len(layout.header), unpacked_size=0)
        # A field that is said to have no column is not expected, but can be given one again.
        listed = declaration.expected_columns(None, has_no_header=False) | expected
        return columns_of(source, layout, listed, sought=expected, shows_samples=shows_samples)

    def refuse_if_unable_to_read(self, layout: Layout) -> None:
        reader_changes.pinned_format(self.formats, layout)
        reader_changes.refuse_other_children(self._declaration, layout)

    def declared_differently(self, layout: Layout) -> list[str]:
        return reader_changes.declared_differently(self._declaration, layout)

    def fields_read_differently(self, layout: Layout, columns: str | None) -> list[str]:
        return reader_changes.fields_read_differently(self._declaration, layout, columns)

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
        if layout.is_for_another_step:
            yield iter([Chunk([], [], cursor=beginning(layout), last=True, text=str)])
            return
        with compression.unpacking(run.open_source, layout.compression)() as binary:
            chunks = self._file_chunks(layout)
            yield chunks.read(binary, request.cursor, size=request.size, read_ahead=request.read_ahead)

    def _file_chunks(self, layout: Layout) -> FileChunks:
        file_format = reader_changes.pinned_format(self.formats, layout)
        declaration = self._declaration
        return FileChunks(file_format, layout, declaration.fields, declaration.child_fields, self._models_stored)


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
        feed = replace(
            self._declaration.feed, is_fixed_width=True, record_length=record_length, pad_short_lines=pad_short_lines
        )
        self._declaration = replace(self._declaration, feed=feed)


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
