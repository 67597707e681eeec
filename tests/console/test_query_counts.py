"""The heavy pages take a fixed number of queries. test_every_page.py checks that against a longer history."""

import pytest
from django import forms
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchadmin import ChunkStep, JobStep, TaskStep, launch
from batchadmin.repository import loads
from jobs.samples import write_receipts
from tests.support import make_job, task

pytestmark = pytest.mark.django_db(transaction=True)


def count_queries(console, address):
    """Those that read rows of ours, since the two databases set time limits and describe tables in different ways."""
    with CaptureQueriesContext(connection) as captured:
        assert console.get(address).status_code == 200
    return sum(each["sql"].startswith("SELECT") and 'from "batch' in each["sql"].lower() for each in captured)


def reading_steps(count):
    return [
        ChunkStep(f"read{number}", reader=lambda run, cursor: [(1, 1)], writer=lambda items, run: None)
        for number in range(count)
    ]


def parent_of(children, steps):
    child = make_job(*reading_steps(steps), task("last"), identity={"name": forms.CharField()})
    return make_job(
        *(JobStep(name, child, parameters=lambda run, name=name: {"name": name}) for name in "abcdefgh"[:children])
    )


@pytest.mark.parametrize(("children", "steps"), [(1, 1), (6, 4)])
def test_more_children_and_steps_take_no_more_queries(console, children, steps):
    parent = launch(parent_of(children, steps))
    assert parent.status == "COMPLETED"
    assert count_queries(console, f"/instances/{parent.instance}/") == 24
    assert count_queries(console, f"/api/instances/{parent.instance}/") == 17


@pytest.mark.parametrize(("attempts", "steps"), [(2, 1), (5, 4)])
def test_more_attempts_and_steps_take_no_more_queries(console, attempts, steps):
    job = make_job(*reading_steps(steps), TaskStep("fail", lambda run: 1 / 0), identity={"name": forms.CharField()})
    for _ in range(attempts):
        failed = launch(job, name="same")
    assert count_queries(console, f"/instances/{failed.instance}/") == 22
    assert count_queries(console, f"/instances/{failed.instance}/plan/") == 20


def test_the_pages_of_a_failed_parent_read_each_instance_once(console, failed_family):
    """The engine plans a restart child by child, so these grow with the family."""
    parent = failed_family[0]
    assert count_queries(console, f"/instances/{parent}/") == 32
    assert count_queries(console, f"/instances/{parent}/plan/") == 34


def load_receipts(folder, day):
    write_receipts(source := folder / f"{day}.csv", 3, f"D{day}", [])
    return launch("import_receipts", manifest_id=f"DAY-{day}", source=source).instance


def test_later_loads_of_other_rows_add_no_queries_to_the_preview_of_an_undo(console, tmp_path, monkeypatch):
    monkeypatch.setattr(loads, "_INSTANCES_AT_ONCE", 2)
    preview = f"/instances/{load_receipts(tmp_path, 0)}/undo/preview/"
    assert "confirm_label" in console.get(preview).context["plan"]
    alone = count_queries(console, preview)
    assert alone == 24
    for days in ([1], range(2, 8)):
        for day in days:
            load_receipts(tmp_path, day)
        assert count_queries(console, preview) == alone + 3
