import base64
from datetime import timedelta

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from batchadmin.errors import DatabaseUnavailable
from batchadmin.models import Action
from batchadmin.spring import contexts
from batchadmin.spring.repositories import get_repository
from tests.browser import check_looks, press
from tests.spring.jvm import SLOW, only_6, post
from tests.support import wait_for

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_live_jvm_is_stopped_and_a_killed_one_is_recovered_and_restarted(jvm, page):
    first = jvm.start(*SLOW, "name=it's $HOME; x=1,java.lang.String,true")
    wait_for(lambda: jvm.counted)
    press(page, "This site"), press(page, "Spring Batch: java")
    page.get_by_role("link", name="count=150").click()
    press(page, "Stop…"), press(page, "Stop after this chunk")
    expect(page.locator("h1 + .badge")).to_have_text("Stopped")
    assert first.wait(30) == 1
    stopped_at = jvm.counted

    second = jvm.start(*SLOW, "name=it's $HOME; x=1,java.lang.String,true")
    wait_for(lambda: jvm.counted != stopped_at)
    second.kill(), second.wait()
    assert jvm.run(*SLOW, "name=it's $HOME; x=1,java.lang.String,true") == 1  # Spring Batch thinks that it runs
    page.reload()
    press(page, "Recover…")
    expect(page.get_by_text("Last activity:")).to_be_visible()
    page.get_by_label("The JVM has ended").check()
    press(page, "Close it as failed")
    expect(page.locator("h1 + .badge")).to_have_text("Failed")
    check_looks(page, ["light", "dark"])
    press(page, "Restart…"), press(page, "Run the command")
    expect(page.locator("h1 + .badge")).to_have_text("Completed")
    assert (jvm.counted, jvm.sql("SELECT count(*) FROM batch_job_instance")) == (list(range(1, 151)), [1])
    assert list(Action.objects.order_by("pk").values_list("name", "refused")) == [
        (name, False) for name in ("stop", "recover", "restart")
    ]


def test_every_page_works_from_the_six_tables(jvm, console):
    jvm.run("partitioned", "name=100%_a,java.lang.String,true")
    jvm.run("failing", "name=<b>,java.lang.String,true")
    jvm.run("failing", "name=<b>,java.lang.String,true")
    jvm.run("count", "name=json,java.lang.String,true", flags=["-Dpeer.contexts=json"])

    def get(address, **query):
        return console.get(f"/spring/java/{address}", query)

    def found(**query):
        return [row.id for row in get("instances/", **query).context["rows"]]

    (failed,), today = get("").context["found"].waiting, timezone.localdate()
    assert (failed.attempts, failed.error) == (2, "java.lang.IllegalStateException: The ledger is closed.")
    assert abs(failed.updated_at - timezone.now()) < timedelta(minutes=2)
    assert [found(q=text) for text in ("LEDGER closed", "0%_", "n%", "#3", "part", "x'")] == [
        [2],
        [1],
        [],
        [3],
        [1],
        [],
    ]
    assert (found(status="failed"), found(job="count"), found(before=3)) == ([2], [3], [2, 1])
    assert [found(status="failed", job=job) for job in ("failing", "count")] == [[2], []]
    assert [found(status=status, q="ledger", job="failing") for status in ("failed", "completed")] == [[2], []]
    assert (found(since=today - timedelta(1), until=today), found(until=today - timedelta(2))) == ([3, 2, 1], [])
    assert [tab[2].number for tab in get("instances/tabs/").context["tabs"]] == [3, 0, 1, 0, 2, 0]
    assert [row.job.name for row in get("jobs/").context["rows"]] == ["count", "failing", "partitioned"]
    assert {step: cells[0][1] for step, cells in get("jobs/failing/").context["history"].grid.items()} == {
        "prepare": "COMPLETED",
        "fail": "FAILED",
    }
    (whole,) = get("instances/1/").context["totals"]
    assert (whole.counts.written, len(whole.partitions), get("jobs/partitioned/").context["largest"]) == (30, 3, 30)
    assert "&lt;b&gt;" in (text := get("instances/2/").text) and "<b>" not in text
    for instance in (2, 3):
        shown = dict(get(f"instances/{instance}/").context["contexts"])["The job"].entries
        assert shown.pop("opened").startswith("2026-01-31T10:30:00") and shown.pop("batch.version")
        usual = {"store": "Zürich", "total": "5000000000", "day": "2026-01-31", "tills": '{"front": 2}'}
        assert shown == {**usual, "currencies": '["EUR", "GBP"]'}
    assert [get(address).status_code for address in ("instances/9/", "jobs/x/", "../other/")] == [404] * 3


