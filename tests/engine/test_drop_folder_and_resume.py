import os
import shlex
import signal
import time
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone

from batchadmin import launch, operations
from batchadmin.models import Action, InstanceSummary, JobExecution
from batchadmin.testing import assert_restartable, fail_at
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


class TestAfterACorrection:
    @pytest.fixture(params=[["import_receipts"], ["close_day", "target={stem}.out"]], ids=["alone", "as a child"])
    def cron(self, request, manage, drop):
        def run():
            code, output = manage("runjob", *request.param, "--each", "inbox/*.csv", "--json")
            return code, output["files"][0]["outcome"]

        drop("a.csv", receipt(1))
        assert run()[0] == 0
        return run

    @pytest.fixture
    def mended(self, csv_file):
        return csv_file(receipt(1, "9.99"), name="mended.csv")

    def correct(self, source, new_id="a2", old_id="a.csv"):
        return launch("import_receipts", manifest_id=new_id, source=source, corrects=old_id, amend=True).instance

    def test_the_original_may_lie_there_but_is_reported_once_it_is_sent_again(self, cron, drop, mended):
        self.correct(mended)
        assert cron()[0] == 0
        resent = drop("a.csv", receipt(1))  # with an old modification time, as rsync leaves it
        code, outcome = cron()
        assert code == 4 and "sent again" in outcome and "move it away" in outcome and "--corrects a2" in outcome
        assert str(Receipt.objects.get().amount) == "9.99"
        self.correct(resent, "a3", "a2")
        assert (cron()[0], str(Receipt.objects.get().amount)) == (0, "1.50")

    def test_an_original_that_overwrites_the_correction_is_reported_whatever_the_clocks_say(self, cron, drop):
        correction = self.correct(drop("a.csv", receipt(1, "9.99")))
        InstanceSummary.objects.filter(pk=correction).update(created_at=timezone.now() + timedelta(days=1))
        assert cron()[0] == 0
        drop("a.csv", receipt(1))
        assert "sent again" in cron()[1]

    def test_a_third_version_is_to_correct_the_last_correction(self, cron, drop, mended):
        self.correct(mended)
        drop("a.csv", receipt(1, "7.77"))
        assert "--corrects a2" in cron()[1]

    def test_an_undone_correction_replaces_nothing(self, cron, drop):
        correction = self.correct(drop("a.csv", receipt(1, "9.99")))
        InstanceSummary.objects.filter(pk=correction).update(is_undone=True)
        assert cron() == (0, f"passed over: instance {correction} was undone")
        drop("a.csv", receipt(1))
        code, outcome = cron()
        assert code == 0 and outcome.endswith("is completed")

    def test_an_unfinished_correction_is_reported_until_it_is_undone(self, cron, mended):
        with fail_at("reconcile"):
            correction = self.correct(mended)
        assert f"instance {correction}, is unfinished" in cron()[1]
        InstanceSummary.objects.filter(pk=correction).update(is_undone=True)
        assert cron()[0] == 0


@pytest.mark.parametrize("amount", ["1.50", "bad"])
def test_an_undone_file_is_passed_over_and_other_bytes_need_a_new_name(drop, each, manage, amount):
    drop("a.csv", receipt(1, amount), receipt(3))
    each()
    InstanceSummary.objects.update(is_undone=True)
    code, text = manage(*EACH, "max_rejects=1", "-v2")
    assert (code, JobExecution.objects.count()) == (0, 1) and "was undone" in text
    drop("a.csv", receipt(2))
    code, text = manage(*EACH)
    assert code == 4 and "give the file a new name" in text


def test_a_bad_record_is_not_tried_again_until_the_options_change(drop, each):
    drop("a.csv", receipt(1, "bad"), receipt(2))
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
    assert "will not run again until someone restarts it" in manage("batch", "stop", instance)[1]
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
