"""Reads JSON Lines as a table, whose columns are the keys that its objects use."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal, InvalidOperation
from itertools import chain, repeat
from operator import itemgetter
from types import NoneType
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.detect.header import ExpectedColumn, Row, find_header
from batchadmin.items.files.formats.base import TextFormat
from batchadmin.items.files.formats.lines import Lines, LineStream, first_lines
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.records import (
    MAX_FIELD_LENGTH,
    Records,
    RecordStream,
    RowsByColumn,
    checked_length,
    is_empty,
)
from batchadmin.items.values.columns import picked
from batchadmin.items.values.nested_rules import MAX_DEPTH, unique_keys

MAX_KEYS = 1000

_START = {"offset": 0, "line": 1}
_LINES_AT_ONCE = 1000
_START_OF_AN_OBJECT = re.compile(r'\ufeff?\s*(\[\s*)?\{\s*["}]')
_WIDEST_EXPONENT = 400  # a float's
_decode = json.JSONDecoder(
    parse_float=Decimal, parse_int=Decimal, parse_constant=Decimal, object_pairs_hook=unique_keys
).decode
# This one calls no Python code. It gives each object as a tuple of pairs, with the position at which it ends.
_scan = json.JSONDecoder(parse_float=Decimal, parse_int=Decimal, object_pairs_hook=tuple).scan_once  # type: ignore[attr-defined]
_scan_for_keys = json.JSONDecoder(parse_float=str, parse_int=str).scan_once  # type: ignore[attr-defined]
_SINGLE_VALUES = {str, Decimal, bool, NoneType}


def _object(text: str, line: int) -> dict[str, Any]:
    try:
        value = _decode(text)
        if not isinstance(value, dict):
            raise ValueError("it is another kind of value")
    except InvalidOperation:
        raise UnreadableInput(f"Line {line:,} has a number whose exponent is too large; correct that number.") from None
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        raise UnreadableInput(
            f"Line {line:,} is not one JSON object ({cause}); JSON Lines has a whole object on each line."
        ) from None
    return value


def _objects(texts: list[str], lines: Sequence[int]) -> list[dict[str, Any]]:
    objects = _flat_objects(texts)
    return list(map(_object, texts, lines)) if objects is None else objects


def _scanned(scan: Callable[[str, int], Any], texts: list[str], kind: type) -> list[Any] | None:
    """None unless each line is one value of that kind."""
    try:
        # At a line that it cannot begin, the scanner raises StopIteration, which ends the list early.
        scanned = list(map(scan, texts, repeat(0)))
    except (ValueError, RecursionError, InvalidOperation):
        return None
    values = list(map(itemgetter(0), scanned))
    are_whole = list(map(itemgetter(1), scanned)) == list(map(len, texts))
    return values if are_whole and set(map(type, values)) == {kind} else None


def _flat_objects(texts: list[str]) -> list[dict[str, Any]] | None:
    """None unless each line is certain to be one object of single values, without a repeated key."""
    pairs = _scanned(_scan, texts, tuple)
    if pairs is None:
        return None
    objects = list(map(dict, pairs))
    values = list(chain.from_iterable(map(dict.values, objects)))
    if len(values) != sum(map(len, pairs)) or not _SINGLE_VALUES.issuperset(map(type, values)):
        return None
    return objects


def _keys_used(binary: BinaryIO, encoding: str) -> list[str]:
    """The keys of all the file's objects, in the order in which they first appear."""
    keys: dict[str, None] = {}
    stream = LineStream(binary, encoding, _START)
    while lines := stream.next_lines(_LINES_AT_ONCE):
        texts = list(map(str.strip, lines.texts))
        objects = _scanned(_scan_for_keys, texts, dict) or map(_object, texts, lines.numbers)
        keys.update(dict.fromkeys(chain.from_iterable(objects)))
        if len(keys) > MAX_KEYS:
            raise UnreadableInput(
                f"The file's objects use more than {MAX_KEYS:,} keys between them, so they cannot be read as one "
                "table; check that this is the right file."
            )
    return list(keys)


class JsonLinesFormat(TextFormat):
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
        with open_file() as binary:
            cells = _keys_used(binary, encoding)
        expected = {name: _with_equal_names(column) for name, column in expected.items()}
        if not cells:  # a file without objects has no header that could be wrong
            cells = [column.names[0][0] for column in expected.values() if column.names]
        header = find_header([Row(cells, 1)], expected)
        if max(header.used_positions, default=-1) >= len(cells):
            raise UnreadableInput(
                f"A column is chosen by a number that is too high, since the file's objects use only {len(cells):,} "
                "keys; name the columns by their keys."
            )
        return header.layout(
            format=self.name,
            header=header.cells,
            start=dict(_START),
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


class JsonLinesStream(LineStream):
    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        super().__init__(binary, layout.encoding, place)
        self._layout = layout
        self._single_valued = {at for at in layout.positions.values() if layout.kinds[at] != "json"}
        self._optional = {name: layout.header[layout.positions[name]] for name in layout.optional}

    def _records_of(self, lines: Lines) -> Records:
        texts = list(map(str.strip, lines.texts))
        objects = _objects(texts, lines.numbers)
        columns = []
        faults: dict[int, str] = {}
        for position, key in enumerate(self._layout.header):
            values = list(map(dict.get, objects, repeat(key)))
            kinds = set(map(type, values))
            columns.append(self._cells(values, kinds, position, lines.numbers))
            if position in self._single_valued and not kinds <= _SINGLE_VALUES:
                nested = [index for index, value in enumerate(values) if isinstance(value, dict | list)]
                faults |= dict.fromkeys(nested, f"column {key}: it holds a list or an object, not one value")
        records = Records(texts.__getitem__, RowsByColumn(columns), lambda: list(lines.numbers))
        records.faults = faults

        # The cells of a short line are short, unless it has a number such as 1e300.
        if max(map(len, texts)) > MAX_FIELD_LENGTH // 100:
            for row, line in zip(records.rows, lines.numbers, strict=True):
                checked_length(row, line)
        if min(map(len, objects)) < len(columns):
            for index, given in enumerate(objects):
                if absent := [name for name, key in self._optional.items() if key not in given]:
                    records.absent[index] = absent
        if all(map(str.strip, columns[0])):
            return records
        filled = [index for index, row in enumerate(records.rows) if not is_empty(row)]
        if len(filled) == len(records):
            return records
        if not filled:
            return Records(texts.__getitem__, rows=[])
        # They are read again, since `records.only` would keep the empty ones in memory.
        return self._records_of(Lines(list(picked(texts, filled)), picked(lines.numbers, filled)))

    def _cells(self, values: list[Any], kinds: set[type], position: int, lines: Sequence[int]) -> list[str]:
        if self._layout.kinds[position] != "json":
            if kinds == {str}:
                return values
            if kinds == {Decimal} and all(map(_is_ordinary, values)):
                return self._layout.number_texts(list(map(format, values, repeat("f"))), position)
        return list(map(self._cell, values, repeat(position), lines))

    def _cell(self, value: Any, position: int, line: int) -> str:
        if value is None:
            return ""
        if self._layout.kinds[position] != "json":
            if isinstance(value, str):
                return value
            if isinstance(value, Decimal) and _is_ordinary(value):
                return self._layout.number_text(value, position)
        return _as_json(value, line, MAX_DEPTH)


def _is_ordinary(number: Decimal) -> bool:
    return number.is_finite() and abs(number.adjusted()) < _WIDEST_EXPONENT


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
