"""ModelWriter must leave in a table what `full_clean()` and `save()` leave in its twin."""

import csv
import json
import uuid
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pytest
from django.contrib.postgres import fields as postgres
from django.contrib.postgres.search import SearchVectorField
from django.contrib.postgres.signals import get_hstore_oids, register_type_handlers
from django.core.exceptions import ValidationError
from django.core.validators import MinValueValidator
from django.db import DatabaseError, connection, models, transaction
from django.db.models.functions import Now, Upper
from django.utils import timezone

from batchadmin import ChunkStep, FileReader, ModelWriter, launch
from tests import tables
from tests.support import file_job
from tests.tables import ON_POSTGRESQL, add_trigger, as_plain_role, column, rejects, sql, write

both_ways = pytest.mark.parametrize("save", [False, True], ids=["bulk", "save"])
NOON = datetime(2026, 7, 1, 12, 0, 0, 123456, UTC)
AWKWARD = "\\N\ttab \\. \r\n 100% %s '; -- é漢"


@dataclass
class Case:
    field: models.Field
    good: list  # both store these
    bad: list = field(default_factory=list)  # both refuse these
    altered: list = field(default_factory=list)  # Django would store something else, so only the writer refuses them
    in_files: dict = field(default_factory=dict)  # by its JSON in a file, the value that is meant

    def __str__(self):
        inner = getattr(self.field, "base_field", None) if isinstance(self.field, postgres.ArrayField) else None
        return type(self.field).__name__ + (f"-of-{type(inner).__name__}" if inner else "")


def whole_numbers(kind, highest):
    return Case(kind(), [0, "7", highest], ["x", None], [1.9], {"12": 12})


def array(element, *arguments, size=None, **keywords):
    return Case(postgres.ArrayField(element, size=size, blank=True), *arguments, **keywords)


def money():
    return models.DecimalField(max_digits=5, decimal_places=2)


