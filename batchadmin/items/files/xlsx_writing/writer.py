"""A zip archive cannot grow chunk by chunk. So the draft holds each row as a line of JSON, and is packed at the end."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.utils import timezone

from batchadmin import plain_json
from batchadmin.errors import BatchError, InvalidJobDefinition
from batchadmin.items.files.file_session import FileSession
from batchadmin.items.files.formats import xlsx_limits as limits
from batchadmin.items.files.records import MAX_COLUMNS, MAX_RECORD_LENGTH
from batchadmin.items.files.writer import FileWriter, Target
from batchadmin.items.files.xlsx_writing.cells import WrittenCell, cell_for
from batchadmin.items.files.xlsx_writing.package import Row, write_workbook
from batchadmin.items.protocols import RunView
from batchadmin.storages.writing.destination import Write
from batchadmin.text import quoted


class _XlsxSession(FileSession):
    def _more_state(self, held: Sequence[bytes]) -> dict[str, Any]:
        records = self._committed.get("records", 0) + sum(lines.count(b"\n") for lines in held)
        if records >= limits.MAX_ROWS:
            raise BatchError(
                f"A sheet holds {limits.MAX_ROWS - 1:,} records below its headings, and this export has more; "
                "abandon this instance, and export fewer records at a time or use CsvWriter."
            )
        return {"records": records}

    def _write_file(self, write: Write) -> None:
        write_workbook(self._read_rows, write)

    def _read_rows(self) -> Iterator[Row]:
        unended = b""
        for block in self._draft.read(self._committed["draft_size"]):
            *lines, unended = (unended + block).split(b"\n")
            for line in lines:
                yield [WrittenCell(*cell) if cell else None for cell in json.loads(line)]


class XlsxWriter(FileWriter):
    """Writes a workbook of one sheet, with typed cells. A value that a cell cannot hold exactly fails the step."""

    format_name = "xlsx"
    suffixes = (".xlsx",)
    session_class = _XlsxSession

    def __init__(
        self, fields: Sequence[str], *, target: Target = "target", headings: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(fields, target=target, headings=headings)
        if len(self.fields) > MAX_COLUMNS:
            raise InvalidJobDefinition(f"A sheet has {MAX_COLUMNS:,} columns; give XlsxWriter fewer fields.")
        try:
            self._heading_line = _line([cell_for(heading) for heading in self.headings])
        except ValueError as error:
            raise InvalidJobDefinition(f"A workbook cannot hold one of XlsxWriter's headings: {error}.") from None

    @property
    def preamble(self) -> bytes:
        return self._heading_line

    def definition(self, run: RunView) -> Mapping[str, str]:
        return {"time_zone": timezone.get_default_timezone_name()}

    def encode(self, items: Iterable[Any]) -> bytes:
        return b"".join(_line(self._row(self._values(item))) for item in items)

    def _row(self, values: Sequence[Any]) -> Row:
        row = []
        for name, value in zip(self.fields, values, strict=True):
            try:
                row.append(cell_for(value))
            except ValueError as error:
                raise BatchError(
                    f"A workbook cannot hold the {name} of {self._record(values)} exactly: {error}; have a processor "
                    "round it, shorten it or turn it into text, and restart."
                ) from None
        contents = [cell.content for cell in row if cell]
        if not any(content.strip() for content in contents):
            raise BatchError(
                "A record has no value in any of XlsxWriter's fields, and an empty row would not be read as a record; "
                "have a processor give it a value or filter it, and restart."
            )
        if sum(map(len, contents)) + len(row) > MAX_RECORD_LENGTH:
            raise BatchError(
                f"There are more than {MAX_RECORD_LENGTH:,} characters in {self._record(values)}, which is too many "
                "to be read back; have a processor shorten it, and restart."
            )
        return row

    def _record(self, values: Sequence[Any]) -> str:
        return f"the record whose {self.fields[0]} is {quoted(values[0])}"


def _line(row: Row) -> bytes:
    return plain_json.dumps(row).encode() + b"\n"
