from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import uuid4

import pytest
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from batchadmin import ChunkStep, ModelWriter, launch
from batchadmin.models import Reject, StepExecution
from jobs.models import Receipt
from tests.sandbox.models import Entry, Sale, Shop, Specimen
from tests.support import counts, file_job, load_step, make_job, reader_of, receipt

pytestmark = pytest.mark.django_db(transaction=True)


def write(model, items, key=None, **options):
    return launch(make_job(ChunkStep("load", reader=reader_of(items), writer=ModelWriter(model, key=key))), **options)


def rejects(result):
    rows = Reject.objects.filter(step__job_execution=result.execution).order_by("record")
    return list(rows.values_list("record", "error_type"))


def test_a_replay_is_already_present_and_a_conflict_never_overwrites(csv_file):
    launch("import_receipts", manifest_id="A", source=csv_file(receipt(1), receipt(2)))
    source = csv_file(receipt(1, "1.5"), receipt(2, "9.99"), receipt(3))

    refused = launch("import_receipts", manifest_id="B", source=source)
    assert refused.error.type == "SkipLimitExceeded"
    assert "RecordConflict: receipt_id 'R2' already has amount '2.50', not '9.99'" in refused.error.message
    assert Receipt.objects.count() == 2

    accepted = launch("import_receipts", manifest_id="B", max_rejects=1)
    assert (counts(accepted.steps[1]), rejects(accepted)) == ((3, 1, 1, 0, 1), [(2, "RecordConflict")])
    assert list(Receipt.objects.order_by("pk").values_list("amount", "manifest_id")) == [
        (Decimal("1.50"), "A"),
        (Decimal("2.50"), "A"),
        (Decimal("3.50"), "B"),
    ]


def test_the_reject_limit_spans_attempts(csv_file):
    source = csv_file(*(receipt(number, "bad" if number % 2 else None) for number in range(1, 7)))
    first = launch("import_receipts", manifest_id="M", source=source, chunk_size=2, max_rejects=2)
    assert first.error.message.startswith("Record 5 (line 6)") and "max_rejects=3" in first.error.message
    assert launch("import_receipts", manifest_id="M").error == first.error

    assert launch("import_receipts", manifest_id="M", max_rejects=3).status == "COMPLETED"
    assert sorted(Reject.objects.values_list("record", flat=True)) == [1, 3, 5]
    loads = StepExecution.objects.filter(step_name="load").order_by("pk")
    assert list(loads.values_list("read_count", "read_skip_count", "write_count")) == [(2, 2, 2), (0, 0, 0), (1, 1, 1)]


def test_defaults_and_time_stamps_are_filled_and_not_compared(csv_file):
    before, source = timezone.now(), csv_file("a,1.00", "b,2.00", header="reference,amount")
    job = file_job(load_step(Sale, "reference"))
    assert counts(launch(job, source=source).steps[0]) == (2, 2, 0, 0, 0)

    a, b = Sale.objects.order_by("reference")
    assert (a.channel, a.priority, a.shop) == ("till", 7, None) and a.token != b.token
    assert before <= a.created <= timezone.now() and before.date() <= a.touched <= date.today()
    assert before.date() <= a.booked <= date.today() and len(a.label) == 36
    Sale.objects.update(channel="web")
    assert counts(launch(job, manifest_id="N", source=source, corrects="M").steps[0]) == (2, 0, 2, 0, 0)


def test_every_kind_of_value_is_stored_exactly_and_known_again():
    item = {
        "key": 1,
        "text": "\\N\ttab \\. \r\n 100% '; --",
        "flag": False,
        "moment": datetime(2026, 1, 5, 10, 0, 0, 123456, UTC),
        "clock": time(3, 4, 5, 6),
        "ratio": 0.1,
        "data": {"a": [1, None, "é"]},
        "uid": uuid4(),
        "span": timedelta(days=1, microseconds=1),
        "grade": "A",
    }
    empty = dict.fromkeys(item) | {"key": 2, "text": "", "grade": ""}
    write(Specimen, [item, empty])
    assert list(Specimen.objects.order_by("key").values()) == [item, empty]
    assert counts(write(Specimen, [item, empty]).steps[0]) == (2, 0, 2, 0, 0)