CASES = [
    Case(models.CharField(max_length=40), ["a", AWKWARD, 5], ["x" * 41, "", None], [["a"]], {'"é"': "é"}),
    Case(models.CharField(max_length=1, choices=[("A", "a"), ("B", "b")]), ["A", "B"], ["C"]),
    Case(models.TextField(blank=True, null=True), [AWKWARD, "", None]),
    Case(models.EmailField(), ["a@example.com", "B@example.com"], ["a@"]),
    Case(models.SlugField(), ["a-b", "c"], ["a b"]),
    Case(models.URLField(), ["https://example.com/a?b=%20", "http://example.com"], ["example"]),
    Case(models.FileField(), ["in/a.pdf", "b.txt"], [""]),
    Case(models.ImageField(), ["in/a.png", "b.png"], [""]),
    Case(models.FilePathField(path="."), ["a.txt", "b.txt"], [""]),
    Case(
        models.GenericIPAddressField(),
        ["192.0.2.1", "2001:DB8:0:0::1"],
        ["1.2.3"],
        [],
        {'"2001:0DB8::2"': "2001:db8::2"},
    ),
    whole_numbers(models.IntegerField, 2**31 - 1),
    whole_numbers(models.SmallIntegerField, 2**15 - 1),
    whole_numbers(models.BigIntegerField, 2**63 - 1),
    whole_numbers(models.PositiveIntegerField, 2**31 - 1),
    whole_numbers(models.PositiveSmallIntegerField, 2**15 - 1),
    whole_numbers(models.PositiveBigIntegerField, 2**63 - 1),
    Case(models.IntegerField(validators=[MinValueValidator(3)]), [3, 4], [2]),
    Case(money(), [Decimal("1.5"), "-999.99", 3], [Decimal("1.239"), 1000, "x"], [], {"1.25": Decimal("1.25")}),
    Case(models.FloatField(), [0.1, -1e300, 3], ["x"], [2**53 + 1], {"0.1": 0.1}),
    Case(models.BooleanField(), [True, False, "1"], [2, "perhaps"], [], {"true": True}),
    Case(models.DateField(), [date(2026, 1, 31), "0099-02-01"], ["2026-02-30"], [NOON]),
    Case(models.DateTimeField(), [NOON, "2026-01-01T00:00:00+05:30"], ["noon"]),
    Case(models.TimeField(), [time(3, 4, 5, 6), "23:59"], ["25:00"], [NOON]),
    Case(models.DurationField(), [timedelta(days=-1, microseconds=1), "1 02:03:04"], ["long"], ["1:30"]),
    Case(models.UUIDField(), [uuid.UUID(int=1), "A" * 32], ["1"]),
    Case(models.BinaryField(max_length=9, editable=True), [b"\0\xff\\", "YWJj"], [b"x" * 10], ["YW*Jj"]),
    Case(
        models.JSONField(blank=True),
        [{"a": [1, None, AWKWARD]}, [1.5, True], [1.5, 1], "text", "", 0, {}],
        [{"a": Decimal(1)}],
        [],
        {'{"a": [1.5, "b"]}': {"a": [1.5, "b"]}},
    ),
    Case(tables.LowerCaseField(max_length=5), ["ABC", "def"], ["x" * 6], [], {'"GHI"': "GHI"}),
    Case(tables.UpperCaseField(max_length=3), ["a b c", "D"], ["abcd"], [], {'"e f g"': "e f g"}),
    Case(tables.FixedWidthField(max_length=3), ["GBP", "EUR"]),
    Case(tables.ScrambledField(), ["secret", AWKWARD], [""], [], {'"read"': "read"}),
    Case(tables.BytesField(), ["secret", AWKWARD], [""], [], {'"read"': "read"}),
    Case(tables.SqlScrambledField(), ["secret", "a secret"], [""], [], {'"read"': "read"}),
    Case(tables.CentsField(), ["1.50", tables.Money(2)], [None], [], {"2.25": "2.25"}),
]
POSTGRESQL_CASES = [
    array(models.IntegerField(), [[1, 2], []], [[None], [2**31], ["x"]], [[1.9], "[1.9]"], {"[1, 2]": [1, 2]}),
    array(
        money(),
        [[Decimal("1.5")], [Decimal(2)]],
        [[Decimal("1.239")]],
        [],
        {"[1.25, 3]": [Decimal("1.25"), Decimal(3)]},
    ),
    array(models.CharField(max_length=9, null=True, blank=True), [['a,"b"}', "NULL"], [None, ""]], [["x" * 10]]),
    array(
        models.CharField(max_length=1, choices=[("A", "a"), ("B", "b")]),
        [["A"], ["B", "A"]],
        [["C"], ["A"] * 3],
        size=2,
    ),
    array(models.FloatField(), [[0.1, 2], [3.5]], [], [], {"[0.1]": [0.1]}),
    array(models.BooleanField(), [[True], [False, True]]),
    array(
        models.DateField(), [[date(2026, 1, 1)], ["2026-02-01"]], [], [[NOON]], {'["2026-03-01"]': [date(2026, 3, 1)]}
    ),
    array(models.DateTimeField(), [[NOON], [NOON, NOON]]),
    array(models.DurationField(), [[timedelta(1)], [timedelta(0, 1)]]),
    array(models.UUIDField(), [[uuid.UUID(int=1)], [uuid.UUID(int=2)]]),
    array(models.GenericIPAddressField(), [["192.0.2.1"], ["192.0.2.2", "::1"]]),
    array(models.JSONField(), [[{"a": 1.5}], [{"b": None}, "c"]], [], [], {'[{"a": 0.5}]': [{"a": 0.5}]}),
    array(postgres.ArrayField(models.IntegerField()), [[[1, 2], [3, 4]], [[5]]], [[[1], [2, 3]]], [[[1.5]]]),
    array(tables.ScrambledField(), [["secret"], ["a", "b"]]),
    Case(postgres.HStoreField(blank=True), [{"a": AWKWARD, "b": None}, {}], [{"a": 1}], [], {'{"a": "b"}': {"a": "b"}}),
    Case(
        postgres.IntegerRangeField(),
        [(1, 5), (None, 3), (2, 2), '{"lower": 1, "upper": 6, "bounds": "(]"}'],
        [(5, 1)],
        ['{"lower": 1.9, "upper": 3}'],
        {"[1, 3]": (1, 3)},
    ),
    Case(postgres.BigIntegerRangeField(), [(1, 2**40), '{"empty": true}']),
    Case(
        postgres.DecimalRangeField(),
        [(Decimal("1.25"), 2), (3, None)],
        [],
        [],
        {"[1.5, 2.5]": (Decimal("1.5"), Decimal("2.5"))},
    ),
    Case(
        postgres.DateRangeField(),
        [(date(2026, 1, 1), None), '{"lower": "2026-01-01", "upper": "2026-01-31", "bounds": "[]"}'],
    ),
    Case(postgres.DateTimeRangeField(), [(NOON, None), (NOON, NOON + timedelta(1))]),
    Case(SearchVectorField(), ["'cat'", "'dog'"]),
]
every_case = pytest.mark.parametrize("case", CASES + (POSTGRESQL_CASES if ON_POSTGRESQL else []), ids=str)


