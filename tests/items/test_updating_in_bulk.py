"""One UPDATE for many rows must do what one for each row, in order, would."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from django.db import DataError, IntegrityError, connection, models, transaction
from django.test.utils import CaptureQueriesContext

from batchadmin import ChunkStep, CsvReader, ModelWriter, db, launch
from batchadmin.items.tables.bulk_write import bulk_update
from batchadmin.manifests.rows import rows_of
from tests.support import file_job
from tests.tables import as_plain_role, column, sql

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.postgres_only]

IDS = list(range(1, 41))


def filled(model, **values):
    model.objects.bulk_create(model(pk=pk, **{name: of(pk) for name, of in values.items()}) for pk in IDS)
    return model


def update(model, ids=IDS, **columns):
    with transaction.atomic():
        return bulk_update(model, ["id"], {"id": ids, **columns})


def test_values_of_every_plain_type_arrive_as_they_are_in_one_statement(make_model):
    given = {
        "text": (models.TextField(null=True), ['a"\\\n%s é', "", "null", None]),
        "amount": (models.DecimalField(max_digits=30, decimal_places=9, null=True), [Decimal("1E-9"), None] * 2),
        "count": (models.BigIntegerField(null=True), [2**63 - 1, 0, -1, None]),
        "flag": (models.BooleanField(null=True), [True, False, None, None]),
        "day": (models.DateField(null=True), [date(1, 2, 3), None] * 2),
        "moment": (models.DateTimeField(null=True), [datetime(2026, 2, 1, 3, 4, 5, 6, UTC), None] * 2),
    }
    model = filled(make_model(**{name: field for name, (field, _) in given.items()}))
    columns = {name: values * 10 for name, (_, values) in given.items()}
    with CaptureQueriesContext(connection) as queries:
        assert update(model, **columns) == len(IDS)
    assert [each["sql"].split()[0] for each in queries if "UPDATE" in each["sql"]] == ["WITH"]
    assert list(model.objects.order_by("pk").values_list(*columns)) == list(zip(*columns.values(), strict=True))


def test_text_that_is_too_long_for_its_column_is_not_cut_off(make_model):
    model = filled(make_model(code=models.CharField(max_length=3)))
    with pytest.raises(DataError):
        update(model, code=["abcd"] * len(IDS))


def test_a_column_is_updated_although_its_type_is_in_a_schema_that_the_role_may_not_use(make_model):
    model = filled(make_model(state=models.TextField(default="new")))
    sql(
        "CREATE SCHEMA closed",
        "CREATE TYPE closed.state AS ENUM ('new', 'paid')",
        f"ALTER TABLE {model._meta.db_table} ALTER state TYPE closed.state USING state::closed.state",
    )
    try:
        with as_plain_role():
            assert update(model, state=["paid"] * len(IDS)) == len(IDS)
        assert column(model, "state") == ["paid"] * len(IDS)
    finally:
        sql("DROP SCHEMA closed CASCADE")


@pytest.mark.parametrize("indexed", ["rank", "(rank + 0)"])
def test_a_unique_value_is_free_only_after_the_row_that_gives_it_up(make_model, indexed):
    model = filled(make_model(rank=models.IntegerField()), rank=lambda pk: pk)
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE UNIQUE INDEX ON {model._meta.db_table} ({indexed})")
    backwards = IDS[::-1]
    with pytest.raises(IntegrityError):
        update(model, backwards, rank=[pk - 1 for pk in backwards])
    assert update(model, backwards, rank=[pk + 1 for pk in backwards]) == len(IDS)


def test_the_last_of_two_changes_to_one_row_stands(make_model):
    model = filled(make_model(rank=models.IntegerField(default=0)))
    update(model, IDS * 2, rank=[1] * len(IDS) + [2] * len(IDS))
    assert set(model.objects.values_list("rank", flat=True)) == {2}


@pytest.mark.parametrize("setting", ["on", "off"])
def test_checking_deferred_constraints_leaves_the_planners_settings_as_they_were(setting):
    with transaction.atomic():
        sql(f"SET LOCAL enable_seqscan = {setting}", f"SET LOCAL jit = {setting}")
        db.check_deferred_constraints()
        assert sql("SELECT current_setting('enable_seqscan'), current_setting('jit')") == [(setting, setting)]


def test_a_row_that_a_later_load_has_updated_is_still_among_the_first_ones_rows(make_model, csv_file):
    model = make_model(
        code=models.CharField(max_length=1, unique=True),
        rank=models.IntegerField(),
        manifest_id=models.CharField(max_length=9),
    )
    writer = ModelWriter(model, key="code", provenance="manifest_id", update=["rank"])
    job = file_job(ChunkStep("load", reader=CsvReader(model), writer=writer))
    launch(job, source=csv_file("A,1", "B,1", header="code,rank"))
    launch(job, manifest_id="N", source=csv_file("A,2", header="code,rank"))
    model.objects.create(code="C", rank=1, manifest_id="M")  # so that the number of its rows is the same again
    assert sorted(rows_of(job, ["M"], None, with_shared=True).values_list("code", flat=True)) == ["A", "B", "C"]
