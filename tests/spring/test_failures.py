"""What the console makes of an attached instance that has gone wrong."""

import psycopg
import pytest

from tests.spring import peer
from tests.spring.jvm import SLOW, only_6, post
from tests.support import wait_for

pytestmark = pytest.mark.django_db(transaction=True)

PAGE = "/spring/java/instances/1/"
only_5 = pytest.mark.parametrize("jvm", [5], indirect=True)

# The reverse of the migration in Spring Batch 5's jar. Version 4 kept a number in a column of its own.
BACK_TO_4 = """
    ALTER TABLE batch_step_execution DROP create_time;
    ALTER TABLE batch_job_execution_params ADD date_val timestamp, ADD long_val bigint, ADD double_val float8;
    ALTER TABLE batch_job_execution_params RENAME parameter_type TO type_cd;
    ALTER TABLE batch_job_execution_params RENAME parameter_name TO key_name;
    ALTER TABLE batch_job_execution_params RENAME parameter_value TO string_val;
    UPDATE batch_job_execution_params SET type_cd = 'STRING'
"""


def three_days_pass(jvm):
    earlier = ", ".join(
        f"{name} = {name} - interval '3 days'" for name in ("create_time", "start_time", "end_time", "last_updated")
    )
    for table in ("batch_job_execution", "batch_step_execution"):
        jvm.sql(f"UPDATE {table} SET {earlier}")


def longest_time_shown(console):
    page = console.get(PAGE)
    assert "after 3 days" not in page.text
    return max(page.context["row"].seconds, *(step.seconds for step in page.context["totals"]))


def test_a_job_that_failed_outside_its_steps_can_be_seen_and_abandoned(jvm, console):
    assert jvm.run("unready", "name=a,java.lang.String,true") == 1
    assert jvm.sql("SELECT count(*) FROM batch_step_execution") == [0]
    page = console.get(PAGE).text
    assert "IllegalStateException: The rates have not arrived." in page and "Restart…" in page
    assert "was abandoned" in post(console, 1, "abandon", reason="No rates today.")


@pytest.mark.parametrize(
    ("jvm", "error"),
    [(5, "Account 7 is frozen."), (6, "Unable to process chunk")],  # 6 has cut off the cause before it stores it
    indirect=["jvm"],
)
def test_the_error_is_that_of_the_partition_which_failed(jvm, error, console):
    assert jvm.run("partitioned", "bad=7,java.lang.Long,true") == 1
    assert "Partition handler" in jvm.sql("SELECT exit_message FROM batch_job_execution")[0].splitlines()[0]
    assert error in console.get("/spring/java/").text
    page = console.get(PAGE).text
    assert "failed in count:partition0" in page and "keeps only the start of a long error" in page
    assert all(f"Exit message of count:partition{number}" in page for number in range(3))


@only_6
def test_abandoning_days_later_adds_nothing_to_the_duration(jvm, console):
    jvm.run("failing", "name=a,java.lang.String,true")
    three_days_pass(jvm)
    ended = jvm.sql("SELECT end_time FROM batch_job_execution")
    assert "was abandoned" in post(console, 1, "abandon", reason="void")
    assert jvm.sql("SELECT end_time FROM batch_job_execution") == ended and 0 < longest_time_shown(console) < 86400

    jvm.sql("UPDATE batch_job_execution SET end_time = last_updated")  # as Spring Batch's own operator abandons
    assert 0 < longest_time_shown(console) < 86400


@only_6
def test_stopping_and_recovering_days_later_add_nothing_to_the_duration(jvm, console):
    process = jvm.start(*SLOW)
    wait_for(lambda: jvm.counted)
    process.kill(), process.wait()
    three_days_pass(jvm)
    post(console, 1, "stop")
    assert 0 < longest_time_shown(console) < 86400
    assert "was closed as failed" in post(console, 1, "recover", confirmed="on")
    assert 0 < longest_time_shown(console) < 86400


@only_5
def test_a_repository_of_version_4_and_what_is_migrated_from_it_say_so(jvm, console):
    launch = ["failing", "name=a,java.lang.String,true"]
    jvm.run(*launch)
    jvm.sql(BACK_TO_4)
    for address in ("/spring/java/", "/spring/java/jobs/", "/spring/java/instances/", PAGE):
        answer = console.get(address)
        assert answer.status_code == 503 and "version 4" in answer.text

    jvm.sql(peer.script(5, "migration/5.0/migration-postgresql.sql"))
    jvm.run(*launch)
    assert jvm.sql("SELECT count(*) FROM batch_job_execution") == [1]  # Spring Batch cannot read the old one
    for last_argument in ("{parameters}", "{execution}"):
        jvm.setting["restart"] = ["false", last_argument]
        assert "ran under Spring Batch 4" in console.get(PAGE).context["restart_refusal"]
    jvm.sql("UPDATE batch_job_execution_params SET parameter_type = 'java.lang.String'")
    assert "ran under Spring Batch 4" in post(console, 1, "restart")
    assert "was abandoned" in post(console, 1, "abandon", reason="Finished by hand.")


@only_6
def test_a_slow_repository_says_what_an_operator_can_do(jvm, console, monkeypatch):
    monkeypatch.setattr("batchadmin.spring.repositories._QUERY_SECONDS", 0.2)
    with psycopg.connect(jvm.url, options=f"-c search_path={jvm.schema}") as other:
        other.execute("LOCK batch_job_instance")
        answer = console.get("/spring/java/jobs/")
    assert answer.status_code == 503 and "ask an administrator" in answer.text and "manage.py" not in answer.text