@pytest.fixture
def twins(make_model):
    """Two tables with the fields `number` and `value`: the writer's, and Django's."""

    def make(value=None, **others):
        fields = {"number": models.IntegerField(unique=True), "value": value or models.IntegerField(), **others}
        if isinstance(value, postgres.HStoreField):
            sql("CREATE EXTENSION IF NOT EXISTS hstore")
            get_hstore_oids.cache_clear()
            register_type_handlers(connection)
        return [make_model(**{name: each.clone() for name, each in fields.items()}) for _ in range(2)]

    return make


def numbered(values):
    return [{"number": number, "value": value} for number, value in enumerate(values, 1)]


def saved_by_django(model, items):
    """The numbers of the items that it refuses, or that the table does not keep."""
    refused = []
    for item in items:
        instance = model.objects.filter(number=item["number"]).first() or model()
        for name, value in item.items():
            setattr(instance, name, value)
        try:
            with transaction.atomic():
                instance.full_clean()
                instance.save()
        except (ValidationError, DatabaseError, TypeError, IndexError):
            refused.append(item["number"])
        else:
            refused += [] if model.objects.filter(number=item["number"]).exists() else [item["number"]]
    return refused


def rows(model, *names):
    texts = ", ".join(f"CAST({name} AS text)" for name in names or ["value"])
    if model._meta.get_field("value").db_type(connection) == "BLOB":
        texts = "hex(value)"
    return sql(f"SELECT number, {texts} FROM {model._meta.db_table} ORDER BY number")


def test_every_field_of_djangos_has_a_case():
    exported = [getattr(module, name) for module in (models, postgres) for name in dir(module)]
    kinds = {each for each in exported if isinstance(each, type) and issubclass(each, models.Field)}
    covered = {type(case.field) for case in CASES + POSTGRESQL_CASES}
    tested_below = {"AutoField", "BigAutoField", "SmallAutoField", "ForeignKey", "OneToOneField", "GeneratedField"}
    no_record_gives = {"OrderWrt", "Field", "RangeField", "ForeignObject", "ManyToManyField", "CompositePrimaryKey"}
    left = {kind.__name__ for kind in kinds - covered if not kind.system_check_removed_details}
    assert left - tested_below - no_record_gives == set()


@every_case
@both_ways
@pytest.mark.cases_differ
def test_a_field_is_stored_known_again_and_updated_as_django_does_it(twins, case, save):
    ours, djangos = twins(case.field)
    items = numbered([*case.good, *case.bad, *case.altered])
    good, bad = items[: len(case.good)], items[len(case.good) : len(case.good) + len(case.bad)]

    assert saved_by_django(djangos, good + bad) == [item["number"] for item in bad]
    result = write(ours, items, key="number", save=save, max_rejects=99)
    assert (result.error, rejects(result)) == (None, [item["number"] for item in items[len(good) :]])
    assert rows(ours) == rows(djangos)

    assert write(ours, good, key="number", save=save).steps[0].present == len(good)

    rotated = numbered(case.good[1:] + case.good[:1])
    assert saved_by_django(djangos, rotated) == []
    assert write(ours, rotated, key="number", update="value", save=save).error is None
    assert rows(ours) == rows(djangos)


