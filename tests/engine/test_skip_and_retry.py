import threading

import pytest
from django.db import IntegrityError, OperationalError, ProgrammingError, connection, connections, transaction
from hypothesis import given, settings
from hypothesis import strategies as st

from batchadmin import (
    ChunkStep,
    CsvWriter,
    InvalidJobDefinition,
    ModelWriter,
    Retry,
    TargetField,
    TaskStep,
    launch,
    operations,
)
from batchadmin.engine.steps.hooks import before_each_commit
from batchadmin.models import Failure, JobInstance, Reject
from batchadmin.queries import instance_detail
from batchadmin.repository import step_history
from tests.host_database import query
from tests.sandbox.models import Archived, Entry, Sale, Seat, Shop, Specimen
from tests.support import TEN, TESTER, Faulty, counts, entries, make_job, reader_of, wait_for, write_entries

pytestmark = pytest.mark.django_db(transaction=True)
two_databases = pytest.mark.django_db(transaction=True, databases=["default", "other"])


def job_of(items=TEN, writer=write_entries, chunk_size=3, **arguments):
    reader = items if callable(items) else reader_of(items)
    return make_job(ChunkStep("load", reader=reader, writer=writer, chunk_size=chunk_size, **arguments))


def rejects(result):
    found = Reject.objects.filter(step__job_execution__job_instance=result.instance).order_by("record")
    return list(found.values_list("record", "phase", "error_type"))


def raising_at(*bad, error=ValueError, calls=None):
    def write(numbers, run):
        if calls is not None:
            calls.append(list(numbers))
        write_entries(numbers, run)
        if set(bad) & set(numbers):
            raise error("a bad one")

    return write


FATES = ["good", "filtered", "unreadable", "raises", "rejects", "breaks", "writer raises", "writer rejects"]


@settings(max_examples=60)
@given(fates=st.lists(st.sampled_from(FATES), max_size=12), chunk_size=st.integers(1, 12))
def test_whatever_goes_wrong_only_good_records_leave_writes(fates, chunk_size):
    def process(item, run):
        item["number"] *= 2  # in place, so working on it twice would show
        Entry.objects.create(number=-item["number"])
        run.job_context["total"] = run.job_context.get("total", 0) + item["number"]
        if item["fate"] == "raises":
            raise ValueError
        if item["fate"] == "breaks":
            Entry.objects.create(number=None)
        if item["fate"] == "rejects":
            run.reject(item, "no")
        return None if item["fate"] == "filtered" else item

    def write(items, run):
        for item in items:
            Entry.objects.create(number=item["number"])
            if item["fate"] == "writer raises":
                raise ValueError
            if item["fate"] == "writer rejects":
                run.reject(item, "no")

    Entry.objects.all().delete()
    items = [ValueError() if fate == "unreadable" else {"number": n, "fate": fate} for n, fate in enumerate(fates, 1)]
    totals = []
    step = ChunkStep("load", reader=reader_of(items), processor=process, writer=write, skip=ValueError)
    job = make_job(step, TaskStep("sum", lambda run: totals.append(run.job_context.get("total", 0))))
    result = launch(job, chunk_size=chunk_size, max_rejects=12)

    good, kept = ([2 * n for n, fate in enumerate(fates, 1) if fate in FATES[:count]] for count in (1, 2))
    assert (result.error, entries(), totals) == (None, sorted([*good, *(-n for n in kept)]), [sum(kept)])
    phases = dict(zip(FATES[2:], ["read", "process", "process", "process", "write", "write"], strict=True))
    assert [each[:2] for each in rejects(result)] == [(n, phases[f]) for n, f in enumerate(fates, 1) if f in phases]


def test_a_process_error_and_a_write_error_in_one_chunk_each_cost_one_record():
    items = [("a", "1"), ("skip", "1"), ("b", "x"), ("a", "2"), ("c", "3")]

    def process(item, run):
        return None if item[0] == "skip" else {"reference": item[0], "amount": int(item[1])}

    job = job_of(items, ModelWriter(Sale, key="reference"), 5, processor=process, skip=ValueError)
    result = launch(job, max_rejects=2)
    assert counts(result.steps[0]) == (5, 2, 0, 1, 2)
    assert rejects(result) == [(3, "process", "ValueError"), (4, "write", "RecordConflict")]


