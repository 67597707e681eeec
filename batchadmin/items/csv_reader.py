from bisect import bisect
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, BinaryIO

from django.db import models

from batchadmin.errors import BadValue, BatchError, InvalidJobParameters, RecordError
from batchadmin.items.chunk import CheckedColumns, Chunk
from batchadmin.items.columns import convert_column
from batchadmin.items.csv_header import Wanted, named_width
from batchadmin.items.csv_layout import Layout, survey
from batchadmin.items.csv_rows import Records, RecordStream
from batchadmin.items.file_options import FILE_OPTIONS, parse_columns
from batchadmin.items.model_fields import field_named, needs_a_value, storable_fields
from batchadmin.items.values import Spelling, rule_for
from batchadmin.text import counted, printable

if TYPE_CHECKING:
    from batchadmin.items.model_writer import ModelWriter


class CsvReader:
    """Reads the job's pinned file as dicts of values that fit `model`.

    `fields` are the ones to read, by default all that are editable. `headers` gives other names that
    a field's column goes by. `record_number` names a field to fill with each record's number.
    """

    options = FILE_OPTIONS

    def __init__(
        self,
        model: type[models.Model],
        *,
        fields: Sequence[str] | None = None,
        headers: Mapping[str, str | Sequence[str]] | None = None,
        record_number: str | None = None,
    ) -> None:
        self.model = model
        self._record_number = field_named(model, record_number) if record_number else None
        self._fields_are_chosen = fields is not None
        self._key: Sequence[models.Field] = ()
        self._fields = [field_named(model, name) for name in fields or ()] or [
            field
            for field in storable_fields(model)
            if field.editable and not isinstance(field, models.AutoField) and field != self._record_number
        ]
        self._headers = {
            field_named(model, name): [names] if isinstance(names, str) else list(names)
            for name, names in (headers or {}).items()
        }

    def feeding(self, writer: "ModelWriter") -> "CsvReader":
        """A copy that reads the writer's key, and leaves its provenance to it."""
        reader = copy(self)
        if not self._fields_are_chosen:
            reader._key = writer.key
            fields = dict.fromkeys([*self._fields, *writer.key])
            reader._fields = [field for field in fields if field not in (writer.provenance, self._record_number)]
        return reader

    def survey(self, open_file: Callable[[], BinaryIO], options: Mapping[str, Any]) -> Layout:
        spelling = Spelling(options.get("date_order"), options.get("decimal_mark"))
        return survey(open_file, options["encoding"], self._wanted(options.get("columns")), spelling)

    def _wanted(self, columns: str | None) -> dict[str, Wanted]:
        renamed = parse_columns(columns)
        wanted = {}
        for field in self._fields:
            required = needs_a_value(field) or field in self._key
            header = renamed.pop(field.name, renamed.pop(field.attname, None))
            if header is None:
                names = [[field.name, field.attname], [str(field.verbose_name), *self._headers.get(field, ())]]
                wanted[field.attname] = Wanted(rule_for(field), required, names)
            elif header or required:
                wanted[field.attname] = Wanted(rule_for(field), True, [[header]] if header else [])
        if renamed:
            raise InvalidJobParameters(
                f"columns names {', '.join(map(repr, renamed))}, which this job does not read; "
                f"write FIELD=HEADER for any of {', '.join(field.name for field in self._fields)}."
            )
        return wanted

    def chunks(self, binary: BinaryIO, layout: Layout, cursor: Any, size: int) -> Iterator[Chunk]:
        cursor = cursor or {"offset": layout.offset, "line": layout.line, "records": 0}
        stream = RecordStream(binary, layout.encoding, layout.separator, cursor["offset"], cursor["line"])
        done, last = cursor["records"], False
        while not last:
            records = stream.take(size)
            items, indexes, errors = self._convert(records, layout, done)
            done, last = done + len(records.rows), len(records.rows) < size
            if last and done != layout.count:
                raise BatchError(f"The file gave {done:,} records, but its manifest counts {layout.count:,}.")
            cursor = {"offset": stream.offset, "line": stream.line, "records": done}
            yield Chunk(items, indexes, cursor, last, records.origin, errors)

    def _convert(
        self, records: Records, layout: Layout, done: int
    ) -> tuple[Sequence[Any], Sequence[int], dict[int, RecordError]]:
        errors = _misshapen_rows(records.rows, layout)
        errors |= _rows_that_are_not_records(records.rows, layout, done)
        indexes: Sequence[int] = range(len(records.rows))
        rows = records.rows
        if errors:
            indexes = [index for index in indexes if index not in errors]
            rows = [rows[index] for index in indexes]
        if not rows:
            return [], [], errors

        cells = list(zip(*rows, strict=False))
        spelling = Spelling(layout.date_order, layout.decimal_mark)
        columns: dict[str, Sequence[Any]] = {}
        for name, position in layout.positions.items():
            columns[name], bad = convert_column(rule_for(field_named(self.model, name)), cells[position], spelling)
            for row, error in bad.items():
                errors.setdefault(indexes[row], BadValue(f"column {printable(layout.header[position])}: {error}"))
        if self._record_number:
            columns[self._record_number.attname] = [done + index + 1 for index in indexes]
        if errors:
            good = [row for row, index in enumerate(indexes) if index not in errors]
            columns = {name: [values[row] for row in good] for name, values in columns.items()}
            indexes = [indexes[row] for row in good]
        return CheckedColumns(self.model, columns, len(indexes)), indexes, errors


def _misshapen_rows(rows: list[list[str]], layout: Layout) -> dict[int, RecordError]:
    """Rows whose values may have slipped into the wrong columns, as an unquoted 1,234.50 makes them."""
    named = named_width(layout.header)
    if set(map(len, rows)) == {named} == {layout.width}:
        return {}
    return {
        index: BadValue(f"it has {counted(len(row), 'field')}, and the header names {named}")
        for index, row in enumerate(rows)
        if len(row) != layout.width or "".join(row[named:]).strip()
    }


def _rows_that_are_not_records(rows: list[list[str]], layout: Layout, done: int) -> dict[int, RecordError]:
    totals = layout.totals[bisect(layout.totals, done) : bisect(layout.totals, done + len(rows))]
    errors: dict[int, RecordError] = {
        record - done - 1: BadValue("this looks like a totals row, not a record") for record in totals
    }
    first = layout.header[0]
    for index in [index for index, row in enumerate(rows) if first in row[0]]:
        if [cell.strip("\ufeff \t") for cell in rows[index]] == layout.header:
            errors[index] = BadValue("this repeats the header")
    return errors
