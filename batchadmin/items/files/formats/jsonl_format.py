"""Reads JSON Lines as a table, whose columns are the keys that its objects use."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from itertools import chain
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.header import ExpectedColumn, Row, find_header
from batchadmin.items.files.formats.base import Format
from batchadmin.items.files.formats.lines import TextStream, byte_length, first_lines, read_blocks, split_lines
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.records import MAX_BATCH_LENGTH, Records, RecordStream, checked_length, is_empty
from batchadmin.items.values.nested_rules import MAX_DEPTH, unique_keys

MAX_KEYS = 1000

_START_OF_AN_OBJECT = re.compile(r'\ufeff?\s*(\[\s*)?\{\s*["}]')
_WIDEST_EXPONENT = 400  # a float's
_decode = json.JSONDecoder(
    parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal, object_pairs_hook=unique_keys
).decode


def _objects(binary: BinaryIO, encoding: str, first_line: int) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Each line's text, length in bytes and object."""
    for line, text in enumerate(split_lines(read_blocks(binary, encoding)), first_line):
        size = byte_length(text, encoding, line)
        content = text.removeprefix("\ufeff").strip()
        try:
            value = _decode(content) if content else {}
            if not isinstance(value, dict):
                raise ValueError("it is another kind of value")
        except (ValueError, RecursionError, InvalidOperation) as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise UnreadableInput(
                f"Line {line:,} is not one JSON object ({cause}); JSON Lines has a whole object on each line."
            ) from None
        yield content, size, value


class JsonLinesFormat(Format):
    name = "JSON Lines"
    default_decimal_mark = "."
    has_typed_cells = True
    has_only_records = True
    reads_any_text = True  # so that an empty file is read, and a bad first line is named

    def recognises(self, head: bytes, encoding: str) -> bool:
        return bool(_START_OF_AN_OBJECT.match(head.decode(encoding, "replace")))

    def locate(self, open_file: OpenFile, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn]) -> Layout:
        encoding = options["encoding"]
        first_lines(open_file, encoding, 1)  # refuses a wrong encoding
        keys: dict[str, None] = {}  # in the order in which they first appear
        with open_file() as binary:
            for _, _, value in _objects(binary, encoding, 1):
                keys.update(dict.fromkeys(value))
                if len(keys) > MAX_KEYS:
                    raise UnreadableInput(f"The objects use more than {MAX_KEYS:,} keys, so they are not one table.")
        expected = {name: _with_equal_names(column) for name, column in expected.items()}
        cells = list(keys)
        if not cells:  # a file without objects has no header that could be wrong
            cells = [column.names[0][0] for column in expected.values() if column.names]
        header = find_header([Row(cells, 1)], expected)
        if len(header.cells) > len(cells):
            raise UnreadableInput(f"The objects use only {len(cells):,} keys; name the columns by their keys.")
        return header.layout(
            format=self.name,
            header=header.cells,
            start={"offset": 0, "line": 1},
            encoding=encoding,
            optional=[name for name in header.positions if not expected[name].required],
        )

    def stream(self, file: BinaryIO, layout: Layout, place: Mapping[str, Any]) -> RecordStream:
        return JsonLinesStream(file, layout, place)


JSON_LINES = JsonLinesFormat()


def _with_equal_names(column: ExpectedColumn) -> ExpectedColumn:
    """Lines may differ in the name that they use, so no name outranks another."""
    if not column.names:
        return column
    return replace(column, names=[list(chain.from_iterable(column.names))])


class JsonLinesStream(TextStream):
    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        super().__init__(binary, layout, place)
        self._objects = _objects(binary, layout.encoding, self._line)
        self._single_valued = {layout.header[at] for at in layout.positions.values() if layout.kinds[at] != "json"}
        self._optional = {name: layout.header[layout.positions[name]] for name in layout.optional}

    def take(self, count: int) -> Records:
        texts: list[str] = []
        records = Records(texts.__getitem__, rows=[])
        length = 0
        for text, size, value in self._objects:
            line = self._line
            self._line += 1
            self._offset += size
            row = [self._cell(value.get(key), at, line) for at, key in enumerate(self._layout.header)]
            if is_empty(row):
                continue
            for key in self._single_valued:
                if isinstance(value.get(key), dict | list):
                    records.faults[len(texts)] = f"column {key}: it holds a list or an object, not one value"
            if absent := [name for name, key in self._optional.items() if key not in value]:
                records.absent[len(texts)] = absent
            records.rows.append(row)
            records.lines.append(line)
            texts.append(text)
            length += checked_length(row, line)
            if len(texts) == count or length > MAX_BATCH_LENGTH:
                break
        return records

    def _cell(self, value: Any, position: int, line: int) -> str:
        if value is None:
            return ""
        if self._layout.kinds[position] != "json":
            if isinstance(value, str):
                return value
            if isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < _WIDEST_EXPONENT:
                return self._layout.number_text(value, position)
        return _as_json(value, line, MAX_DEPTH)


def _as_json(value: Any, line: int, depth_left: int) -> str:
    """`json.dumps` cannot write a number with the digits that it came with."""
    if not depth_left:
        raise UnreadableInput(f"Line {line:,} nests values more than {MAX_DEPTH} deep, the limit.")
    if isinstance(value, list):
        return f"[{','.join(_as_json(each, line, depth_left - 1) for each in value)}]"
    if isinstance(value, dict):
        pairs = (f"{json.dumps(key)}:{_as_json(each, line, depth_left - 1)}" for key, each in value.items())
        return f"{{{','.join(pairs)}}}"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)
