"""The heavy pages take a fixed number of queries. test_every_page.py checks that against a longer history."""

import pytest
from django import forms
from django.db import connection
from django.test.utils import CaptureQueriesContext

from batchadmin import ChunkStep, JobStep, TaskStep, launch
from tests.support import make_job, task

pytestmark = pytest.mark.django_db(transaction=True)


def count_queries(console, address):
    """Those that read rows, since the two databases set a time limit in different ways."""
    with CaptureQueriesContext(connection) as captured:
        assert console.get(address).status_code == 200
    return sum(each["sql"].startswith("SELECT") for each in captured)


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
    assert count_queries(console, f"/instances/{parent.instance}/") == 26
    assert count_queries(console, f"/api/instances/{parent.instance}/") == 21


@pytest.mark.parametrize(("attempts", "steps"), [(1, 1), (5, 4)])
def test_more_attempts_and_steps_take_no_more_queries(console, attempts, steps):
    job = make_job(*reading_steps(steps), TaskStep("fail", lambda run: 1 / 0), identity={"name": forms.CharField()})
    for _ in range(attempts):
        failed = launch(job, name="same")
    assert count_queries(console, f"/instances/{failed.instance}/") == 25
    assert count_queries(console, f"/instances/{failed.instance}/plan/") == 34


def test_the_pages_of_a_failed_parent_stay_within_their_queries(console, failed_family):
    """The engine plans a restart child by child, so these have only a ceiling, with room for a new launch rule."""
    parent = failed_family[0]
    assert count_queries(console, f"/instances/{parent}/") <= 48
    assert count_queries(console, f"/instances/{parent}/plan/") <= 62
