import signal
import subprocess
import sys

import psutil
import pytest
from django import forms
from django.db import models, transaction
from django.db.models import F

from batchadmin import (
    ChunkStep,
    CsvReader,
    CsvWriter,
    InvalidJobDefinition,
    ModelWriter,
    QueryManifest,
    QuerySetReader,
    Retry,
    launch,
    operations,
    queries,
)
from batchadmin.models import Amendment, Failure, InstanceSummary, Lease, PartitionLease, Reject, StepExecution
from batchadmin.reconciliation import records as fates
from batchadmin.reconciliation.balance import balance_of
from batchadmin.repository import leases, partitions
from batchadmin.testing import assert_restartable, fail_at, run_job
from jobs.models import Receipt
from jobs.samples import write_receipts
from tests.conftest import ROOT
from tests.sandbox.models import Entry, Sale, Shop
from tests.shop.models import Customer
from tests.support import (
    TESTER,
    Faulty,
    counts,
    entries,
    fails_at,
    file_job,
    make_job,
    reader_of,
    receipt,
    wait_for,
    write_entries,
)

pytestmark = pytest.mark.django_db(transaction=True)

THIRTY = list(range(10, 40))


@pytest.fixture(autouse=True)
def one_after_another(settings, monkeypatch):
    """In this process. The commands that a test starts have three at once."""
    settings.BATCHADMIN_PARTITION_PROCESSES = 1
    monkeypatch.setenv("BATCHADMIN_PARTITION_PROCESSES", "3")


def load(source, manifest_id="M", **options):
    return launch("import_receipts", manifest_id=manifest_id, source=source, **{"partitions": 2, **options})


def parts(result):
    return {each.name.partition(":")[2]: each.status for step in result.steps for each in step.partitions}


def test_real_processes_store_what_one_would_with_the_same_record_numbers(spawn, tmp_path):
    write_receipts(source := tmp_path / "big.csv", 9001, bad_records=[1, 3000, 3001, 9001])

    def outcome(result):
        rejects = Reject.objects.filter(step__job_execution=result["execution"]).order_by("record")
        return sorted(Receipt.objects.values_list()), list(rejects.values_list("record", "line", "text"))

    arguments = ["runjob", "import_receipts", f"source={source}", "max_rejects=4", "chunk_size=700"]
    code, split = spawn(*arguments, "manifest_id=M", "partitions=3").outcome()
    found = outcome(split)
    assert (code, [each["read"] for each in split["steps"][1]["partitions"]]) == (0, [3000, 3000, 3001])
    assert (split["steps"][1]["written"], balance_of(split["instance"]).balanced) == (8997, True)
    assert [fate.step for fate in fates.find("R-0000003002")] == ["load:partition1"]
    Receipt.objects.all().delete()
    whole = spawn(*arguments, "manifest_id=N", "--corrects=M").outcome()[1]
    Receipt.objects.update(manifest_id="M")
    assert outcome(whole) == found


@pytest.mark.parametrize("records", [0, 1, 7])
def test_a_file_may_have_fewer_records_than_partitions_and_survives_every_crash(csv_file, records):
    source = csv_file(*map(receipt, range(records)))
    given = {"manifest_id": "M", "source": source, "partitions": 3, "chunk_size": 2}
    assert assert_restartable("import_receipts", given) >= 3
    assert (len(parts(launch("import_receipts", **given))), Receipt.objects.count()) == (min(records, 3), records)


def test_a_restart_keeps_the_split_and_runs_only_what_is_unfinished(csv_file, manage):
    source = csv_file(*map(receipt, range(5)), receipt(5, "1.005"), *map(receipt, range(6, 9)))
    failed = load(source, partitions=3, chunk_size=1)
    assert list(parts(failed).values()) == ["COMPLETED", "FAILED", "COMPLETED"]
    assert failed.error.type == "SkipLimitExceeded" and "Record 6 (line 7)" in failed.error.message
    assert "resume 1 of 3 partitions" in manage("batch", "restart", failed.instance, "--plan")[1]
    resumed = load(source, partitions=5, max_rejects=1)
    assert (parts(resumed), counts(resumed.steps[1])) == ({"partition1": "COMPLETED"}, (1, 0, 0, 0, 1))
    assert (Receipt.objects.count(), balance_of(failed.instance).balanced) == (8, True)
    StepExecution.objects.filter(step_name="load:partition0").update(read_count=2)
    assert "its partitions counted 8" in balance_of(failed.instance).steps[0].gaps[0]


