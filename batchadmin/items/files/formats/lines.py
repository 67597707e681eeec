"""A text file's lines, with the byte lengths that let reading resume."""

import codecs
import io
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any, BinaryIO

from batchadmin.errors import UnreadableInput
from batchadmin.items.files.layout import Layout, OpenFile
from batchadmin.items.files.records import MAX_RECORD_LENGTH, RecordStream, too_long

_BLOCK = 65_536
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
    return chain.from_iterable(io.StringIO(block, newline="") for block in blocks)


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
