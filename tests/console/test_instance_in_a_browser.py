import pytest
from playwright.sync_api import expect

from batchadmin import launch
from batchadmin.models import Action
from tests.browser import check_looks, press
from tests.console.support import amounts
from tests.support import receipt

pytestmark = pytest.mark.django_db(transaction=True)

BOTH = ("dark", "light")


def enter_in(page, label, text):
    page.get_by_label(label).fill(text)
    page.keyboard.press("Enter")


def test_enter_checks_the_original_then_rejects_the_record_and_the_files_download(page, failed_family, bad_third):
    original = bad_third.rename(bad_third.with_name("März.csv"))
    bad_third.write_text("changed")
    page.goto(f"/instances/{failed_family[0]}/plan/")
    check_looks(page, BOTH)
    page.get_by_label("Upload the file").set_input_files(original)
    enter_in(page, "Note for the audit log", "Agreed")
    expect(page.locator("button.primary")).to_have_text("Reject this record and resume")
    check_looks(page, BOTH)
    page.get_by_label("Note for the audit log").press("Enter")

    expect(page.locator(".headline")).to_contain_text("Attempt 2 completed")
    assert Action.objects.get(instance=failed_family[0], name="restart").reason == "Agreed"
    check_looks(page, BOTH)
    for path in (original, bad_third.with_name("out.csv")):
        with page.expect_download() as download:
            page.get_by_role("link", name=f"Download {path.name}").press("Enter")
        assert (download.value.suggested_filename, download.value.path().read_bytes()) == (path.name, path.read_bytes())


def test_enter_resumes_and_the_message_of_success_goes_when_the_run_fails(page, gate):
    gate.fail("write-2")
    instance = launch("count", gate=gate.folder).instance
    gate.open()
    gate.hold("write-2")
    gate.fail("write-2")
    page.goto(f"/instances/{instance}/plan/")
    enter_in(page, "Note for the audit log", "Once more")
    expect(page.get_by_text("was restarted")).to_be_visible()
    gate.wait_until_reached("write-2")
    (gate.folder / "hold-write-2").unlink()
    expect(page.locator(".headline")).to_contain_text("Attempt 2 failed")
    expect(page.get_by_text("was restarted")).to_have_count(0)


def test_enter_abandons_and_enter_confirms_an_undo(page, csv_file):
    source = csv_file(receipt(1), receipt(2, "x"))
    instance = launch("import_receipts", manifest_id="M", source=source, chunk_size=1).instance
    page.goto(f"/instances/{instance}/")
    press(page, "Abandon…")
    enter_in(page, "Reason", "The wrong day")
    expect(page).to_have_title("Abandoned: M · batchadmin")
    assert amounts() == {"R1": "1.50"}
    press(page, "Undo…")
    enter_in(page, "Reason", "And its rows")
    expect(page).to_have_title("Undone: M · batchadmin")
    assert amounts() == {}