def test_a_step_that_began_whole_stays_whole(bad_third):
    load(bad_third, partitions=1, chunk_size=1)
    assert (parts(load(bad_third, max_rejects=1)), Receipt.objects.count()) == ({}, 3)


def test_the_reject_limit_spans_the_partitions(csv_file):
    source = csv_file(receipt(1, "x"), receipt(2), receipt(3, "x"), receipt(4))
    assert (load(source, max_rejects=1).error.type, Reject.objects.count()) == ("SkipLimitExceeded", 1)
    assert load(source, **Failure.objects.get().blame["remedy"]).status == "COMPLETED"


def test_one_key_with_two_contents_in_two_partitions_fails_whatever_the_limit(csv_file):
    source = csv_file(receipt(1), receipt(2), receipt(2), receipt(1, "9.00"))
    error = load(source, max_rejects=10).error
    assert "Record 4 (line 5) in load:partition1 and record 1 (line 2) in load:partition0" in error.message
    result = load(source, **Failure.objects.get().blame["remedy"])
    assert (result.status, counts(result.steps[1])) == ("COMPLETED", (2, 0, 1, 0, 1))


def test_a_conflict_within_a_partition_or_with_an_older_row_is_an_ordinary_reject(csv_file):
    load(csv_file(receipt(9), name="older.csv"), "OLD")
    source = csv_file(receipt(1), receipt(1, "2.00"), receipt(9), receipt(2), receipt(3), receipt(9, "2.00"))
    assert counts(load(source, max_rejects=2).steps[1]) == (6, 3, 1, 0, 2)


@pytest.mark.parametrize("first", ["1.50", "7.00"])
def test_nor_may_a_partition_amend_a_row_that_another_has_settled(csv_file, first):
    load(csv_file(receipt(1), name="older.csv"))
    result = load(csv_file(receipt(1, first), receipt(1, "8.00")), "N", corrects="M", amend=True, max_rejects=5)
    assert (result.error.type, str(Receipt.objects.get().amount)) == ("RecordConflict", first)


def test_nor_does_timing_choose_between_records_that_share_another_unique_value(csv_file):
    reader = CsvReader(Sale, fields=["reference", "amount", "serial"])
    job = file_job(ChunkStep("load", reader=reader, writer=ModelWriter(Sale, key="reference"), partitions=2))
    source = csv_file("a,1,7", "b,1,7", header="reference,amount,serial")
    assert "another partition" in launch(job, source=source, max_rejects=5).error.message


def test_a_correction_lists_the_rows_that_no_partition_has(csv_file):
    load(csv_file(*map(receipt, range(5)), name="older.csv"))
    resent = csv_file(receipt(0), receipt(1, "9.00"), receipt(3), receipt(4))
    load(resent, "N", corrects="M", amend=True, missing="keep")
    assert sorted(Amendment.objects.values_list("kind", "key")) == [("amended", "R1"), ("missing", "R2")]


@pytest.mark.parametrize("kind", ["rows", "ranges", "pinned"])
def test_key_ranges_cover_each_row_once(kind):
    Customer.objects.bulk_create(Customer(pk=number**3) for number in range(1, 11))
    reader = QuerySetReader(Customer.objects.values("id"), ranges=kind == "ranges")

    def write(rows, run):
        Customer.objects.filter(pk__in=[row["id"] for row in rows]).update(fee=F("fee") + 1)

    pinned = {
        "identity": {"id": forms.CharField(initial="M")},
        "manifest": kind == "pinned" and QueryManifest("id", reader),
    }
    step = ChunkStep("fill", reader=reader, writer=write, chunk_size=2, partitions=3)
    assert_restartable(job := make_job(step, **pinned if kind == "pinned" else {}))
    assert [each.read for each in launch(job).steps[0].partitions] == [3, 3, 4]
    assert set(Customer.objects.values_list("fee", flat=True)) == {11}


