"""An operator's work on the deployed site, by keyboard alone and with live updates in between."""

import csv
import os
from datetime import date

import pytest
from playwright.sync_api import expect

from batchadmin import launch
from batchadmin.console.background import SECONDS_IN_A_REQUEST
from batchadmin.models import LaunchCheck, Lease, SavedLayout
from jobs.models import Receipt
from jobs.samples import write_receipts
from tests.browser import check_looks
from tests.files.support import paid, payments
from tests.mending import Spreadsheet
from tests.processes.deployment import holding
from tests.support import receipt, wait_for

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


def held_at_receipt(number):
    """Whoever inserts that receipt waits, so the test can look at work in progress on a machine of any speed."""
    return holding("INSERT INTO jobs_receipt VALUES (%s, '', '2026-01-01', 0, 'EUR', '', '')", f"R-{number:010}")


def test_a_supplier_s_file_is_answered_previewed_imported_and_mended(keyboard, tmp_path):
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
    bad_records = Spreadsheet(keyboard.download("Download the bad records").path().read_bytes())
    assert bad_records.values(3) == [["73", "Cedar", "n/a", "04/02/2026"]]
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
    kept = keyboard.download("february.csv", within="#files")
    assert (kept.suggested_filename, kept.path().read_text()) == ("february.csv", SPENDING)

    rejects = Spreadsheet(keyboard.download("Download 1 reject to mend").path().read_bytes())
    mended = rejects.type(3, {"Net Amount": "12.25"}).save(tmp_path / "mended.xlsx")
    keyboard.press("Load mended rejects…")
    shows(page, "h1", "Load mended rejects of FEB")
    keyboard.choose_file("Upload the file", mended)
    keyboard.press("Preview")
    shows(page, "#preview", "12.25")
    confirm(keyboard)
    shows(page, ".headline", "Attempt 1 completed. Read: 1 record.")
    assert (paid(), payments("paid_on")[-1]) == ((3, "187.75"), date(2026, 2, 4))


def test_a_large_file_is_checked_in_the_background_fails_and_is_restarted(keyboard, deployment, tmp_path):
    page = keyboard.page
    write_receipts(source := tmp_path / "large.csv", 100_000, bad_records=[60_500])
    begin_import(keyboard, "import_receipts", "LARGE", source)

    with held_at_receipt(50_001) as waiting_half_way:
        with held_at_receipt(1) as waiting_at_the_start:
            with holding(f"LOCK TABLE {LaunchCheck._meta.db_table}"):
                keyboard.press("Preview")
                shows(page, "#uploading", "The server has it, and is looking at it.")
            wait_for(waiting_at_the_start)
            page.wait_for_timeout(SECONDS_IN_A_REQUEST * 1000)  # in case the web request has got this far in time
        wait_for(waiting_half_way)
        shows(page, "#checking", "Trying the new and changed rows: 50%")
        keyboard.go_to(page.get_by_role("link", name="Look again"))
    shows(page, ".figures li", ["99,999 new", "0 already present", "0 changed", "1 bad"])
    assert len(list(deployment.home.glob("logs/check-*.log"))) == 1

    with held_at_receipt(30_001):
        keyboard.press("Launch anyway")
        shows(page, ".headline", "Committed: 30,000 of 100,000 records.")
        assert os.getpgid(Lease.objects.get().pid) == deployment.worker.pid
        keyboard.type("Note", "Half a thought")
        keyboard.go_to(page.locator("summary", has_text="Stop…"))
    shows(page, "#error", "Record 60,500")
    expect(page.get_by_label("Note")).to_have_value("Half a thought")

    keyboard.press("Resume at record 60,001")
    shows(page, "#blame", "One bad record")
    keyboard.press("Reject this record and resume")
    shows(page, ".headline", "Attempt 2 completed. Read: 100,000 records. Rejected: 1 record.")
    accepted = [row["key"] for row in rows_of(keyboard.download("Accepted"))]
    assert len(accepted) == 99_999 and accepted == list(Receipt.objects.order_by("pk").values_list("pk", flat=True))


def test_a_failed_day_is_restarted_from_the_list_and_its_export_is_downloaded(keyboard, deployment, csv_file):
    page = keyboard.page
    source = csv_file(receipt(1), receipt(2))
    target = deployment.home / "outbox" / "day.csv"
    target.write_text("It is in the way.")
    assert launch("close_day", manifest_id="DAY", source=source, target=target).status == "FAILED"
    target.unlink()

    keyboard.press("Instances", within="header")
    shows(page, "h1", "Instances")
    keyboard.tick("Select close_day DAY")
    keyboard.press("Restart…")
    shows(page, "h1", "Restart 1 instance?")
    keyboard.press("Restart 1 instance")
    shows(page, "h1", "1 restarted, 0 refused")
    page.reload()
    shows(page, "#results", "Completed")
    keyboard.press("DAY", within="#results")
    shows(page, ".headline", "Attempt 2 completed.")
    assert [row["amount"] for row in rows_of(keyboard.download("day.csv", within="#files"))] == ["1.50", "2.50"]
