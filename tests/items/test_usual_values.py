"""A column must give exactly what its rule gives for each of its values."""

import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from batchadmin.errors import BadValue
from batchadmin.items.values.columns import check_column, convert_column
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.rules import InputFormat
from batchadmin.items.values.usual_values import read_usual

NUMBER_FIELDS = [
    models.DecimalField(max_digits=9, decimal_places=2),
    models.DecimalField(max_digits=7, decimal_places=3, null=True),
    models.DecimalField(max_digits=6, decimal_places=0),
    models.DecimalField(max_digits=2, decimal_places=2),
    models.DecimalField(max_digits=12, decimal_places=2, validators=[MinValueValidator(0), MaxValueValidator(5000)]),
    models.SmallIntegerField(),
    models.PositiveBigIntegerField(null=True),
    models.FloatField(null=True),
]


def outcome(convert, given):
    try:
        return repr(convert(given))
    except BadValue as error:
        return f"rejected: {error}"


def outcomes(converted):
    values, errors = converted
    return [f"rejected: {errors[at]}" if at in errors else repr(value) for at, value in enumerate(values)]


def assert_read_alike(rule, cells, input_format):
    expected = [outcome(lambda cell: rule.from_text(cell, input_format), cell) for cell in cells]
    assert outcomes(convert_column(rule, cells, input_format)) == expected, (cells, input_format)


def random_number(chance):
    whole = chance.randrange(10 ** chance.choice([1, 3, 4, 6, 7, 8, 16, 19]))
    text = chance.choice(["", "", "-"]) + chance.choice([f"{whole}", f"{whole:,}", f"{whole:05}"])
    text += chance.choice(["", ".5", ".50", ".00", ".125", ".1234567890123456"])
    if chance.random() < 0.5:
        text = text.translate(str.maketrans(".,", ",."))
    if chance.random() < 0.2:
        at = chance.randrange(len(text) + 1)
        text = text[:at] + chance.choice(" ,.-+0e£_\0\n\u0661") + text[at:]
    return chance.choice([text] * 12 + ["", "-0", " 7 "])


@pytest.mark.parametrize("field", NUMBER_FIELDS)
def test_numbers(field):
    chance, rule = random.Random(1), rule_for(field)
    for _ in range(400):
        cells = [random_number(chance) for _ in range(chance.choice([1, 2, 8]))]
        assert_read_alike(rule, cells, InputFormat(decimal_mark=chance.choice([".", ",", None])))


def random_moment(chance):
    days = ["2026-03-29", "2026-10-25", "2026-07-01", "01/02/2026", "25/10/2026", "2026-02-30", "0001-01-01", "1.2.26"]
    clocks = ["00:00", "00:59:59.999999", "01:30", "01:30:05.5", "02:00:00", "23:59:59", "24:00", "9:05", "12:00:60"]
    offset = chance.choice(["", "", "", "Z", "+02:00", "-11:30", "+99:00", " pm"])
    return chance.choice([f"{chance.choice(days)}{chance.choice(' T')}{chance.choice(clocks)}{offset}"] * 9 + [""])


@pytest.mark.parametrize("use_tz", [True, False])
@pytest.mark.parametrize("zone", ["Europe/London", "UTC", "America/Sao_Paulo"])
def test_moments(settings, zone, use_tz):
    settings.TIME_ZONE, settings.USE_TZ = zone, use_tz
    chance, rule = random.Random(1), rule_for(models.DateTimeField(null=True))
    for _ in range(300):
        cells = [random_moment(chance) for _ in range(chance.choice([1, 8]))]
        assert_read_alike(rule, cells, InputFormat(date_order=chance.choice(["dmy", "mdy", None]), latest_year=2027))


@pytest.mark.parametrize("options", [{}, {"blank": True}, {"null": True}])
def test_texts(options):
    chance, rule = random.Random(1), rule_for(models.CharField(max_length=3, **options))
    for _ in range(200):
        cells = chance.choices(["a", " é ", "", " ", "abc", "abcd", "\0", "\ud800"], k=3)
        assert_read_alike(rule, cells, InputFormat(keeps_padding=chance.random() < 0.3))
        assert outcomes(check_column(rule, cells)) == [outcome(rule.from_value, cell) for cell in cells]


@pytest.mark.parametrize("field", [*NUMBER_FIELDS, models.BooleanField(), models.DateTimeField()])
def test_values_from_a_processor(field):
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    kinds = [
        [*map(Decimal, ["1.5", "-0", "1E+2", "0.001", "NaN", "12345678.90", "4999.99"]), None],
        [0, 1, -1, 40_000, 2**63, None],
        [1, True, 0, False],
        [noon, noon + timedelta(days=1), noon.astimezone(timezone(timedelta(hours=2))), noon.replace(tzinfo=None)],
    ]
    chance, rule = random.Random(1), rule_for(field)
    for _ in range(200):
        values = chance.choices(chance.choice(kinds), k=chance.choice([1, 3]))
        assert outcomes(check_column(rule, values)) == [outcome(rule.from_value, value) for value in values], values


@pytest.mark.parametrize(
    ("field", "cells"),
    [
        (NUMBER_FIELDS[0], ["1,234.5", " -7", "(1.00)"]),
        (NUMBER_FIELDS[5], ["1,234", "-7", "1.0"]),
        (NUMBER_FIELDS[7], ["1,234.5", "-7", "1e3"]),
        (models.DateTimeField(), ["13/02/2026 09:30", "2026-02-13T09:30:00.5Z", "13 Feb 2026 9:30"]),
    ],
)
def test_everyday_spellings_need_no_call_for_each(field, cells):
    assert read_usual(rule_for(field), cells, InputFormat("dmy", ".")).others == [2]
