"""Compares the headings of columns, and finds a column by its heading."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from batchadmin.items.files.record_types import span_of
from batchadmin.items.files.records import MAX_COLUMNS


def header_words(header: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", header))
    return re.findall(r"[^\W_]+|[%#]", spaced.casefold())


def plain_header(header: str) -> str:
    """A header without case, spacing or punctuation."""
    return "".join(header_words(header))


def are_same_headings(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether two layouts have the same headings. A name such as "#4" stands for a column that has none."""

    def plain(header: Sequence[str]) -> str:
        return "\n".join("" if span_of(each) else plain_header(each) for each in header).rstrip()

    if not plain(one) and not plain(other):  # neither has headings
        return len(one) == len(other)
    return plain(one) == plain(other)


def named_width(header: list[str]) -> int:
    return max(position for position, cell in enumerate(header) if cell.strip()) + 1


def column_named(header: Sequence[str], name: str) -> int | None:
    """`name` is a header that only one column has, or a column's number."""
    columns = [position for position, cell in enumerate(header) if cell and plain_header(cell) == plain_header(name)]
    if len(columns) == 1:
        return columns[0]
    span = span_of(name)
    return span[0] - 1 if span and span[0] == span[1] and span[0] <= MAX_COLUMNS else None


def ways_to_split(chosen: str) -> Iterator[tuple[str, str, str]]:
    """Each way to read the text as a sum or a difference of two columns. A header may itself have a hyphen."""
    for operator in re.finditer(r"[-+]", chosen):
        first, second = chosen[: operator.start()].strip(), chosen[operator.end() :].strip()
        if first and second:
            yield first, operator[0], second
