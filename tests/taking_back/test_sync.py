from dataclasses import replace
from datetime import timedelta

import pytest
from django import forms
from django.db import models
from django.utils import timezone

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    InvalidJobDefinition,
    ModelWriter,
    QuerySetReader,
    Sync,
    SyncRefused,
    UndoRefused,
    launch,
    register,
    undo,
)
from batchadmin.models import JobInstance
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository.purging import KINDS
from batchadmin.retention import purge
from batchadmin.testing import fail_at
from jobs.models import Payment, Receipt
from tests.how_to import how_to
from tests.shop.models import Brand, Product
from tests.support import TESTER, deployed, file_job, make_job, reader_of, write_entries
from tests.tables import ON_POSTGRESQL, sql

pytestmark = pytest.mark.django_db(transaction=True)

TEN = [f"{code},1" for code in "abcdefghij"]


@pytest.fixture
def catalogue(books):
    def define(rows=lambda model: model.objects.all(), fields=None, step=None, **sync):
        sync = sync if "delete" in sync or "mark" in sync else {"mark": {"active": False}, **sync}

        def writer(model):
            return {"update": ["amount"], "sync": Sync(rows(model), **sync)}

        return books(provenance=False, writer=writer, fields=fields, **step or {})

    return define


def inactive(books):
    return [code for code, active in books.rows("code", "active") if not active]


@pytest.mark.parametrize("rows", [lambda model: model.objects.all(), lambda model: model.objects.filter(active=True)])
def test_a_row_comes_back_only_if_a_sync_marked_it(catalogue, rows):
    books = catalogue(rows, max_missing=0.5)
    books.load("MON", *TEN)
    books.edit("a", active=False)
    tuesday = books.load("TUE", *TEN[2:])
    assert (inactive(books), balance_of(tuesday.instance).steps[0].marked) == (["a", "b"], 1)
    purge(dict.fromkeys(KINDS, timedelta(0)), TESTER, delete=True)
    books.load("WED", "b,7", "a,1", *TEN[2:])
    assert (inactive(books), books.rows()[1]) == (["a"], ("b", 7))
    books.edit("b", active=False)
    books.load("THU", *TEN)
    assert inactive(books) == ["a", "b"]


def test_the_writer_of_the_catalogue_page(csv_file):
    page = how_to("catalogue")
    job = deployed(page.sync_catalogue, steps=[replace(page.sync_catalogue.steps[0], writer=page.whole_catalogue)])
    Brand.objects.create(code="X")
    for night, first in [("MON", 0), ("TUE", 1)]:
        lines = [f"{number},X,Bolt,1" for number in range(first, 10)]
        launch(job, manifest_id=night, source=csv_file(*lines, header="sku,brand,name,price"))
    assert Product.objects.get(active=False).sku == "0"


def test_a_mark_can_be_the_time(catalogue):
    books = catalogue(fields={"gone": models.DateTimeField(null=True, blank=True)}, mark={"gone": timezone.now})
    books.load("MON", *TEN)
    books.load("TUE", *TEN[1:])
    marked = books.rows("gone")
    books.load("WED", *TEN[1:])
    assert marked[0] and books.rows("gone") == marked
    books.load("THU", *TEN)
    assert books.rows("gone") == [None] * 10


@pytest.mark.parametrize("what", [{"delete": True}, {"mark": {"active": False}}])
def test_each_night_can_be_undone_in_turn(catalogue, what):
    books = catalogue(max_missing=0.5, **what)
    nights = [TEN, ["a,2", *TEN[3:], "k,1"], ["b,5", *TEN[4:]], TEN[4:]]
    tables, results = [], []
    for number, records in enumerate(nights):
        tables.append(books.everything())
        results.append(books.load(f"N{number}", *records))
    with pytest.raises(UndoRefused, match="undo that first"):
        undo(results[1].instance, reason="Wrong.")
    while results:
        undo(results.pop().instance, reason="Wrong.")
        assert books.everything() == tables.pop()


def test_a_row_whose_return_was_undone_can_return_again(catalogue):
    books = catalogue()
    books.load("MON", *TEN)
    books.load("TUE", *TEN[1:])
    undo(books.load("WED", *TEN).instance, reason="Wrong.")
    assert inactive(books) == ["a"]
    books.load("THU", *TEN)
    assert inactive(books) == []