@pytest.mark.parametrize("case", [each for each in every_case.args[1] if each.in_files], ids=str)
@pytest.mark.parametrize("file_format", ["csv", "jsonl"])
@pytest.mark.cases_differ
def test_a_value_in_a_file_is_stored_as_django_stores_what_it_means(twins, tmp_path, case, file_format):
    ours, djangos = twins(case.field)
    ((as_json, meant),) = case.in_files.items()
    with (source := tmp_path / "input").open("w", newline="", encoding="utf-8") as file:
        if file_format == "jsonl":
            file.write(f'{{"number": 1, "value": {as_json}}}\n')
        else:
            cell = json.loads(as_json) if as_json.startswith('"') else as_json
            csv.writer(file).writerows([["number", "value"], [1, cell]])
    job = file_job(ChunkStep("load", reader=FileReader(ours), writer=ModelWriter(ours, key="number")))

    assert launch(job, source=source).error is None
    assert saved_by_django(djangos, numbered([meant])) == []
    assert rows(ours) == rows(djangos)


@both_ways
def test_defaults_are_djangos(twins, save):
    defaults = {
        "constant": models.CharField(max_length=9, default='a "b"'),
        "called": models.JSONField(default=dict, blank=True),
        "converted": models.DecimalField(max_digits=5, decimal_places=2, default="1.5"),
        "today": models.DateField(default=timezone.now),
        "of_database": models.IntegerField(db_default=7),
        "of_both": models.IntegerField(default=1, db_default=2),
        "expression": models.CharField(max_length=9, default=Upper(models.Value("a")), editable=False),
        "scrambled": tables.ScrambledField(default="secret"),
        "empty": models.TextField(blank=True),
        "unset": models.IntegerField(null=True, blank=True),
        "generated": models.GeneratedField(
            expression=models.F("value") * 2, output_field=models.IntegerField(), db_persist=True
        ),
    }
    ours, djangos = twins(**defaults)
    assert write(ours, numbered([1, 2]), save=save).error is None
    for item in numbered([1, 2]):
        djangos.objects.create(**item)
    assert rows(ours, *defaults) == rows(djangos, *defaults)


@pytest.mark.parametrize(
    "clock", [{"default": Now}, {"default": Now()}, {"db_default": Now()}, {"auto_now": True}, {"auto_now_add": True}]
)
@both_ways
def test_a_time_that_the_model_fills_in_is_the_present(twins, clock, save):
    ours, _ = twins(at=models.DateTimeField(**clock))
    before = timezone.now() - timedelta(seconds=1)
    assert write(ours, numbered([1, 2]), save=save).error is None
    assert [before <= row.at <= timezone.now() for row in ours.objects.all()] == [True, True]


@pytest.mark.parametrize("kind", [models.AutoField, models.BigAutoField, models.SmallAutoField])
@both_ways
def test_automatic_ids_go_on_from_supplied_ones(make_model, kind, save):
    model = make_model(id=kind(primary_key=True), value=models.IntegerField())
    assert write(model, [{"id": 50, "value": 1}, {"id": 9, "value": 2}], save=save, chunk_size=1).error is None
    assert model.objects.create(value=3).pk == 51


@pytest.mark.parametrize("kind", [models.ForeignKey, models.OneToOneField])
@both_ways
def test_a_reference_must_lead_to_a_row(make_model, kind, save):
    parent = make_model(code=tables.LowerCaseField(max_length=3, primary_key=True))
    parent.objects.bulk_create([parent(code="a"), parent(code="b")])
    ours, djangos = (make_model(number=models.IntegerField(), value=kind(parent, models.CASCADE)) for _ in range(2))
    items = [{"number": number, "value_id": code} for number, code in enumerate(["a", "z", "B"], 1)]

    assert rejects(write(ours, items, save=save, max_rejects=9)) == saved_by_django(djangos, items) == [2]
    assert column(ours, "value_id") == column(djangos, "value_id") == ["a", "b"]


