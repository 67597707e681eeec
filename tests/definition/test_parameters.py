import hashlib
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest
from django import forms
from django.utils import translation

from batchadmin import InvalidJobParameters
from batchadmin.definition.parameter_types import BY_JAVA_NAME, java_type, job_key, to_text
from batchadmin.definition.parameters import parse_parameters


def parse(field, raw):
    return parse_parameters({"value": field}, {"value": raw}, {})["value"]


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        (forms.BooleanField(), "no", False),
        (forms.BooleanField(), "TRUE", True),
        (forms.IntegerField(), " 042 ", 42),
        (forms.DecimalField(localize=True), "1.500", Decimal("1.5")),
        (forms.DecimalField(), "100", Decimal(100)),
        (forms.DecimalField(), "0.12345678901234567890123456789012", Decimal("0.12345678901234567890123456789012")),
        (forms.FloatField(), "1e-7", 1e-7),
        (forms.DateField(), "2026-03-04", date(2026, 3, 4)),
        (forms.TimeField(), "03:00", time(3)),
        (forms.DateTimeField(), "2026-03-04 03:00+02:00", datetime(2026, 3, 4, 1, tzinfo=UTC)),
        (forms.UUIDField(), "0" * 31 + "A", UUID(int=10)),
        (forms.TypedChoiceField(choices=[(1, "one")], coerce=int), "1", 1),
    ],
)
def test_values_are_parsed_whatever_the_locale_and_survive_storage(field, text, value):
    with translation.override("de"):
        parsed = parse(field, text)
    stored = to_text(parsed)
    assert parsed == value == BY_JAVA_NAME[java_type(parsed)].convert(stored) == parse(field, parsed)
    assert type(parsed) is type(value)


@pytest.mark.parametrize(
    ("field", "raw"),
    [
        (forms.BooleanField(), "maybe"),
        (forms.IntegerField(), "1_0"),
        (forms.IntegerField(), str(2**63)),
        (forms.DecimalField(), "NaN"),
        (forms.DecimalField(), "1,5"),
        (forms.FloatField(), "1e999"),
        (forms.DateField(), "03/04/2026"),
        (forms.DateField(), datetime(2026, 3, 4, 5)),
        (forms.DateTimeField(), "2026-03-04T03:00:00.1234567Z"),
        (forms.CharField(), "a\0b"),
        (forms.CharField(), "caf\udce9"),
        (forms.CharField(), "x" * 2501),
        (forms.CharField(), ["a list"]),
        (forms.CharField(), " "),
    ],
)
def test_doubtful_values_are_refused(field, raw):
    with pytest.raises(InvalidJobParameters, match="value"):
        parse(field, raw)


@pytest.mark.parametrize(
    ("identity", "canonical", "key"),
    [
        ({}, "[]", "4f53cda18c2baa0c0354bb5f9a3ecbe5"),
        (
            {"manifest_id": "MANIFEST-47"},
            '[["manifest_id","java.lang.String","MANIFEST-47"]]',
            "bddd25e6e33b8053f3d7f08a075ce30f",
        ),
        (
            {"rate": Decimal("1.50"), "Ort": "Zürich", "n": 1, "dry": True, "day": date(2026, 3, 4)},
            '[["Ort","java.lang.String","Z\\u00fcrich"],["day","java.time.LocalDate","2026-03-04"],'
            '["dry","java.lang.Boolean","true"],["n","java.lang.Long","1"],["rate","java.math.BigDecimal","1.5"]]',
            "2a9f76ed0ce9c785c7bc3b7a4a8efd08",
        ),
        (
            {"at": datetime(2026, 3, 4, 1, tzinfo=UTC), "f": 0.5, "t": time(3), "u": UUID(int=10)},
            '[["at","java.time.OffsetDateTime","2026-03-04T01:00:00+00:00"],["f","java.lang.Double","0.5"],'
            '["t","java.time.LocalTime","03:00:00"],["u","java.util.UUID","00000000-0000-0000-0000-00000000000a"]]',
            "eb01fedd289a57babc49d7dabdc8f998",
        ),
    ],
)
def test_job_keys_are_a_stored_format(identity, canonical, key):
    assert job_key(identity) == key == hashlib.sha256(canonical.encode()).hexdigest()[:32]


def test_job_keys_tell_types_and_boundaries_apart():
    identities = [{"a": "1"}, {"a": 1}, {"a": True}, {"a": "1", "b": "2"}, {"a": '1"],["b","java.lang.String","2'}]
    assert len({job_key(identity) for identity in identities}) == len(identities)
