"""A sheet's rows as its XML stores them.

Spreadsheets write rows in a very regular way, and regular expressions take those apart several times as fast as an
XML parser. From the first row that is written in any other way, the XML parser reads the rest of the sheet.
"""

import io
import re
from collections.abc import Generator, Iterator
from string import digits
from typing import IO
from xml.etree.ElementTree import Element, ParseError
from xml.sax.saxutils import unescape

from batchadmin.items.files.formats.xlsx_xml import MAIN, items_of_list, text_of

# A cell's column letters, its style, its type, "f" if it has a formula, the tag of its value ("v", or "is" for inline
# text), and that value. What the cell leaves out is "". It is a plain tuple, because that is what `findall` makes.
StoredCell = tuple[str, str, str, str, str, str]
StoredRow = tuple[str | None, list[StoredCell]]  # its number if it gives one, and its cells

_BLOCK_SIZE = 2**16
_LONGEST_USUAL_ROW = 2**20
_START_OF_ROWS = b"<sheetData>"
_END_OF_ROW = b"</row>"

_ATTRIBUTES = r'(?: (?!xmlns|r=)[\w:]++="[^"<]*+")*+'
_TEXT = r"[^<&\r]*+(?:&(?:amp|lt|gt|quot|apos);[^<&\r]*+)*+"  # a parser would change a carriage return
_USUAL_CELL = (
    r'<c(?: r="[A-Z]++[0-9]++")?+(?: s="[0-9]++")?+(?: t="[A-Za-z]++")?+(?: ?/>|>'
    rf"(?:<f{_ATTRIBUTES}(?: ?/>|>[^<]*+</f>))?+"
    rf'(?:<v>{_TEXT}</v>|<v ?/>|<is><t(?: xml:space="preserve")?+>{_TEXT}</t></is>)?+'
    r"</c>)"
)
_USUAL_ROW = re.compile(rf'[ \r\n]*+<row(?: r="([0-9]++)")?+{_ATTRIBUTES}(?: ?/>|>(?:{_USUAL_CELL})*+</row>)')
# This one can be lax, because it is given only rows that the one above has matched.
_PARTS_OF_CELL = re.compile(
    r'<c(?: r="([A-Z]++)[0-9]++")?+(?: s="([0-9]++)")?+(?: t="([A-Za-z]++)")?+[^<]*+'
    r"(?:<(f)[^<]*+(?:</f>)?+)?+"
    r"(?:<(v|is)[^>]*+>(?:<t[^>]*+>)?+([^<]*+))?+"
)
_QUOTES = {"&quot;": '"', "&apos;": "'"}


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
        rows, end_tag, unread = unread.rpartition(_END_OF_ROW)
        xml = (rows + end_tag).decode()
        has_entities = "&" in xml
        start = 0
        while row := _USUAL_ROW.match(xml, start):
            cells = _PARTS_OF_CELL.findall(xml, start, row.end())
            if has_entities and "&" in row[0]:
                cells = [(*cell[:-1], unescape(cell[-1], _QUOTES)) for cell in cells]
            yield row[1], cells
            start = row.end()
        if start < len(xml) or len(unread) > _LONGEST_USUAL_ROW:
            return xml[start:].encode() + unread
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
