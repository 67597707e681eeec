"""The guided import in a real browser, by keyboard, with a real process for a check that takes long."""

import pytest
from playwright.sync_api import expect

from batchadmin.console import background
from jobs.models import Receipt
from jobs.samples import write_receipts
from tests.browser import check_looks, press
from tests.console.test_guided_import import SPENDING
from tests.files.support import paid
from tests.keyboard import Keyboard
from tests.mending import Spreadsheet

pytestmark = pytest.mark.django_db(transaction=True)

BOTH = ("dark", "light")


def test_a_supplier_s_file_is_answered_previewed_saved_and_launched_by_keyboard(page, tmp_path):
    (source := tmp_path / "february.csv").write_text(SPENDING + "73,Cedar,n/a,04/02/2026\n")
    page.goto("/jobs/import_payments/launch/")
    page.get_by_label("Upload the file").set_input_files(source)
    page.get_by_label("Import id").fill("FEB")
    page.keyboard.press("Enter")

    expect(page.get_by_role("heading", name="Which column holds each field?")).to_be_visible()
    check_looks(page, BOTH)
    Keyboard(page).go_to(page.locator("#columns").get_by_label("Supplier"))
    page.keyboard.type("Ben")
    Keyboard(page).go_to(page.get_by_role("button", name="Preview with these columns"))
    page.keyboard.press("Enter")

    answer = page.get_by_role("button", name="01/02/2026 is 1 February 2026")
    expect(answer).to_be_visible()
    check_looks(page, BOTH)
    Keyboard(page).go_to(answer)
    page.keyboard.press("Enter")

    expect(page.locator(".figures li")).to_have_text(["2 new", "0 already present", "0 changed", "1 bad"])
    check_looks(page, BOTH)
    with page.expect_download() as download:
        press(page, "Download the bad records")
    assert Spreadsheet(download.value.path().read_bytes()).values(3) == [["73", "Cedar", "n/a", "04/02/2026"]]
    press(page, "Set them aside")
    expect(page.locator("#warnings")).to_have_count(0)
    page.reload()
    press(page, "Save these answers")
    page.get_by_label("Name of the layout").fill("Council")
    page.keyboard.press("Enter")
    expect(page.get_by_text("The layout 'Council' was saved.")).to_be_visible()

    page.get_by_label("Note for the audit log").fill("February's spending")
    page.keyboard.press("Enter")  # which means the highlighted button
    expect(page).to_have_title("Completed: FEB · batchadmin")
    assert paid() == (2, "175.50")
    page.go_back()
    expect(page.locator("#preview")).to_be_visible()


def test_a_large_file_shows_progress_while_it_is_uploaded_and_checked(page, tmp_path, monkeypatch):
    monkeypatch.setattr(background, "SECONDS_IN_A_REQUEST", -1)
    write_receipts(source := tmp_path / "large.csv", 20_000)
    page.goto("/jobs/import_receipts/launch/")
    page.get_by_label("Import id").fill("LARGE")
    page.get_by_label("Upload the file").set_input_files(source)
    network = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": 400_000}
    page.context.new_cdp_session(page).send("Network.emulateNetworkConditions", network)
    page.get_by_role("button", name="Preview", exact=True).click()
    expect(page.get_by_role("dialog", name="Uploading the file")).to_contain_text(" MB")

    expect(page.get_by_role("heading", name="Checking the input")).to_be_visible()
    expect(page.locator(".figures li").first).to_have_text("20,000 new")
    page.locator("#confirm").click()
    expect(page).to_have_title("Completed: LARGE · batchadmin")
    assert Receipt.objects.count() == 20_000

    press(page, "Undo…")
    expect(page.get_by_role("heading", name="Checking the input and the stored rows")).to_be_visible()
    page.get_by_label("Reason").fill("Wrong file")
    page.locator("#confirm").click()
    expect(page.get_by_text("is being undone by")).to_be_visible()
    expect(page).to_have_title("Undone: LARGE · batchadmin")
    assert not Receipt.objects.exists()


def test_an_error_on_the_server_is_not_reported_as_a_failed_upload(page, tmp_path):
    write_receipts(source := tmp_path / "receipts.csv", 1)
    page.goto("/jobs/import_receipts/launch/")
    page.get_by_label("Import id").fill("M")
    page.get_by_label("Upload the file").set_input_files(source)
    # A real 500 would also be logged in the browser's console, where the fixture allows no errors.
    page.evaluate("() => { Object.defineProperty(XMLHttpRequest.prototype, 'status', { get: () => 500 }); }")
    page.get_by_role("button", name="Preview", exact=True).click()
    expect(page.get_by_role("dialog", name="Uploading the file")).to_contain_text("The server had an error")
    expect(page.get_by_role("progressbar")).to_be_hidden()
