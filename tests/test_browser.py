import shutil

import pytest
from django.db import connection
from playwright.sync_api import expect, sync_playwright

from batchadmin import launch
from jobs.models import Receipt
from jobs.samples import write_receipts
from tests.support import status, unavailable

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture
def page(live_server, operator, child_environment, monkeypatch):
    """A browser, logged in as an operator. Any error in its console fails the test."""
    browser_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser_path is None:
        unavailable("Chromium is not installed")
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps an event loop in this thread
    expect.set_options(timeout=60_000)
    errors = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path) as browser:
        page = browser.new_page(base_url=live_server.url)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto("/")
        page.get_by_label("Username").fill(operator.username)
        page.get_by_label("Password").fill("a password")
        page.get_by_role("button", name="Log in").click()
        expect(page.get_by_role("heading", name="Instances")).to_be_visible()
        yield page
        connection.close()  # under the event loop, Django opened another one
    assert errors == []


def test_an_operator_restarts_one_import_and_abandons_another(page, tmp_path, bad_third):
    write_receipts(source := tmp_path / "large.csv", 3000, bad_records=[1500])
    launch("import_receipts", manifest_id="MANIFEST-47", source=source, chunk_size=10)
    other = launch("import_receipts", manifest_id="MANIFEST-48", source=bad_third, chunk_size=2)

    page.reload()
    page.get_by_role("link", name="MANIFEST-47").click()
    expect(page.locator("#error")).to_contain_text("Record 1,500")
    page.get_by_label("max_rejects").fill("1")
    page.get_by_role("button", name="Restart at record 1,491").click()
    expect(page.locator(".headline")).to_have_text("Attempt 2 completed. Rejected: 1 record.")
    expect(page).to_have_title("Completed: MANIFEST-47 · batchadmin")
    expect(page.locator("#totals").get_by_role("row", name="load")).to_contain_text("2,999")
    expect(page.locator("[hx-trigger]")).to_have_count(0)

    page.get_by_role("link", name="Instances").click()
    page.get_by_role("link", name="MANIFEST-48").click()
    page.get_by_label("Reason").fill("The supplier will resend")
    page.get_by_role("button", name="Abandon").click()
    expect(page.locator("#action-log")).to_contain_text("Reason: The supplier will resend")
    expect(page.get_by_role("button", name="Restart")).to_have_count(0)
    assert (status(other.instance), Receipt.objects.count()) == ("ABANDONED", 2999 + 2)


def test_progress_updates_by_itself_and_an_expired_login_takes_the_whole_page(page, spawn, gate):
    gate.hold("read-5"), gate.hold("read-8")
    spawn("runjob", "count", gate.parameter)
    gate.wait_until_reached("read-5")
    page.reload()
    page.get_by_role("link", name="first").click()
    expect(page.locator(".headline")).to_contain_text("Committed: 3 records.")
    (gate.folder / "hold-read-5").unlink()
    expect(page.locator(".headline")).to_contain_text("Committed: 6 records.")

    page.context.clear_cookies()
    expect(page).to_have_title("Log in · batchadmin")
    assert "/accounts/login/?next=/instances/" in page.url
