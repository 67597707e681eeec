from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from django import forms
from django.db import connection
from django.db.models import QuerySet
from django.test import override_settings

from batchadmin import (
    ChunkStep,
    InvalidJobDefinition,
    JobInstanceAlreadyComplete,
    ManifestMismatch,
    QueryManifest,
    QuerySetReader,
    launch,
)
from batchadmin.manifests import querysets
from batchadmin.models import JobExecution
from batchadmin.queries import instance_detail
from tests.sandbox.models import Entry, Sale, Shop, Specimen
from tests.support import TEN, Faulty, entries, make_job

pytestmark = pytest.mark.django_db(transaction=True)

EVEN = [2 * number for number in TEN]


@pytest.fixture(autouse=True)
def specimens(transactional_db):
    Specimen.objects.bulk_create(Specimen(key=key, text="new") for key in EVEN)


def note(items, run):
    Entry.objects.bulk_create(Entry(number=item.key) for item in items)


def mark_done(items, run):
    note(items, run)
    Specimen.objects.filter(key__in=[item.key for item in items]).update(text="done")


def failing_at(key, writer=note):
    return Faulty(writer, lambda items, run: key in [item.key for item in items])


def pinned_job(writer, queryset=None, **options):
    reader = QuerySetReader(Specimen.objects.filter(text="new") if queryset is None else queryset)
    return make_job(
        ChunkStep("copy", reader=reader, writer=writer, chunk_size=3),
        identity={"manifest_id": forms.CharField(initial="M")},
        manifest=QueryManifest(id="manifest_id", rows=reader, **options),
    )


def unpinned_job(reader, writer, chunk_size=3):
    return make_job(ChunkStep("copy", reader=reader, writer=writer, chunk_size=chunk_size))


CHANGES = {
    "changed": (lambda: Specimen.objects.filter(key=8).update(grade="A"), "at row 4, after the key '6'"),
    "changed behind": (lambda: Specimen.objects.filter(key=2).update(grade="A"), "at row 1;"),
    "deleted": (lambda: Specimen.objects.filter(key=16).delete(), "at row 8"),
    "last deleted": (lambda: Specimen.objects.filter(key=20).delete(), "now has 9 rows .* at row 10"),
    "inserted": (lambda: Specimen.objects.create(key=19, text="new"), "now has 11 rows .* at row 10"),
}


@pytest.mark.parametrize(("change", "place"), CHANGES.values(), ids=CHANGES)
def test_a_change_after_a_failure_refuses_the_restart(change, place):
    first = launch(job := pinned_job(failing_at(8)))
    assert (first.status, first.manifest.count) == ("FAILED", 10)
    change()
    with pytest.raises(ManifestMismatch, match=place):
        launch(job)
    assert (JobExecution.objects.count(), instance_detail(first.instance).row.state) == (1, "INPUT_CHANGED")

    Specimen.objects.all().delete()
    Specimen.objects.bulk_create(Specimen(key=key, text="new") for key in [*EVEN, 21])
    assert (launch(job).status, entries()) == ("COMPLETED", EVEN)


@pytest.mark.parametrize("page", [2, 5000])
@pytest.mark.parametrize("change", [change for change, _ in CHANGES.values()], ids=CHANGES)
def test_a_change_during_the_run_fails_it_before_a_changed_row_is_written(change, page, monkeypatch):
    monkeypatch.setattr(querysets, "_PAGE", page)
    seen = []

    def write(items, run):
        if not seen:
            change()
        seen.extend((item.key, item.grade) for item in items)

    assert launch(pinned_job(write)).error.type == "ManifestMismatch"
    assert seen == [(key, "") for key in EVEN[: len(seen)]]


def test_a_long_queryset_resumes_between_stored_links_and_a_change_is_located_closely():
    Specimen.objects.bulk_create(Specimen(key=key, text="new") for key in range(21, 1011))
    launch(job := pinned_job(failing_at(900)), chunk_size=97)
    Specimen.objects.filter(key=950).update(flag=True)
    with pytest.raises(ManifestMismatch, match=r"within rows 9[23]\d to 9[45]\d"):
        launch(job)
    Specimen.objects.update(flag=None)
    assert (launch(job).status, entries()) == ("COMPLETED", [*EVEN, *range(21, 1011)])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("changed", [902, 903, 904, 905, 960])
def test_a_job_that_updates_its_rows_resumes_within_a_block_and_sees_a_change_ahead(version, changed, monkeypatch):
    Specimen.objects.all().delete()
    Specimen.objects.bulk_create(Specimen(key=key, text="new") for key in range(1, 961))
    with monkeypatch.context() as patch:
        patch.setattr(querysets, "VERSION", version)
        launch(job := pinned_job(failing_at(902, mark_done), updates_rows=True), chunk_size=53)
    assert len(entries()) == 901

    Specimen.objects.filter(key=changed).update(flag=True)
    with pytest.raises(ManifestMismatch):
        launch(job)
    Specimen.objects.filter(key=changed).delete()
    with pytest.raises(ManifestMismatch):
        launch(job)
    Specimen.objects.create(key=changed, text="new")
    assert (launch(job, chunk_size=2).status, entries()) == ("COMPLETED", list(range(1, 961)))


