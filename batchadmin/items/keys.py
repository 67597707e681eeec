"""A record's key as one piece of text, by which reports list it and people look it up."""

from collections.abc import Sequence
from typing import Any


def key_texts(columns: Sequence[Sequence[Any]]) -> list[str]:
    """`columns` has the values of each field of the key. Commas join them."""
    if len(columns) == 1:
        return list(map(str, columns[0]))
    escaped = ([str(value).replace("\\", "\\\\").replace(",", "\\,") for value in column] for column in columns)
    return list(map(",".join, zip(*escaped, strict=True)))


def key_text(key: Sequence[Any]) -> str:
    return key_texts([[value] for value in key])[0]
