"""Writing a column at a time must give the bytes that `csv.writer` and `json` give value by value."""

import csv
import io
import random
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from types import MappingProxyType, SimpleNamespace
from uuid import UUID

import pytest
from django.db import models
from django.utils.safestring import mark_safe

from batchadmin import BatchError, CsvWriter, JsonLinesWriter, plain_json
from batchadmin.db.exact_texts import ExactTexts
from batchadmin.items.tables.row_pages import RowPage, ValueRows
from batchadmin.manifests.row_digests import NO_ROWS, VERSION, RowDigests
from batchadmin.text import spreadsheet_text

Grade = models.TextChoices("Grade", {"MINUS": "-a", "PLAIN": "b"})
Rank = models.IntegerChoices("Rank", {"LOW": -1})
Sign = Enum("Sign", {"SUM": "=1,2"})
PIECES = [*"ab5,\"'=+-@\t\r\n\0 \\%é\u2028😀", "-5", "%s", "null"]
KINDS = [
    ["", "a", "b c"],
    [0, -5, 10**30],
    [0.1, -0.0, 1e22, -1e-7],
    [True, False],
    [Decimal(text) for text in ("1.50", "1.5", "-0.00", "1E+3", "1E-9", "NaN")],
    [date(2026, 1, 31), date.min],
    [datetime(2026, 1, 31, 3, tzinfo=UTC), datetime(2026, 1, 31, 3, 0, 0, 6)],
    [time(3), timedelta(days=-1, seconds=2), UUID(int=10), b"\0a", b""],
    [{"a": [Decimal("1.0"), None]}, [], ["=", '"']],
    [Grade.MINUS, Grade.PLAIN, Rank.LOW, Sign.SUM, mark_safe('="a"')],
]


def random_column(chance, length):
    texts = ["".join(chance.choices(PIECES, k=chance.randrange(4))) for _ in range(3)]
    kinds = chance.sample([texts, texts, texts, *KINDS], chance.choice([1, 1, 1, 2]))
    values = [value for kind in kinds for value in kind] + chance.choice([[], [None]])
    return chance.choices(values, k=length)


def as_fetched(values):
    """As PostgreSQL gives them."""
    for kind, parse in ((Decimal, Decimal), (date, date.fromisoformat)):
        if {type(value) for value in values} <= {kind, type(None)}:
            return ExactTexts([None if value is None else plain_json.exact_text(value) for value in values], parse)
    return values


def csv_by_value(rows, escape):
    def cell(value):
        if isinstance(value, str):
            return spreadsheet_text(value) if escape else value
        if isinstance(value, bool | dict | list):
            return plain_json.dumps(value)
        if value is None or isinstance(value, int | float):
            return value
        return plain_json.exact_text(value)

    text = io.StringIO(newline="")
    csv.writer(text).writerows([cell(value) for value in row.values()] for row in rows)
    return text.getvalue().encode()


def digest_of(columns):
    return RowDigests(VERSION, membership_only=False).extended(
        NO_ROWS, RowPage(ValueRows(dict(enumerate(columns))), [])
    )


@pytest.mark.parametrize("seed", range(4))
def test_columns_are_written_as_their_values_would_be(seed):
    chance = random.Random(seed)
    for _ in range(300):
        length = chance.randrange(5)
        columns = {name: random_column(chance, length) for name in ["a", "%s", 'c"'][: chance.randint(1, 3)]}
        fields = list(columns)
        rows = [dict(zip(fields, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        shapes = [dict, MappingProxyType, lambda row: SimpleNamespace(**row)]
        for items in (
            rows,
            [SimpleNamespace(**row) for row in rows],
            [chance.choice(shapes)(row) for row in rows],
            ValueRows({name: as_fetched(values) for name, values in columns.items()}),
        ):
            assert CsvWriter(fields).encode(items) == csv_by_value(rows, escape=True)
            assert CsvWriter(fields, escape_formulas=False).encode(items) == csv_by_value(rows, escape=False)
            assert JsonLinesWriter(fields).encode(items).decode() == "".join(
                plain_json.dumps(row) + "\n" for row in rows
            )
        assert digest_of(map(as_fetched, columns.values())) == digest_of(columns.values())


def test_an_edit_of_a_querysets_item_is_written():
    items = ValueRows({"amount": ExactTexts(["1.50"], Decimal)})
    items[0]["amount"] *= 2
    assert CsvWriter(["amount"]).encode(items) == b"3.00\r\n"


@pytest.mark.parametrize("items", [[{"a": 1}], [SimpleNamespace(a=1)], ValueRows({"a": [1]})])
def test_a_field_that_the_items_lack_is_named(items):
    with pytest.raises(BatchError, match=r"lacks one of CsvWriter's fields: .*'b'"):
        CsvWriter(["a", "b"]).encode(items)


def test_blocks_that_differ_have_different_digests():
    values = [
        None,
        "",
        "a",
        "a,b",
        "b",
        "\0",
        "a\0b",
        "\0a",
        "null",
        "[null]",
        1,
        "1",
        1.0,
        True,
        "true",
        ["a"],
        '["a"]',
    ]
    blocks = [[[value]] for value in values]
    for first in values:
        for second in values:
            blocks += [[[first, second]], [[first], [second]]]
    assert len({digest_of(block) for block in blocks}) == len(blocks)
