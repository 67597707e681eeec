"""A record's child rows and many-to-many links are stored, compared and rejected with it."""

from contextlib import nullcontext
from decimal import Decimal
from uuid import uuid4

import pytest
from django.core.exceptions import ValidationError
from django.db import connection, models
from django.db.models.signals import m2m_changed
from django.test.utils import CaptureQueriesContext

from batchadmin import ChunkStep, InvalidJobDefinition, JobNotRestartable, ModelWriter, Refusal, launch
from batchadmin.items.chunk import CheckedColumns, Chunk
from batchadmin.items.protocols import Reader
from batchadmin.reconciliation.balance import balance_of
from batchadmin.testing import assert_restartable, fail_at
from tests.orders import order, tagged
from tests.shop.models import Book, Order, OrderLine, Tag
from tests.support import deployed, make_job, reader_of
from tests.tables import SaltedField, all_that_batchadmin_stores, rejects, sql, write

pytestmark = pytest.mark.django_db(transaction=True)

both_ways = pytest.mark.parametrize("save", [False, True])
any_chunk_size = pytest.mark.parametrize("chunk_size", [1, 100])


def line(sku, price="1.00", **values):
    return {"sku": sku, "price": price, **values}


def outcomes(result):
    assert result.status == "COMPLETED", result.error
    step = result.steps[0]
    return step.written, step.present, step.amended, step.rejected


@both_ways
@pytest.mark.parametrize("key", ["number", None])
@pytest.mark.parametrize("uuid", [False, True])
def test_lines_and_tags_are_stored_with_their_order(orders, save, key, uuid):
    fields = {"id": models.UUIDField(primary_key=True, default=uuid4)} if uuid else {}
    orders = orders(save=save, key=key, fields=fields)
    result = orders.load("A", order("1", "b", "a", "b", tags=[2, 1, "2"]), order("2"), order("3", "c", tags=[3]))
    assert outcomes(result) == (3, 0, 0, 0)
    assert orders.lines() == {"1": ["b", "a", "b"], "2": [], "3": ["c"]}
    assert orders.tags() == {"1": [1, 2], "2": [], "3": [3]}
    (step,) = balance_of(result.instance).steps
    assert step.gaps == []


@both_ways
@any_chunk_size
def test_a_record_is_rejected_whole_and_the_reason_names_the_child(orders, save, chunk_size, make_model):
    product = make_model({"verbose_name": "product"})
    orders = orders(
        save=save,
        line={"product": models.ForeignKey(product, models.PROTECT, null=True, blank=True)},
        line_meta={
            "unique_together": [("order", "sku")],
            "constraints": [models.CheckConstraint(condition=models.Q(price__gt=0), name=f"positive_{uuid4().hex}")],
        },
    )
    bad = [
        order("1", "a", line("b", "1.005")),
        order("2", "a", "b", line("c", "-1")),
        order("3", "a", "a"),
        order("4", line("a", product=99)),
        order("5", "a", tags=[1, 99]),
        order("6", "a", tags=["x"]),
        order("7", "a", tags="1"),
        order("8", "a", 7),
        {"number": "9", "lines": None},
    ]
    result = orders.load("A", order("x", "a"), *bad, order("y", "b", tags=[1]), max_rejects=9, chunk_size=chunk_size)
    assert outcomes(result) == (2, 0, 0, 9)
    assert (orders.lines(), orders.Line.objects.count(), orders.Link.objects.count()) == (
        {"x": ["a"], "y": ["b"]},
        2,
        1,
    )
    beginnings = [
        "row 2 of lines: price: '1.005'",
        "row 3 of lines: ",
        "row 2 of lines: ",
        "row 1 of lines: product: there is no product '99'",
        "tags: there is no tag '99'",
        "tags: ",
        "tags: a list is required",
        "row 2 of lines: a dict of field values is required",
        "lines: a list is required",
    ]
    reasons = rejects(result, "reason")
    assert [reason[: len(beginning)] for reason, beginning in zip(reasons, beginnings, strict=True)] == beginnings
    assert rejects(result, "key") == list("123456789")


