"""Values that Python or Django would read as something else, or fail on."""

from datetime import timedelta
from uuid import UUID

import pytest
from django.contrib.postgres.fields import ArrayField, IntegerRangeField
from django.db import models

from batchadmin.errors import BadValue
from batchadmin.items.values.field_rules import rule_for
from batchadmin.items.values.rules import InputFormat

DIGITS = "12345678123456781234567812345678"


def read(field, text, mark="."):
    return rule_for(field).from_text(text, InputFormat("dmy", mark))


@pytest.mark.parametrize(
    ("field", "text", "cause"),
    [
        (models.DurationField(), "0:00:01.1234567", "more than 6 decimal places"),
        (models.DurationField(), "PT0.00000001S", "more than 6 decimal places"),
        (models.DurationField(), "P", "not a duration"),
        (models.DurationField(), "-PT", "not a duration"),
        (models.DurationField(), "1,234", "thousands mark"),
        (models.DurationField(), "106751992 days", "longer than"),
        (models.DateTimeField(), "2026-01-01 10:00+01:99", "not a time of day"),
        (models.UUIDField(), f"0x{DIGITS[2:]}", "not a valid UUID"),
        (models.UUIDField(), f"1_{DIGITS[2:]}", "not a valid UUID"),
        (ArrayField(models.UUIDField()), "[true]", "not a valid UUID"),
        (ArrayField(models.BooleanField(null=True)), "[{}]", "not true or false"),
        (models.JSONField(), "1e99999999999999999999", "exponent"),
        (ArrayField(models.FloatField()), "[1e99999999999999999999]", "exponent"),
        (IntegerRangeField(), '{"lower": 1, "empty": "no"}', "true or false"),
        (IntegerRangeField(), '{"upper": 2147483647, "bounds": "[]"}', "past the largest"),
        (IntegerRangeField(), '{"lower": 2147483647, "bounds": "()"}', "past the largest"),
    ],
)
def test_it_is_rejected(field, text, cause):
    with pytest.raises(BadValue, match=cause):
        read(field, text)


@pytest.mark.parametrize(
    ("field", "text", "mark", "value"),
    [
        (models.DurationField(), "0:00:01.1234560", ".", timedelta(seconds=1, microseconds=123456)),
        (models.DurationField(), "1.234", None, timedelta(milliseconds=1234)),
        (models.DurationField(), "1,234", ",", timedelta(milliseconds=1234)),
        (models.DurationField(), "1,5", ".", timedelta(milliseconds=1500)),
        (models.UUIDField(), f"urn:uuid:{UUID(DIGITS)}", ".", UUID(DIGITS)),
        (models.UUIDField(), f"{{{UUID(DIGITS)}}}", ".", UUID(DIGITS)),
    ],
)
def test_its_sound_neighbour_is_read(field, text, mark, value):
    assert read(field, text, mark) == value
