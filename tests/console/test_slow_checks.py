"""The pages of an instance whose checks take too long for a web request."""

import csv

import pytest
from django.db import OperationalError

from batchadmin import launch
from batchadmin.console import background
from batchadmin.console.views import waiting
from batchadmin.models import Action, InstanceSummary, LaunchCheck
from batchadmin.repository import launch_checks
from jobs.models import Receipt
from tests.console.page import Page
from tests.console.support import HTMX, amounts
from tests.support import receipt

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def started(monkeypatch):
    """Stands in for the other process, which a test then runs itself."""
    monkeypatch.setattr(background, "SECONDS_IN_A_REQUEST", -1)
    calls = []
    monkeypatch.setattr(background, "start_detached", lambda *arguments, **options: calls.append(options))
    return calls


@pytest.fixture
def loaded(csv_file):
    return launch("import_receipts", manifest_id="M", source=csv_file(receipt(1), receipt(2))).instance


def after_waiting(page):
    assert "Checking the input and the stored rows" in page.text
    assert "HX-Refresh" not in page.client.get(page.path, headers=HTMX)
    waiting.carry_out(LaunchCheck.objects.latest("pk").pk)
    assert page.client.get(page.path, headers=HTMX)["HX-Refresh"] == "true"
    return page.press("Look again")


def test_a_restart_is_planned_and_confirmed_in_another_process(open_page, failed):
    plan = after_waiting(open_page(f"/instances/{failed.instance}/plan/"))
    confirmed = plan.press("Reject this record and resume", **{":note": "Agreed with the supplier"})
    assert InstanceSummary.objects.get().attempts == 1
    assert "Attempt 2 completed" in after_waiting(confirmed).text
    assert Action.objects.get(name="restart").reason == "Agreed with the supplier"


def test_an_undo_is_previewed_downloaded_and_confirmed_in_another_process(open_page, loaded):
    preview = after_waiting(open_page(f"/instances/{loaded}/undo/preview/"))
    assert "amount 4.00 -4.00 0.00" in preview.text
    rows = csv.DictReader(preview.download("Download all differences").splitlines())
    assert [(row["difference"], row["key"]) for row in rows] == [("removed", "R1"), ("removed", "R2")]
    confirmed = preview.confirm(reason="Wrong file")
    assert len(amounts()) == 2
    assert "is being undone" in after_waiting(confirmed).text
    assert amounts() == {}


def test_an_undo_whose_rows_have_changed_since_its_preview_goes_back_to_it(open_page, loaded):
    preview = after_waiting(open_page(f"/instances/{loaded}/undo/preview/"))
    Receipt.objects.filter(pk="R2").delete()
    again = after_waiting(after_waiting(preview.confirm(reason="Wrong file")))
    assert "Nothing was done" in again.text and again.value_of("reason") == "Wrong file"
    assert list(amounts()) == ["R1"]


def test_verify_reports_a_changed_input(open_page, loaded, csv_file):
    csv_file(receipt(1), receipt(3))
    page = after_waiting(open_page(f"/instances/{loaded}/").press("Verify now"))
    entry = Action.objects.get(name="verify")
    assert entry.refused and page.text.count(entry.outcome) == 2  # as a message, and in the timeline


def test_reloading_starts_no_second_process(open_page, failed, started):
    first, second = (open_page(f"/instances/{failed.instance}/plan/") for _ in range(2))
    assert first.path == second.path and len(started) == 1


def test_a_stored_plan_is_made_again_once_the_instance_has_moved_on(open_page, failed, bad_third):
    plan = after_waiting(open_page(f"/instances/{failed.instance}/plan/"))
    launch("import_receipts", manifest_id="M", source=bad_third)
    assert "for attempt 3" in after_waiting(open_page(plan.path)).text


@pytest.mark.parametrize("address", ["plan/", "undo/preview/"])
def test_a_process_that_fails_is_reported(open_page, failed, started, address):
    page = open_page(f"/instances/{failed.instance}/{address}")
    started[0]["on_failure"]("It ended with code 9.")
    reported = page.press("Look again")
    assert "It ended with code 9." in reported.text and "Check again" in reported.labels


def test_a_check_opens_only_for_its_user_and_its_instance(open_page, console, failed, csv_file):
    page = open_page(f"/instances/{failed.instance}/plan/")
    other = launch("import_receipts", manifest_id="N", source=csv_file(receipt(9), name="other.csv")).instance
    check = LaunchCheck.objects.get().pk
    assert "someone else's" in Page.at(console, f"/instances/{other}/checks/{check}/").text
    LaunchCheck.objects.update(actor="another user")
    assert "someone else's" in Page.at(console, page.path).text


def test_a_reason_may_hold_what_a_database_refuses(open_page, loaded):
    after_waiting(after_waiting(open_page(f"/instances/{loaded}/undo/preview/")).confirm(reason="a\0b"))
    assert Action.objects.get(name="undo").reason == "a\\x00b"


@pytest.mark.parametrize("address", ["plan/", "undo/preview/"])
def test_a_busy_database_is_named_as_that(open_page, failed, monkeypatch, address):
    def locked(*arguments):
        raise OperationalError("database is locked")

    monkeypatch.setattr(launch_checks, "create", locked)
    assert "The database is busy" in open_page(f"/instances/{failed.instance}/{address}").text
