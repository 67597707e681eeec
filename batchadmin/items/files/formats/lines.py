"""A text file's lines, with the byte lengths that let reading resume."""

import codecs
import io
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress, islice
from typing import Any, BinaryIO, NamedTuple

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.records import MAX_BATCH_LENGTH, MAX_RECORD_LENGTH, Records, RecordStream, too_long

_BLOCK = 65_536
_NOT_LINE_ENDINGS = "\v\f\x1c\x1d\x1e\x85\u2028\u2029"
_MARKED_ENCODINGS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16-be"}


class TextStream(RecordStream):
    """A stream whose place is a byte offset and a line number."""

    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        binary.seek(place["offset"])
        self._layout = layout
        self._offset = place["offset"]
        self._line = place["line"]

    @property
    def place(self) -> dict[str, Any]:
        return {"offset": self._offset, "line": self._line}

    def check_end(self, file_size: int) -> None:
        # Offsets come from encoding the text again, and some encodings do not give the same bytes back.
        if self._offset != file_size:
            raise UnreadableInput(
                f"Reading cannot resume in the middle of {self._layout.encoding} text; save it as UTF-8."
            )


class Lines(NamedTuple):
    texts: list[str]  # without their endings
    numbers: Sequence[int]
    length: int  # in characters


class LineReader:
    """For formats that have one record on each line."""

    def __init__(self, binary: BinaryIO, encoding: str, place: Mapping[str, int]) -> None:
        binary.seek(place["offset"])
        self.offset = place["offset"]
        self.line = place["line"]
        self._encoding = encoding
        self._blocks = read_blocks(binary, encoding)
        self._ahead: list[str] = []

    def take(self, count: int) -> Lines | None:
        """The filled ones among up to `count` lines, all from one block. None at the end of the file."""
        if not self._ahead:
            self._ahead = lines_of(next(self._blocks, ""))
        taken = self._ahead[:count]
        if not taken:
            return None
        del self._ahead[:count]
        source = "".join(taken)
        self.offset += byte_length(source, self._encoding, self.line)
        numbers: Sequence[int] = range(self.line, self.line + len(taken))
        self.line += len(taken)
        texts = [text.removeprefix("\ufeff").rstrip("\r\n") for text in taken]
        if not all(map(str.strip, texts)):
            numbers = list(compress(numbers, map(str.strip, texts)))
            texts = list(filter(str.strip, texts))
        return Lines(texts, numbers, len(source))


class LineStream(TextStream):
    """A subclass makes rows of a few lines at a time."""

    def __init__(self, binary: BinaryIO, layout: Layout, place: Mapping[str, int]) -> None:
        super().__init__(binary, layout, place)
        self._lines = LineReader(binary, layout.encoding, place)

    def take(self, count: int) -> Records:
        texts: list[str] = []
        records = Records(texts.__getitem__, rows=[])
        length = 0
        while len(records) < count and (length <= MAX_BATCH_LENGTH or not records):
            lines = self._lines.take(count - len(records))
            if lines is None:
                break
            if lines.texts and (added := self._add_rows(lines, records)):
                texts += added
                length += lines.length + len(added) * len(records.rows[-1])
        self._offset = self._lines.offset
        self._line = self._lines.line
        return records

    def _add_rows(self, lines: Lines, records: Records) -> list[str]:
        """Adds their rows and line numbers, and returns the text of each."""
        raise NotImplementedError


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


def split_lines(blocks: Iterator[str]) -> Iterator[str]:
    return chain.from_iterable(map(lines_of, blocks))


def lines_of(block: str) -> list[str]:
    """With their endings. `splitlines` is quicker, but also takes other characters for the end of a line."""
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
                raise UnreadableInput(f"The file says that it is {name} text, not {encoding}; add encoding={name}.")
        binary.seek(0)
        head = []
        length = 0
        for line in islice(split_lines(read_blocks(binary, encoding)), count):
            head.append(line)
            length += len(line)
            if length > 2 * MAX_RECORD_LENGTH:
                break
    byte_length("".join(head), encoding, 1)
    return head


def wrong_encoding(place: str, encoding: str) -> UnreadableInput:
    return UnreadableInput(
        f"{place} is not {encoding} text; save the file as UTF-8, "
        "or name its encoding, such as encoding=cp1252 or encoding=utf-16."
    )
