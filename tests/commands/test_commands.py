import os
import pty
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest
from django.core.management import CommandError

from batchadmin import ChunkStep, register
from batchadmin.management.output.text import table
from batchadmin.models import Action, JobExecution, JobInstance
from tests.conftest import ROOT
from tests.support import make_job, reader_of, receipt

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def failed(manage, bad_third):
    code, result = manage("runjob", "import_receipts", "manifest_id=M", "--json", f"source={bad_third}", "chunk_size=2")
    assert code == 1
    return result


def test_runjob_show_and_restart_print_the_same_json(manage, failed):
    assert (failed["job"], failed["status"], failed["error"]["type"]) == (
        "import_receipts",
        "FAILED",
        "SkipLimitExceeded",
    )
    assert failed["manifest"].items() >= {"id": "M", "count": 4, "corrects": None}.items()
    expected = {"name": "load", "read": 2, "written": 2, "filtered": 0, "rejected": 0, "commits": 1, "rollbacks": 1}
    assert failed["steps"][1].items() >= expected.items()
    assert manage("batch", "show", failed["instance"], "--json")[1].items() >= failed.items()

    code, restarted = manage("batch", "restart", failed["instance"], "--json", "max_rejects=1", "-v0")
    shown = manage("batch", "show", failed["instance"], "--json")[1]
    assert (code, restarted.keys()) == (0, failed.keys()) and shown.items() >= restarted.items()
    assert (shown["totals"]["load"]["read"], shown["totals"]["load"]["rejected"]) == (4, 1)
    assert "record 3 (line 4)  BadValue: column amount" in manage("batch", "show", failed["instance"])[1]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["runjob", "nothing"], "NoSuchJob"),
        (["runjob", "count", "colour=red"], "InvalidJobParameters"),
        (["runjob", "count", "count"], "InvalidJobParameters"),
        (["runjob", "count", "count=1", "count=2"], "InvalidJobParameters"),
        (["runjob", "import_receipts", "--next"], "InvalidJobParameters"),
        (["runjob", "import_receipts", "manifest_id=M", "source=absent.csv"], "SourceMissing"),
        (["batch", "show", 10**30], "NoSuchInstance"),
        (["batch", "restart", 7], "NoSuchInstance"),
    ],
)
def test_bad_usage_exits_2_and_records_nothing(manage, arguments, error):
    code, result = manage(*arguments, "--json")
    assert (code, result["status"], result["execution"], result["error"]["type"]) == (2, "REFUSED", None, error)
    assert manage(*arguments) == (2, f"{error}: {result['error']['message']}\n")
    assert not JobInstance.objects.exists()


@pytest.mark.parametrize("value", ["many", "0", "nan", "1e999", "9" * 5000], ids=lambda value: value[:5])
@pytest.mark.parametrize("arguments", [["list", "--limit"], ["scheduler", "--once", "--interval"]])
def test_a_flag_that_takes_a_number_says_which(manage, arguments, value):
    with pytest.raises(CommandError, match=r"give a (whole )?number"):
        manage("batch", *arguments, value)


def test_refusals_have_their_own_exit_codes(manage, failed, csv_file):
    def refusal(*arguments):
        code, result = manage(*arguments, "--json")
        return code, result["error"]["type"]

    instance, other = failed["instance"], csv_file(receipt(1), name="other.csv")
    assert refusal("batch", "restart", instance, f"source={other}") == (4, "ManifestMismatch")
    assert refusal("batch", "restart", instance, "manifest_id=N") == (2, "InvalidJobParameters")
    assert refusal("batch", "stop", instance) == (4, "JobNotRunning")
    assert refusal("batch", "abandon", instance, "--reason", " ") == (2, "InvalidJobParameters")
    assert manage("batch", "abandon", instance, "--reason", "resent", "--json")[1]["status"] == "ABANDONED"
    assert refusal("runjob", "import_receipts", "manifest_id=M") == (4, "JobInstanceAbandoned")
    completed = manage("runjob", "count", "--json")[1]["instance"]
    assert refusal("runjob", "count") == (3, "JobInstanceAlreadyComplete")
    assert refusal("batch", "abandon", completed, "--reason", "late") == (3, "JobInstanceAlreadyComplete")


def test_plan_says_what_would_happen_and_changes_nothing(manage, failed, csv_file):
    before = JobExecution.objects.count(), Action.objects.count()
    code, text = manage("runjob", "import_receipts", "manifest_id=M", "--plan")
    assert code == 0 and "as attempt 2" in text and "resume at record 3" in text
    assert "Read with encoding=utf-8 decimal_mark=." in text
    plan = manage("batch", "restart", failed["instance"], "--plan", "--json")[1]["plan"]
    assert [step["action"] for step in plan] == ["rerun", "resume", "run"]
    source = csv_file(receipt(1))
    assert manage("runjob", "import_receipts", "manifest_id=M", "--plan")[0] == 4
    assert "1 record," in manage("runjob", "import_receipts", "manifest_id=N", f"source={source}", "--plan")[1]
    assert (JobExecution.objects.count(), Action.objects.count()) == before