def test_a_list_is_stored_at_the_first_attempt_and_each_value_has_its_own_context():
    values, seen = [1, 2], []

    def read(run, cursor):
        return ((run.partition * 10 + at, at + 1) for at in range(cursor or 0, 3))

    def note(number, run):
        run.context["count"] = run.context.get("count", 0) + 1
        seen.append((number, run.context["count"]))
        run.exit_code = f"SAW {run.partition}"
        return number

    step = ChunkStep("a", reader=read, processor=note, writer=fails_at(22), chunk_size=2, partitions=lambda run: values)
    launch(job := make_job(step))
    values[:] = [5]
    assert (launch(job).exit_code, entries(), seen[-1]) == ("SAW 1", [10, 11, 12, 20, 21, 22], (22, 3))


def test_the_job_context_is_not_for_partitions_and_a_test_sees_the_real_error():
    def write(numbers, run):
        run.job_context["last"] = numbers[-1]

    step = ChunkStep("a", reader=lambda run, cursor: [(1, 1)], writer=write, partitions=[1, 2])
    assert "use run.context" in launch(make_job(step)).error.message
    with pytest.raises(Exception, match="made to fail"), fail_at("write", record=14):
        run_job("shared_out")


@pytest.mark.parametrize(
    "arguments",
    [
        {"partitions": 0},
        {"partitions": 1000},
        {"partitions": "ab"},
        {"partitions": ["a", "b"]},
        {"partitions": 2, "reader": lambda run, cursor: ()},
        {"partitions": ["a", "a"], "reader": lambda run, cursor: ()},
        {"partitions": 2, "writer": CsvWriter(["number"])},
        {"partitions": 2, "writer": ModelWriter(Shop)},
    ],
)
def test_partitions_that_could_go_wrong_are_refused(arguments):
    with pytest.raises(InvalidJobDefinition):
        ChunkStep("a", **{"reader": QuerySetReader(Entry.objects.all()), "writer": write_entries, **arguments})


@pytest.fixture
def midway(spawn, gate, short_lease):
    """Three processes, each with one chunk committed. Gives the command, and the other two."""
    for number in (15, 25, 35):
        gate.hold(f"read-{number}")
    command = spawn("runjob", "shared_out", gate.parameter)
    for number in (15, 25, 35):
        gate.wait_until_reached(f"read-{number}")
    others = [psutil.Process(each.pid) for each in PartitionLease.objects.exclude(pid=command.pid)]
    assert len(others) == 2
    return command, others


def finishes(spawn):
    assert (spawn("runjob", "shared_out").outcome()[0], entries()) == (0, THIRTY)
    assert not Lease.objects.exists() and not PartitionLease.objects.exists()


@pytest.mark.parametrize("how", ["operator", "signal"])
def test_a_stop_reaches_every_partition(midway, gate, spawn, console, how):
    instance = InstanceSummary.objects.get().pk
    page = console.get(f"/instances/{instance}/").text
    assert all(f"write:partition{number}: 3 records" in page for number in range(3)) and "write: 9 records" in page
    if how == "operator":
        operations.stop(instance, TESTER)
    else:
        midway[0].terminate()
        wait_for(StepExecution.objects.filter(partition__stop_asked=True).exists)
    gate.open()
    code, result = midway[0].outcome()
    assert (code, {each["status"] for each in result["steps"][0]["partitions"]}, len(entries())) == (5, {"STOPPED"}, 9)
    detail = queries.instance_detail(instance)
    assert len({line.message.split()[-1] for line in detail.log(detail.attempts[0]) if "Read" in line.message}) == 3
    finishes(spawn)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_lost_partition_fails_the_step_once_the_others_have_ended(midway, gate, spawn, number):
    command, (victim, _) = midway
    victim.send_signal(number)
    gate.open()
    code, result = command.outcome()
    assert (code, result["error"]["type"], len(entries())) == (1, "WorkerLost", 23)
    assert InstanceSummary.objects.get().interrupted and not victim.is_running()
    finishes(spawn)


