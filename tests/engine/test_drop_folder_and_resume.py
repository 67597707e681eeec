import os
import shlex
import signal
import time

import pytest
from django.core.management import call_command

from batchadmin import launch, operations
from batchadmin.models import Action, InstanceSummary, JobExecution
from batchadmin.testing import assert_restartable
from jobs.models import Receipt
from tests.docs.test_examples import blocks
from tests.how_to import kill_9_until_done, killed_in_a_commit
from tests.support import TEN, TESTER, entries, receipt, status

pytestmark = pytest.mark.django_db(transaction=True)

EACH, RESUME = (shlex.split(line)[1:] for line in blocks("docs/how-to/drop-folder.md", "console")[0].splitlines())


@pytest.fixture
def drop(tmp_path, csv_file, monkeypatch):
    (tmp_path / "inbox").mkdir()
    monkeypatch.chdir(tmp_path)

    def write(name, *lines, age=3600):
        path = csv_file(*lines, name=f"inbox/{name}")
        os.utime(path, (time.time() - age,) * 2)
        return path

    return write


@pytest.fixture
def each(manage, drop):
    def run(*arguments):
        code, output = manage(*EACH, *arguments, "--json")
        return code, {os.path.basename(file["name"]): file["outcome"].split()[0] for file in output["files"]}

    return run


def test_new_files_are_imported_once_and_nothing_to_do_is_a_success(drop, each, manage):
    assert manage(*EACH) == (0, "Nothing to do.\n")
    drop("b.csv", receipt(2)), drop("a.csv", receipt(1)), drop("notes.txt")
    assert each() == (0, {"a.csv": "COMPLETED", "b.csv": "COMPLETED"})
    assert list(Receipt.objects.order_by("pk").values_list("manifest_id", flat=True)) == ["a.csv", "b.csv"]
    assert (manage(*EACH), Action.objects.count()) == ((0, "Nothing to do.\n"), 2)


def test_it_survives_every_interruption_and_kill_9_and_resumes_before_new_work(drop, each):
    source = drop("b.csv", *map(receipt, range(1, 5)))
    assert assert_restartable("import_receipts", {"manifest_id": "b.csv", "source": source, "chunk_size": 1}) == 6
    kills = kill_9_until_done(lambda: call_command(*EACH, "chunk_size=1", "-v0"), 4, lambda: drop("a.csv", receipt(9)))
    labels = JobExecution.objects.order_by("pk").values_list("job_instance__summary__label", flat=True)
    assert (kills, list(labels), Receipt.objects.count()) == (2, ["b.csv", "b.csv", "a.csv", "a.csv"], 5)


def test_a_resent_file_is_reported_until_it_is_corrected_and_holds_up_nothing(drop, each, manage):
    drop("a.csv", receipt(1))
    each()
    resent = drop("a.csv", receipt(1), receipt(2))
    drop("b.csv", receipt(3)), drop("copy-of-b.csv", receipt(3))
    assert each() == (4, {"a.csv": "REFUSED.", "b.csv": "COMPLETED", "copy-of-b.csv": "REFUSED."})
    assert "--corrects a.csv" in manage(*EACH)[1]
    os.remove("inbox/copy-of-b.csv")
    launch("import_receipts", manifest_id="a2", source=resent, corrects="a.csv")
    assert each() == (0, {"a.csv": "passed", "b.csv": "passed"})


def test_a_bad_record_is_not_tried_again_until_the_options_change(drop, each):
    drop("a.csv", receipt(1, "bad"))
    assert [each()[0], each()[0], JobExecution.objects.count(), each("max_rejects=1")[0]] == [1, 4, 1, 0]


def test_a_file_that_is_still_being_written_is_left_alone(drop, each, monkeypatch):
    growing, waits = drop("a.csv", receipt(1), age=10), []
    drop("b.csv", receipt(3), age=0)

    def sleep(seconds):
        if seconds > 1:
            waits.append(round(seconds, -1))
            growing.write_text(growing.read_text() + "\n")

    monkeypatch.setattr(time, "sleep", sleep)
    assert (each(), waits) == ((0, {"a.csv": "left", "b.csv": "COMPLETED"}), [20, 30])

    assert each("--marker", ".done")[1]["a.csv"] == "left"
    drop("a.csv.done", age=3600)
    assert each("--marker", ".done")[1]["a.csv"] == "left"
    drop("a.csv.done", age=-1)
    assert each("--marker", ".done")[1]["a.csv"] == "COMPLETED"


def test_a_parent_takes_a_target_for_each_file(drop, manage, tmp_path):
    drop("a.csv", receipt(1)), drop("b.csv", receipt(2))
    assert [manage("runjob", "close_day", "--each", "inbox/*", "target={stem}.out")[0] for _ in range(2)] == [0, 0]
    assert sorted(path.name for path in tmp_path.glob("*.out")) == ["a.out", "b.out"]


@pytest.mark.parametrize(
    "arguments",
    [
        ["count", "--each", "*"],
        [*EACH[1:], "source=x"],
        [*EACH[1:], "colour=red"],
        ["import_receipts", "--each", "absent/*"],
    ],
)
def test_a_mistake_shows_even_while_the_folder_is_empty(drop, manage, arguments):
    assert manage("runjob", *arguments)[0] == 2


def interrupt(held_at, gate, number, job="count", asked=False):
    worker = held_at("read-5", job=job)
    instance = InstanceSummary.objects.get(job_name=job).pk
    if asked:
        operations.stop(instance, TESTER)
    worker.send_signal(number)
    gate.open()
    worker.wait(60)
    return instance


@pytest.mark.parametrize(("number", "job"), [(signal.SIGTERM, "parent"), (signal.SIGKILL, "count")])
def test_resume_finishes_what_a_deploy_or_a_lost_worker_interrupted(held_at, gate, manage, number, job):
    instance = interrupt(held_at, gate, number, job)
    assert (manage(*RESUME)[0], status(instance), entries()[-10:]) == (0, "COMPLETED", TEN)
    assert manage(*RESUME) == (0, "Nothing to do.\n")


@pytest.mark.parametrize(("number", "asked"), [(signal.SIGINT, False), (signal.SIGTERM, True), (signal.SIGKILL, True)])
def test_resume_never_restarts_what_a_person_stopped(held_at, gate, manage, number, asked):
    interrupt(held_at, gate, number, asked=asked)
    assert (manage(*RESUME), entries()) == ((0, "Nothing to do.\n"), TEN[:3])


def test_resume_leaves_a_failure_and_an_interruption_that_someone_then_stopped(held_at, gate, manage):
    instance = interrupt(held_at, gate, signal.SIGKILL)
    assert "stays so" in manage("batch", "stop", instance)[1]
    gate.fail("write-2")
    launch("count", name="broken", gate=gate.folder)
    gate.open()
    assert manage(*RESUME) == (0, "Nothing to do.\n")


def test_resume_gives_up_after_its_limit(manage):
    assert killed_in_a_commit(lambda: launch("count"))
    assert all(killed_in_a_commit(lambda: call_command(*RESUME, "-v0")) for _ in range(3))
    code, text = manage(*RESUME)
    assert (code, JobExecution.objects.count()) == (4, 4) and "after 3 unattended restarts" in text
    assert manage("runjob", "count")[0] == 0


def test_a_refused_file_is_named_on_standard_error_where_cron_finds_it(drop, capsys):
    drop("a.csv", '"never closed')
    with pytest.raises(SystemExit):
        call_command(*EACH, "-v0")
    assert "a.csv: REFUSED" in capsys.readouterr().err
