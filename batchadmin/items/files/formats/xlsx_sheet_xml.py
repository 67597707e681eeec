"""A sheet's rows as its XML stores them. From the first row that is not a usual one, an XML parser reads the rest."""

import io
from collections.abc import Generator, Iterator
from string import digits
from typing import IO
from xml.etree.ElementTree import Element, ParseError

from batchadmin.items.files.formats.xlsx_usual_rows import END_OF_ROW, StoredCell, StoredRow, take_usual_rows
from batchadmin.items.files.formats.xlsx_xml import MAIN, items_of_list, text_of

_BLOCK_SIZE = 2**16
_LONGEST_USUAL_ROW = 2**20
_START_OF_ROWS = b"<sheetData>"


def stored_rows(source: IO[bytes]) -> Iterator[StoredRow]:
    before, start_tag, unread = source.read(_BLOCK_SIZE).partition(_START_OF_ROWS)
    head = before + start_tag
    if start_tag and _is_usual_head(head):
        unread = yield from _usual_rows(unread, source)
    yield from parsed_rows(_Continued(head + unread, source))


def parsed_rows(source: IO[bytes]) -> Iterator[StoredRow]:
    for row in items_of_list(source, f"{MAIN}sheetData", f"{MAIN}row"):
        yield row.get("r"), [_parsed_cell(element) for element in row]


def _parsed_cell(element: Element) -> StoredCell:
    data_type = element.get("t", "")
    value_tag = ""
    value = ""
    if data_type == "inlineStr" and (inline := element.find(f"{MAIN}is")) is not None:
        value_tag = "is"
        value = text_of(inline)
    elif (saved := element.findtext(f"{MAIN}v")) is not None:
        value_tag = "v"
        value = saved
    reference = element.get("r", "")
    letters = reference.rstrip(digits)
    if reference and letters in ("", reference):
        raise ValueError(f"{reference} is not a valid cell")
    formula_tag = "" if element.find(f"{MAIN}f") is None else "f"
    return letters, element.get("s", ""), data_type, formula_tag, value_tag, value


def _is_usual_head(head: bytes) -> bool:
    """Whether a row that follows it means what it seems to: in UTF-8, in the usual namespace, and not in a comment."""
    if b"<!DOCTYPE" in head:  # which could give attributes a default
        return False
    trial = head + '<row r="é"/></sheetData>'.encode()
    try:
        return list(parsed_rows(io.BytesIO(trial))) == [("é", [])]
    except ParseError:
        return False


def _usual_rows(unread: bytes, source: IO[bytes]) -> Generator[StoredRow, None, bytes]:
    """Returns the bytes that it has taken from `source` but not used."""
    while True:
        before, end_tag, unread = unread.rpartition(END_OF_ROW)
        rows, unusual = take_usual_rows((before + end_tag).decode())
        yield from rows
        if unusual or len(unread) > _LONGEST_USUAL_ROW:
            return unusual.encode() + unread
        block = source.read(_BLOCK_SIZE)
        if not block:
            return unread
        unread += block


class _Continued(io.BytesIO):
    """Gives its own bytes, and then the rest of `source`."""

    def __init__(self, first: bytes, source: IO[bytes]) -> None:
        super().__init__(first)
        self._source = source

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size) or self._source.read(_BLOCK_SIZE)