def test_recover_is_refused_for_a_jvm_that_still_commits_and_abandon_is_final(jvm, console):
    process = jvm.start(*SLOW)
    before = wait_for(lambda: jvm.counted)
    seen = console.get("/spring/java/instances/1/").context["history"].activity
    wait_for(lambda: len(jvm.counted) > len(before) + 5)
    assert "may be alive" in post(console, 1, "recover", confirmed="on", seen=seen)
    assert "Confirm that" in post(console, 1, "recover")
    assert all("has not ended" in post(console, 1, action, reason="x") for action in ("abandon", "restart"))
    post(console, 1, "stop"), process.wait(30)
    assert "Give a reason" in post(console, 1, "abandon") and "was abandoned" in post(console, 1, "abandon", reason="x")
    assert (jvm.run(*SLOW), jvm.sql("SELECT status FROM batch_job_execution")) == (1, ["ABANDONED"])
    assert Action.objects.filter(refused=True).count() == 3 and "Spring Batch java" in console.get("/audit/").text


@only_6
def test_nothing_is_changed_without_actions_or_permission_and_a_restart_is_careful(jvm, console, user_with, manage):
    jvm.run("failing", "name=a,java.lang.String,true")
    jvm.setting["actions"] = False
    assert "attached without actions" in post(console, 1, "abandon", reason="x")
    with pytest.raises(DatabaseUnavailable, match="read-only"), get_repository("java").session() as query:
        query("DELETE FROM {params} RETURNING 1")

    jvm.setting |= {"actions": True, "restart": ["false", "{parameters}"]}
    assert all("ended with code 1" in post(console, 1, "restart") for _ in "12")
    assert "not the one on your page" in post(console, 1, "restart", seen="7:1")
    for column, text in (("parameter_value", "a,b"), ("parameter_name", "--spring.config.location")):
        jvm.sql("UPDATE batch_job_execution_params SET parameter_value = 'a'")
        jvm.sql(f"UPDATE batch_job_execution_params SET {column} = %s", text)
        assert "cannot be written as" in post(console, 1, "restart")
    for statement in manage("batch", "indexes", "java")[1].splitlines():
        jvm.sql(statement)
    assert jvm.sql("SELECT count(*) FROM pg_indexes WHERE schemaname = %s AND indexname ~ '_ix$'", jvm.schema) == [8]

    console.force_login(user_with("view_jobinstance"))
    assert console.post("/spring/java/instances/1/abandon/").status_code == 403
    assert jvm.sql("SELECT status FROM batch_job_execution") == ["FAILED"]
    jvm.setting["schema"] = "public_no"
    assert "check its schema" in (answer := console.get("/spring/java/")).text and answer.status_code == 503
    jvm.setting["url"] = "postgresql://user:secret word@/x"
    assert "secret" not in console.get("/spring/java/").text


@only_6
def test_a_second_click_does_not_start_a_second_jvm(jvm, console, monkeypatch):
    jvm.run("failing")
    jvm.setting["restart"] = ["true"]
    monkeypatch.setattr("batchadmin.spring.operations._START_SECONDS", 0.1)
    assert "No attempt has begun yet" in post(console, 1, "restart")
    assert all("has just restarted it" in post(console, 1, "restart") for _ in "12")