def test_partitions_that_begin_within_blocks_read_each_row_once():
    Specimen.objects.bulk_create(Specimen(key=key, text="new") for key in range(21, 1211))
    seen = []
    reader = QuerySetReader(Specimen.objects.values("key", "text"))
    job = make_job(
        ChunkStep("copy", reader=reader, writer=lambda items, run: seen.extend(items), chunk_size=70, partitions=7),
        identity={"manifest_id": forms.CharField(initial="M")},
        manifest=QueryManifest(id="manifest_id", rows=reader),
    )
    with override_settings(BATCHADMIN_PARTITION_PROCESSES=1):
        assert launch(job).status == "COMPLETED"
    assert seen == list(Specimen.objects.order_by("key").values("key", "text"))


def test_the_digest_is_of_the_selected_values_and_is_a_stored_format():
    Sale.objects.create(id=1, reference="é", amount=Decimal("1.5"))
    job = pinned_job(lambda items, run: None, Sale.objects.values("id", "reference", "amount"))
    # The 32 bytes of the empty string's digest, then [1], \0é and \01.50, each after its length in 8 bytes
    assert launch(job).manifest.sha256 == "e43ad86e67f3baa2d61a8d4d65239b1f17fca8051ec68b71a90e980358c9c270"
    Sale.objects.update(channel="web")
    with pytest.raises(JobInstanceAlreadyComplete):
        launch(job)


def test_an_empty_queryset_is_pinned_as_empty():
    result = launch(pinned_job(note, Specimen.objects.filter(text="none")))
    assert (result.status, result.manifest.count) == ("COMPLETED", 0)


def test_a_pinned_job_may_update_the_rows_it_has_read_but_nobody_those_ahead():
    launch(job := pinned_job(failing_at(10, mark_done), updates_rows=True))
    Specimen.objects.filter(key=12).update(grade="A")
    with pytest.raises(ManifestMismatch, match="at row 6"):
        launch(job)
    Specimen.objects.update(grade="")
    assert (launch(job).status, entries()) == ("COMPLETED", EVEN)
    with pytest.raises(JobInstanceAlreadyComplete):
        launch(job)


def test_a_job_that_updates_its_rows_never_writes_back_over_an_edit():
    def save(items, run):
        if items[0].key == 2:
            Specimen.objects.filter(key=16).update(grade="A")
        for item in items:
            item.save()

    assert "at row 8" in launch(pinned_job(save, updates_rows=True)).error.message
    assert Specimen.objects.get(key=16).grade == "A"


@pytest.mark.parametrize("chunk_size", [1, 3, 10, 20])
def test_a_backfill_handles_each_row_once_without_an_offset(chunk_size):
    job = unpinned_job(QuerySetReader(Specimen.objects.filter(text="new")), failing_at(10, mark_done), chunk_size)
    assert launch(job).status == "FAILED"
    queries = []
    with connection.execute_wrapper(lambda execute, sql, *rest: queries.append(sql) or execute(sql, *rest)):
        assert (launch(job).status, entries()) == ("COMPLETED", EVEN)
    assert not any("OFFSET" in sql for sql in queries)


def test_a_step_that_adds_to_what_it_reads_ends():
    Entry.objects.bulk_create(Entry(number=number) for number in TEN)
    job = unpinned_job(
        QuerySetReader(Entry.objects.all()), lambda items, run: [Entry.objects.create(number=0) for _ in items]
    )
    assert launch(job).steps[0].read == 10


def test_another_order_breaks_ties_by_key_with_an_exact_cursor():
    start = datetime(2026, 1, 1, tzinfo=UTC)
    for serial, microseconds in enumerate([2, 1, 0, 1, 1]):
        Sale.objects.create(reference=str(serial), amount=1, serial=serial)
        Sale.objects.filter(serial=serial).update(created=start + timedelta(microseconds=microseconds))

    def write(items, run):
        Entry.objects.bulk_create(Entry(number=item.serial) for item in items)

    reader = QuerySetReader(Sale.objects.all(), key=["created", "id"])
    job = unpinned_job(reader, Faulty(write, lambda items, run: items[0].serial == 3), chunk_size=2)
    assert [launch(job).status for _ in range(2)] == ["FAILED", "COMPLETED"]
    assert list(Entry.objects.order_by("pk").values_list("number", flat=True)) == [2, 1, 3, 4, 0]


@pytest.mark.parametrize(
    ("queryset", "key"),
    [
        (Sale.objects.all(), "created"),
        (Sale.objects.all(), "serial"),
        (Sale.objects.order_by("created"), None),
        (Sale.objects.order_by("-id"), None),
        (Sale.objects.all()[:5], None),
        (Sale.objects.values("amount"), None),
        (Sale.objects.values_list("id"), None),
        (Sale.objects, None),
    ],
    ids=range(8),
)
def test_a_queryset_that_paging_would_misread_is_refused(queryset, key):
    with pytest.raises(InvalidJobDefinition):
        QuerySetReader(queryset, key=key)


def test_a_join_that_repeats_a_row_fails_even_at_the_edge_of_a_page():
    shop = Shop.objects.create(code="a")
    Sale.objects.bulk_create(Sale(reference=name, amount=1, shop=shop) for name in "xy")
    job = unpinned_job(QuerySetReader(Shop.objects.filter(sale__amount=1)), lambda items, run: None, chunk_size=1)
    assert "add distinct()" in launch(job).error.message


@pytest.mark.parametrize("with_a_flag", [2, 4, 6])
def test_rows_with_different_keys_fail_the_step(with_a_flag):
    class Flagging(QuerySet):
        def __iter__(self):
            for row in super().__iter__():
                yield {**row, "flag": True} if row["key"] == with_a_flag else row

    reader = QuerySetReader(Flagging(Specimen).values("key"))
    result = launch(make_job(ChunkStep("read", reader=reader, writer=lambda items, run: None, chunk_size=2)))
    assert "rows with different keys" in str(result.error)
