"""Streams the lines of a fixed-width file. Each row is one cell, which `record_types.py` cuts into columns."""

from collections.abc import Mapping
from typing import Any, BinaryIO

from batchadmin.items.files.detect.header import ExpectedColumn
from batchadmin.items.files.formats.base import TextFormat
from batchadmin.items.files.formats.lines import LineStream, byte_length, first_lines
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.records import RecordStream


class FixedWidthFormat(TextFormat):
    name = "fixed-width text"
    reads_any_text = True
    default_decimal_mark = "."

    def recognises(self, head: bytes, encoding: str) -> bool:
        return False

    def locate(self, open_file: OpenFile, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn]) -> Layout:
        """The reader declares the columns, so a header is only passed over."""
        encoding = options["encoding"]
        header_line = options.get("header_line") or 0
        above = first_lines(open_file, encoding, header_line + 1)[:header_line]
        return Layout(
            format=self.name,
            header=[],
            positions={},
            start={"offset": byte_length("".join(above), encoding, 1), "line": len(above) + 1},
            encoding=encoding,
            has_header=False,
        )

    def stream(self, file: BinaryIO, layout: Layout, place: Mapping[str, Any]) -> RecordStream:
        return LineStream(file, layout.encoding, place)


FIXED_WIDTH = FixedWidthFormat()