@pytest.mark.parametrize("jvm", [5], indirect=True)
def test_every_open_execution_is_recovered_and_an_upgrade_refuses_a_restart_by_parameters(jvm, console):
    jvm.run("failing", "name=a,java.lang.String,true"), jvm.run("failing", "name=a,java.lang.String,true")
    jvm.sql("UPDATE batch_job_execution SET status = NULL WHERE job_execution_id = 1")
    assert "Attempt 1 was closed" in post(console, 1, "recover", confirmed="on")
    assert jvm.sql("SELECT status FROM batch_job_execution") == ["FAILED"] * 2
    jvm.setting["restart"] = [*jvm.java, *jvm.main, "{job}", "name=b,java.lang.String,true"]
    assert "Instance 2 has begun instead" in post(console, 1, "restart")
    jvm.setting["restart"] = ["false", "{parameters}"]
    jvm.sql("ALTER SEQUENCE batch_job_seq RENAME TO batch_job_instance_seq")
    assert "ran under Spring Batch 5" in post(console, 2, "restart")


@only_6
def test_two_steps_that_share_a_worker_keep_their_own_partitions_and_odd_rows_break_no_page(jvm, console):
    jvm.run("partitioned", "name=a,java.lang.String,true"), jvm.run("partitioned", "name=b,java.lang.String,true")
    jvm.sql(
        "UPDATE batch_step_execution SET step_name = 'again' WHERE step_name = 'partitioned' AND job_execution_id = 2"
    )
    jvm.sql("UPDATE batch_step_execution SET job_execution_id = 1")
    totals = console.get("/spring/java/instances/1/").context["totals"]
    assert [(step.name, step.counts.written, len(step.partitions)) for step in totals] == [
        ("partitioned", 30, 3),
        ("again", 30, 3),
    ]
    jvm.sql("UPDATE batch_job_instance SET job_name = ''")
    jvm.sql("UPDATE batch_job_execution SET create_time = '2026-03-29 01:55', end_time = '2026-03-29 03:05'")
    jvm.setting["time_zone"] = "Europe/Berlin"
    assert console.get("/spring/java/jobs/").context["rows"][0].recent[1].seconds == 600


def test_a_day_is_the_jvms_and_one_odd_value_spoils_no_other():
    text = '{"day": ["java.sql.Date", 1769814000000], "never": ["java.util.Date", 9223372036854775807],'
    text += '"a": ["java.txt", "b"]}'
    assert contexts.decode(text, "Europe/Berlin").entries == {
        "day": "2026-01-31",
        "never": "(out of range)",
        "a": '["java.txt", "b"]',
    }


def java_list(depth):
    """Object arrays, each of which holds the next one twice."""
    described = b"ur\x00\x13[Ljava.lang.Object;" + bytes(8) + b"\x02\x00\x00xp\x00\x00\x00\x02"
    inner = b"uq\x00\x7e\x00\x00\x00\x00\x00\x02" * depth + b"pp"
    references = b"".join(b"q" + (0x7E0001 + level).to_bytes(4) for level in range(depth, 0, -1))
    return base64.b64encode(b"\xac\xed\x00\x05" + described + inner + references).decode()


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("rO0AB!!", "cannot be decoded"),
        ("rO0ABXNyABFqYXZhLnV0aWwu", "cannot be decoded"),
        ("[1]", "cannot be decoded"),
        ('{"a":' * 30 + "1" + "}" * 30, "levels"),
        ("[" * 50_000, "levels"),
        (java_list(18), "values"),
        (java_list(5000), "levels"),
        ("x" * 300_000, "longer than"),
    ],
    ids=range(8),
)
def test_a_context_that_cannot_be_shown_says_why(text, problem):
    assert problem in contexts.decode(text).problem
