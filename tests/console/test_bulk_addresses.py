"""The question and the result of a bulk action are pages with addresses."""

from datetime import timedelta

import pytest
from django.db import OperationalError
from django.utils import timezone

from batchadmin import launch
from batchadmin.models import Action, BulkReport
from batchadmin.repository import bulk_reports
from tests.console.support import post
from tests.support import status

pytestmark = pytest.mark.django_db(transaction=True)

BULK = "/instances/bulk/"


@pytest.fixture
def three(gate):
    gate.fail("write-2")
    return [launch("count", name=name, gate=gate.folder).instance for name in "abc"]


def at_first_attempt(instances):
    return [f"{instance}:1" for instance in instances]


def abandon(console, instances, **more):
    return console.post(
        BULK, {"action": "abandon", "selected": at_first_attempt(instances), "confirmed": "", "reason": "x", **more}
    )


def test_no_get_and_no_unconfirmed_post_does_anything(console, three):
    asked = console.post(BULK, {"action": "restart", "selected": at_first_attempt(three)})
    assert asked.status_code == 302
    assert "Restart 3 instances?" in console.get(f"{asked.url}&confirmed=").text
    assert Action.objects.count() == 3


def test_another_operator_can_open_the_result_which_shows_each_instance_as_it_is_now(
    console, operator, user_with, three, no_workers
):
    answer = console.post(BULK, {"action": "restart", "selected": [f"{three[0]}:1", f"{three[1]}:7"], "confirmed": ""})
    console.force_login(user_with("view_jobinstance", "operate_jobinstance"))
    shown = console.get(answer.url)
    assert [(row.state, is_done) for row, is_done, _ in shown.context["results"]] == [
        ("STARTING", True),
        ("FAILED", False),
    ]
    assert f"{operator.username} asked for this" in shown.text and "1 is running" in shown.text


def test_outside_text_in_a_stored_result_stays_text(console, gate):
    markup = "<img src=x>"
    completed = launch("count", name=markup).instance
    shown = console.get(abandon(console, [completed]).url)
    ((_, is_done, answer),) = shown.context["results"]
    assert not is_done and "&lt;img src=x&gt;" in answer and markup not in shown.text


@pytest.mark.parametrize(("ticked", "chosen"), [([], [0, 1, 2]), ([2], [0, 2]), ([1, 2], [0, 1, 2])])
def test_all_matches_leaves_out_the_rows_that_were_unticked(console, three, failed, ticked, chosen):
    """The page lists the last two."""
    form = {
        "action": "restart",
        "matching": "on",
        "filters": "job=count",
        "listed": at_first_attempt(three[1:]),
        "selected": at_first_attempt(three[each] for each in ticked),
    }
    shown = console.post(BULK, form, follow=True).context["chosen"]
    assert [row.id for row, _ in shown] == [three[each] for each in chosen]


def test_every_page_leads_back_to_the_filtered_list(console, three):
    filters = "status=failed&q=a+%26+b"
    assert console.post(BULK, {"action": "restart", "filters": filters}).url == f"/instances/?{filters}"
    asked = console.post(BULK, {"action": "restart", "selected": f"{three[0]}:1", "filters": filters})
    for address in (asked.url, abandon(console, three, filters=filters).url):
        assert console.get(address).context["list_address"] == f"/instances/?{filters}"


def test_a_blank_reason_asks_again(console, three):
    shown = console.get(abandon(console, three, reason=" ").url).text
    assert shown.count("Give a reason") == 1 and "Abandon 3 instances?" in shown
    assert set(map(status, three)) == {"FAILED"}


def test_an_old_or_unknown_result_leads_to_the_audit(console, three):
    old = abandon(console, three[:1]).url
    BulkReport.objects.update(at=timezone.now() - timedelta(days=31))
    recent = abandon(console, three[1:]).url
    for address in (old, f"{BULK}?result=x", f"{BULK}?result={'9' * 30}"):
        assert console.get(address).url == "/audit/"
    assert "2 abandoned" in console.get(recent).text


def test_a_result_that_cannot_be_stored_is_still_told(console, three, monkeypatch):
    def locked(*arguments):
        raise OperationalError("database is locked")

    monkeypatch.setattr(bulk_reports, "create", locked)
    shown = post(console, BULK, action="abandon", selected=f"{three[0]}:1", confirmed="", reason="x")
    assert 'notice completed" role="alert"' in shown and status(three[0]) == "ABANDONED"


def test_the_result_counts_the_runs_that_have_failed_again(console, open_page, failed):
    answer = console.post(BULK, {"action": "restart", "selected": [f"{failed.instance}:1"], "confirmed": ""})
    assert "1 restarted, 0 refused None is running. 1 has failed since." in open_page(answer.url).text
