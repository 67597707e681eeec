"""Turns columns of values into CSV or JSON Lines. Where a column has one type, no Python code runs for each value."""

import re
from collections.abc import Callable, Mapping, Sequence
from json.encoder import encode_basestring
from types import NoneType
from typing import Any

from batchadmin import plain_json
from batchadmin.db.exact_texts import ExactTexts, texts_or_values
from batchadmin.db.protocol import Column
from batchadmin.text import may_have_formula

Escape = Callable[[str], str] | None

_NEED_QUOTES = ',"\r\n'
_needs_quotes = re.compile(f"[{_NEED_QUOTES}]").search


def csv_lines(columns: Sequence[Column], escape: Escape) -> str:
    """As `csv.writer` writes them, which looks at each character twice and so takes several times as long."""
    cells = [_csv_cells(column, escape) for column in columns]
    if len(cells) == 1:
        cells = [[cell or '""' for cell in cells[0]]]  # an empty line would not be read as a record
    return "\r\n".join([*map(",".join, zip(*cells, strict=True)), ""])


def _csv_cells(values: Column, escape: Escape) -> Sequence[Any]:
    if isinstance(values, ExactTexts):  # decimals or dates, which need no escape and no quotes
        return values.texts if all(values.texts) else _without_none(values.texts)
    types = set(map(type, values))
    if types == {int} or types == {float}:
        return list(map(str, values))
    if len(types) == 1 and types <= plain_json.EXACT_TEXT_BY_TYPE.keys():
        return plain_json.with_exact_texts(values)
    if not types <= {str, NoneType}:
        return _quoted([_csv_cell(value, escape) for value in values])
    texts = _without_none(values) if NoneType in types else values
    if escape and may_have_formula(texts):
        texts = list(map(escape, texts))
    return _quoted(texts)


def _csv_cell(value: Any, escape: Escape) -> str:
    if isinstance(value, str):
        return escape(value) if escape else value
    if value is None:
        return ""
    if isinstance(value, bool):  # much quicker than by way of JSON
        return "true" if value else "false"
    if isinstance(value, dict | list):
        return plain_json.dumps(value)
    if isinstance(value, int | float):
        return str(value)
    return plain_json.exact_text(value)


def _without_none(texts: Sequence[str | None]) -> list[str]:
    return [text or "" for text in texts]


def _quoted(texts: Sequence[str]) -> Sequence[str]:
    whole = "".join(texts)
    if not any(character in whole for character in _NEED_QUOTES):
        return texts
    return ['"' + text.replace('"', '""') + '"' if text and _needs_quotes(text) else text for text in texts]


def json_lines(columns: Mapping[str, Column]) -> str:
    members = [plain_json.dumps(name).replace("%", "%%") + ":%s" for name in columns]
    line = "{" + ",".join(members) + "}\n"
    cells = [_json_cells(texts_or_values(column)) for column in columns.values()]
    return "".join(map(line.__mod__, zip(*cells, strict=True)))


def _json_cells(values: Sequence[Any]) -> list[str]:
    values = plain_json.with_exact_texts(values)
    types = set(map(type, values))
    if types <= {str, NoneType}:
        return ["null" if text is None else encode_basestring(text) for text in values]
    if types <= {int, float, bool, NoneType}:
        return plain_json.dumps(values)[1:-1].split(",")  # none of these has a comma
    return list(map(plain_json.dumps, values))
