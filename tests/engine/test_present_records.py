"""What a processor leaves behind for a record that turns out to be stored already."""

import pytest
from django.db import transaction
from django.db.models import F

from batchadmin import ChunkStep, ModelWriter, Writer, WriteSession, launch
from tests.host_database import elsewhere
from tests.sandbox.models import Entry, Numbered
from tests.support import counts, make_job, reader_of

pytestmark = pytest.mark.django_db(transaction=True)

with_and_without_rejects = pytest.mark.parametrize("max_rejects", [0, 5])


@pytest.fixture(autouse=True)
def account():
    Entry.objects.create(number=0)


def balance():
    return Entry.objects.get().number


def stored():
    return sorted(Numbered.objects.values_list("number", flat=True))


def store(*numbers):
    Numbered.objects.bulk_create(Numbered(number=number) for number in numbers)


def add_to_balance(item, run):
    Entry.objects.update(number=F("number") + item["number"])
    return item


def write_new(items, run):
    for item in items:
        if not Numbered.objects.get_or_create(number=item["number"])[1]:
            run.already_present(item)


class OwnWriter(Writer, WriteSession):
    def open(self, run, start):
        return self

    def write(self, items, outcomes):
        for position, item in enumerate(items):
            if not Numbered.objects.get_or_create(number=item["number"])[1]:
                outcomes.present(position)


IN_BULK = ModelWriter(Numbered, key="number")


def load(numbers, processor=add_to_balance, writer=IN_BULK, max_rejects=0, **arguments):
    reader = reader_of([{"number": number} for number in numbers])
    step = ChunkStep("load", reader=reader, processor=processor, writer=writer, **arguments)
    return launch(make_job(step), max_rejects=max_rejects)


@with_and_without_rejects
@pytest.mark.parametrize("chunk_size", [1, 3, 100])
@pytest.mark.parametrize("writer", [IN_BULK, ModelWriter(Numbered, key="number", save=True), write_new, OwnWriter()])
def test_a_stored_or_repeated_record_is_not_added_again(writer, chunk_size, max_rejects):
    store(1000, 2000)
    result = load([10, 1000, 2000, 20, 10, 30, 30], writer=writer, chunk_size=chunk_size, max_rejects=max_rejects)
    assert (balance(), stored(), counts(result.steps[0])) == (60, [10, 20, 30, 1000, 2000], (7, 3, 4, 0, 0))


@with_and_without_rejects
def test_the_processor_may_report_it_after_writing(max_rejects):
    def add_then_look(item, run):
        add_to_balance(item, run)
        write_new([item], run)
        return item

    result = load([10, 20, 10, 30], add_then_look, lambda items, run: None, max_rejects)
    assert (balance(), stored(), counts(result.steps[0])) == (60, [10, 20, 30], (4, 3, 1, 0, 0))


@with_and_without_rejects
def test_its_callbacks_are_dropped_and_its_context_changes_stay_once(max_rejects):
    called = []
    totals = []

    def count(item, run):
        run.context.setdefault("seen", []).append(item["number"])
        run.job_context["total"] = run.job_context.get("total", 0) + item["number"]
        transaction.on_commit(lambda: called.append(item["number"]))
        transaction.on_commit(lambda: totals.append((run.context["seen"], run.job_context["total"])))
        return item

    load([10, 10, 20], count, max_rejects=max_rejects)
    assert (called, totals[-1]) == ([10, 20], ([10, 10, 20], 40))


@with_and_without_rejects
@pytest.mark.parametrize("amount", [lambda number: number, lambda number: [number]], ids=["flat", "nested"])
def test_an_item_that_is_changed_in_place_is_changed_once(amount, max_rejects):
    def double(item, run):
        if isinstance(item["number"], list):
            item["number"] = item["number"].pop()
        item["number"] *= 2
        return add_to_balance(item, run)

    load(map(amount, [10, 10, 20]), double, max_rejects=max_rejects)
    assert (balance(), stored()) == (60, [20, 40])


@with_and_without_rejects
def test_a_processor_that_does_not_use_the_database_is_called_once(max_rejects):
    calls = []

    def count(item, run):
        calls.append(item["number"])
        run.context["count"] = len(calls)
        return item

    load([10, 10, 20], count, max_rejects=max_rejects)
    assert calls == [10, 10, 20]


def test_a_replay_safe_step_keeps_the_writes():
    load([10, 10, 20], replay_safe=True)
    assert balance() == 40


@with_and_without_rejects
def test_a_record_that_only_its_own_write_made_present_keeps_its_writes(max_rejects):
    def store_and_add(item, run):
        Numbered.objects.get_or_create(**item)
        return add_to_balance(item, run)

    store(1000)
    load([10, 1000, 20, 30], store_and_add, max_rejects=max_rejects)
    assert (balance(), stored()) == (60, [10, 20, 30, 1000])


def test_rejects_and_present_records_in_one_chunk_both_leave_nothing():
    def add_or_reject(item, run):
        add_to_balance(item, run)
        if item["number"] == 7:
            run.reject(item, "unlucky")
        return {"number": "many"} if item["number"] == 8 else item

    result = load([10, 7, 10, 8, 20, 20, 30], add_or_reject, max_rejects=2)
    assert (balance(), counts(result.steps[0])) == (60, (7, 3, 2, 0, 2))


@with_and_without_rejects
def test_no_record_is_rejected_for_what_was_added_for_present_ones(max_rejects):
    def add_up_to_a_limit(item, run):
        add_to_balance(item, run)
        if balance() > 150:
            run.reject(item, "over the limit")
        return item

    present = range(100, 120)
    store(*present)
    result = load([*present, 60], add_up_to_a_limit, max_rejects=max_rejects)
    assert (balance(), counts(result.steps[0])) == (60, (21, 1, 20, 0, 0))


def test_each_record_is_processed_twice_however_many_are_present():
    calls = []

    def add(item, run):
        calls.append(item)
        return add_to_balance(item, run)

    store(*range(0, 200, 2))
    load(range(200), add)
    assert (len(calls), balance()) == (400, sum(range(1, 200, 2)))


def test_a_writer_that_remembers_undone_records_fails_and_loses_none():
    seen = set()

    def write_unseen(items, run):
        for item in items:
            if item["number"] in seen:
                run.already_present(item)
            else:
                seen.add(item["number"])
                store(item["number"])

    result = load([10, 20, 20], writer=write_unseen)
    assert "wrote record 1, and reported it as already present" in result.error.message
    assert (balance(), stored(), result.steps[0].read) == (0, [], 0)


@pytest.mark.postgres_only
def test_a_record_that_another_job_stores_between_two_passes_is_not_added():
    calls = []

    def add(item, run):
        calls.append(item)
        if len(calls) == 4:
            elsewhere(lambda: store(20))
        return add_to_balance(item, run)

    result = load([10, 10, 20], add)
    assert (balance(), counts(result.steps[0])) == (10, (3, 1, 2, 0, 0))