@both_ways
@any_chunk_size
@pytest.mark.parametrize("in_one_file", [False, True])
def test_only_a_record_with_the_same_lists_is_present(orders, save, chunk_size, in_one_file):
    orders = orders(save=save)
    first = order("1", "a", "a", "b", tags=[1, 2])
    same = [first, order("1", "b", line("a", "1"), "a", tags=[2, 1]), order("1", "a", "a", "b")]
    other = [
        {**first, "tags": [1]},
        {**first, "tags": []},
        order("1", "a", "b"),
        order("1", "a", "b", "b"),
        order("1", "a", "a", line("b", "2")),
        order("1", "a", "a", line("b", shipped=True)),
        order("1"),
    ]
    if not in_one_file:
        orders.load("A", first)
    result = orders.load("B", *[first] * in_one_file, *same, *other, max_rejects=9, chunk_size=chunk_size)
    assert outcomes(result) == (int(in_one_file), 3, 0, 7)
    assert [reason.split(";")[0] for reason in rejects(result, "reason")] == [
        *["number '1' already has other tags"] * 2,
        *["number '1' already has other lines"] * 5,
    ]
    assert (orders.lines(), orders.tags()) == ({"1": ["a", "a", "b"]}, {"1": [1, 2]})


@both_ways
@pytest.mark.parametrize("provenance", ["manifest", None])
def test_update_may_name_a_list_and_equal_rows_stay(orders, save, provenance):
    orders = orders(save=save, provenance=provenance, update=["lines", "tags"])
    orders.load("A", order("1", "a", "b", tags=[1, 2]), order("2", "c", tags=[3]), order("3", "d"))
    orders.Line.objects.update(shipped=True)
    items = [order("1", "b", "x", tags=[2, 3]), order("2"), order("3", "e", note="new"), order("1", "y")]
    result = orders.load("B", *items, max_rejects=2)
    assert outcomes(result) == (0, 0, 2, 2)
    assert orders.lines() == {"1": ["b", "x"], "2": [], "3": ["d"]}
    assert orders.lines("shipped")["1"] == [True, False]
    assert orders.tags() == {"1": [2, 3], "2": [3], "3": []}


@both_ways
def test_a_child_that_something_refers_to_is_not_replaced(orders, save, make_model):
    orders = orders(save=save, update=["lines"])
    parcel = make_model(line=models.ForeignKey(orders.Line, models.CASCADE))
    orders.load("A", order("1", "a"), order("2", "b", "c"))
    parcel.objects.bulk_create(parcel(line=each) for each in orders.Line.objects.exclude(sku="c"))
    result = orders.load("B", order("1", "x"), order("2", "b"), max_rejects=1)
    assert (orders.lines(), parcel.objects.count()) == ({"1": ["a"], "2": ["b"]}, 2)
    assert "refers to it" in rejects(result, "reason")[0]


@any_chunk_size
def test_records_take_unique_values_and_refer_to_each_other_in_their_order(orders, chunk_size):
    earlier = models.ForeignKey("self", models.PROTECT, null=True, to_field="sku")
    orders = orders(update=["lines"], line={"sku": models.CharField(max_length=5, unique=True), "refunds": earlier})
    orders.load("A", order("1", "a"), order("2", "b"))
    items = [order("1", "b"), order("2", "c"), order("3", line("d", refunds="e")), order("4", "e")]
    result = orders.load("B", *items, order("5", line("f", refunds="e")), max_rejects=2, chunk_size=chunk_size)
    assert (rejects(result), orders.lines()) == ([1, 3], {"1": ["a"], "2": ["c"], "4": ["e"], "5": ["f"]})


@both_ways
def test_a_processor_may_give_instances(orders, save):
    def with_instances(item):
        lines = [orders.Line(**each) for each in item["lines"]]
        return {**item, "lines": lines, "tags": orders.Tag.objects.filter(pk__lt=3)}

    orders = orders(save=save, edit=with_instances, line={"added": models.DateTimeField(auto_now_add=True)})
    assert outcomes(orders.load("A", order("1", "a", "b"), order("1", "a", "b"))) == (1, 1, 0, 0)
    assert (orders.lines(), orders.tags()) == ({"1": ["a", "b"]}, {"1": [1, 2]})


@both_ways
def test_supplied_ids_of_children_move_their_sequence(orders, save):
    orders = orders(save=save)
    orders.load("A", order("1", line("a", id=50)), order("2", line("b", id=9000), line("c", id=50)), max_rejects=1)
    orders.load("B", order("3", "d"))
    assert orders.lines("id")["1"] == [50] and 50 < orders.lines("id")["3"][0] < 9000


@both_ways
def test_with_order_with_respect_to_another_order_is_a_difference(orders, save):
    orders = orders(save=save, line_meta={"order_with_respect_to": "order"})
    result = orders.load("A", order("1", "a", "b"), order("1", "a", "b"), order("1", "b", "a"), max_rejects=1)
    assert (outcomes(result), orders.lines("_order")) == ((1, 1, 0, 1), {"1": [0, 1]})