TRIGGERS = {
    "drops": ("BEFORE INSERT", "RETURN NULL", "SELECT RAISE(IGNORE)"),
    "deletes": ("AFTER INSERT", "DELETE FROM {table} WHERE id = NEW.id", "DELETE FROM {table} WHERE id = NEW.id"),
    "raises": ("BEFORE INSERT", "RAISE 'No twos'", "SELECT RAISE(ABORT, 'No twos')"),
    "raises a code of its own": ("AFTER INSERT", "RAISE 'No twos' USING ERRCODE = 'ZZ001'", "SELECT RAISE(FAIL, 'No')"),
    "changes": (
        "AFTER INSERT",
        "UPDATE {table} SET value = 9 WHERE id = NEW.id",
        "UPDATE {table} SET value = 9 WHERE id = NEW.id",
    ),
}


@pytest.mark.parametrize("trigger", TRIGGERS)
@pytest.mark.parametrize("key", [None, "number"])
@both_ways
def test_the_counts_match_a_table_with_a_trigger(twins, trigger, key, save):
    ours, djangos = twins()
    for model in (ours, djangos):
        add_trigger(model, *(part.format(table=model._meta.db_table) for part in TRIGGERS[trigger]))
    items = numbered([1, 2, 3])

    result = write(ours, items, key=key, save=save, max_rejects=1)
    assert (result.error, rejects(result)) == (None, saved_by_django(djangos, items))
    assert rows(ours) == rows(djangos)
    assert result.steps[0].written == ours.objects.count() == (3 if trigger == "changes" else 2)


@pytest.mark.parametrize("trigger", ["drops", "raises"])
@both_ways
def test_an_update_that_a_trigger_prevents_is_not_counted(twins, trigger, save):
    ours, _ = twins()
    write(ours, numbered([5, 6, 7]))
    add_trigger(ours, "BEFORE UPDATE", *TRIGGERS[trigger][1:])

    result = write(ours, numbered([1, 2, 3]), key="number", update="value", save=save, max_rejects=1)
    assert (result.steps[0].amended, rejects(result), column(ours)) == (2, [2], ["1", "3", "6"])


@pytest.mark.postgres_only
@both_ways
def test_a_deferred_trigger_rejects_its_record(twins, save):
    ours, _ = twins()
    add_trigger(ours, "AFTER INSERT", "RAISE 'No twos'", "", kind="CONSTRAINT", timing="INITIALLY DEFERRED")
    result = write(ours, numbered([1, 2, 3]), save=save, max_rejects=1)
    assert (rejects(result, "record", "reason"), column(ours)) == ([(2, "No twos")], ["1", "3"])


@pytest.mark.postgres_only
@both_ways
def test_row_level_security_applies(twins, save):
    ours, djangos = twins()
    for table in (ours._meta.db_table, djangos._meta.db_table):
        sql(f"ALTER TABLE {table} ENABLE ROW LEVEL SECURITY", f"CREATE POLICY odd ON {table} USING (value & 1 = 1)")

    with as_plain_role():
        items = numbered([1, 2, 3])
        assert (
            rejects(write(ours, items, key="number", save=save, max_rejects=9))
            == saved_by_django(djangos, items)
            == [2]
        )
        items = numbered([5, 7, 4])
        result = write(ours, items, key="number", update="value", save=save, max_rejects=9)
        assert rejects(result) == saved_by_django(djangos, items) == [3]
    assert rows(ours) == rows(djangos) == [(1, "5"), (2, "7"), (3, "3")]


@pytest.mark.postgres_only
@both_ways
def test_pgcrypto_encrypts(twins, save):
    sql("CREATE EXTENSION IF NOT EXISTS pgcrypto")
    ours, _ = twins(tables.PgcryptoField())
    write(ours, numbered(["first secret"]), key="number", save=save)
    assert write(ours, numbered(["first secret"]), key="number", save=save).steps[0].present == 1
    assert write(ours, numbered(["second secret"]), key="number", update="value", save=save).steps[0].amended == 1

    assert sql(f"SELECT pgp_sym_decrypt(value, 'key') FROM {ours._meta.db_table}") == [("second secret",)]
    assert " secret" not in tables.all_that_batchadmin_stores()
