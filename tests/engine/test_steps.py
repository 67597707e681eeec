from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from decimal import Decimal
from time import sleep
from uuid import uuid4

import pytest
from django import forms
from django.db import connection

from batchadmin import ChunkStep, Job, JobNotRestartable, TaskStep, launch, signals
from batchadmin.definition import registry
from batchadmin.models import JobExecution, Reject, StepExecution, StepExecutionContext
from tests.sandbox.models import Entry
from tests.support import TEN, Faulty, counts, entries, fails_at, make_job, reader_of, started, write_entries

pytestmark = pytest.mark.django_db(transaction=True)


def test_rows_counts_position_and_contexts_roll_back_together():
    def add_up(number, run):
        run.context["total"] = run.job_context["total"] = run.context.get("total", 0) + number
        return number

    seen = []
    job = make_job(
        ChunkStep("load", reader=reader_of(TEN), processor=add_up, writer=fails_at(5), chunk_size=3),
        TaskStep("after", lambda run: seen.append((run.job_context, run.context))),
    )
    (step,) = launch(job).steps
    assert (step.status, step.read, step.written, step.commits, step.rollbacks) == ("FAILED", 3, 3, 1, 1)
    assert entries() == [1, 2, 3]
    assert StepExecution.objects.get().context.decode() == JobExecution.objects.get().context.decode() == {"total": 6}

    step, _ = launch(job).steps
    assert (step.read, step.commits, step.position) == (7, 3, 10)
    assert (entries(), seen) == (TEN, [({"total": 55}, {})])


def test_a_failed_task_leaves_nothing_and_completed_steps_are_skipped():
    job = make_job(
        TaskStep("one", lambda run: write_entries([1], run)),
        TaskStep("two", Faulty(lambda run: write_entries([2], run))),
        TaskStep("three", lambda run: write_entries([3], run)),
    )
    assert (started(launch(job)), entries()) == (["one", "two"], [1])
    assert (started(launch(job)), entries()) == (["two", "three"], [1, 2, 3])


def test_a_rerun_step_starts_from_zero_and_its_reruns_use_up_its_start_limit():
    contexts = []

    def note_context(numbers, run):
        contexts.append(dict(run.context))
        run.context["used"] = True

    job = make_job(
        ChunkStep("validate", reader=reader_of(TEN), writer=note_context, allow_start_if_complete=True, start_limit=3),
        TaskStep("load", Faulty(times=99)),
        identity={"name": forms.CharField(initial="A")},
    )
    assert [launch(job).steps[0].read for _ in range(3)] == [10, 10, 10]
    assert contexts == [{}] * 3

    fourth = launch(job)
    assert (fourth.status, fourth.error.type, fourth.steps) == ("FAILED", "StartLimitExceeded", [])
    assert "validate" in fourth.error.message and "start limit is 3" in fourth.error.message
    assert started(launch(job, name="B")) == ["validate", "load"]


def test_a_skipped_step_uses_no_start():
    job = make_job(TaskStep("once", print, start_limit=1), TaskStep("flaky", Faulty(times=2), start_limit=3))
    assert [launch(job).status for _ in range(3)] == ["FAILED", "FAILED", "COMPLETED"]


def test_a_restart_that_fails_before_its_first_chunk_keeps_the_checkpoint():
    job = make_job(ChunkStep("load", reader=reader_of(TEN), writer=fails_at(4, times=2), chunk_size=3))
    assert [launch(job).steps[0].position for _ in range(3)] == [3, 3, 10]
    assert entries() == TEN


def test_a_renamed_step_cannot_repeat_committed_work():
    def deploy(name):
        registry._jobs.pop("renamed", None)
        return Job("renamed", steps=[ChunkStep(name, reader=reader_of(TEN), writer=writer, chunk_size=3)])

    writer = fails_at(5)
    launch(deploy("load"))
    with pytest.raises(JobNotRestartable, match=r"step load.*new step ingest"):
        launch(deploy("ingest"))
    assert (launch(deploy("load")).status, entries()) == ("COMPLETED", TEN)


@pytest.mark.parametrize(("records", "commits"), [(0, 0), (10, 2), (12, 3)])
def test_commits_count_chunks_that_had_input(records, commits):
    job = make_job(ChunkStep("load", reader=reader_of(range(records)), writer=write_entries, chunk_size=5))
    (step,) = launch(job).steps
    assert (step.status, step.read, step.commits) == ("COMPLETED", records, commits)


@pytest.mark.parametrize("failing", range(1, 9))
def test_a_page_is_never_split_and_the_last_is_never_read_twice(failing):
    pages = {None: ([1, 2, 3], "b"), "b": ([4, 5, 6], "c"), "c": ([7, 8], None)}

    def read_pages(run, token):
        while True:
            numbers, token = pages[token]
            yield from ((number, token) for number in numbers)
            if token is None:
                return

    job = make_job(ChunkStep("load", reader=read_pages, writer=fails_at(failing), chunk_size=2))
    assert launch(job).steps[0].read == (failing - 1) // 3 * 3
    assert (launch(job).status, entries()) == ("COMPLETED", TEN[:8])


def test_a_cursor_that_the_reader_changes_in_place_is_stored_as_it_was_yielded():
    def read(run, cursor):
        cursor = cursor or {"last": 0}
        while cursor["last"] < 10:
            cursor["last"] += 1
            yield cursor["last"], cursor

    job = make_job(ChunkStep("load", reader=read, writer=fails_at(5), chunk_size=3))
    assert (launch(job).steps[0].read, launch(job).steps[0].read, entries()) == (3, 7, TEN)