def test_next_starts_a_new_instance_each_time(manage):
    assert [manage("runjob", "count", "--next")[0] for _ in range(2)] == [0, 0]
    listed = manage("batch", "list", "--status", "completed", "--job", "count", "--json")[1]["instances"]
    assert [row["label"] for row in listed] == ["name=first run_id=2", "name=first run_id=1"]
    assert manage("runjob", "count", "run_id=2")[0] == 3


def test_jobs_and_recover_report(manage):
    assert "import_receipts\n  identity: manifest_id=\n  options:  source= [partitions=]" in manage("batch", "jobs")[1]
    assert manage("batch", "recover", "--json") == (0, {"recovered": []})


def test_text_from_outside_cannot_steer_the_terminal(manage):
    manage("runjob", "count", "name=\x1b[2Jwiped")
    assert "\\x1b[2Jwiped" in manage("batch", "list")[1]


@pytest.mark.parametrize("name", ["[red]a[/] [/b] :smile:", "word " * 90 + "end", "漢字" * 50])
def test_a_table_shows_text_whole_and_as_it_is(monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    text = table(["name", "count"], [[name, 1200], ["b", 3]])
    assert text.splitlines()[1] == f"{name}  1,200"
    assert text.splitlines()[2].endswith("      3") and len(text.splitlines()) == 3


def test_a_table_cuts_nothing_after_a_tab_or_a_line_separator():
    assert table(["name"], [["a\tb\u2028c\rd"]]) == "name\na       b\\u2028c\\x0dd"


def test_verify_checks_the_pinned_input(manage, failed, bad_third):
    assert manage("batch", "verify", failed["instance"]) == (0, "The input of manifest M is as it was pinned.\n")
    bad_third.write_text("changed")
    code, result = manage("batch", "verify", failed["instance"], "--json")
    assert (code, result["error"]["type"]) == (4, "ManifestMismatch")


def test_note_is_logged(manage, failed):
    assert manage("batch", "note", failed["instance"], " ") == (2, "InvalidJobParameters: Write the note first.\n")
    code, result = manage("batch", "note", failed["instance"], "Rang the supplier", "--json")
    assert (code, result) == manage("batch", "show", failed["instance"], "--json")
    note = Action.objects.get(name="note")
    assert (note.reason, note.channel) == ("Rang the supplier", "command line")


def test_a_terminal_gets_a_progress_bar_and_a_pipe_gets_plain_lines(spawn):
    piped = spawn("runjob", "count")
    assert piped.outcome()[0] == 0
    assert "INFO count step write: run" in piped.errors and "\x1b" not in piped.errors

    screen, terminal = pty.openpty()
    command = [sys.executable, ROOT / "manage.py", "runjob", "count", "name=second"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env={**os.environ, "TERM": "xterm"}):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert "━" in shown.decode() and "10 records, " in shown.decode()


def test_a_bug_in_a_job_is_logged_with_its_traceback(spawn, gate):
    gate.fail("write-2")
    assert "in write_entries" in spawn("runjob", "count", gate.parameter).communicate()[1]


def test_an_unmigrated_database_is_one_sentence(spawn, monkeypatch, tmp_path):
    monkeypatch.setenv("DATABASE_URL", f"sqlite:///{tmp_path}/new.sqlite3")
    code, result = spawn("runjob", "count").outcome()
    assert code == 2 and "manage.py migrate" in result["error"]["message"]


def test_an_error_in_a_processor_names_its_record_and_the_options_that_get_past_it(manage):
    step = ChunkStep(
        "divide", reader=reader_of([1, 0, 2, 0]), processor=lambda number, run: 1 / number, writer=lambda *_: None
    )
    job = register(make_job(step))
    code, text = manage("runjob", job.name, "chunk_size=1")
    instance = JobInstance.objects.get().pk
    advice = (
        "Step divide failed at record 2. "
        "If the input is at fault, restart with max_rejects=1 reject_records=divide:2 to set it aside."
    )
    assert code == 1 and advice in text and advice in manage("batch", "show", instance)[1]

    text = manage("batch", "restart", instance, "max_rejects=1", "reject_records=divide:2")[1]
    options = text.partition("restart with ")[2].partition(" to set it aside")[0]
    assert options == "max_rejects=2 reject_records='divide:2 divide:4'"
    assert manage("batch", "restart", instance, *shlex.split(options))[0] == 0
    assert "failed at" not in manage("batch", "show", instance)[1]


def test_a_bad_record_is_not_named_twice(manage, failed):
    assert manage("batch", "show", failed["instance"])[1].count("restart with") == 1


def test_a_restart_says_that_its_counts_leave_out_earlier_attempts(manage, bad_third):
    command = ["runjob", "import_receipts", "manifest_id=M", f"source={bad_third}", "chunk_size=2"]
    assert "this attempt only" not in manage(*command)[1]
    assert "The counts are for this attempt only." in manage(*command, "max_rejects=1")[1]


def test_the_list_gives_times_in_the_projects_zone(manage, failed, settings):
    settings.TIME_ZONE = "Asia/Tokyo"
    assert manage("batch", "list")[1].endswith(" JST\n")