@pytest.mark.parametrize("later_one_leaves_out", [[], ["Mon"]])
def test_a_sync_that_chooses_its_rows_with_rows_of_is_undone_beside_a_later_one(
    books, make_model, later_one_leaves_out
):
    shop = books()
    offers = make_model(code=models.CharField(max_length=20, unique=True), active=models.BooleanField(default=True))

    def loaded(run):
        return run.rows_of(shop.job, [run.params["manifest_id"]], "load")

    def synced(run):
        left_out = run.rows_of(shop.job, later_one_leaves_out if run.params["manifest_id"] == "Tue" else [], "load")
        return offers.objects.filter(code__in=loaded(run).values("code")).exclude(code__in=left_out.values("code"))

    sync = Sync(synced, mark={"active": False}, max_missing=1)
    offer = ChunkStep(
        "offer",
        reader=QuerySetReader(lambda run: loaded(run).filter(amount__gt=0)),
        processor=lambda row, run: {"code": row.code},
        writer=ModelWriter(offers, key="code", sync=sync),
    )
    shop.job = deployed(shop.job, steps=[*shop.job.steps, offer])
    offers.objects.create(code="a")
    monday = shop.load("Mon", "a,0", "b,1")
    shop.load("Tue", "c,1")
    assert dict(offers.objects.values_list("code", "active")) == {"a": False, "b": True, "c": True}

    result = undo(monday.instance, reason="Wrong file.")
    assert result.status == "COMPLETED", result.error
    assert dict(offers.objects.values_list("code", "active")) == {"a": True, "c": True}


def test_a_row_that_a_later_night_also_lacks_does_not_come_back_by_an_undo(catalogue):
    books = catalogue(delete=True)
    books.load("MON", *TEN)
    tuesday = books.load("TUE", *TEN[1:])
    books.load("WED", *TEN[1:])
    with pytest.raises(UndoRefused, match="since been synced"):
        undo(tuesday.instance, reason="Wrong.")


@pytest.mark.parametrize("records", [[], ["new,1", "a,9", *TEN[1:5]]])
def test_a_short_file_is_refused_before_any_write(catalogue, manage, records):
    books = catalogue()
    books.load("MON", *TEN)
    before = books.everything()
    command = ["runjob", books.job.name, "manifest_id=TUE", f"source={books.file('TUE', *records)}"]
    code, text = manage(*command)
    share = "0.5" if records else "1"
    assert code == 4 and "of the 10 rows" in text and f"add max_missing={share}." in text
    assert (books.everything(), JobInstance.objects.count()) == (before, 1)
    assert manage(*command, f"max_missing={share}")[0] == 0
    assert len(inactive(books)) == float(share) * 10


def test_a_bad_record_keeps_its_row_and_one_without_a_key_blocks_marking(catalogue):
    books = catalogue()
    books.load("MON", *TEN)
    with pytest.raises(SyncRefused, match="would reject 1 record"):
        books.load("TUE", "a,bad", *TEN[2:])
    with pytest.raises(SyncRefused, match="cannot be read"):
        books.load("TUE", ",1", *TEN[1:], max_rejects=1)
    books.load("TUE", ",1", *TEN[1:], max_rejects=1, missing="keep")
    assert inactive(books) == []
    books.load("WED", "a,bad", *TEN[2:], max_rejects=1)
    assert inactive(books) == ["b"]


def test_a_row_that_a_join_repeats_counts_once_whatever_the_type_of_the_mark(catalogue):
    def each_row_twice(model):
        write_entries([1, 2], None)
        return model.objects.extra(tables=["sandbox_entry"])

    books = catalogue(
        each_row_twice, {"state": models.TextField(default="here")}, mark={"state": "gone"}, max_missing=0.15
    )
    if ON_POSTGRESQL:  # which cannot compare two values of that type
        sql(f"ALTER TABLE {books.model._meta.db_table} ALTER state TYPE xml USING state::xml")
    books.load("MON", *TEN)
    with pytest.raises(SyncRefused, match="lacks 2 of the 10 rows"):
        books.load("SHORT", *TEN[2:])
    tuesday = books.load("TUE", *TEN[1:])
    assert balance_of(tuesday.instance).steps[0].marked == 1
    assert books.rows("state") == ["gone"] + ["here"] * 9


