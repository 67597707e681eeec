"""Corrections, syncs and undos of records that have child rows or many-to-many links."""

from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import models

from batchadmin import (
    ChunkStep,
    CorrectionRefused,
    CsvReader,
    ExternalStep,
    ModelWriter,
    QuerySetReader,
    RecordConflict,
    launch,
    register,
)
from batchadmin.repository.purging import KINDS
from batchadmin.retention import purge
from batchadmin.testing import fail_at
from tests.orders import order, tagged
from tests.support import TESTER, deployed, file_job, make_job, reader_of
from tests.tables import SaltedField, all_that_batchadmin_stores
from tests.taking_back.test_undo import REPLACE, refused, take_back

pytestmark = pytest.mark.django_db(transaction=True)

both_ways = pytest.mark.parametrize("save", [False, True])
FIRST = [order("1", "a", "b", tags=[1]), order("2", "c", tags=[2, 3]), order("3", "d")]
MENDED = [order("1", "a", {"sku": "b", "price": "5.00"}, tags=[2]), order("3", "d"), order("4", "e", tags=[1])]
NOTHING = [[], [], []]


def correction_refused(orders, message, *items, error=CorrectionRefused, **options):
    before = orders.everything()
    with pytest.raises(error, match=message):
        orders.load("B", *items, **{**REPLACE, **options})
    assert orders.everything() == before


@both_ways
@pytest.mark.parametrize("uuid", [False, True])
def test_a_correction_and_its_undo_bring_back_every_row_with_its_id(orders, save, uuid):
    ids = [{"id": models.UUIDField(primary_key=True, default=uuid4)} if uuid else {} for _ in range(2)]
    orders = orders(save=save, fields=ids[0], line=ids[1], line_meta={"unique_together": [("order", "sku")]})
    first = orders.load("A", *FIRST)
    before = orders.everything()
    kept = orders.Line.objects.get(sku="a").pk

    second = orders.load("B", *MENDED, **REPLACE)
    assert {number: sorted(prices) for number, prices in orders.lines("price").items()} == {
        "1": [1, 5],
        "3": [1],
        "4": [1],
    }
    assert (orders.tags(), orders.Line.objects.get(sku="a").pk) == ({"1": [2], "3": [], "4": [1]}, kept)

    take_back(second)
    assert orders.everything() == before
    take_back(first)
    assert orders.everything() == NOTHING


def test_a_change_to_a_list_needs_amend_and_the_plans_show_its_money(orders, manage):
    orders = orders()
    orders.load("A", *FIRST)
    correction_refused(orders, "lines: 1 removed, 1 added; tags: 1 removed", *MENDED, error=RecordConflict, amend=False)
    arguments = [
        "manifest_id=B",
        f"source={orders.file('B', *MENDED)}",
        "--corrects",
        "A",
        "--amend",
        "--missing",
        "remove",
    ]
    plan = manage("runjob", orders.job.name, *arguments, "--plan")[1]
    assert next(row for row in plan.splitlines() if "lines.price" in row).count("4.00") == 2 and "8.00" in plan
    assert "lines[]" in manage("runjob", orders.job.name, *arguments, "--plan", "--csv")[1]
    second = orders.load("B", *MENDED, **REPLACE)
    assert "-4.00" in manage("batch", "undo", second.instance, "--plan")[1]
    assert manage("batch", "report", second.instance)[0] == 0


@both_ways
@pytest.mark.parametrize(
    "bad",
    [
        order("1", "a", tags=[99]),
        order("9", "a", tags=[99]),
        order("1", "a", "a"),
        order("9", "a", "a"),
        order("9", "too long"),
    ],
)
def test_a_correction_foresees_bad_lists(orders, save, bad):
    orders = orders(save=save, line_meta={"unique_together": [("order", "sku")]})
    orders.load("A", *FIRST)
    correction_refused(orders, "would reject 1 record.*(tags|of lines): ", bad)


def test_a_correction_foresees_a_check_constraint_of_a_child(orders):
    positive = models.CheckConstraint(condition=models.Q(price__gt=0), name="positive_price")
    orders = orders(line_meta={"constraints": [positive]})
    orders.load("A", *FIRST)
    correction_refused(orders, "row 2 of lines: .*positive_price", order("9", "a", {"sku": "b", "price": "-1"}))


@both_ways
def test_nothing_may_refer_to_a_child_that_would_go(orders, save, make_model):
    orders = orders(save=save)
    parcel = make_model(line=models.ForeignKey(orders.Line, models.CASCADE))
    first = orders.load("A", *FIRST)
    parcel.objects.create(line=orders.Line.objects.get(sku="c"))
    refused(orders, first, "with its lines, but a row of .* refers to one of those")
    correction_refused(orders, "refers to one of those", FIRST[0])
    correction_refused(orders, "one of its stored lines would be removed", order("2", "x"), missing="keep")

    second = orders.load("B", order("2", "c", "x"), **REPLACE)
    parcel.objects.create(line=orders.Line.objects.get(sku="x"))
    refused(orders, second, "refers to one of its lines")


