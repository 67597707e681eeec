"""What a file format must provide, and the defaults that make a table out of its rows."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO

from django import forms

from batchadmin.errors import InvalidJobDefinition
from batchadmin.items.chunk import snapshot
from batchadmin.items.files.detect.header import MAX_HEADER_LINE, ExpectedColumn, Row, find_header
from batchadmin.items.files.formats.lines import wrong_encoding
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.records import (
    MAX_BATCH_LENGTH,
    Records,
    RecordStream,
    checked_length,
    is_empty,
    tab_separated,
)


class Format:
    """A kind of file that a `FileReader` can read. A subclass needs only `name`, `recognises` and `rows`."""

    name = ""  # stored with the manifest, and a restart needs a format of the same name

    def recognises(self, head: bytes, encoding: str) -> bool:
        """Whether a file that begins with these bytes is in this format."""
        raise NotImplementedError

    def rows(self, file: BinaryIO, encoding: str, place: Any) -> Iterable[tuple[Sequence[str], Any]]:
        """Yields the cells of each row after `place`, with the place from which to resume after that row.

        A place is any JSON value. None stands for the start of the file, so then the header is among the rows.
        """
        raise NotImplementedError

    # The rest is not public. The built-in formats override it in place of `rows`, to read many rows at once.

    extra_file_options: Mapping[str, forms.Field] = {}
    default_decimal_mark: str | None = None  # for a file in which no text shows one
    has_typed_cells = False  # whose text depends on the field that their column is read into
    has_only_records = False  # so there are no footers or repeated headers to look for
    reads_any_text = False  # whether it is tried on a file that no format recognises

    def locate(self, open_file: OpenFile, options: Mapping[str, Any], expected: Mapping[str, ExpectedColumn]) -> Layout:
        """Finds the header, and the place where the records begin."""
        encoding = options["encoding"]
        first_rows = self._first_rows(open_file, encoding, None, MAX_HEADER_LINE + 1)
        candidates = [Row(cells, line) for line, (cells, _) in enumerate(first_rows[:MAX_HEADER_LINE], 1)]
        header = find_header(candidates, expected, options.get("header_line"))

        # A format that resumes in the wrong place would lose or double records, so that is tried before any is read.
        tried = max(header.last_line, 1)
        _, place = first_rows[tried - 1]
        next_rows = first_rows[tried : tried + 1]
        if self._first_rows(open_file, encoding, _as_stored(self, place), 1) != next_rows:
            raise InvalidJobDefinition(
                f"The format {self.name} does not resume at the next row when it is given the place {place!r}; "
                "make rows() yield each row with the place that follows it."
            )
        start = {"place": place if header.last_line else None, "line": header.last_line + 1}
        return header.layout(format=self.name, start=start, encoding=encoding)

    def stream(self, file: BinaryIO, layout: Layout, place: Mapping[str, Any]) -> RecordStream:
        """`place` is the layout's start, or the place of an earlier stream."""
        return _RowStream(self, file, layout.encoding, place)

    def records_in(self, text: str, layout: Layout) -> Records:
        """The rows of one record, from the text that its stream gave for it."""
        if layout.version == 1:  # that text has no quotes
            return Records(lambda index: text, [text.split("\t")])
        return Records(lambda index: text, list(csv.reader(io.StringIO(text, newline=""), delimiter="\t")))

    def _first_rows(self, open_file: OpenFile, encoding: str, place: Any, count: int) -> list[tuple[list[str], Any]]:
        with open_file() as file:
            return list(islice(_checked_rows(self, file, encoding, place), count))


class TextFormat(Format):
    """A format whose records keep the text that they have in the file."""

    def records_in(self, text: str, layout: Layout) -> Records:
        file = io.BytesIO(text.encode())
        return self.stream(file, replace(layout, encoding="utf-8"), {"offset": 0, "line": 1}).take(len(text))


class _RowStream(RecordStream):
    """Gathers a format's rows into batches. A row's number in the file counts as its line."""

    def __init__(self, file_format: Format, file: BinaryIO, encoding: str, place: Mapping[str, Any]) -> None:
        self._format = file_format
        self._place = place["place"]
        self._line = place["line"]
        self._rows = _checked_rows(file_format, file, encoding, snapshot(self._place))

    @property
    def place(self) -> dict[str, Any]:
        is_at_start = self._line == 1
        return {"place": None if is_at_start else _as_stored(self._format, self._place), "line": self._line}

    def take(self, count: int) -> Records:
        rows: list[list[str]] = []
        records = Records(lambda index: tab_separated(rows[index]), rows)
        length = 0
        for cells, place in self._rows:
            line = self._line
            self._line += 1
            self._place = place
            if is_empty(cells):
                continue
            rows.append(cells)
            records.lines.append(line)
            length += checked_length(cells, line)
            if len(rows) == count or length > MAX_BATCH_LENGTH:
                break
        return records


def _checked_rows(file_format: Format, file: BinaryIO, encoding: str, place: Any) -> Iterator[tuple[list[str], Any]]:
    """Yields copies, because a format may fill the same list or dict again for each row."""
    last_place = object() if place is None else snapshot(place)
    try:
        for cells, place_after in file_format.rows(file, encoding, place):
            if not isinstance(cells, list | tuple) or not all(isinstance(cell, str) for cell in cells):
                raise InvalidJobDefinition(
                    f"The format {file_format.name} gave a row that is not a list of strings; "
                    'make rows() yield pairs such as (["R1", "9.99", ""], place).'
                )
            if place_after == last_place:
                raise InvalidJobDefinition(
                    f"The format {file_format.name} gave two rows the place {place_after!r}, so a restart between "
                    "them would lose one; give each row a place of its own, such as [offset, row]."
                )
            last_place = snapshot(place_after)
            yield list(cells), last_place
    except UnicodeDecodeError:
        raise wrong_encoding("The file", encoding) from None


def _as_stored(file_format: Format, place: Any) -> Any:
    """The place as a restart will get it back, which must be as the format gave it."""
    try:
        stored = json.loads(json.dumps(place, allow_nan=False))
    except (TypeError, ValueError):
        stored = None
    if stored is None or stored != place:
        raise InvalidJobDefinition(
            f"The format {file_format.name} gave the place {place!r}, from which a restart could not resume; "
            "use a number, a string, or a list or dict of those."
        )
    return stored
