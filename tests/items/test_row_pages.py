"""Rows that are fetched by column must be those that Django gives."""

import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest
from django.db import DataError, connection
from django.db.models import Count, F, QuerySet, Sum, Value

from batchadmin.db.exact_texts import ExactTexts
from batchadmin.items.tables.keyset import KeyedRows
from batchadmin.items.tables.row_pages import RowPage, ValueRows, fetch_values, joined_pages
from batchadmin.manifests.row_digests import NO_ROWS, VERSION, RowDigests
from tests.sandbox.models import Parcel, Sale, Specimen

pytestmark = pytest.mark.django_db


class Shouting(QuerySet):
    def __iter__(self):
        return ({**row, "short": row["short"].upper()} for row in super().__iter__())


@pytest.fixture(autouse=True)
def rows(db):
    chance = random.Random(1)
    Parcel.objects.bulk_create(
        Parcel(
            code=f"{number:04}",
            short=chance.choice(["", "é", "a,b"]),
            absent=chance.choice([None, ""]),
            price=chance.choice([None, 0, Decimal(chance.randrange(-9999, 9999)) / 100]),
            day=chance.choice([None, date.min, date.max, date(2026, 1, 1) + timedelta(days=number)]),
            count=number % 7,
        )
        for number in range(600)
    )
    Specimen.objects.create(key=1, moment=datetime(2026, 1, 31, tzinfo=UTC), ratio=0.1, data={"a": 1}, flag=True)


def digest_of(items):
    return RowDigests(VERSION, membership_only=False).extended(NO_ROWS, RowPage(items, []))


def assert_is_as_django_gives(queryset):
    expected = list(queryset.all())
    fetched = fetch_values(queryset.all())
    assert repr(list(fetched)) == repr(expected)
    if expected:
        columns = {name: [row[name] for row in expected] for name in expected[0]}
        assert digest_of(fetched) == digest_of(ValueRows(columns))


QUERYSETS = {
    "all": Parcel.objects.values(),
    "chosen": Parcel.objects.values("day", "pk", "price", "day"),
    "converted": Specimen.objects.values(),
    "annotated": Parcel.objects.annotate(twice=F("price") * 2, one=Value(1)).values("twice", "pk", "one", "day"),
    "annotated later": Parcel.objects.values("pk").annotate(when=F("day")),
    "grouped": Parcel.objects.values("count").annotate(total=Sum("price"), rows=Count("pk")),
    "extra": Parcel.objects.extra(select={"one": "1"}).values(),
    "distinct": Parcel.objects.values("day").distinct(),
    "no match": Parcel.objects.filter(count=9).values(),
    "none": Parcel.objects.none().values(),
    "own iteration": Shouting(Parcel).values("pk", "short"),
}


@pytest.mark.parametrize("queryset", QUERYSETS.values(), ids=QUERYSETS)
def test_the_rows_are_those_of_values(queryset):
    assert_is_as_django_gives(queryset.order_by("pk"))


def test_pages_that_were_fetched_in_different_ways_are_joined():
    pages = [
        RowPage(ValueRows({"price": ExactTexts(["1.50"], Decimal)}), [[1]]),
        RowPage(ValueRows({"price": [2.5]}), [[2]]),
    ]
    assert list(joined_pages(pages).items) == [{"price": Decimal("1.50")}, {"price": 2.5}]


def test_a_key_is_a_value_and_not_its_text():
    sale = Sale.objects.create(reference="a", amount=Decimal("1.50"), booked=date(2026, 1, 31))
    keyed = KeyedRows(Sale.objects.values("id", "amount", "booked"), ["booked", "amount", "id"])
    page, _ = keyed.page(None, keyed.last_key(), 1)
    assert page.keys == [(date(2026, 1, 31), Decimal("1.50"), sale.pk)]


@pytest.mark.postgres_only
class TestTextsFromPostgreSQL:
    def raw(self, sql):
        return Parcel.objects.filter(pk="0001").extra(select={"raw": sql}).values("raw", "price", "day")

    def test_decimals_and_dates_stay_text(self):
        columns = fetch_values(Parcel.objects.values("price", "day")).columns
        assert {type(value) for column in columns.values() for value in column.texts} == {str, type(None)}

    @pytest.mark.parametrize(
        "sql",
        [
            "'NaN'::numeric",
            "1e-30::numeric",
            "-0.00::numeric",
            "ARRAY[1.50]",
            "ARRAY['2026-01-31'::date]",
            "numrange(1.50, 2)",
            "daterange('2026-01-01', '2026-01-31')",
            "'2026-01-31 03:00+02'::timestamptz",
        ],
    )
    def test_unusual_values(self, sql):
        assert_is_as_django_gives(self.raw(sql))

    @pytest.mark.parametrize("day", ["infinity", "-infinity", "0001-01-01 BC", "10000-01-01"])
    def test_a_date_that_python_lacks_is_still_an_error(self, day):
        with pytest.raises(DataError):
            fetch_values(self.raw(f"'{day}'::date"))

    @pytest.mark.parametrize("setting", ["DateStyle = 'SQL, DMY'", "DateStyle = German", "TimeZone = 'Asia/Tokyo'"])
    def test_the_digest_ignores_the_session(self, setting):
        parcels = Parcel.objects.order_by("pk").values()
        usual = digest_of(fetch_values(parcels))
        with connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL {setting}")
        assert digest_of(fetch_values(parcels)) == usual
        assert_is_as_django_gives(parcels)

    def test_a_projects_own_loader_is_used(self):
        from psycopg.types.numeric import FloatLoader

        adapters = connection.connection.adapters
        usual = adapters.get_loader(adapters.types["numeric"].oid, 0)
        adapters.register_loader("numeric", FloatLoader)
        try:
            assert fetch_values(self.raw("1.50"))[0]["raw"].hex() == (1.5).hex()
        finally:
            adapters.register_loader("numeric", usual)