def test_a_reader_cannot_change_a_context():
    def read(run, cursor):
        run.job_context["seen"] = 1
        yield 1, 1

    assert "changed a context" in launch(make_job(ChunkStep("load", reader=read, writer=write_entries))).error.message


def test_an_open_queryset_iterator_outlasts_a_heartbeat(settings):
    def read(run, cursor):
        for entry in Entry.objects.order_by("number").iterator(chunk_size=2):
            sleep(0.1)
            yield entry.number, entry.number

    settings.BATCHADMIN_LEASE_SECONDS = 2
    write_entries(TEN, None)
    assert launch(make_job(ChunkStep("load", reader=read, writer=print, chunk_size=3))).steps[0].written == 10


def test_each_record_gets_one_verdict():
    def process(number, run):
        if number == 3:
            run.reject(number, "unlucky")
        return None if number == 2 else number

    def write(numbers, run):
        numbers.reverse()
        if 4 in numbers:
            run.already_present(4)
        if 5 in numbers:
            run.reject(5, ValueError("too round"))
            run.reject(5, "said twice")
        write_entries([number for number in numbers if number not in (4, 5)], run)

    job = make_job(ChunkStep("load", reader=reader_of(TEN[:6]), processor=process, writer=write))
    assert counts(launch(job, max_rejects=2).steps[0]) == (6, 2, 1, 1, 2)
    assert list(Reject.objects.order_by("record").values_list("record", "phase", "reason", "text")) == [
        (3, "process", "unlucky", "3"),
        (5, "write", "too round", "5"),
    ]
    row = StepExecution.objects.get()
    assert (row.process_skip_count, row.write_skip_count, entries()) == (1, 1, [1, 6])


def test_contexts_keep_types_and_precision_at_any_length():
    values = {
        "decimal": Decimal("0.10000000000000000000000000000000001"),
        "moment": datetime(2026, 1, 5, 10, 0, 0, 1, UTC),
        "nested": [date(2026, 1, 5), (time(3), uuid4()), {1: None, "$date": "not one"}],
        "text": "é\0\udce9" * 1000,
    }
    seen = []
    job = make_job(
        TaskStep("put", lambda run: (run.job_context.update(values), run.context.update(values))),
        TaskStep("get", Faulty(lambda run: seen.append(run.job_context))),
    )
    launch(job), launch(job)
    assert seen == [values, values]
    stored = StepExecutionContext.objects.get(step_execution__step_name="put")
    assert (len(stored.short_context), stored.short_context[-4:], stored.decode()) == (2496, " ...", values)


def test_a_context_that_cannot_be_stored_fails_with_its_work():
    job = make_job(TaskStep("work", lambda run: run.context.update(entry=Entry.objects.create(number=1))))
    assert "Entry cannot be stored" in launch(job).error.message
    assert entries() == []


def test_any_error_text_can_be_recorded():
    def fail(run):
        raise ValueError("\0\udce9" + "x" * 5000)

    assert launch(make_job(TaskStep("work", fail))).error.message == "\\x00\\udce9" + "x" * 5000
    assert len(JobExecution.objects.get().exit_message) == 2500


def test_a_connection_that_drops_in_a_chunk_fails_the_step_restartably():
    def write(numbers, run):
        write_entries(numbers, run)
        if 5 in numbers and not dropped:
            dropped.append(connection.close())

    dropped = []
    job = make_job(ChunkStep("load", reader=reader_of(TEN), writer=write, chunk_size=3))
    assert (launch(job).status, entries()) == ("FAILED", [1, 2, 3])
    assert (launch(job).status, entries()) == ("COMPLETED", TEN)


def test_signals_follow_commits_and_cannot_fail_a_job():
    job = make_job(ChunkStep("load", reader=reader_of(TEN), writer=fails_at(8), chunk_size=3))
    names = {getattr(signals, name): name for name in dir(signals) if name.endswith("ed")}
    heard = []

    def listen(signal, status=None, result=None, **kwargs):
        heard.append((names[signal], result.status if result else status, len(entries()), connection.in_atomic_block))
        raise RuntimeError("a broken receiver")

    for signal in names:
        signal.connect(listen, sender=job)
    launch(job), launch(job)

    assert not any(in_transaction for *_, in_transaction in heard)
    assert [each[:3] for each in heard] == [
        ("job_started", None, 0),
        ("step_started", None, 0),
        ("chunk_committed", None, 3),
        ("chunk_committed", None, 6),
        ("step_finished", "FAILED", 6),
        ("job_finished", "FAILED", 6),
        ("job_started", None, 6),
        ("step_started", None, 6),
        ("chunk_committed", None, 9),
        ("chunk_committed", None, 10),
        ("step_finished", "COMPLETED", 10),
        ("job_finished", "COMPLETED", 10),
    ]


def test_work_that_is_done_again_starts_from_a_slotted_item_as_it_was():
    @dataclass(slots=True)
    class Price:
        cents: int

    def in_cents(price, run):
        price.cents *= 100
        return price

    def write(prices, run):
        write_entries([price.cents for price in prices], run)
        for price in prices:
            if price.cents == 300:
                run.reject(price, "Too dear")

    reader = reader_of([Price(1), Price(2), Price(3)])
    launch(make_job(ChunkStep("a", reader=reader, processor=in_cents, writer=write)), max_rejects=1)
    assert entries() == [100, 200]
