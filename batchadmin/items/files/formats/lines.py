"""A text file's lines, with the byte lengths that let reading resume."""

import codecs
import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress, islice
from typing import Any, BinaryIO, NamedTuple

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.layout import OpenFile
from batchadmin.items.files.questions import answer
from batchadmin.items.files.records import (
    MAX_BATCH_LENGTH,
    MAX_RECORD_LENGTH,
    Records,
    RecordStream,
    RowsByColumn,
    joined,
    too_long,
)
from batchadmin.ways_forward import ByHand, WayForward

_BLOCK = 65_536
_NOT_LINE_ENDINGS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_MARKED_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16-be"}


class TextStream(RecordStream):
    """A stream whose place is a byte offset and a line number. A subclass makes rows of a few lines at a time."""

    def __init__(self, binary: BinaryIO, encoding: str, place: Mapping[str, int]) -> None:
        binary.seek(place["offset"])
        self._encoding = encoding
        self._offset = place["offset"]
        self._line = place["line"]
        self._blocks = read_blocks(binary, encoding)
        self._ahead: list[str] = []  # lines that are read, and not yet taken
        self._length = 0  # of what has been read for this batch

    @property
    def place(self) -> dict[str, Any]:
        return {"offset": self._offset, "line": self._line}

    def take(self, count: int) -> Records:
        parts: list[Records] = []
        while count:
            if not parts:  # empty rows take no memory
                self._length = 0
            part = self._next_part(count)
            if part is None:
                break
            if part:
                parts.append(part)
                count -= len(part)
            if parts and self._length > MAX_BATCH_LENGTH:
                break
        return joined(parts)

    def check_end(self, file_size: int) -> None:
        # Offsets come from encoding the text again, and some encodings do not give the same bytes back.
        if self._offset != file_size:
            raise UnreadableInput(f"Reading cannot resume in the middle of {self._encoding} text; save it as UTF-8.")

    def _next_part(self, count: int) -> Records | None:
        """Up to `count` records, or an empty part if the rows were empty. Returns None at the end of the file."""
        raise NotImplementedError

    def _read_block(self) -> list[str]:
        """Adds the next block's lines to `_ahead`, and returns them. There are none at the end of the file."""
        block = next(self._blocks, "")
        lines = lines_of(block)
        self._ahead += lines
        self._length += self._length_of(block, len(lines))
        return lines

    def _length_of(self, block: str, line_count: int) -> int:
        """How much the block counts towards MAX_BATCH_LENGTH."""
        return len(block)

    def _advance(self, line_count: int, source: str) -> None:
        """Moves the place past that many lines, whose text is `source`."""
        self._offset += byte_length(source, self._encoding, self._line)
        self._line += line_count
        del self._ahead[:line_count]


class Lines(NamedTuple):
    texts: list[str]  # without their endings
    numbers: Sequence[int]


class LineStream(TextStream):
    """For formats that have one record on each line."""

    def next_lines(self, count: int) -> Lines | None:
        """Takes up to `count` lines of one block, and returns those that are not empty. None at the end of the file."""
        if not self._ahead and not self._read_block():
            return None
        taken = self._ahead[:count]
        numbers: Sequence[int] = range(self._line, self._line + len(taken))
        self._advance(len(taken), "".join(taken))
        texts = [text.removeprefix("\ufeff").rstrip("\r\n") for text in taken]
        if not all(map(str.strip, texts)):
            numbers = list(compress(numbers, map(str.strip, texts)))
            texts = list(filter(str.strip, texts))
        return Lines(texts, numbers)

    def _next_part(self, count: int) -> Records | None:
        while lines := self.next_lines(count):
            if lines.texts:
                records = self._records_of(lines)
                self._length += len(records) * max(records.widths, default=0)
                return records
        return None

    def _records_of(self, lines: Lines) -> Records:
        """Each line is one cell, unless a subclass takes it apart."""
        return Records(lines.texts.__getitem__, RowsByColumn([lines.texts]), lambda: list(lines.numbers))


def read_blocks(binary: BinaryIO, encoding: str) -> Iterator[str]:
    """Runs of whole lines. Undecodable bytes pass as surrogates, for `byte_length` to locate."""
    text = io.TextIOWrapper(binary, encoding, errors="surrogateescape", newline="")
    try:
        while block := text.read(_BLOCK):
            rest_of_line = text.readline(MAX_RECORD_LENGTH)
            if len(rest_of_line) == MAX_RECORD_LENGTH:
                raise too_long("A line")
            yield block + rest_of_line
    except UnicodeError:
        raise wrong_encoding("The file", encoding) from None


def lines_of(block: str) -> list[str]:
    """The lines with their endings. `splitlines` is quicker, but also ends a line at some other characters."""
    if any(character in block for character in _NOT_LINE_ENDINGS):
        return io.StringIO(block, newline="").readlines()
    return block.splitlines(keepends=True)


def byte_length(text: str, encoding: str, first_line: int) -> int:
    try:
        return len(text.encode(encoding))
    except UnicodeEncodeError as error:
        line = first_line + len(io.StringIO(text[: error.start + 1], newline="").readlines()) - 1
        raise wrong_encoding(f"Line {line:,}", encoding) from None


def first_lines(open_file: OpenFile, encoding: str, count: int) -> list[str]:
    """A wrong encoding is refused here, or it would show as a missing column or as garbled text."""
    with open_file() as binary:
        start = binary.read(4)
        for mark, name in _MARKED_ENCODINGS.items():
            if start.startswith(mark) and not start.decode(encoding, "replace").startswith("\ufeff"):
                raise UnreadableInput(
                    f"The file says that it is {name} text, not {encoding}.",
                    [answer("encoding", name, f"to read it as {name}")],
                )
        binary.seek(0)
        head = []
        length = 0
        lines = chain.from_iterable(map(lines_of, read_blocks(binary, encoding)))
        for line in islice(lines, count):
            head.append(line)
            length += len(line)
            if length > 2 * MAX_RECORD_LENGTH:
                break
    byte_length("".join(head), encoding, 1)
    return head


def wrong_encoding(place: str, encoding: str) -> UnreadableInput:
    others = {"utf-8": "if it is UTF-8", "cp1252": "if it is Western European text from Windows"}
    ways: list[WayForward] = [ByHand("save the file as UTF-8"), ByHand("name its encoding")]
    ways += [answer("encoding", name, condition) for name, condition in others.items() if name != encoding]
    return UnreadableInput(f"{place} is not {encoding} text.", ways)
