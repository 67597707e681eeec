"""What a workbook may hold. A small file can unpack to gigabytes, so its parts are measured before they are read."""

import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from typing import IO, Any
from xml.parsers import expat

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.formats.xlsx_usual_rows import END_OF_ROW, count_usual_rows
from batchadmin.items.files.records import MAX_COLUMNS

# A spreadsheet's own limits. MAX_COLUMNS is one too, but holds for every format.
MAX_ROWS = 2**20
MAX_DIGITS = 15
MAX_CELL_LENGTH = 32_767

# Our own, in unpacked bytes.
MAX_SHEET_SIZE = 2**30  # sheets are streamed
MAX_REST_SIZE = 2**27  # the other parts, such as shared text, are held in memory
MAX_ITEM_SIZE = 2**23  # of one row, shared text or style

MAX_FORMAT_LENGTH = 1000  # Excel allows 255 characters

NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"

_BLOCK_SIZE = 2**16  # too small for a row that has more than MAX_COLUMNS cells
_AFTER_ITEM = 32  # bytes that count as part of an item: its closing tag, and the indentation of the next


@dataclass(frozen=True, kw_only=True)
class PartLimits:
    """A part is a list of items, such as rows, that are read one at a time. Its other elements are held together."""

    name: str
    item_tag: str = ""
    item_name: str = ""
    max_items: int = 0
    max_other_elements: int = 100_000
    max_other_size: int = MAX_ITEM_SIZE
    last_tag: str = ""  # nothing after this element is parsed


SHEET = PartLimits(name="sheet", item_tag="row", item_name="row", max_items=MAX_ROWS, last_tag="sheetData")
SHARED_TEXT = PartLimits(name="shared text", item_tag="si", item_name="text", max_items=5_000_000)
STYLES = PartLimits(
    name="list of styles",
    item_tag="xf",
    item_name="style",
    max_items=2**17,  # twice what Excel allows
    max_other_elements=1_000_000,
    max_other_size=2**25,
)
CONTENTS = PartLimits(name="list of sheets and names", max_other_elements=250_000, max_other_size=2**25)

_MAX_ELEMENTS_IN_ITEM = 8 * MAX_COLUMNS


def over_the_limit(what: str) -> UnreadableInput:
    return UnreadableInput(f"{what}, the limit; check that this is the right file, or save it as CSV.")


def check_sizes(archive: zipfile.ZipFile) -> None:
    parts = archive.infolist()
    if any(part.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for part in parts):
        raise ValueError("it is compressed in a way that spreadsheets do not use")  # zipfile cannot limit those
    check_size_of_sheets([part for part in parts if _is_sheet(part)])
    if sum(part.file_size for part in parts if not _is_sheet(part)) > MAX_REST_SIZE:
        raise over_the_limit(f"The workbook's text and styles unpack to more than {_in_mib(MAX_REST_SIZE)}")


def check_size_of_sheets(parts: Collection[zipfile.ZipInfo]) -> None:
    if sum(part.file_size for part in parts) > MAX_SHEET_SIZE:
        raise over_the_limit(f"The workbook's sheets unpack to more than {_in_mib(MAX_SHEET_SIZE)}")


def _is_sheet(part: zipfile.ZipInfo) -> bool:
    return part.filename.startswith("xl/worksheets/")


def _in_mib(size: int) -> str:
    return f"{size // 2**20:,} MiB"


def check_part(source: IO[bytes], limits: PartLimits) -> None:
    """Parses the XML without keeping any of it, and stops at the first limit that it passes."""
    _PartCheck(limits).run(source)


