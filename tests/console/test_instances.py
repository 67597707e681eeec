from datetime import UTC, datetime

import pytest

from batchadmin import TaskStep, launch
from batchadmin.models import (
    InstanceSummary,
    StepExecution,
)
from tests.support import make_job, task

pytestmark = pytest.mark.django_db(transaction=True)


def test_the_instance_page_says_what_happened(console, failed, instance_url):
    shown = console.get(instance_url).text
    assert "Attempt 1 failed in load at record 3 (line 4). Committed: 2 of 4 records." in shown
    for text in (failed.manifest.sha256, "SkipLimitExceeded", "Resume at record 3", "2 pending", "Not reached"):
        assert text in shown
    assert "hx-trigger" not in shown and "failed with the same error" not in shown
    launch("import_receipts", manifest_id="M")
    assert "failed with the same error" in console.get(instance_url).text
    StepExecution.objects.update(write_count=0)
    assert "the records do not balance" in console.get(instance_url).text


def test_the_list_filters_searches_and_pages(console, failed):
    def listed(**query):
        context = console.get("/instances/", query).context
        return [row.label for row in context["rows"]], context["older"]

    for number in range(26):
        launch("count", name=f"n{number}", count=1)
    labels, older = listed()
    assert (len(labels), labels[0], listed(before=older)) == (25, "n25", (["n0", "M"], None))
    InstanceSummary.objects.filter(label="M").update(created_at=datetime(2020, 1, 1, 23, tzinfo=UTC))
    searches = ["DECIMAL places", failed.manifest.sha256[:12], "chunk_size=2", f"#{failed.instance}", "input.csv"]
    for query in [
        {"status": "failed"},
        {"job": "import_receipts"},
        {"until": "2020-01-01"},
        *({"q": q} for q in searches),
    ]:
        assert listed(**query)[0] == ["M"], query
    assert listed(since="2020-01-02", before=older)[0] == ["n0"]
    for query in [
        {"before": "x"},
        {"q": "\0"},
        {"q": "%"},
        {"q": "#" + "9" * 30},
        {"since": "0001-01-01"},
        {"until": "2019-12-31"},
    ]:
        assert listed(**query)[0] == [], query
    assert [count.number for *_, count in console.get("/instances/tabs/").context["tabs"]] == [27, 0, 1, 0, 26, 0, 0]


def test_attention_lists_what_needs_a_person_until_it_is_settled(console, bad_third, tmp_path, held_at, gate):
    def attention():
        found = console.get("/").context["found"]
        return [(row.job, row.state) for row in found.waiting], [late.job.name for late in found.overdue]

    assert attention() == ([], ["close_day"])
    launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv")
    worker = held_at("read-5")
    assert "write: 3 records" in console.get("/").text
    worker.kill(), worker.wait()
    assert attention() == ([("count", "WORKER_LOST"), ("close_day", "FAILED")], ["close_day"])
    gate.open()
    launch("count"), launch("close_day", manifest_id="M", max_rejects=1)
    assert attention() == ([], []) and "Nothing needs a person" in console.get("/").text
    InstanceSummary.objects.update(updated_at=datetime(2020, 1, 1, tzinfo=UTC))
    assert attention() == ([], ["close_day"])


def test_the_log_is_bounded_outlives_a_rollback_and_filters_by_step(console):
    def chatter(run):
        for number in range(1000):
            run.log.info("line %d %s", number, "x" * 2000)
        raise ValueError("at the end")

    result = launch(make_job(task("quiet"), TaskStep("loud", chatter)))
    context = console.get(f"/instances/{result.instance}/", {"step": "loud"}).context
    lines = [line.message for line in context["log"]["lines"]]
    assert len(lines) < 500 and max(map(len, lines)) == 1000 and not any("quiet" in line for line in lines)
    assert (lines[1][:7], lines[-2][:9], lines[-1]) == ("line 0 ", "line 999 ", "ValueError: at the end")
    assert "in chatter" in context["latest"].failure.project_frames.splitlines()[0]
