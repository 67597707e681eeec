"""An operator downloads rejects, mends them and loads them, with only a browser."""

import pytest
from playwright.sync_api import expect

from batchadmin import launch
from jobs.batch import import_receipts
from tests.browser import check_looks
from tests.console.support import amounts
from tests.console.test_guided_import import RECEIPTS, receipts_file, upload
from tests.console.test_guided_import_in_a_browser import BOTH
from tests.keyboard import Keyboard
from tests.mending import Spreadsheet
from tests.support import deployed, receipt

pytestmark = pytest.mark.django_db(transaction=True)


def spreadsheet_from(page, label):
    return Spreadsheet(b"".join(page.send(label).streaming_content))


@pytest.fixture
def with_rejects(csv_file, tmp_path):
    source = csv_file(receipt(1), receipt(2, "x"), receipt(3, "y"))
    return launch("close_day", manifest_id="M", source=source, target=tmp_path / "day.csv", max_rejects=2)


def test_a_parents_page_leads_through_the_round_trip(open_page, with_rejects):
    address = f"/instances/{with_rejects.instance}/"
    sheet = spreadsheet_from(open_page(address), "Download 2 rejects to mend").type(2, {"amount": "2.25"})
    form = open_page(address).press("Load mended rejects…")
    assert form.value_of("manifest_id") == "M-mended" and "Chosen columns" not in form.text
    assert "Launch without a preview" not in form.labels

    preview = form.press("Preview", **upload(sheet.content, "mended.xlsx"))
    assert preview.confirm_label == "Add 1 row, reject 1 record and load the mended rejects"
    assert spreadsheet_from(preview, "Download the bad records").numbers == [3]
    loaded = preview.confirm()
    assert "Mended rejects of M" in loaded.text and "Correct…" not in loaded.labels
    assert "Download 1 reject to mend" in loaded.labels
    assert amounts() == {"R1": "1.50", "R2": "2.25"}

    parent = open_page(address)
    assert "Of the rejected, 1 has since been mended" in parent.text and "Record 2 (line 3) Mended" in parent.text
    assert parent.press("Load mended rejects…").value_of("manifest_id") == "M-mended-2"
    assert f"Mended by instance {with_rejects.instance + 3}" in open_page("/manifests/?key=R2").text


def test_the_bad_records_of_a_preview_can_be_loaded_after_the_import(open_page):
    preview = open_page(RECEIPTS).press("Preview", manifest_id="M", **receipts_file(receipt(1), receipt(2, "x")))
    sheet = spreadsheet_from(preview, "Download the bad records").type(2, {"amount": "2.25"})
    form = preview.press("Set them aside").confirm().press("Load mended rejects…")
    form.press("Preview", **upload(sheet.content, "mended.xlsx")).confirm()
    assert amounts() == {"R1": "1.50", "R2": "2.25"}


def test_a_job_that_takes_none_offers_a_correction(open_page, with_rejects):
    deployed(import_receipts, takes_mended_rejects=False)
    page = open_page(f"/instances/{with_rejects.instance}/")
    assert "Load mended rejects…" not in page.labels and "Submit a correction of M…" in page.labels


def test_the_round_trip_by_keyboard(page, with_rejects, tmp_path):
    page.goto(f"/instances/{with_rejects.instance}/")
    Keyboard(page).go_to(page.get_by_role("link", name="Download 2 rejects to mend"))
    with page.expect_download() as download:
        page.keyboard.press("Enter")
    assert download.value.suggested_filename.endswith("-rejects.xlsx")
    sheet = Spreadsheet(download.value.path().read_bytes()).type(2, {"amount": "2.25"})
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    expect(page.get_by_role("heading", name="Load mended rejects of M")).to_be_visible()
    check_looks(page, BOTH)
    page.get_by_label("Upload the file").set_input_files(sheet.save(tmp_path / "mended.xlsx"))
    page.get_by_label("Import id").press("Enter")
    expect(page.locator("#confirm")).to_be_visible()
    check_looks(page, BOTH)
    page.get_by_label("Import id").press("Enter")
    expect(page.get_by_text("1 of the rejects of M has been mended")).to_be_visible()
    check_looks(page, BOTH)
