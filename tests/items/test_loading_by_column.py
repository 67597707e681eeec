"""Converting and copying a column at a time must give what a value at a time does."""

import itertools
import random
import threading
from datetime import UTC, datetime

import pytest
from django.core.validators import MinValueValidator
from django.db import connection, models
from django.db.models.query import ValuesIterable
from django.utils import translation

from batchadmin import ChunkStep, CsvReader, ModelWriter, launch
from batchadmin.items.tables.fetch import rows_for_history
from batchadmin.reconciliation import records
from tests.sandbox.models import Parcel
from tests.support import file_job, load_step
from tests.tables import rejects, sql, write

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.postgres_only]

TEXTS = ["a", "é漢", "a b", "a,b", "a;b", 'a"', '"', "a\nb", "NULL", "", "abcdef"]
ODD_TEXTS = [" a", "a\xa0", "\t", "a\r\nb", "a\rb", "\\N", "a\n\\.\nb", "\ufeffa", "a\0", "a\x1f", "code", 'a"b"']
USUAL = {
    "short": TEXTS,
    "blank": TEXTS,
    "absent": TEXTS,
    "price": ["1.50", "-0.00", "99.99", "", "100.00", "1.005", "NaN"],
    "day": ["2026-02-28", "", "2026-02-30", "infinity", "0000-01-01"],
    "count": ["0", "-7", "2147483647", "2147483648", "", "0x10", "1_0"],
}
ODD = {"price": ["1.5", "£1.50", " 1.50", "١.٥٠"], "day": ["28 Feb 2026", "20260228"], "count": ["007", "+1", "1.0"]}  # noqa: RUF001
DECLARED = {"decimal_mark": ".", "null_marker": "none", "totals_rows": "none"}


def random_file(chance):
    separator, ending = chance.choice(",;\t|"), chance.choice(["\n", "\r\n"])
    names = chance.sample(["code", *USUAL], 7)

    def cell(name, is_odd):
        text = (
            f"k{chance.randrange(150)}" if name == "code" else chance.choice(USUAL[name][: chance.choice([3, 3, 20])])
        )
        text = chance.choice(ODD.get(name, ODD_TEXTS)) if is_odd else text
        is_quoted = chance.random() < 0.2 or set(text) & {separator, *'"\r\n'}
        return '"' + text.replace('"', '""') + '"' if is_quoted else text

    rows = [separator.join(cell(name, chance.random() < 0.01) for name in names) for _ in range(120)]
    for line in ["", separator * 6, "x", separator.join(names), rows[0], rows[1] + separator]:
        rows.insert(chance.randrange(len(rows)), line)
    return ending.join([separator.join(names), *rows]) + chance.choice(["", ending])


@pytest.mark.parametrize("seed", range(12))
def test_the_table_and_every_records_outcome_are_the_same_either_way(tmp_path, monkeypatch, seed):
    (source := tmp_path / "parcels.csv").write_bytes(random_file(random.Random(seed)).encode())

    def outcome():
        Parcel.objects.all().delete()
        result = launch(file_job(load_step(Parcel)), source=source, chunk_size=4, max_rejects=999, **DECLARED)
        lists = "".join(text for name in records.LISTS for text in records.download(result.instance, name))
        return result.status, list(Parcel.objects.order_by("pk").values()), lists.replace(result.job, "").split("\r\n")

    by_column = outcome()
    monkeypatch.setattr("batchadmin.items.values.columns._fitting_texts", lambda *given: None)
    monkeypatch.setattr("batchadmin.items.values.columns.read_usual", lambda *given: None)
    monkeypatch.setattr("batchadmin.db.postgresql_copy._as_texts", lambda columns: None)
    for by_value, found in zip(outcome(), by_column, strict=True):
        assert by_value == found
    assert len(by_column[1]) > 20


def test_a_default_is_called_once_for_each_row_and_a_validator_for_each_chunk_in_this_thread(csv_file, monkeypatch):
    origin, count, numbers, threads = *map(Parcel._meta.get_field, ["origin", "count"]), itertools.count(1), []
    monkeypatch.setattr(origin, "default", lambda: f"N{next(numbers)}")
    monkeypatch.setitem(vars(origin), "_get_default", origin.default)
    source = csv_file("a,x,1", "b,x,1", "c,x,1", header="code,short,count")
    step = ChunkStep("load", reader=CsvReader(Parcel, fields=["code", "short", "count"]), writer=ModelWriter(Parcel))
    launch(file_job(step), source=source)
    assert list(Parcel.objects.order_by("pk").values_list("origin", flat=True)) == ["N1", "N2", "N3"]
    monkeypatch.setitem(vars(count), "validators", [lambda value: threads.append(threading.current_thread())])
    launch(file_job(step), source=source, chunk_size=1)
    assert len(threads) >= 3 and set(threads) == {threading.current_thread()}


