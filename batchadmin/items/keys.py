"""A record's key as one piece of text, by which reports list it and people look it up."""

import re
from collections.abc import Sequence
from typing import Any

from django.db import models

from batchadmin.items.values.custom_fields import column_value, converts_values


def key_texts(columns: Sequence[Sequence[Any]]) -> list[str]:
    """`columns` has the values of each field of the key. Commas join them."""
    if len(columns) == 1:
        return list(map(str, columns[0]))
    escaped = ([str(value).replace("\\", "\\\\").replace(",", "\\,") for value in column] for column in columns)
    return list(map(",".join, zip(*escaped, strict=True)))


def key_text(key: Sequence[Any]) -> str:
    return key_texts([[value] for value in key])[0]


def key_parts(text: str) -> list[str]:
    """Takes the text of a key of several fields apart."""
    parts = re.findall(r"((?:[^\\,]|\\.)*),", text + ",", re.DOTALL)
    return [re.sub(r"\\(.)", r"\1", part, flags=re.DOTALL) for part in parts]


def stored_key_texts(fields: Sequence[models.Field], columns: Sequence[Sequence[Any]]) -> list[str]:
    """The keys as the table will hold them: a field may lower-case or encrypt its values."""
    return key_texts(stored_key_columns(fields, columns))


def stored_key_columns(fields: Sequence[models.Field], columns: Sequence[Sequence[Any]]) -> list[Sequence[Any]]:
    return [
        [column_value(field, value) for value in column] if converts_values(field) else column
        for field, column in zip(fields, columns, strict=True)
    ]
