"""An operator's work on the deployed site, by keyboard alone and with live updates in between."""

import csv
from datetime import date

import pytest
from playwright.sync_api import expect

from batchadmin.models import SavedLayout
from tests.browser import check_looks
from tests.files.support import payments

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.slow, pytest.mark.postgres_only]

SPENDING = """Ref,Beneficiary,Net Amount,When
71,Ash,100.00,01/02/2026
72,Beech,75.50,03/02/2026
73,Cedar,n/a,04/02/2026
"""


def shows(page, selector, text):
    expect(page.locator(selector)).to_contain_text(text)
    check_looks(page)


def begin_import(keyboard, job, import_id, source):
    page = keyboard.page
    keyboard.press("Jobs", within="header")
    shows(page, "h1", "Jobs")
    keyboard.press(job)
    shows(page, "h1", job)
    keyboard.press("Launch…")
    shows(page, "h1", f"Launch {job}")
    keyboard.type("Import id", import_id)
    keyboard.choose_file("Upload the file", source)


def confirm(keyboard):
    keyboard.go_to(keyboard.page.locator("#confirm"))
    keyboard.hit("Enter")


def rows_of(download):
    with download.path().open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_a_supplier_s_file_is_answered_previewed_and_imported(keyboard, tmp_path):
    page = keyboard.page
    check_looks(page)
    (source := tmp_path / "february.csv").write_text(SPENDING)
    begin_import(keyboard, "import_payments", "FEB", source)
    keyboard.press("Preview")

    shows(page, "#columns", "Which column holds each field?")
    keyboard.type("Supplier", "Ben", within="#columns")
    keyboard.press("Preview with these columns")
    shows(page, "#refusal", "01/02/2026 is 2 January 2026")
    keyboard.press("01/02/2026 is 1 February 2026")

    shows(page, ".figures li", ["2 new", "0 already present", "0 changed", "1 bad"])
    (bad,) = rows_of(keyboard.download("Download the bad records"))
    assert "Cedar" in bad["text"]
    keyboard.press("Set them aside")
    expect(page.locator("#confirm.primary")).to_be_visible()
    keyboard.press("Save these answers")
    keyboard.type("Name of the layout", "Council")
    keyboard.hit("Enter")
    shows(page, "main", "The layout 'Council' was saved.")
    assert SavedLayout.objects.get().name == "Council"

    confirm(keyboard)
    shows(page, ".headline", "Attempt 1 completed. Read: 3 records. Rejected: 1 record.")
    assert payments("supplier", "paid_on") == [("Ash", date(2026, 2, 1)), ("Beech", date(2026, 2, 3))]