def test_a_failing_chunk_is_narrowed_by_halving_and_no_further_than_the_limit():
    calls, numbers = [], list(range(1024))
    result = launch(job_of(numbers, raising_at(700, calls=calls), 1024, skip=ValueError), max_rejects=1)
    assert (len(calls), result.steps[0].rollbacks, entries()) == (21, 11, [n for n in numbers if n != 700])

    calls.clear()
    result = launch(job_of(numbers, raising_at(*numbers, calls=calls), 1024, skip=ValueError), max_rejects=1)
    assert (result.error.type, len(calls)) == ("SkipLimitExceeded", 12) and "Record 2 " in result.error.message


@pytest.mark.parametrize("error", [KeyError, OperationalError, ProgrammingError])
def test_other_errors_and_outages_are_not_skipped_or_narrowed(error):
    calls = []
    job = job_of(writer=raising_at(5, error=error, calls=calls), skip=ValueError if error is KeyError else Exception)
    assert (launch(job, max_rejects=9).error.type, calls[1:], entries()) == (error.__name__, [[4, 5, 6]], TEN[:3])


def test_a_reader_that_raises_is_not_taken_to_have_ended():
    def read(run, cursor):
        yield 1, 1
        raise ValueError("line 2")

    assert launch(job_of(read, skip=ValueError), max_rejects=9).status == "FAILED"
    assert "yield error, cursor" in Failure.objects.get().traceback
    assert launch(job_of([1, KeyError()], skip=ValueError), max_rejects=9).error.type == "KeyError"
    assert launch(job_of([1, OperationalError()], skip=Exception), max_rejects=9).error.type == "OperationalError"


@pytest.mark.parametrize("catches", [False, True])
def test_a_deferred_foreign_key_rejects_only_its_record(catches):
    caught = IntegrityError if catches else ()

    def write(numbers, run):
        for number in numbers:
            try:
                Sale.objects.create(reference=number, amount=-(number == 8), shop_id="no" if number == 5 else "a")
            except caught:
                run.reject(number, "negative")

    Shop.objects.create(code="a")
    result = launch(job_of(writer=write), max_rejects=2)
    assert ([each[0] for each in rejects(result)], Sale.objects.count()) == ([5, 8], 8)


def test_a_file_takes_back_a_chunk_that_the_commit_refused(tmp_path):
    def process(number, run):
        Sale.objects.create(reference=number, amount=1, shop_id="no" if number == 2 else None)
        return {"n": number}

    step = ChunkStep("load", reader=reader_of([1, 2, 3]), processor=process, writer=CsvWriter(["n"]))
    launch(make_job(step, options={"target": TargetField()}), target=tmp_path / "out", max_rejects=1)
    assert (tmp_path / "out").read_text().split() == ["n", "1", "3"]


@pytest.mark.postgres_only
def test_a_deferred_unique_constraint_rejects_only_its_record():
    result = launch(job_of([{"number": n} for n in (1, 2, 1, 3)], ModelWriter(Seat), 9), max_rejects=1)
    assert (rejects(result), Seat.objects.count()) == ([(3, "write", "ConstraintViolation")], 3)


def test_an_error_that_the_jobs_code_swallowed_cannot_pass_for_a_write():
    def write(numbers, run):
        write_entries(numbers, run)
        with pytest.raises(IntegrityError):
            Entry.objects.create(number=None)

    assert (launch(job_of(writer=write), max_rejects=9).status, entries()) == ("FAILED", [])
    in_processor = job_of([1], processor=lambda number, run: write([number], run) or number)
    assert (launch(in_processor, max_rejects=9).status, entries()) == ("FAILED", [])


@pytest.mark.parametrize("bad", [None, 7])
def test_records_that_share_an_object_go_on_sharing_it(bad):
    account = Specimen.objects.create(key=1, ratio=0)

    def write(items, run):
        for item in items:
            item["account"].ratio += item["amount"]
            item["account"].save()
            if item["amount"] == bad:
                raise ValueError

    items = [{"account": account, "amount": number, "lock": threading.Lock()} for number in TEN]
    launch(job_of(items, write, 10, skip=ValueError), max_rejects=1)
    assert Specimen.objects.get().ratio == 55 - (bad or 0)


@pytest.mark.parametrize(("writes", "calls"), [(True, [[1, 2, 3, 4], [1, 2, 4]]), (False, [[1, 2, 3, 4]])])
def test_a_writers_own_verdicts_stand_and_it_is_called_again_only_if_it_wrote(writes, calls):
    seen = []

    def write(numbers, run):
        seen.append(list(numbers))
        if len(numbers) == 4:
            run.reject(3, "too many")
        if writes:
            write_entries(numbers, run)

    result = launch(job_of([1, 2, 3, 4], write, 9), max_rejects=1)
    assert (seen, result.steps[0].rejected, entries()) == (calls, 1, [1, 2, 4] * writes)