def test_a_reject_that_was_read_ahead_has_its_reason_in_the_active_language(make_model, csv_file):
    model = make_model(rank=models.IntegerField(validators=[MinValueValidator(0)]))
    source = csv_file("1", "-1", "2", "-1", header="rank")
    with translation.override("de"):
        result = launch(file_job(load_step(model, chunk_size=2)), source=source, max_rejects=2)
    in_first_chunk, read_ahead = rejects(result, "reason")
    assert "Dieser Wert" in in_first_chunk
    assert read_ahead == in_first_chunk


def test_a_column_without_a_time_zone_gets_utc(make_model, csv_file, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    model = make_model(moment=models.DateTimeField(), flag=models.BooleanField())
    table = model._meta.db_table
    sql(f"ALTER TABLE {table} ALTER moment TYPE timestamp, ALTER flag TYPE char(1) USING 'x'")
    source = csv_file("2026-07-01 10:00+05:00,yes", "2026-07-01 07:00,no", header="moment,flag")
    assert launch(file_job(load_step(model)), source=source).error is None
    assert sql(f"SELECT moment, flag FROM {table} ORDER BY id") == [(datetime(2026, 7, 1, 5), flag) for flag in "tf"]


@pytest.fixture
def connection_in_berlin(monkeypatch):
    def reconnect():
        connection.close()
        del connection.timezone, connection.timezone_name

    with monkeypatch.context() as patch:
        patch.setitem(connection.settings_dict, "TIME_ZONE", "Europe/Berlin")
        reconnect()
        yield
    reconnect()


def test_the_last_moment_that_python_has_is_stored_in_any_zone(make_model, connection_in_berlin):
    model = make_model(moment=models.DateTimeField())
    assert write(model, [{"moment": datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)}]).error is None
    assert sql(f"SELECT (moment AT TIME ZONE 'UTC')::text FROM {model._meta.db_table}") == [("9999-12-31 23:59:59",)]


def test_a_base_manager_may_rename_the_values_that_it_fetches(make_model):
    """As django-modeltranslation's does."""

    class Renaming(ValuesIterable):
        def __iter__(self):
            return ({**row, "name": row["name_en"]} for row in super().__iter__())

    class Translating(models.QuerySet):
        def values(self, *names):
            rows = super().values(*(name.replace("name", "name_en") for name in names))
            rows._iterable_class = Renaming
            return rows

    fields = {"name": models.TextField(), "name_en": models.TextField(default="a"), "objects": Translating.as_manager()}
    model = make_model({"base_manager_name": "objects"}, code=models.IntegerField(unique=True), **fields)
    write(model, [{"code": 1, "name": "a"}], key="code")
    step = write(model, [{"code": 1, "name": "a"}, {"code": 2, "name": "a"}], key="code").steps[0]
    assert (step.written, step.present) == (1, 1)


def test_such_a_column_gets_the_time_of_the_connections_zone_as_it_does_from_django(make_model, connection_in_berlin):
    model = make_model(rank=models.IntegerField(unique=True), moment=models.DateTimeField())
    table = model._meta.db_table
    sql(f"ALTER TABLE {table} ALTER moment TYPE timestamp")
    for day in (1, 2):  # inserted, and then updated
        moment = datetime(2026, 7, day, 10, tzinfo=UTC)
        model.objects.update_or_create(rank=-1, defaults={"moment": moment})
        items = [{"rank": rank, "moment": moment} for rank in range(30)]
        assert write(model, items, key="rank", update=["moment"]).error is None
        assert sql(f"SELECT DISTINCT moment FROM {table}") == [(datetime(2026, 7, day, 12),)]


@pytest.mark.parametrize(
    "change", ["ALTER TABLE {0} DROP CONSTRAINT {0}_code_key", "CREATE TABLE heir () INHERITS ({0})"]
)
def test_a_key_that_the_table_does_not_enforce_is_still_stored_once(make_model, csv_file, change):
    model = make_model(code=models.CharField(max_length=1, unique=True))
    table = model._meta.db_table
    sql(change.format(table))
    try:
        sql(f"INSERT INTO {'heir' if 'heir' in change else table} (id, code) VALUES (99, 'A')")
        step = ChunkStep("load", reader=CsvReader(model), writer=ModelWriter(model, key="code"))
        assert launch(file_job(step), source=csv_file("A", "B", header="code")).steps[0].present == 1
        assert sorted(model.objects.values_list("code", flat=True)) == ["A", "B"]
    finally:
        sql("DROP TABLE IF EXISTS heir")


def test_history_can_be_read_whatever_the_fields_are_called(make_model):
    model = make_model(f1=models.IntegerField())
    row = model.objects.create(f1=7)
    assert rows_for_history(model, ["id"], [(row.pk,)], ["f1", "id"]) == {(row.pk,): {"f1": 7, "id": row.pk}}