class TestOwnBehaviour:
    @staticmethod
    def save(self, **arguments):
        self.sku = self.sku.upper()
        models.Model.save(self, **arguments)

    @staticmethod
    def clean(self):
        if self.sku == "bad" or self.order.note == "closed":
            raise ValidationError("Not for sale.")

    def test_the_author_must_choose(self, orders):
        orders = orders(line={"save": self.save})
        with pytest.raises(Refusal, match=rf"would skip {orders.Line.__name__}.save\(\)"):
            orders.load("A", order("1", "a"))

    def test_children_are_cleaned_saved_and_compared_as_saved(self, orders):
        orders = orders(save=True, line={"save": self.save, "clean": self.clean})
        items = [order("1", "a"), order("1", "a"), order("2", "a", "bad"), order("3", "a", note="closed")]
        result = orders.load("A", *items, max_rejects=2)
        assert (outcomes(result), orders.lines()) == ((1, 1, 0, 2), {"1": ["A"]})
        assert rejects(result, "reason") == ["row 2 of lines: Not for sale", "row 1 of lines: Not for sale"]

    @pytest.mark.parametrize("save", [None, False, True])
    def test_receivers_of_links_are_called_or_knowingly_skipped(self, orders, save):
        def receiver(action, pk_set, **details):
            heard.append((action, pk_set))

        heard = []
        orders = orders(save=save, children=None, update=["tags"])
        m2m_changed.connect(receiver, sender=orders.Link)
        assert orders.load("plain", {"number": "0"}).status == "COMPLETED"
        result = orders.load("A", tagged("1", 1))
        if save is None:
            assert "m2m_changed" in result.error.message and orders.tags() == {"0": []}
            return
        orders.load("B", tagged("1", 2))
        expected = [("post_add", {1}), ("post_remove", {1}), ("post_add", {2})] if save else []
        assert ([each for each in heard if "post" in each[0]], orders.tags()["1"]) == (expected, [2])


@both_ways
@pytest.mark.postgres_only
def test_a_deferred_trigger_sees_all_of_a_records_lines(orders, save):
    orders = orders(save=save)
    table = orders.Line._meta.db_table
    sql(
        f"CREATE OR REPLACE FUNCTION {table}_sum() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN "
        f"IF (SELECT sum(price) FROM {table} WHERE order_id = NEW.order_id) <> 0 THEN RAISE 'unbalanced'; END IF; "
        "RETURN NEW; END $$",
        f"CREATE CONSTRAINT TRIGGER balanced AFTER INSERT ON {table} DEFERRABLE INITIALLY DEFERRED "
        f"FOR EACH ROW EXECUTE FUNCTION {table}_sum()",
    )
    result = orders.load("A", order("1", "a", line("b", "-1")), order("2", "a"), max_rejects=1)
    assert (rejects(result, "reason"), orders.lines()) == (["unbalanced"], {"1": ["a", "b"]})


@both_ways
def test_encrypted_values_of_children_stay_out_of_our_tables(orders, save):
    orders = orders(save=save, update=["lines"], line={"card": SaltedField()})
    orders.load("A", order("1", line("a", card="secret one")), order("2", line("b", card="secret two")))
    items = [order("1", line("a", card="secret one")), order("2", line("b", card="secret three"))]
    result = orders.load("B", *items, order("3", line("too long", card="secret four")), max_rejects=1)
    assert outcomes(result) == (0, 1, 1, 1)
    assert orders.lines("card") == {"1": ["secret one"], "2": ["secret three"]}
    assert "secret" not in all_that_batchadmin_stores()


@pytest.mark.parametrize("key", ["number", None])
def test_queries_are_per_chunk(orders, key):
    def queries(manifest_id, count, sku):
        items = [order(f"{count}-{number}", "a", sku, tags=[1, len(sku) + 1]) for number in range(count)]
        with CaptureQueriesContext(connection) as captured:
            assert orders.load(manifest_id, *items).status == "COMPLETED"
        return len(captured)

    orders = orders(key=key, update=["lines", "tags"] if key else ())
    queries("first", 1, "b")
    for number, sku in enumerate(["b", "b", "cc"]):  # new, present, amended
        assert queries(f"many {number}", 60, sku) <= queries(f"few {number}", 3, sku) + 2


