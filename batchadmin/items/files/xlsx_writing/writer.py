"""A zip archive cannot grow chunk by chunk. So the draft holds each row as a line of JSON, and is packed at the end."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from django.utils import timezone

from batchadmin import plain_json
from batchadmin.errors import BatchError, InvalidJobDefinition
from batchadmin.items.files.file_session import FileSession
from batchadmin.items.files.formats import xlsx_limits as limits
from batchadmin.items.files.partial_file import PartialFile
from batchadmin.items.files.records import MAX_RECORD_LENGTH
from batchadmin.items.files.writer import FileWriter, Target
from batchadmin.items.files.xlsx_writing.cells import WrittenCell, cell_for
from batchadmin.items.files.xlsx_writing.package import Row, write_workbook
from batchadmin.items.protocols import RunView, WholeFile
from batchadmin.text import quoted


class _XlsxSession(FileSession):
    def __init__(
        self,
        write: Callable[[Sequence[Any]], None],
        file: PartialFile,
        state: Mapping[str, Any] | None,
        *,
        escapes_formulas: bool,
    ) -> None:
        super().__init__(write, file, state, escapes_formulas=escapes_formulas)
        self._records: int = state["records"] if state else 0
        self._is_packed: bool = state["packed"] if state else False
        self._unpacked: PartialFile | None = None

    def save(self, held: Sequence[bytes], *, is_last: bool) -> dict[str, Any]:
        records = self._records + sum(lines.count(b"\n") for lines in held)
        if records >= limits.MAX_ROWS:
            raise BatchError(
                f"A sheet holds {limits.MAX_ROWS - 1:,} records below its headings, and this export has more; "
                "abandon this instance, and export fewer records at a time or use CsvWriter."
            )
        state = super().save(held, is_last=is_last)
        self._records_before = self._records
        self._records = records
        return state | {"records": records, "packed": self._is_packed}

    def rolled_back(self) -> None:
        super().rolled_back()
        self._records = self._records_before

    def whole_file(self) -> WholeFile:
        if not self._is_packed:
            workbook = self._file.next_stage("packed")
            self._unpacked = self._file
            self._file = workbook
            write_workbook(self._read_rows, workbook.append)
            self._is_packed = True
        return super().whole_file()

    def _read_rows(self) -> Iterator[Row]:
        assert self._unpacked
        for line in self._unpacked.lines():
            yield [WrittenCell(*cell) if cell else None for cell in json.loads(line)]

    def committed(self) -> None:
        super().committed()
        if self._unpacked:  # the checkpoint now describes the workbook instead
            self._unpacked.remove()

    def close(self) -> None:
        super().close()
        if self._unpacked:
            self._unpacked.close()


class XlsxWriter(FileWriter):
    """Writes a workbook of one sheet, with typed cells. A value that a cell cannot hold exactly fails the step."""

    format_name = "xlsx"
    suffixes = (".xlsx",)
    session_class = _XlsxSession

    def __init__(
        self, fields: Sequence[str], *, target: Target = "target", headings: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(fields, target=target, headings=headings)
        if len(self.fields) > limits.MAX_COLUMNS:
            raise InvalidJobDefinition(f"A sheet has {limits.MAX_COLUMNS:,} columns; give XlsxWriter fewer fields.")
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