class _PartCheck:
    def __init__(self, limits: PartLimits) -> None:
        self._limits = limits
        self._item_tag = f"{NAMESPACE} {limits.item_tag}"
        self._last_tag = f"{NAMESPACE} {limits.last_tag}"
        self._items = 0
        self._other_elements = 0
        self._size_of_items = 0  # of those that have ended
        self._item_start: int | None = None  # the offset of the item that is being parsed
        self._elements_in_item = 0
        self._cells_in_item = 0
        self._has_ended = False
        self._size = 0  # of what has been parsed
        self._last_end_tag: int | None = None  # the offset of the latest item's end tag
        self._default_namespaces = 0
        self._parser = expat.ParserCreate(namespace_separator=" ")
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.StartNamespaceDeclHandler = self._count_namespace
        self._parser.StartDoctypeDeclHandler = self._refuse_document_type

    def run(self, source: IO[bytes]) -> None:
        while not self._has_ended and (block := source.read(_BLOCK_SIZE)):
            if self._limits is SHEET:
                block = self._pass_usual_rows(block)
            self._parse(block)
            if self._item_start is not None:
                if self._size - self._item_start > MAX_ITEM_SIZE:
                    raise self._item_too_large(f"unpacks to more than {_in_mib(MAX_ITEM_SIZE)}")
            elif self._size - self._size_of_items > self._limits.max_other_size:
                raise self._part_too_large(f"more than {_in_mib(self._limits.max_other_size)} of XML{self._besides}")

    def _parse(self, xml: bytes) -> None:
        self._parser.Parse(xml)
        self._size += len(xml)

    def _pass_usual_rows(self, block: bytes) -> bytes:
        """Checks the usual rows of the block quickly, and returns the rest of it.

        Usual rows within one block can exceed no limit but that on their number. So the parser reads them without
        calling us for each element, which would take most of the time.
        """
        before, end_tag, rest = block.partition(END_OF_ROW)
        self._parse(before + end_tag)
        follows_a_row = self._last_end_tag == self._size - len(END_OF_ROW)
        if not end_tag or not follows_a_row or self._has_ended or self._default_namespaces != 1:
            return rest
        count, size = count_usual_rows(rest)
        self._add_items(count)
        self._size_of_items += size
        self._parser.StartElementHandler = None
        self._parser.EndElementHandler = None
        self._parse(rest[:size])
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        return rest[size:]

    def _add_items(self, count: int) -> None:
        self._items += count
        if self._items > self._limits.max_items:
            raise self._part_too_large(f"more than {self._limits.max_items:,} {self._limits.item_name}s")

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if self._item_start is not None:
            self._start_in_item(tag)
        elif tag == self._item_tag:
            self._item_start = self._parser.CurrentByteIndex
            self._elements_in_item = 0
            self._cells_in_item = 0
            self._add_items(1)
        elif not self._has_ended:
            self._other_elements += 1
            if self._other_elements > self._limits.max_other_elements:
                raise self._part_too_large(f"more than {self._limits.max_other_elements:,} XML elements{self._besides}")
            if len(attributes.get("formatCode", "")) > MAX_FORMAT_LENGTH:
                raise self._part_too_large(f"a number format of more than {MAX_FORMAT_LENGTH:,} characters")

    def _start_in_item(self, tag: str) -> None:
        self._elements_in_item += 1
        if self._elements_in_item > _MAX_ELEMENTS_IN_ITEM:
            raise self._item_too_large(f"has more than {_MAX_ELEMENTS_IN_ITEM:,} XML elements")
        if tag.endswith(" c"):
            self._cells_in_item += 1
            if self._cells_in_item > MAX_COLUMNS:
                raise self._item_too_large(f"has more than {MAX_COLUMNS:,} columns")
        elif tag == self._item_tag:
            raise ValueError(f"one {self._limits.item_name} is inside another")

    def _end(self, tag: str) -> None:
        if tag == self._item_tag and self._item_start is not None:
            self._size_of_items += self._parser.CurrentByteIndex + _AFTER_ITEM - self._item_start
            self._item_start = None
            self._last_end_tag = self._parser.CurrentByteIndex
        elif tag == self._last_tag:
            self._has_ended = True

    def _count_namespace(self, prefix: str | None, uri: str) -> None:
        if prefix is None:
            self._default_namespaces += 1

    def _refuse_document_type(self, *declaration: Any) -> None:
        raise ValueError("it declares a document type")  # whose entities could expand without limit

    @property
    def _besides(self) -> str:
        return f" besides its {self._limits.item_name}s" if self._limits.item_name else ""

    def _item_too_large(self, problem: str) -> UnreadableInput:
        return over_the_limit(f"A {self._limits.item_name} of the workbook {problem}")

    def _part_too_large(self, excess: str) -> UnreadableInput:
        return over_the_limit(f"The workbook's {self._limits.name} has {excess}")