class TestMistakes:
    def test_lists_are_never_dropped(self, orders):
        without = orders(children=None)
        assert 'children="lines"' in without.load("A", order("1", "a")).error.message
        assert without.lines() == {}

    @pytest.mark.parametrize(
        ("item", "message"),
        [
            ({"number": "1"}, "An item has no lines"),
            (order("1", {"sku": "a"}), "An item has no price"),
            (order("1", line("a", colour="red")), "has no field 'colour'"),
            (order("1", line("a", order=1)), "leave that to the writer"),
        ],
    )
    def test_in_an_item(self, orders, item, message):
        orders = orders()
        assert message in orders.load("A", item, max_rejects=1).error.message
        assert orders.lines() == {}

    def test_links_that_cannot_be_stored(self, make_model):
        tag = make_model()
        shelving = make_model(tag=models.ForeignKey(tag, models.CASCADE))
        book = make_model(tags=models.ManyToManyField(tag, through=shelving), like=models.ManyToManyField("self"))
        assert "through model of its own" in write(book, [{"tags": []}]).error.message
        assert "links rows of one table" in write(book, [{"like": []}]).error.message
        assert not book.objects.exists()

        write(book, [{"id": 1}, {"id": 2}])
        name = book._meta.model_name
        write(book.like.through, [{f"from_{name}": 1, f"to_{name}": 2}])
        assert book.like.through.objects.count() == 1

    @pytest.mark.parametrize("children", ["total", "orderline_set", ["lines"]])
    def test_children_must_be_an_accessor(self, children):
        with pytest.raises(InvalidJobDefinition, match="related_name"):
            ModelWriter(Order, children=children)

    def test_a_tree_is_not_a_list_of_children(self, make_model):
        category = make_model(parent=models.ForeignKey("self", models.CASCADE, null=True, related_name="below"))
        with pytest.raises(InvalidJobDefinition, match="rows of the same table"):
            ModelWriter(category, children="below")

    @pytest.mark.parametrize("at_first", ["lines", None])
    def test_children_cannot_change_under_a_half_done_instance(self, at_first):
        def step(children):
            items = [{"number": each, "total": 0, **({"lines": []} if children else {})} for each in (1, 2)]
            return ChunkStep(
                "load", reader=reader_of(items), writer=ModelWriter(Order, children=children), chunk_size=1
            )

        job = make_job(step(at_first))
        with fail_at("load", record=2):
            launch(job)
        with pytest.raises(JobNotRestartable, match="child table has changed"):
            launch(deployed(job, steps=[step(None if at_first else "lines")]))


SHOP_ORDERS = [
    {"number": number, "total": 2, "lines": [{"sku": sku, "quantity": 1, "price": Decimal("1.00")} for sku in "ab"]}
    for number in (1, 2, 2, 3, 4)
]


@both_ways
@pytest.mark.parametrize("atomic", [False, True])
def test_restarts(save, atomic):
    tags = Tag.objects.bulk_create([Tag(name="new"), Tag(name="used")])
    books = [{"isbn": str(number), "title": "x", "tags": tags[:number]} for number in range(3)]
    options = {"chunk_size": 2, "atomic": atomic}
    job = make_job(
        ChunkStep(
            "orders", reader=reader_of(SHOP_ORDERS), writer=ModelWriter(Order, children="lines", save=save), **options
        ),
        ChunkStep("books", reader=reader_of(books), writer=ModelWriter(Book, key="isbn", save=save), **options),
    )
    assert_restartable(job, {})
    launch(job)
    assert (OrderLine.objects.count(), Book.tags.through.objects.count()) == (8, 3)


def test_partitions(orders):
    orders = orders(step={"partitions": 3, "chunk_size": 2})
    result = orders.load("A", *(order(str(number), "a", str(number), tags=[1]) for number in range(12)))
    assert (outcomes(result), len(result.steps[0].partitions)) == ((12, 0, 0, 0), 3)
    assert orders.lines() == {str(number): ["a", str(number)] for number in range(12)}


class OneChunk(Reader):
    def __init__(self, model, columns, absent=None):
        items = CheckedColumns(model, columns, 2)
        self.chunk = Chunk(items, range(2), cursor=2, last=True, text=str, absent=absent or {})

    def open(self, run, request):
        return nullcontext(iter([self.chunk]))


def test_lists_in_checked_columns():
    columns = {name: [item[name] for item in SHOP_ORDERS[:2]] for name in SHOP_ORDERS[0]}
    launch(make_job(ChunkStep("load", reader=OneChunk(Order, columns), writer=ModelWriter(Order, children="lines"))))
    assert list(OrderLine.objects.order_by("pk").values_list("order", "sku")) == [
        (1, "a"),
        (1, "b"),
        (2, "a"),
        (2, "b"),
    ]


def test_a_list_that_only_stands_in_for_an_absent_one_leaves_the_links_alone():
    tag = Tag.objects.create(name="new")
    write(Book, [{"isbn": isbn, "title": "x", "tags": [tag]} for isbn in "12"], key="isbn")
    reader = OneChunk(Book, {"isbn": ["1", "2"], "title": ["x", "x"], "tags": [[], []]}, absent={0: {"tags": []}})
    launch(make_job(ChunkStep("load", reader=reader, writer=ModelWriter(Book, key="isbn", update=["tags"]))))
    assert list(tag.book_set.values_list("isbn", flat=True)) == ["1"]
