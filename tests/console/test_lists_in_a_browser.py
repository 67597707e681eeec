"""Live updates, selections, the Back button and an expired login."""

import re

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from batchadmin import launch, operations
from batchadmin.models import Action
from tests.browser import check_looks, press
from tests.support import TESTER, status

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]


@pytest.fixture
def fail(gate):
    gate.fail("write-2")
    return lambda name: launch("count", name=name, gate=gate.folder).instance


def open_with_clock(page, address):
    page.clock.install()
    page.goto(address)


def update(page):
    """Lets one poll replace its region."""
    page.evaluate("document.getElementById('updated').textContent = ''")
    page.clock.fast_forward(15_000)
    expect(page.locator("#updated")).to_contain_text("Updated at")


def log_in_again(page, user):
    page.get_by_label("Username").fill(user.username)
    page.get_by_label("Password").fill("a password")
    page.keyboard.press("Enter")


def test_focus_stays_on_its_button_and_never_passes_to_another_rows(page, fail):
    first = fail("first")
    open_with_clock(page, "/")
    button = page.locator(f"[href='/instances/{first}/plan/']")
    button.focus()
    second = fail("second")
    update(page)
    expect(page.locator("#waiting li").first).to_have_id(f"row-{second}")
    expect(button).to_be_focused()

    operations.abandon(first, "Not needed", TESTER)
    update(page)
    expect(page.locator("#waiting")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator(f"#instance-{second}")).to_be_focused()


def test_tab_counts_follow_the_list_and_keep_focus(page, fail):
    fail("first")
    open_with_clock(page, "/instances/?status=completed")
    page.get_by_role("link", name="Failed 1").focus()
    for number in (2, 3):
        fail(str(number))
        update(page)
        expect(page.get_by_role("link", name=f"Failed {number}")).to_be_focused()


def test_a_bulk_restart_leaves_out_an_unticked_row_and_is_followed_to_its_end(page, fail, gate, failed):
    mended, left_out = fail("mended"), fail("left out")
    gate.open()
    page.goto("/instances/?status=failed")
    press(page, "Restart…")
    expect(page.get_by_role("alert")).to_contain_text("Select at least one")
    assert page.url.endswith("/instances/?status=failed")

    page.get_by_label("All matches that wait").check()
    page.get_by_label("Select count left out").uncheck()
    expect(page.get_by_label("This page")).to_have_js_property("indeterminate", True)
    press(page, "Restart…")
    check_looks(page)
    press(page, "Restart 2 instances")
    expect(page.locator(f"#row-{mended} .badge")).to_have_text("Completed")
    expect(page.locator(f"#row-{failed.instance}")).to_contain_text(re.compile("Failed.*attempt 2.*Record 3", re.S))
    expect(page.locator("[hx-trigger]")).to_have_count(0)
    check_looks(page, ("dark", "light"))

    entries = Action.objects.count()
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("2 restarted, 0 refused")
    page.go_back()
    expect(page.get_by_role("heading", level=1)).to_have_text("Restart 2 instances?")
    press(page, "Cancel")
    expect(page).to_have_url(re.compile(r"/instances/\?status=failed$"))
    assert (Action.objects.count(), status(left_out)) == (entries, "FAILED")


def test_unticking_every_row_turns_all_matches_off(page, fail):
    fail("only")
    page.goto("/instances/")
    page.get_by_label("All matches that wait").check()
    page.get_by_label("Select count only").uncheck()
    expect(page.get_by_label("All matches that wait")).not_to_be_checked()


@pytest.mark.parametrize(("address", "name"), [("/instances/", "q"), ("/audit/", "actor"), ("/manifests/", "key")])
def test_after_back_the_search_box_agrees_with_the_list(page, address, name):
    page.goto(f"{address}?{name}=earlier")
    box = page.locator(f"main [name={name}]")
    box.fill("later")
    box.press("Enter")
    page.wait_for_url(re.compile("later"))
    page.go_back()
    expect(box).to_have_value("earlier")


def test_a_form_that_is_sent_after_the_login_has_expired_comes_back_with_its_text(page, operator, failed, instance_url):
    page.goto(instance_url)
    press(page, "Abandon…")
    page.get_by_label("Reason").fill('The "supplier" will resend')
    Session.objects.all().delete()
    press(page, "Abandon for good")
    expect(page.get_by_role("alert")).to_contain_text("nothing was done")
    log_in_again(page, operator)
    expect(page.locator("[data-unsent]")).to_contain_text("was not carried out")
    expect(page.get_by_label("Reason")).to_have_value('The "supplier" will resend')
    assert status(failed.instance) == "FAILED"

    press(page, "Abandon for good")
    expect(page).to_have_title("Abandoned: M · batchadmin")
    page.get_by_label("Note").fill("Done with")
    press(page, "Add note")
    expect(page.locator("#timeline li").first).to_contain_text("Done with")
    expect(page.get_by_label("Note")).to_have_value("")


def test_an_upload_after_the_login_has_expired_keeps_the_other_fields(page, operator, bad_third):
    page.goto("/jobs/import_receipts/launch/")
    page.get_by_label("Import id").fill("MARCH")
    page.get_by_label("Upload the file").set_input_files(bad_third)
    Session.objects.all().delete()
    page.get_by_role("button", name="Preview", exact=True).click()
    log_in_again(page, operator)
    expect(page.locator("[data-unsent]")).to_be_visible()
    expect(page.get_by_label("Import id")).to_have_value("MARCH")


def test_a_poll_that_finds_the_login_expired_keeps_a_half_written_note(page, operator, held_at):
    held_at("read-4")
    page.reload()
    page.get_by_role("link", name="first").click()
    page.get_by_label("Note").fill("half a thought")
    Session.objects.all().delete()
    log_in_again(page, operator)
    expect(page.get_by_label("Note")).to_have_value("half a thought")
    expect(page.locator("[data-unsent]")).to_have_count(0)


def test_every_time_is_in_the_servers_zone_and_names_it(visit, operator, settings, failed, instance_url):
    settings.TIME_ZONE = "Asia/Tokyo"
    page = visit(operator, timezone_id="America/New_York")
    open_with_clock(page, "/")
    update(page)
    for address in (None, "/instances/", "/jobs/import_receipts/", "/manifests/", "/audit/", instance_url):
        if address:
            page.goto(address)
        assert set(re.findall(r"\d:\d\d:\d\d\s?(\w*)", page.inner_text("body"))) == {"JST"}, address
