"""Refusals are foreseen without a write being kept, and good rows raise no alarm."""

from datetime import timedelta, timezone
from decimal import Decimal

import pytest
from django.db import connection, models
from django.db.models.signals import post_save, pre_save
from django.test.utils import CaptureQueriesContext

from batchadmin.items.tables.foresight import Foresight, missing_parents
from tests import tables
from tests.items.test_writer_against_django import NOON, money
from tests.sandbox.models import Sale, Shop
from tests.tables import add_trigger, column, sql

either_way = pytest.mark.parametrize("rehearses", [False, True])


def foreseen(model, *pages, leaving=(), rehearses=True, is_archived=False):
    """The problems of the last page. A row without a key is a new one."""

    def giving_way(keys):
        return [key for key in keys if key[0] in leaving]

    with Foresight(model, giving_way, rehearses=rehearses, is_archived=is_archived) as foresight:
        for page in pages:
            problems = foresight.problems([row if isinstance(row, tuple) else (None, row) for row in page])
    return problems


def positive():
    return models.CheckConstraint(condition=models.Q(value__gt=0), name="positive")


@pytest.fixture
def coded(make_model):
    model = make_model(
        {"constraints": [positive()]},
        code=tables.LowerCaseField(max_length=9, unique=True, null=True),
        value=models.IntegerField(default=1),
    )
    model.objects.bulk_create([model(id=101, code="a"), model(id=102, code="b"), model(id=103)])
    return model


@either_way
def test_a_value_of_a_stored_row_is_taken_unless_that_row_gives_way(coded, rehearses):
    rows = [{"code": "A"}, {"code": "b"}, {"code": None}, {"code": None}, ((101,), {"code": "a"}), {"id": 103}]
    assert foreseen(coded, rows, leaving=[102], rehearses=rehearses) == {
        0: "a stored row already has code 'A', which must be unique",
        5: "a stored row already has id '103', which must be unique",
    }


@either_way
def test_rows_clash_with_earlier_ones_of_any_page(coded, rehearses):
    problems = foreseen(
        coded, [{"code": "x"}], [{"code": "y"}, ((103,), {"code": "X"}), {"code": "Y"}], rehearses=rehearses
    )
    assert list(problems) == [1, 2]
    assert problems[2] == "an earlier row already has code 'Y', which must be unique"


def test_two_rows_may_swap_their_values(coded):
    assert foreseen(coded, [((101,), {"code": "b"}), ((102,), {"code": "a"})], leaving=[101, 102]) == {}


def test_a_row_that_is_changed_again_frees_its_value(coded):
    first, again, taker = ((103,), {"code": "x"}), ((103,), {"code": "y"}), {"code": "x"}
    assert foreseen(coded, [first], [again], [taker]) == foreseen(coded, [first, again, taker]) == {}
    assert foreseen(coded, [{"id": 7, "code": "x"}], [((7,), {"code": "y"})], [taker]) == {}


def test_a_refused_row_takes_no_value(coded):
    assert list(foreseen(coded, [{"code": "x", "value": 0}, {"code": "x", "value": 1}])) == [0]


@either_way
def test_an_update_is_judged_with_the_stored_rest_of_a_set(make_model, rehearses):
    model = make_model({"unique_together": [("at", "value")]}, at=models.DateTimeField(), value=money())
    model.objects.bulk_create([model(id=number, at=NOON, value=number) for number in (101, 102, 103)])
    elsewhere = NOON.astimezone(timezone(timedelta(hours=2)))
    rows = [
        ((101,), {"value": Decimal(102)}),
        ((103,), {"value": Decimal("1.5")}),
        {"at": elsewhere, "value": Decimal("1.50")},
        ((999,), {"value": Decimal(102)}),
    ]
    assert list(foreseen(model, rows, rehearses=rehearses)) == [0, 2]


def test_a_default_counts_only_where_it_is_certain(make_model):
    model = make_model(code=models.CharField(max_length=3, unique=True, default="new"), value=models.IntegerField())
    rows = [{"value": 1}, {"value": 2}]
    assert list(foreseen(model, rows)) == [1]
    assert foreseen(model, rows, rehearses=False) == {}


@pytest.mark.parametrize("is_archived", [False, True])
def test_a_rehearsal_finds_other_refusals_and_keeps_nothing(coded, is_archived):
    add_trigger(coded, "BEFORE INSERT", "RAISE 'No twos'", "SELECT RAISE(ABORT, 'No twos')")
    rows = [{"value": 5}, {"value": 0}, {"value": None}, {"value": 2}, ((101,), {"value": -1}), ((102,), {"value": 6})]
    signalled = []

    def note(sender, **details):
        signalled.append(sender)

    pre_save.connect(note, coded)
    post_save.connect(note, coded)
    problems = foreseen(coded, rows, is_archived=is_archived)
    assert list(problems) == [1, 2, 3, 4]
    assert ("positive" in problems[1], problems[3]) == (True, "No twos")
    assert (column(coded), signalled) == (["1", "1", "1"], [])
    assert foreseen(coded, rows, rehearses=False) == {}


