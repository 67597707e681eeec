"""Cells on their way into fields: each is rejected, or keeps its meaning, alone and in a column alike.

An input is a byte that chooses the field, a byte that chooses the file's way of writing, and a cell on each line.
"""

from itertools import product

from django.contrib.postgres import fields as postgres
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from batchadmin.errors import BadValue
from batchadmin.items.values.columns import check_column, convert_column
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.rules import InputFormat
from tests.fuzz.meanings import assert_same_meaning

LONGEST_INPUT = 300
WORDS = [
    *(each.encode() for each in ("\u2212", "\u00a0", "\u2019", "€", "£", "\u0663", "\u00b2", "\u212a", "\u017f")),
    *(b"EUR", b"Fr.", b"kr", b",000", b".000", b"e-3", b"E+2", b"e999999999", b"99999999999999999999", b"NaN"),
    *(b"0001-01-01", b"9999-12-31", b"2026-03-29 02:30", b"2026-10-25T02:30", b"1893-04-01", b"Sept", b"th", b" pm"),
    *(b"+14:00", b"-23:59", b"+01:99", b":60", b"24:00", b".0000001", b" days, ", b"PT", b"urn:uuid:", b"::ffff:"),
    *(
        b"null",
        b"true",
        b"Infinity",
        b"\\ud800",
        b"\\u0000",
        b'"bounds"',
        b'"empty"',
        b'"lower"',
        b'"(]"',
        b"[[",
        b"]]",
    ),
]

_AMOUNTS = "12.50\n-1,234.5\n1.234,50\n(7.00)\n7-\n£3\n4,00 EUR\n1 000\n1e-2\n007\n"
_DATES = "2026-02-01\n20260201\n13/02/2026\n1-FEB-26\nFebruary 1st, 2026\n01.02.26\n2026-02-01 00:00"
_MOMENTS = "2026-02-01T10:20:30.5+01:00\n13/02/2026 1:05 pm\n2026-03-29 02:30\n2026-10-25 12:00Z\n1-Feb-2026"
_SAMPLES = [
    (models.DecimalField(max_digits=9, decimal_places=2), _AMOUNTS),
    (models.DecimalField(max_digits=38, decimal_places=18, null=True), _AMOUNTS),
    (models.DecimalField(max_digits=3, decimal_places=3), "0.125\n.5\n0"),
    (models.DecimalField(max_digits=7, decimal_places=0, validators=[MinValueValidator(0)]), _AMOUNTS),
    (models.BigIntegerField(null=True), _AMOUNTS),
    (models.PositiveSmallIntegerField(validators=[MaxValueValidator(5000)]), _AMOUNTS),
    (models.IntegerField(choices=[(1, "One"), (2, "Two")]), "1\ntwo"),
    (models.FloatField(null=True), _AMOUNTS + "0.30000000000000004"),
    (models.DateField(null=True), _DATES),
    (models.DateTimeField(null=True), _MOMENTS),
    (models.TimeField(), "10:20\n1:05:09.25 pm\n12:00am"),
    (models.DurationField(), "1:02:03.5\n3 days, 0:00:01\nP1DT2.5H\n-5\n-1 0:00:01"),
    (models.BooleanField(null=True), "yes\nF\n1\n"),
    (models.CharField(max_length=5), " abc \n\ntoo long"),
    (models.CharField(max_length=5, null=True), " abc \n\né"),
    (models.TextField(blank=True), " abc \n\né"),
    (models.EmailField(), "a@example.com"),
    (models.URLField(), "https://example.com/a\nhttp://[::1]:80/"),
    (models.UUIDField(), "12345678-1234-5678-1234-567812345678\n{0234567812345678123456781234567f}"),
    (models.GenericIPAddressField(), "192.0.2.1\n2001:db8::1"),
    (models.BinaryField(), "YWJj\n6162"),
    (models.JSONField(), '{"a": [1, 2.5, null], "b": "c"}\n"x"\n1e3'),
    (postgres.ArrayField(models.DecimalField(max_digits=5, decimal_places=2)), '[1, 2.5, "3"]\n"[]"'),
    (postgres.ArrayField(postgres.ArrayField(models.BooleanField(null=True))), "[[true], [0]]"),
    (postgres.ArrayField(models.UUIDField()), '["12345678-1234-5678-1234-567812345678"]'),
    (postgres.IntegerRangeField(), '[1, 5]\n{"lower": 1, "upper": 2147483646, "bounds": "(]"}\n{"empty": true}'),
    (postgres.DateRangeField(), '{"lower": "2026-01-01", "upper": "9999-12-30", "bounds": "[]"}'),
    (postgres.DecimalRangeField(), "[1.5, null]"),
    (postgres.HStoreField(), '{"a": "b", "c": null}'),
]
_RULES = [rule_for(field) for field, _ in _SAMPLES]
_FORMATS = [
    InputFormat(order, mark, 2027, signs_are_checked=True, keeps_padding=ours, has_hex_bytes=ours, reads_labels=True)
    for ours, order, mark in product((False, True), ("dmy", "mdy", None), (".", ",", None))
]


def seeds():
    for position, (_, cells) in enumerate(_SAMPLES):
        for input_format in (0, 4, 17):
            yield bytes([position, input_format]) + cells.encode()


def check(data):
    field_choice, format_choice = data[:2].ljust(2, b"\0")
    rule = _RULES[field_choice % len(_RULES)]
    input_format = _FORMATS[format_choice % len(_FORMATS)]
    cells = data[2:].decode(errors="surrogateescape").split("\n")

    results = [_attempt(rule.from_text, cell, input_format) for cell in cells]
    _assert_same_results(convert_column(rule, cells, input_format), results)
    accepted = []
    for cell, value in zip(cells, results, strict=True):
        if not isinstance(value, BadValue):
            assert_same_meaning(rule.field, cell, value, input_format)
            accepted.append(value)

    # A processor may hand a writer the values that were read, or the text itself.
    _assert_same_results(check_column(rule, cells), [_attempt(rule.from_value, cell) for cell in cells])
    values = [value for value in accepted if value not in (None, b"")]
    if values:
        _assert_same_results(check_column(rule, values), values)
    return "read" if accepted else "refused"


def _attempt(convert, *arguments):
    try:
        return convert(*arguments)
    except BadValue as error:
        return error


def _assert_same_results(converted, expected):
    values, errors = converted
    assert len(values) == len(expected)
    for position, each in enumerate(expected):
        found = errors[position] if position in errors else values[position]
        assert repr(found) == repr(each), (found, each)  # 1.5 and 1.50 are equal, but not the same