def test_one_suppliers_file_leaves_anothers_rows(catalogue):
    books = catalogue(
        lambda model: lambda run: model.objects.filter(supplier=run.params["supplier"]),
        fields={"supplier": models.CharField(max_length=9, default="")},
        step={"processor": lambda item, run: item | {"supplier": run.params["supplier"]}},
        delete=True,
        max_missing=1,
    )
    books.job = deployed(books.job, options={**books.job.options, "supplier": forms.CharField()})
    books.load("N1", "a,1", "b,1", supplier="north")
    books.load("S1", "x,1", supplier="south")
    north = books.load("N2", "a,1", supplier="north")
    books.load("S2", "x,1", "y,1", supplier="south")
    assert books.rows("code") == ["a", "x", "y"]
    undo(north.instance, reason="Wrong.")
    assert books.rows("code") == ["a", "b", "x", "y"]


class TestWhoseMarkItIs:
    @pytest.fixture
    def books(self, catalogue):
        fields = {
            "supplier": models.CharField(max_length=9, default="n"),
            "in_stock": models.BooleanField(default=True),
        }
        books = catalogue(
            lambda model: lambda run: model.objects.filter(supplier=run.manifest.id[0], active=True),
            fields=fields,
            max_missing=1,
        )
        books.load("n1", "a,1", "b,1")
        books.load("n2", "a,1")
        return books

    def test_another_suppliers_file_does_not_lift_it(self, books):
        books.load("s1", "b,1")
        assert inactive(books) == ["b"]
        books.load("n3", "a,1", "b,1")
        assert inactive(books) == []

    def test_a_sync_of_other_fields_has_marks_of_its_own(self, books):
        sync = Sync(books.model.objects.all(), mark={"in_stock": False}, max_missing=1)
        stock = register(file_job(replace(books.job.steps[0], writer=ModelWriter(books.model, key="code", sync=sync))))
        launch(stock, manifest_id="1", source=books.file("1", "a,1"))
        launch(stock, manifest_id="2", source=books.file("2", "a,1", "b,1"))
        assert books.rows("active", "in_stock")[1] == (False, True)
        books.load("n3", "a,1", "b,1")
        assert inactive(books) == []

    def test_a_row_that_a_person_has_made_anew_does_not_have_it(self, books):
        books.model.objects.filter(code="b").delete()
        books.model.objects.create(code="b", amount=1, active=False)
        books.load("n3", "a,1", "b,1")
        assert inactive(books) == ["b"]


class TestACorrection:
    def test_keep_leaves_every_row_that_it_lacks(self, catalogue):
        books = catalogue(max_missing=1)
        books.load("MON", "a,1", "b,1", "c,bad", max_rejects=1)
        books.load("MENDED", "c,1", corrects="MON", missing="keep")
        assert (books.rows("code"), inactive(books)) == (["a", "b", "c"], [])

    @pytest.mark.parametrize(
        ("what", "wrong", "right"),
        [({"mark": {"active": False}}, ["a,1", "b,999"], ["a,1"]), ({"delete": True}, ["a,1"], ["a,1", "b,2"])],
    )
    def test_one_that_cannot_take_the_wrong_night_back_advises_an_undo(self, catalogue, what, wrong, right):
        books = catalogue(max_missing=1, **what)
        books.load("MON", "a,1", "b,2")
        tuesday = books.load("TUE", *wrong)
        with pytest.raises(CorrectionRefused, match=f"batch undo {tuesday.instance}"):
            books.load("TUE-2", *right, corrects="TUE", missing="remove")


def test_a_file_that_gives_the_marked_field_needs_it_among_the_updates(catalogue):
    with pytest.raises(InvalidJobDefinition, match="add active to the writer's update="):
        catalogue().load("MON", "a,1,true", header="code,amount,active")


def test_a_record_that_the_processor_keeps_from_the_writer_keeps_its_row(catalogue):
    def in_cents(item, run):
        return {"code": item["code"], "amount": item["cents"]} if item["cents"] else None

    reader = CsvReader(fields={"code": models.CharField(max_length=9), "cents": models.IntegerField()})
    books = catalogue(step={"reader": reader, "processor": in_cents}, max_missing=1)
    books.load("MON", "a,1", "b,2", "c,3", header="code,cents")
    books.load("TUE", "a,1", "b,0", header="code,cents")
    assert inactive(books) == ["c"]