def test_partitions_that_outlive_their_step_commit_nothing_more(midway, gate, spawn):
    command, others = midway
    command.kill(), command.wait()
    assert operations.recover(TESTER)
    gate.open()
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in others))
    assert len(entries()) == 9
    finishes(spawn)


def test_a_retry_after_the_split_has_committed_makes_no_second_set(monkeypatch):
    create = partitions.create
    monkeypatch.setattr(partitions, "create", lambda *given: (create(*given), transaction.on_commit(lost_reply)))
    lost_reply = Faulty()
    step = ChunkStep("a", reader=own_value, writer=write_entries, partitions=[1, 2], retry=Retry(RuntimeError, delay=0))
    assert (launch(make_job(step)).status, entries()) == ("COMPLETED", [1, 2])


def own_value(run, cursor):
    return [] if cursor else [(run.partition, 1)]


@pytest.mark.parametrize("lists", [(None, [1, 2]), ([1, 2], None)])
def test_a_step_that_has_begun_can_neither_gain_nor_lose_its_list(lists):
    given = iter(lists)
    step = ChunkStep(
        "a", reader=reader_of([1, 2]), writer=fails_at(2), chunk_size=1, partitions=lambda run: next(given)
    )
    launch(job := make_job(step))
    before = entries()
    assert ("put the step back" in launch(job).error.message, entries()) == (True, before)


@pytest.mark.parametrize("is_reversed", [False, True])
def test_the_order_of_the_partitions_does_not_change_the_result(csv_file, monkeypatch, is_reversed):
    waiting = leases.of_partitions
    monkeypatch.setattr(leases, "of_partitions", lambda whole: waiting(whole)[:: -1 if is_reversed else 1])
    result = load(csv_file(receipt(1), receipt(2), receipt(1), receipt(1, "9.00")), max_rejects=1)
    assert (result.status, counts(result.steps[1])) == ("COMPLETED", (4, 2, 1, 0, 1))


def test_a_listed_record_is_rejected_in_a_whole_step_too(csv_file):
    result = load(csv_file(receipt(1), receipt(2)), partitions=1, max_rejects=1, reject_records="load:2")
    assert (counts(result.steps[1]), Receipt.objects.get().pk) == ((2, 1, 0, 0, 1), "R1")


@pytest.mark.parametrize("parts", [None, 2])
def test_keys_are_watched_even_if_the_reader_has_no_model(csv_file, parts):
    reader = CsvReader(fields={"reference": models.CharField(), "amount": models.IntegerField()})
    step = ChunkStep("a", reader=reader, writer=ModelWriter(Sale, key="reference", update="amount"), partitions=parts)
    result = launch(file_job(step), source=csv_file("a,1", "a,2", header="reference,amount"), chunk_size=1)
    assert (result.status, Sale.objects.get().amount) == ("FAILED", 1)


RUNS_ONE_COMMAND = """
import sys
from django.core.management import execute_from_command_line
execute_from_command_line(["manage.py", "runjob", "shared_out", sys.argv[1]])
"""


@pytest.mark.parametrize("starter", ["a manage.py that prepares the settings", "a script that is no manage.py"])
def test_helper_processes_start_however_the_run_did(child_environment, monkeypatch, gate, tmp_path, starter):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("BATCHADMIN_PARTITION_PROCESSES", "2")
    if starter == "a script that is no manage.py":
        (tmp_path / "nightly.py").write_text(RUNS_ONE_COMMAND)
        command = [tmp_path / "nightly.py"]
    else:
        command = [ROOT / "tests/host/preparing_manage.py", "runjob", "--settings=tests.host.prepared_settings"]
        command += ["shared_out"]
    gate.hold("read-15"), gate.hold("read-25")
    with subprocess.Popen([sys.executable, *command, gate.parameter]) as process:
        try:
            gate.wait_until_reached("read-15"), gate.wait_until_reached("read-25")  # which takes two processes
        finally:
            gate.open()
    assert (process.returncode, entries()) == (0, THIRTY)