def test_a_rejected_record_leaves_no_callback_or_exit_code_and_the_writer_still_gets_one_batch():
    paid, batches = [], []

    def process(number, run):
        transaction.on_commit(lambda: paid.append(number))
        if number % 4 == 0:
            run.exit_code = "ODD"
            raise ValueError
        return number

    result = launch(job_of(TEN, raising_at(calls=batches), 10, processor=process, skip=ValueError), max_rejects=2)
    assert (result.exit_code, [paid]) == ("COMPLETED", batches) and paid == [n for n in TEN if n % 4]


def test_a_callback_that_raises_after_the_commit_does_not_repeat_the_chunk():
    def write(numbers, run):
        write_entries(numbers, run)
        if 5 in numbers:
            transaction.on_commit(lambda: Entry.objects.create(number=None))

    job = job_of(writer=write)
    assert ([launch(job, max_rejects=1).status for _ in range(2)], entries()) == (["FAILED", "COMPLETED"], TEN)


def test_a_stop_while_narrowing_loses_nothing(monkeypatch):
    calls = []
    job = job_of(writer=raising_at(5, calls=calls), skip=ValueError)
    monkeypatch.setattr("batchadmin.repository.instances.stop_was_asked", lambda ids: len(calls) == 4)
    assert (launch(job, max_rejects=1).status, entries(), Reject.objects.count()) == ("STOPPED", TEN[:3], 0)
    monkeypatch.undo()
    assert (launch(job).status, entries()) == ("COMPLETED", [n for n in TEN if n != 5])


def test_any_error_and_any_item_can_be_stored_as_a_reject():
    class Mute(Exception):
        def __str__(self):
            raise TypeError

        __repr__ = __str__

    def process(item, run):
        raise item[0]

    result = launch(
        job_of([[Mute()], [ValueError("\0\ud800" * 99_999)]], processor=process, skip=Exception), max_rejects=2
    )
    assert [each[2] for each in rejects(result)] == ["Mute", "ValueError"]