@pytest.mark.sqlite_only
def test_a_key_that_only_the_database_finds_keeps_its_row(catalogue):
    books = catalogue(
        fields={"code": models.CharField(max_length=9, unique=True, db_collation="nocase")}, max_missing=1
    )
    books.load("MON", "A,1", "B,2")
    books.load("TUE", "A,1", "b,2", max_rejects=1)
    assert inactive(books) == []


def test_a_processor_may_make_the_parents_of_its_records(catalogue, make_model):
    shops = make_model(name=models.CharField(max_length=9, unique=True))

    def with_shop(item, run):
        return item | {"shop": shops.objects.get_or_create(name=item["code"][0])[0]}

    reader = CsvReader(fields={"code": models.CharField(max_length=9), "amount": models.IntegerField()})
    step = {"reader": reader, "processor": with_shop, "replay_safe": True}
    books = catalogue(fields={"shop": models.ForeignKey(shops, models.PROTECT)}, step=step)
    assert books.load("MON", "a1,1", "a2,1", "b1,1", "a1,1").status == "COMPLETED"


def test_a_row_that_is_referred_to_is_not_deleted(catalogue, make_model):
    books = catalogue(delete=True)
    orders = make_model(product=models.ForeignKey(books.model, models.CASCADE))
    books.load("MON", *TEN)
    orders.objects.create(product=books.model.objects.get(code="a"))
    with pytest.raises(SyncRefused, match="refers to it"):
        books.load("TUE", *TEN[1:])


def test_older_input_does_not_overwrite_a_later_night(catalogue):
    books = catalogue()
    with fail_at("load", chunk=2):
        books.load("MON", *TEN)
    books.load("TUE", *TEN, "k,1")
    for older in ({"manifest_id": "MON"}, {"manifest_id": "MON-2", "corrects": "MON", "source": books.file("M", *TEN)}):
        with pytest.raises(SyncRefused, match="since been synced"):
            launch(books.job, **older)


def test_an_atomic_sync_that_fails_has_changed_nothing(catalogue):
    def fail_once(item, run):
        if item["code"] == "j" and not run.is_dry_run and faults:
            raise faults.pop()
        return item

    faults = []
    books = catalogue(step={"atomic": True, "processor": fail_once}, delete=True)
    books.load("MON", *TEN)
    before = books.everything()
    faults.append(RuntimeError())
    assert (books.load("TUE", "b,2", *TEN[2:]).status, books.everything()) == ("FAILED", before)
    result = launch(books.job, manifest_id="TUE")
    assert (books.rows()[0], balance_of(result.instance).steps[0].removed) == (("b", 2), 1)


def test_input_that_is_not_pinned_is_judged_when_its_step_starts(catalogue):
    books = catalogue()
    books.load("MON", *TEN)
    items = [{"code": "a", "amount": 5}]
    result = launch(make_job(ChunkStep("load", reader=reader_of(items), writer=books.job.steps[0].writer)))
    assert (result.error.type, inactive(books), books.rows()[0]) == ("SyncRefused", [], ("a", 1))


@pytest.mark.parametrize(
    ("define", "message"),
    [
        (lambda: Sync(Receipt, delete=True), "Give Sync a queryset"),
        (lambda: Sync(Receipt.objects.all()), "either mark"),
        (lambda: Sync(Receipt.objects.all(), mark={"note": "x"}, delete=True), "either mark"),
        (lambda: Sync(Receipt.objects.all(), delete=True, max_missing=10), "from 0 to 1"),
        (lambda: ModelWriter(Receipt, sync=Sync(Payment.objects.all(), delete=True)), "a queryset of Receipt"),
        (lambda: ModelWriter(Receipt, sync=Sync(Receipt.objects.all()[:5], delete=True)), "without slices"),
        (
            lambda: ModelWriter(Payment, sync=Sync(Payment.objects.all(), delete=True)),
            "To sync Payment, give its ModelWriter a key",
        ),
        (lambda: ModelWriter(Receipt, sync=Sync(Receipt.objects.all(), mark={"gone": True})), "no field 'gone'"),
        (lambda: ModelWriter(Receipt, sync=Sync(Receipt.objects.all(), mark={"amount": "x"})), "does not fit"),
        (lambda: ModelWriter(Receipt, sync=Sync(Receipt.objects.all(), mark={"receipt_id": "x"})), "cannot mark"),
    ],
)
def test_a_mistake_shows_when_the_job_is_defined(define, message):
    with pytest.raises(InvalidJobDefinition, match=message):
        define()
