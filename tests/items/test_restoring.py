"""What is archived comes back into its column exactly, or is refused."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from django.contrib.postgres import fields as postgres
from django.db import connection, models
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from batchadmin import plain_json
from batchadmin.errors import ConstraintViolation
from batchadmin.items.tables.fetch import rows_for_history
from batchadmin.items.tables.restoring import (
    NotRestorable,
    decoded,
    insert_rows,
    same_value,
    unknown_names,
    update_rows,
)
from tests import tables
from tests.items import test_writer_against_django as against_django
from tests.items.test_writer_against_django import AWKWARD, NOON, Case, money, numbered, saved_by_django
from tests.tables import ON_POSTGRESQL, add_trigger, column, sql

twins = against_django.twins


def converting(field):
    """The same field with code of its own, so that its column is archived as the driver gives it."""
    kind = type(field)

    def get_prep_value(self, value):
        return kind.get_prep_value(self, value)

    _, _, arguments, keywords = field.deconstruct()
    name = f"Converting{kind.__name__}"
    globals()[name] = type(name, (kind,), {"get_prep_value": get_prep_value, "__module__": __name__})
    return globals()[name](*arguments, **keywords)


class BytesAsTextField(tables.BytesField):
    def get_internal_type(self):
        return "TextField"


class LenientField(tables.SaltedField):
    def from_db_value(self, value, expression, connection):
        try:
            return super().from_db_value(value, expression, connection)
        except ValueError:
            return value


class DecimalDecoder(json.JSONDecoder):
    def __init__(self):
        super().__init__(parse_float=Decimal)


OF_WRITERS = against_django.every_case.args[1]
CASES = [
    *OF_WRITERS,
    *(Case(converting(each.field), each.good) for each in OF_WRITERS if "django" in type(each.field).__module__),
    Case(tables.SaltedField(), ["secret", AWKWARD]),
    Case(models.DurationField(), [timedelta(days=99_999, microseconds=999_999), -timedelta(microseconds=1)]),
    Case(models.DecimalField(max_digits=15, decimal_places=10), ["0.0000000001", "-99999.9999999999", 0]),
]
if ON_POSTGRESQL:
    CASES.append(Case(tables.PgcryptoField(), ["secret", AWKWARD]))
else:
    CASES.append(Case(BytesAsTextField(), ["secret", AWKWARD]))


def history(model):
    names = [field.attname for field in model._meta.concrete_fields]
    key = [field.attname for field in model._meta.pk_fields]
    return rows_for_history(model, key, model.objects.values_list(*key), names)


def archive(model):
    return {key: decoded(model, json.loads(plain_json.dumps(row))) for key, row in history(model).items()}


def raw_rows(model):
    spelling = "CAST({} AS text)" if ON_POSTGRESQL else "quote({})"
    columns = ", ".join(spelling.format(field.column) for field in model._meta.concrete_fields)
    return sorted(sql(f"SELECT {columns} FROM {model._meta.db_table}"), key=repr)


def comes_back(model):
    before, rows = raw_rows(model), archive(model)
    sql(f"DELETE FROM {model._meta.db_table}")
    insert_rows(model, list(rows.values()))
    return raw_rows(model) == before != []


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.cases_differ
def test_every_field_comes_back_after_a_deletion_and_after_a_change(twins, case):
    if isinstance(case.field, tables.PgcryptoField):
        sql("CREATE EXTENSION IF NOT EXISTS pgcrypto")
    model, _ = twins(case.field)
    field = model._meta.get_field("value")
    assert saved_by_django(model, numbered(case.good)) == []
    before, rows = raw_rows(model), archive(model)
    for key, row in history(model).items():
        assert same_value(field, row["value"], rows[key]["value"])
    assert comes_back(model)

    assert saved_by_django(model, numbered(case.good[1:] + case.good[:1])) == []
    assert not all(same_value(field, row["value"], rows[key]["value"]) for key, row in history(model).items())
    update_rows(model, [(key, {"value": row["value"]}) for key, row in rows.items()])
    assert raw_rows(model) == before


@pytest.mark.parametrize("kind", [tables.LowerCaseField, tables.UpperCaseField])
def test_a_value_that_the_field_would_change_comes_back_unchanged(make_model, kind):
    model = make_model(value=kind(max_length=9, null=True))
    sql(f"INSERT INTO {model._meta.db_table} (value) VALUES ('a B'), (NULL)")
    assert comes_back(model)


@pytest.mark.parametrize(("null", "stored"), [(False, "'null'"), (True, "NULL")])
def test_none_in_a_json_field_is_null_of_the_kind_that_the_column_allows(make_model, null, stored):
    model = make_model(value=models.JSONField(null=null))
    sql(f"INSERT INTO {model._meta.db_table} (value) VALUES ({stored}), ('\"null\"')")
    before, rows = raw_rows(model), archive(model)
    assert comes_back(model)
    model.objects.update(value=1)
    update_rows(model, list(rows.items()))
    assert raw_rows(model) == before


@pytest.mark.parametrize("kind", [models.TextField, tables.ScrambledField])
def test_stamps_come_back_and_new_fields_get_their_defaults(make_model, kind):
    model = make_model(
        value=kind(),
        made=models.DateTimeField(auto_now_add=True),
        changed=models.DateTimeField(auto_now=True),
        secret=tables.ScrambledField(default="new"),
        filled=models.IntegerField(db_default=7),
        twice=models.GeneratedField(
            expression=models.F("filled") * 2, output_field=models.IntegerField(), db_persist=True
        ),
    )
    stamp = NOON.isoformat()
    archived = {"id": 9, "value": "YWJj", "made": stamp, "changed": stamp, "twice": 0, "gone": [1]}
    row = decoded(model, archived)
    assert (unknown_names(model, archived), row["gone"], "twice" in row) == (["gone"], [1], False)

    insert_rows(model, [row, {**row, "id": 10, "filled": 1}])
    values = model.objects.order_by("pk").values_list("pk", "made", "changed", "secret", "twice")
    assert list(values) == [(9, NOON, NOON, "new", 14), (10, NOON, NOON, "new", 2)]

    began = timezone.now()
    update_rows(model, [((9,), {"filled": 2}), ((10,), {"filled": 2, "changed": NOON})])
    first, second = model.objects.order_by("pk")
    assert (first.made, began <= first.changed <= timezone.now(), second.changed) == (NOON, True, NOON)


def test_composite_and_foreign_keys(make_model):
    parent = make_model(code=tables.LowerCaseField(max_length=3, primary_key=True))
    model = make_model(
        pk=models.CompositePrimaryKey("parent", "part"),
        parent=models.ForeignKey(parent, models.CASCADE),
        part=models.UUIDField(),
        value=money(),
    )
    model.objects.create(parent=parent.objects.create(code="a"), part=uuid.UUID(int=1), value=1)
    assert comes_back(model)
    update_rows(model, [(("a", uuid.UUID(int=1)), {"value": Decimal(2)})])
    assert model.objects.get().value == 2


REFUSED = [
    (money(), "1.234", "2 decimal places"),
    (money(), "1000.00", "5 digits"),
    (money(), 1.5, "type"),
    (models.CharField(max_length=2), "abc", "longer than the 2"),
    (models.CharField(max_length=2), 1, "type"),
    (models.IntegerField(), None, "no longer allowed"),
    (models.IntegerField(), True, "type"),
    (models.PositiveIntegerField(), -1, "range"),
    (models.FloatField(), 2**53 + 1, "type"),
    (models.DateField(), NOON.isoformat(), "type"),
    (models.DateTimeField(), "2026-01-01", "type"),
    (models.DateTimeField(), "2026-01-01T00:00:00", "as it was"),
    (models.DurationField(), "long", "type"),
    (models.GenericIPAddressField(), "2001:0DB8::2", "as it was"),
    (models.JSONField(decoder=DecimalDecoder), {"a": "1.5"}, "a number or text"),
    (tables.CentsField(), "1.50", "type"),
]
if ON_POSTGRESQL:
    REFUSED += [
        (postgres.ArrayField(money()), ["1.234"], "2 decimal places"),
        (postgres.ArrayField(money()), "1", "not a list"),
        (postgres.IntegerRangeField(), "[1.5, 2)", "type"),
    ]


@pytest.mark.parametrize(("field", "archived", "reason"), REFUSED)
@pytest.mark.cases_differ
def test_a_value_that_does_not_fit_the_field_is_refused(make_model, field, archived, reason):
    with pytest.raises(NotRestorable, match=f"^the old value of value, .*{reason}"):
        decoded(make_model(value=field), {"value": archived})


@pytest.mark.parametrize(
    ("kind", "secret"),
    [
        (tables.ScrambledField, "secret"),
        (tables.ScrambledField, "Y W J j"),
        (tables.SaltedField, "secret"),
        (LenientField, "secret"),
        (tables.BytesField, "secret"),
        (tables.SqlScrambledField, "secret"),
        pytest.param(tables.PgcryptoField, "4111111111111111", marks=pytest.mark.postgres_only),
    ],
)
def test_a_secret_that_was_archived_unencrypted_is_refused(make_model, kind, secret):
    if kind is tables.PgcryptoField:
        sql("CREATE EXTENSION IF NOT EXISTS pgcrypto")
    with pytest.raises(NotRestorable) as refusal:
        decoded(make_model(value=kind()), {"value": secret})
    assert secret not in str(refusal.value)


def test_values_are_compared_by_what_they_mean(make_model):
    model = make_model(value=models.JSONField(), salted=tables.SaltedField())
    field, salted = model._meta.get_field("value"), model._meta.get_field("salted")
    repeated_hour = datetime(2026, 10, 25, 1, 30, tzinfo=ZoneInfo("Europe/London"))
    assert same_value(field, Decimal("1.5"), Decimal("1.50"))
    assert same_value(field, b"a", memoryview(b"a"))
    assert same_value(field, repeated_hour, repeated_hour.astimezone(UTC))
    assert not same_value(field, repeated_hour, repeated_hour.replace(fold=1))
    assert not same_value(field, {"a": [True]}, {"a": [1]})
    assert same_value(salted, salted.get_prep_value("a"), salted.get_prep_value("a"))
    assert not same_value(salted, salted.get_prep_value("a"), salted.get_prep_value("b"))


def test_a_row_or_a_change_that_the_table_drops_is_reported(make_model):
    inserted, updated = (make_model(value=models.IntegerField()) for _ in range(2))
    add_trigger(inserted, "BEFORE INSERT", "RETURN NULL", "SELECT RAISE(IGNORE)")
    add_trigger(updated, "BEFORE UPDATE", "RETURN NULL", "SELECT RAISE(IGNORE)")
    with pytest.raises(ConstraintViolation):
        insert_rows(inserted, [{"id": 1, "value": 1}, {"id": 2, "value": 2}])
    insert_rows(updated, [{"id": 1, "value": 1}])
    for change in [((1,), {"value": 2}), ((5,), {"value": 3})]:
        with pytest.raises(ConstraintViolation):
            update_rows(updated, [change])
    assert column(updated) == ["1"]


def test_a_page_takes_few_queries(make_model):
    model = make_model(value=tables.ScrambledField())
    with CaptureQueriesContext(connection) as queries:
        insert_rows(model, [decoded(model, {"id": number, "value": "YWJj"}) for number in range(1000)])
        update_rows(model, [((number,), {"value": "ZGVm"}) for number in range(1000)])
    assert len(queries) < 10
    assert model.objects.filter(value="def").count() == 1000