def test_a_row_that_a_trigger_would_drop_is_a_problem(coded):
    add_trigger(coded, "BEFORE INSERT", "RETURN NULL", "SELECT RAISE(IGNORE)")
    assert list(foreseen(coded, [{"code": "x", "value": 1}, {"code": "y", "value": 2}])) == [1]


def test_a_rehearsal_does_not_move_the_sequence_past_a_supplied_id(coded):
    assert foreseen(coded, [{"id": 5000}]) == foreseen(coded, [{"id": 5000}], is_archived=True) == {}
    assert coded.objects.create().pk < 5000


def test_what_depends_on_other_rows_raises_no_alarm(make_model):
    once = models.UniqueConstraint(fields=["value"], condition=models.Q(value__gt=0), name="once")
    model = make_model(
        {"constraints": [once]}, value=models.IntegerField(), to=models.ForeignKey("self", models.CASCADE, null=True)
    )
    sql(f"ALTER TABLE {model._meta.db_table} ADD COLUMN at_once bigint DEFAULT NULL REFERENCES {model._meta.db_table}")
    model.objects.create(id=101, value=1)
    add_trigger(model, "AFTER INSERT", *[f"UPDATE {model._meta.db_table} SET at_once = 999 WHERE id = NEW.id"] * 2)
    rows = [{"value": 1}, {"value": 2}, {"value": 3, "to_id": 999}, ((998,), {"value": 4})]
    assert foreseen(model, rows, leaving=[101]) == foreseen(model, rows, leaving=[101], is_archived=True) == {}


def test_values_that_a_trigger_replaces_do_not_clash(coded):
    numbering = f"UPDATE {coded._meta.db_table} SET code = NEW.id WHERE id = NEW.id"
    add_trigger(coded, "AFTER INSERT", numbering, numbering, condition="NEW.code = ''")
    assert list(foreseen(coded, [{"code": code} for code in ("", "", "x", "x", "a")])) == [3, 4]


@pytest.mark.sqlite_only
def test_a_constraint_that_the_database_lacks_raises_no_alarm(make_model):
    absent = models.UniqueConstraint(fields=["value"], nulls_distinct=False, name="absent")
    assert foreseen(make_model({"constraints": [absent]}, value=models.IntegerField()), [{"value": 1}] * 2) == {}


def test_archived_values_are_those_of_the_column(make_model, coded):
    model = make_model(value=tables.ScrambledField(unique=True))
    model.objects.create(value="abc")
    assert foreseen(model, [{"value": "YWJj"}, {"value": "ZGVm"}], is_archived=True) == {
        0: "a stored row already has value (hidden), which must be unique"
    }
    assert foreseen(coded, [{"code": "A"}], is_archived=True) == {}


def test_salted_values_never_clash_and_a_triggers_message_hides_them(make_model):
    model = make_model(secret=tables.SaltedField(unique=True), value=models.IntegerField())
    add_trigger(model, "BEFORE INSERT", "RAISE 'No swordfish'", "SELECT RAISE(ABORT, 'No swordfish')")
    assert foreseen(model, [{"secret": "swordfish", "value": value} for value in (1, 1, 2)]) == {2: "No (hidden)"}


def test_a_page_takes_few_queries(make_model, coded):
    keyless = make_model(value=models.IntegerField())
    with CaptureQueriesContext(connection) as queries:
        assert foreseen(coded, [{"code": str(number)} for number in range(5000)], rehearses=False) == {}
        assert foreseen(keyless, [{"value": 1}] * 5000, rehearses=False) == {}
    assert len(queries) < 10


def test_missing_parents_are_listed(db):
    shop = Shop.objects.create(code="a")
    rows = [{"shop_id": shop.pk}, {"shop_id": None}, {}, {"shop_id": "z"}]
    assert missing_parents(Sale, rows) == [(3, Sale._meta.get_field("shop"), "z")]


def test_a_parent_is_found_by_the_models_value_or_the_columns(make_model):
    parent = make_model(code=tables.ScrambledField(unique=True))
    parent.objects.create(code="abc")
    model = make_model(
        to=models.ForeignKey(parent, models.CASCADE, to_field="code"),
        loose=models.ForeignKey(parent, models.CASCADE, db_constraint=False, related_name="+"),
    )
    rows = [{"to_id": code, "loose_id": 999} for code in ("abc", "YWJj", "def")]
    assert missing_parents(model, rows) == [(2, model._meta.get_field("to"), "def")]