def test_an_operator_can_reject_the_one_record_that_a_processor_fails_on():
    job = job_of([1, 2, 0, 4, 0], processor=lambda number, run: 4 // number)
    blame = {"remedy": {}}
    for record in (3, 5):
        result = launch(job, **blame["remedy"])
        blame = instance_detail(result.instance).attempts[0].failure.blame
        assert (result.error.type, blame["records"][0]["place"]) == ("ZeroDivisionError", f"record {record}")
    assert (launch(job, **blame["remedy"]).status, entries()) == ("COMPLETED", [1, 2, 4])


AT_ONCE = Retry(RuntimeError, delay=0)


@pytest.mark.parametrize(("times", "status", "stored"), [(2, "COMPLETED", TEN), (99, "FAILED", TEN[:3])])
def test_a_chunk_has_its_tries_each_in_a_fresh_transaction_and_is_never_narrowed(times, status, stored):
    calls = []

    def count(number, run):
        run.context["seen"] = [*run.context.get("seen", []), number]
        return number

    writer = Faulty(raising_at(calls=calls), lambda numbers, run: 5 in numbers, times)
    result = launch(job_of(writer=writer, processor=count, retry=AT_ONCE, skip=ValueError), max_rejects=9)
    assert (result.status, entries(), calls[1:4]) == (status, stored, [[4, 5, 6]] * 3)
    assert step_history.history(result.instance)["load"].last.context.decode() == {"seen": stored}
    assert result.steps[0].rollbacks == min(times, 3)


def test_the_tries_are_counted_for_each_chunk_and_a_reader_is_reopened_from_its_cursor():
    cursors, failing = [], [2, 2, 6, 6, 9]

    def read(run, cursor):
        cursors.append(cursor)
        for number in TEN[cursor or 0 :]:
            if number in failing:
                raise RuntimeError(failing.remove(number))
            yield number, number

    assert (launch(job_of(read, retry=AT_ONCE)).status, entries()) == ("COMPLETED", TEN)
    assert cursors == [None, None, None, 4, 4, 7]


def test_an_error_that_outlasts_its_tries_can_then_be_skipped():
    calls = []
    job = job_of(writer=raising_at(5, error=RuntimeError, calls=calls), retry=AT_ONCE, skip=RuntimeError)
    assert (rejects(launch(job, max_rejects=1)), calls[1:5]) == (
        [(5, "write", "RuntimeError")],
        [[4, 5, 6]] * 3 + [[4]],
    )


def test_waits_double_or_follow_the_server_and_a_stop_ends_them(caplog):
    def waits():
        return [record.args[2] for record in caplog.records if record.levelname == "WARNING"]

    launch(make_job(TaskStep("call", Faulty(times=3), retry=Retry(RuntimeError, tries=4, delay=0.01, max_delay=0.03))))
    assert 0.01 <= waits()[0] <= 0.0125 and 0.02 <= waits()[1] <= 0.025 and waits()[2] == 0.03

    def stop_soon(error):
        instance = JobInstance.objects.latest("pk").pk
        threading.Timer(0.1, lambda: (operations.stop(instance, TESTER), connections.close_all())).start()
        return "250"

    result = launch(job_of(writer=Faulty(write_entries), retry=Retry(RuntimeError, delay_of=stop_soon)))
    assert (result.status, waits()[3:], entries()) == ("STOPPED", [250], [])


@pytest.mark.parametrize("last", [False, True])
def test_a_retry_after_a_commit_that_went_through_does_not_repeat_it(monkeypatch, last):
    fault = Faulty()

    def fail_after_commit(run, progress):
        if progress.entry.first_record == (10 if last else 4):
            connection.on_commit(fault)

    with before_each_commit(fail_after_commit):
        assert (launch(job_of(retry=AT_ONCE)).status, entries(), fault.times) == ("COMPLETED", TEN, 0)


@pytest.mark.postgres_only
def test_a_real_deadlock_is_retried_by_default():
    Specimen.objects.bulk_create(Specimen(key=key) for key in (1, 2))
    rival, calls = connections.create_connection("default"), []
    rival.inc_thread_sharing()

    def write(numbers, run):
        calls.append(Specimen.objects.filter(key=1).update(text="ours"))
        if len(calls) == 1:
            lock = "UPDATE sandbox_specimen SET flag = true WHERE key = "
            rival.cursor().execute(f"BEGIN; SET LOCAL deadlock_timeout = '60s'; {lock}2")
            threading.Thread(target=rival.cursor().execute, args=[f"{lock}1; COMMIT"]).start()
            waiting = "SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            wait_for(lambda: query(waiting))
        Specimen.objects.filter(key=2).update(text="ours")

    try:
        result = launch(job_of([1], write))
    finally:
        rival.close()
    assert (result.status, result.steps[0].rollbacks, len(calls)) == ("COMPLETED", 1, 2)


@two_databases
class TestAnotherDatabase:
    ITEMS = [{"number": number} for number in TEN]

    @pytest.fixture(autouse=True)
    def empty(self):
        yield
        Archived.objects.all().delete()

    def test_a_writer_that_could_double_rows_there_is_refused(self):
        with pytest.raises(InvalidJobDefinition, match="Give the writer a key"):
            launch(job_of(self.ITEMS, ModelWriter(Archived)))

        def write(items, run):
            for item in items:
                Archived.objects.get_or_create(**item)

        assert "replay_safe=True" in launch(job_of(self.ITEMS, write)).error.message
        assert not Archived.objects.exists()
        assert launch(job_of(self.ITEMS, write, replay_safe=True)).status == "COMPLETED"

    def test_so_is_a_task_until_it_is_declared_safe(self):
        def archive(run):
            Archived.objects.get_or_create(number=1)

        assert "replay_safe=True" in launch(make_job(TaskStep("archive", archive))).error.message
        assert not Archived.objects.exists()
        assert launch(make_job(TaskStep("archive", archive, replay_safe=True))).status == "COMPLETED"
        assert launch(make_job(TaskStep("look", lambda run: Archived.objects.get()))).status == "COMPLETED"

    def test_a_chunk_whose_checkpoint_was_lost_is_repeated_harmlessly(self, monkeypatch):
        job, commit = job_of(self.ITEMS, ModelWriter(Archived, key="number")), connection.commit

        def lose_the_second():
            if Archived.objects.count() == 6:
                monkeypatch.undo()
                raise OperationalError
            commit()

        monkeypatch.setattr(connections["default"], "commit", lose_the_second)
        assert (launch(job).steps[0].written, Archived.objects.count()) == (3, 6)
        assert (counts(launch(job).steps[0]), Archived.objects.count()) == ((7, 4, 3, 0, 0), 10)


@pytest.mark.parametrize("arguments", [{"skip": "ValueError"}, {"skip": KeyboardInterrupt}, {"retry": ValueError}])
def test_a_mistake_in_either_setting_names_the_fix(arguments):
    with pytest.raises(InvalidJobDefinition, match=next(iter(arguments))):
        job_of(**arguments)