EDITS = {
    "a price": lambda orders: orders.Line.objects.filter(sku="b").update(price=9),
    "a field that no record gives": lambda orders: orders.Line.objects.filter(sku="b").update(shipped=True),
    "a line less": lambda orders: orders.Line.objects.filter(sku="b").delete(),
    "a line more": lambda orders: orders.Order.objects.get(number="1").lines.create(sku="z", price=1),
    "a tag more": lambda orders: orders.Order.objects.get(number="1").tags.add(3),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("of_correction", [False, True])
def test_an_undo_does_not_lose_an_edit_to_a_list(orders, edit, of_correction):
    orders = orders()
    result = orders.load("A", *FIRST)
    if of_correction:
        result = orders.load("B", *MENDED, **REPLACE)
    EDITS[edit](orders)
    refused(orders, result, "1 row: '1'")


def test_links_that_no_record_gave_are_someone_elses(orders):
    orders = orders(children=None)
    plain = orders.load("A", {"number": "1"}, {"number": "2"})
    mixed = orders.load("M", {"number": "3"}, tagged("4", 1))
    for number in "13":
        orders.Order.objects.get(number=number).tags.add(1)
    refused(orders, plain, "refers to it", accept_unchecked=True)
    correction_refused(orders, "refers to it", {"number": "2"})
    refused(orders, mixed, r"filled in, in 1 row: '3' \(tags\)")


def test_an_old_link_needs_its_tag(orders):
    orders = orders()
    orders.load("A", *FIRST)
    second = orders.load("B", *MENDED, **REPLACE)
    orders.Tag.objects.filter(pk=3).delete()
    refused(orders, second, "'2'.* its list of tags refers to is gone")


def test_an_old_child_needs_its_unique_value(orders, undoing_row_by_row):
    orders = orders(line={"sku": models.CharField(max_length=5, unique=True)})
    orders.load("A", order("1", "a"), order("2", "b"))
    before = orders.everything()
    take_back(orders.load("B", order("1", "c"), order("2", "a"), order("3", "b"), **REPLACE))
    assert orders.everything() == before

    third = orders.load("C", order("1", "c"), **REPLACE)
    orders.load("other", order("9", "a"))
    refused(orders, third, "in its lines, a stored row already has sku 'a'")


@pytest.mark.parametrize("lost", ["the input", "the history"])
def test_an_undo_knows_its_lists_without(orders, lost):
    orders = orders()
    first = orders.load("A", *FIRST)
    if lost == "the input":
        orders.file("A").unlink()
        refused(orders, first, "There is no way to tell whether")
    else:
        purge(dict.fromkeys(KINDS, timedelta(0)), TESTER, delete=True)
    take_back(first, accept_unchecked=lost == "the input")
    assert orders.everything() == NOTHING


def test_a_correction_that_failed_before_its_first_record_is_undone(orders):
    orders = orders()
    orders.load("A", *FIRST)
    before = orders.everything()
    with fail_at("load", record=1):
        second = orders.load("B", *MENDED, **REPLACE)
    assert list(orders.lines()) == ["1", "3"]
    take_back(second)
    assert orders.everything() == before


def test_rows_without_a_key_are_all_replaced(orders):
    orders = orders(key=None)
    first = orders.load("A", *FIRST)
    before = orders.everything()
    second = orders.load("B", order("1", "x"), FIRST[1], **REPLACE)
    assert (orders.lines(), orders.tags()) == ({"1": ["x"], "2": ["c"]}, {"1": [], "2": [2, 3]})
    refused(orders, second, "no way to tell whether their lines and tags were edited")
    take_back(second, accept_unchecked=True)
    assert orders.everything() == before
    take_back(first, accept_unchecked=True)
    assert orders.everything() == NOTHING


def test_one_undo_takes_back_new_tags_and_the_links_to_them(orders):
    orders = orders(update=["tags"])
    orders.load("A", order("1", tags=[1]))
    before = orders.everything()
    tags = ChunkStep("tags", reader=reader_of([{"id": 7}]), writer=ModelWriter(orders.Tag, key="id"))
    orders.job = deployed(orders.job, steps=[tags, *orders.job.steps])
    take_back(orders.load("B", order("1", tags=[7]), order("2", "a", tags=[7])), accept_unchecked=True)
    assert (orders.everything(), orders.Tag.objects.count()) == (before, 3)


def test_a_later_step_may_change_the_lists_of_an_earlier_one(orders):
    orders = orders(update=["tags"])
    (load,) = orders.job.steps
    retag = replace(load, name="retag", processor=lambda item, run: {**load.processor(item, run), "tags": [3]})
    orders.job = deployed(orders.job, steps=[load, retag])
    result = orders.load("A", *FIRST)
    orders.Line.objects.filter(sku="a").update(price=2)
    refused(orders, result, "1 row: '1'")
    orders.Line.objects.update(price=1)
    take_back(result)
    assert orders.everything() == NOTHING


def test_another_load_of_the_childrens_table_is_undone_first(orders):
    orders = orders()
    first = orders.load("A", *FIRST)
    fee = {"id": 99, "order": orders.Order.objects.get(number="1").pk, "sku": "fee", "price": 1}
    fees = launch(
        register(make_job(ChunkStep("fees", reader=reader_of([fee]), writer=ModelWriter(orders.Line, key="id"))))
    )
    refused(orders, first, "has also loaded rows straight into", accept_unchecked=True)
    correction_refused(orders, "has written too", *FIRST)
    take_back(fees, accept_unchecked=True)
    take_back(first)
    assert orders.everything() == NOTHING


def test_rows_that_a_later_record_has_as_its_children_stay(orders):
    orders = orders(update=["lines"])
    orders.load("A", order("1"))
    load = ChunkStep(
        "load",
        reader=reader_of([{"id": 99, "order": orders.Order.objects.get().pk, "sku": "fee", "price": 1}]),
        writer=ModelWriter(orders.Line, key="id"),
    )
    fees = launch(register(make_job(load)))
    later = orders.load("B", order("1", "fee"))
    refused(orders, fees, "has since matched rows of .* as child rows", accept_unchecked=True)
    take_back(later)
    take_back(fees, accept_unchecked=True)
    assert orders.lines() == {"1": []}


def test_a_correction_leaves_rows_that_a_later_record_has_as_its_children(orders, csv_file):
    orders = orders()
    orders.load("A", order("1"))
    load = ChunkStep(
        "load",
        reader=CsvReader(orders.Line, fields=["id", "order", "sku", "price"]),
        writer=ModelWriter(orders.Line, key="id"),
    )
    fees = register(file_job(load))
    parent = orders.Order.objects.get().pk
    launch(fees, manifest_id="F", source=csv_file(f"99,{parent},fee,1.00", header="id,order,sku,price"))
    orders.load("B", order("1", "fee"))
    source = csv_file(f"98,{parent},fee,2.00", header="id,order,sku,price", name="again.csv")
    with pytest.raises(CorrectionRefused, match="has since matched as child rows"):
        launch(fees, manifest_id="G", source=source, corrects="F", missing="remove")


def test_a_key_that_includes_the_provenance(orders):
    orders = orders(key=["manifest", "number"], meta={"unique_together": [("manifest", "number")]})
    first = orders.load("A", *FIRST, FIRST[0])
    before = orders.everything()
    second = orders.load("B", *MENDED, **REPLACE)
    assert orders.lines() == {"1": ["a", "b"], "3": ["d"], "4": ["e"]}
    take_back(second)
    assert orders.everything() == before
    take_back(first)
    assert orders.everything() == NOTHING


def test_a_child_for_which_a_call_was_made_is_not_replaced(orders):
    orders = orders()
    orders.load("A", *FIRST)
    reader = QuerySetReader(orders.Line.objects.filter(sku="b"))
    assert (
        launch(register(make_job(ExternalStep("ship", reader=reader, call=lambda *arguments: None)))).status
        == "COMPLETED"
    )
    correction_refused(orders, "Step ship has made its call", *MENDED)
    assert orders.load("B", order("1", "b"), **REPLACE).status == "COMPLETED"


def test_a_total_that_the_childrens_code_keeps_comes_back(orders):
    def add_to_total(line, amount):
        orders.Order.objects.filter(pk=line.order_id).update(total=models.F("total") + amount)

    def save(self, **arguments):
        models.Model.save(self, **arguments)
        add_to_total(self, self.price)

    def delete(self, **arguments):
        add_to_total(self, -self.price)
        return models.Model.delete(self, **arguments)

    total = models.DecimalField(max_digits=9, decimal_places=2, default=0)
    orders = orders(save=True, fields={"total": total}, line={"save": save, "delete": delete})
    orders.load("A", order("1", "a"), order("2", "b"), order("3", "c"))
    before = orders.everything()
    second = orders.load("B", order("1", "x"), order("2", "y", "z"), **REPLACE)
    assert [each.total for each in orders.Order.objects.order_by("number")] == [1, 2]
    take_back(second)
    assert orders.everything() == before


@both_ways
def test_encrypted_children_come_back_and_are_never_shown(orders, save, manage):
    def card(number, text):
        return order(number, {"sku": "a", "price": 1, "card": text})

    orders = orders(save=save, line={"card": SaltedField()})
    orders.load("A", card("1", "secret one"), card("2", "secret two"))
    before = orders.everything()
    items = card("1", "secret three"), card("3", "secret four")
    arguments = [f"source={orders.file('B', *items)}", "--corrects", "A", "--amend", "--missing", "remove"]
    plan = manage("runjob", orders.job.name, "manifest_id=B", *arguments, "--plan", "--csv")[1]
    assert "changed" in plan and "secret" not in plan
    take_back(orders.load("B", *items, **REPLACE))
    assert orders.everything() == before and "secret" not in all_that_batchadmin_stores()