@pytest.mark.parametrize("chunk_size", [1, 2, 10])
def test_a_missing_parent_rejects_only_its_record(chunk_size):
    pairs = [("a", None), ("b", "a"), ("c", "d"), ("d", "d"), ("e", "c")]
    result = write(
        Shop, [{"code": code, "parent": parent} for code, parent in pairs], chunk_size=chunk_size, max_rejects=9
    )
    assert rejects(result) == [(3, "ConstraintViolation"), (5, "ConstraintViolation")]
    assert sorted(Shop.objects.values_list("code", "parent")) == [("a", None), ("b", "a"), ("d", "d")]


def test_supplied_ids_do_not_collide_with_later_automatic_ones():
    highest = Entry.objects.create(number=0).pk + 1000
    write(Entry, [{"id": highest, "number": 1}, {"id": highest - 1, "number": 2}], key="id", chunk_size=1)
    assert Entry.objects.create(number=3).pk == highest + 1


def test_an_enum_is_stored_as_its_value_and_json_true_is_not_one():
    refund = Enum("Kind", {"REFUND": "refund"}, type=str).REFUND
    items = [{"key": 1, "text": refund, "data": {"a": [flag]}} for flag in (True, 1)]
    assert rejects(write(Specimen, items, max_rejects=1)) == [(2, "RecordConflict")]
    assert Specimen.objects.get().text == "refund"


def test_a_reader_or_processor_may_fill_one_dict_again_and_again():
    row, output = {}, {}

    def read(run, cursor):
        for number in range(3):
            row.update(key=number)
            yield row, number

    def process(item, run):
        output.update(item)
        return output

    launch(make_job(ChunkStep("load", reader=read, processor=process, writer=ModelWriter(Specimen))))
    assert sorted(Specimen.objects.values_list("key", flat=True)) == [0, 1, 2]


def test_a_foreign_key_can_be_given_as_its_row():
    shop = Shop.objects.create(code="a")
    write(Sale, [{"reference": "r", "amount": 1, "shop": shop}])
    assert Sale.objects.get().shop == shop


@pytest.mark.parametrize(
    ("item", "advice"),
    [
        ({"reference": "a"}, "no amount"),
        ({"reference": "a", "amount": 1, "amuont": 1}, "no field 'amuont'"),
        (1, "dicts"),
    ],
)
def test_a_malformed_item_is_the_programs_fault_and_not_a_reject(item, advice):
    assert advice in write(Sale, [item], max_rejects=9).error.message


@settings(max_examples=40)
@given(
    sales=st.lists(
        st.tuples(st.sampled_from("abcd"), st.sampled_from(["1.00", "2.00", "-1.00", "1.005"]), st.integers(1, 4)),
        max_size=12,
    ),
    chunk_size=st.integers(1, 12),
)
def test_the_outcome_is_that_of_one_record_at_a_time(sales, chunk_size):
    table, present, rejected = {}, 0, []
    for record, (reference, amount, serial) in enumerate(sales, 1):
        if amount == "1.005":
            rejected.append((record, "BadValue"))
        elif table.get(reference) == (amount, serial):
            present += 1
        elif reference in table:
            rejected.append((record, "RecordConflict"))
        elif amount == "-1.00" or serial in (taken for _, taken in table.values()):
            rejected.append((record, "ConstraintViolation"))
        else:
            table[reference] = amount, serial

    Sale.objects.all().delete()
    items = [dict(zip(("reference", "amount", "serial"), sale, strict=True)) for sale in sales]
    result = write(Sale, items, key="reference", chunk_size=chunk_size, max_rejects=99)

    assert {sale.reference: (str(sale.amount), sale.serial) for sale in Sale.objects.all()} == table
    assert (counts(result.steps[0]), rejects(result)) == ((len(sales), len(table), present, 0, len(rejected)), rejected)
