"""Single values: exact, or refused with the cause."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from django.db import models
from hypothesis import given
from hypothesis import strategies as st

from batchadmin.errors import BadValue
from batchadmin.items.values.columns import convert_column
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.rules import InputFormat
from jobs.models import Receipt
from tests.sandbox.models import Sale, Specimen

RULES = {field.name: rule_for(field) for model in (Sale, Receipt, Specimen) for field in model._meta.concrete_fields}
BRITISH = InputFormat("dmy", ".")


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        ("amount", "1,234,567.8", Decimal("1234567.80")),
        ("amount", "12,34,567.00", Decimal(1234567)),
        ("amount", "1'234.500", Decimal("1234.50")),
        ("amount", "\u2212.5", Decimal("-0.50")),
        ("amount", "1.2345e3", Decimal("1234.50")),
        ("key", "1,000.0", 1000),
        ("issued_on", "3 Sept 2026", date(2026, 9, 3)),
        ("moment", "01/02/2026 12:30 AM", datetime(2026, 2, 1, 0, 30, tzinfo=UTC)),
        ("moment", "2026-02-01T10:00:00.1234560+01:00", datetime(2026, 2, 1, 9, 0, 0, 123456, UTC)),
        ("clock", "3:05 pm", time(15, 5)),
        ("ratio", "0.10000000000000001", 0.1),
        ("flag", "No", False),
        ("flag", " ", None),
        ("note", " ", ""),
        ("shop", "", None),
    ],
)
def test_text_is_read_exactly(field, text, value):
    assert RULES[field].from_text(text, BRITISH) == value


@pytest.mark.parametrize(
    ("field", "text", "cause"),
    [
        ("amount", "1.005", "more than 2 decimal places"),
        ("amount", "1" * 14, "more than 13 digits"),
        ("amount", "Infinity", "not a number"),
        ("amount", "1_0", "not a number"),
        ("amount", "1,23.00", "not a number"),
        ("amount", "-(5)", "not a number"),
        ("amount", "12,5", "decimal mark is '.'"),
        ("amount", "1.23457E+11", "exponent"),
        ("amount", "", "required"),
        ("key", "1.5", "whole number"),
        ("key", "2147483648", "not between"),
        ("issued_on", "01/02/26", "two-digit year"),
        ("issued_on", "02/13/2026", "date order is dmy"),
        ("issued_on", "2026-02-01 10:00", "time of day"),
        ("issued_on", "46054", "not a date"),
        ("moment", "2026-02-01 10:00:00.1234567", "exactly"),
        ("store", "x" * 101, "limit is 100"),
        ("store", "a\0", "NUL"),
        ("currency", "gbp", "capital letters"),
        ("grade", "C", "not one of A, B"),
        ("flag", "perhaps", "true or false"),
        ("data", '"\\u0000"', "NUL"),
        ("data", "12345678901234567.89", "more digits"),
        ("data", '{"a": 1, "a": 2}', "key twice"),
        ("ratio", "9007199254740993", "more digits"),
        ("span", "1:30", "hours or minutes"),
        ("uid", "1", "UUID"),
    ],
)
def test_text_that_does_not_fit_names_the_cause(field, text, cause):
    with pytest.raises(BadValue, match=cause):
        RULES[field].from_text(text, BRITISH)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("amount", Decimal("1.005")),
        ("amount", Decimal("NaN")),
        ("amount", 0.1 + 0.2),
        ("amount", True),
        ("amount", "1,234"),
        ("amount", None),
        ("key", 1.5),
        ("issued_on", datetime(2026, 1, 1, 12)),
        ("issued_on", "01/02/2026"),
        ("store", ["a"]),
        ("store", "\udce9"),
    ],
)
def test_a_programs_value_is_held_to_the_same_rule(field, value):
    with pytest.raises(BadValue):
        RULES[field].from_value(value)


@pytest.mark.parametrize("text", ["2026-03-29 01:30", "2026-10-25 01:30"])
def test_a_local_time_in_a_clock_change_is_not_guessed(settings, text):
    settings.TIME_ZONE = "Europe/London"
    assert RULES["moment"].from_text("2026-07-01 12:00", BRITISH) == datetime(2026, 7, 1, 11, tzinfo=UTC)
    with pytest.raises(BadValue, match="clock change"):
        RULES["moment"].from_text(text, BRITISH)


@given(
    field=st.sampled_from(["amount", "reference", "note", "shop"]),
    cells=st.lists(
        st.from_regex(r"-?[0-9]{1,14}\.[0-9]{2}", fullmatch=True) | st.text("1.|, \0"), min_size=1, max_size=3
    ),
)
def test_the_quick_column_path_agrees_with_single_values(field, cells):
    values, errors = convert_column(RULES[field], cells, BRITISH)
    for position, cell in enumerate(cells):
        try:
            expected = RULES[field].from_text(cell, BRITISH)
        except BadValue as error:
            assert str(errors[position]) == str(error)
        else:
            assert position not in errors and values[position] == expected


def test_text_that_is_too_long_to_be_a_choice_is_answered_with_the_choices():
    rule = rule_for(models.CharField(name="colour", max_length=1, choices={"r": "Red", "w": "White"}))
    with pytest.raises(BadValue, match="is not one of r, w"):
        rule.from_value("Rosé")
