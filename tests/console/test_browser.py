import pytest
from playwright.sync_api import expect

from batchadmin import launch
from jobs.samples import write_receipts
from tests.browser import check_looks, press
from tests.console.support import amounts
from tests.support import entries, receipt, status

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]


def test_an_upload_fails_on_a_record_which_is_rejected_and_the_run_resumes(page, tmp_path):
    write_receipts(source := tmp_path / "large.csv", 3000, bad_records=[1500])
    page.goto("/jobs/import_receipts/")
    press(page, "Launch…")
    page.get_by_label("Import id").fill("MANIFEST-47")
    page.get_by_label("Upload the file").set_input_files(source)
    press(page, "How it runs")
    page.get_by_label("Chunk size").fill("100")
    check_looks(page)
    page.get_by_role("button", name="Launch without a preview").dblclick()

    expect(page.locator("#error")).to_contain_text("Record 1,500")
    source.unlink()
    check_looks(page, ("dark", "light"))
    press(page, "Resume at record 1,401")
    check_looks(page)
    press(page, "Reject this record and resume")

    expect(page.locator(".headline")).to_have_text("Attempt 2 completed. Read: 3,000 records. Rejected: 1 record.")
    expect(page).to_have_title("Completed: MANIFEST-47 · batchadmin")
    expect(page.locator("#balance")).to_contain_text("2,999 written")
    expect(page.locator("[hx-trigger]")).to_have_count(0)
    with page.expect_download() as download:
        press(page, "Rejected")
    assert "R-0000001500,rejected,1500," in download.value.path().read_text()


def test_changed_input_is_finished_by_a_previewed_correction(page, bad_third, csv_file):
    old = launch("import_receipts", manifest_id="M", source=bad_third, chunk_size=2)
    csv_file(receipt(2, "9.99"), receipt(3), receipt(4))
    page.reload()
    press(page, "Restart…")
    expect(page.locator("#input-changed")).to_contain_text(old.manifest.sha256)
    check_looks(page, ("dark", "light"))
    press(page, "Submit a correction")
    press(page, "Preview")
    expect(page.locator(".figures li")).to_have_text(["2 added", "1 changed", "0 unchanged", "1 missing"])
    check_looks(page, ("dark", "light"))
    expect(page.locator("#confirm")).to_have_count(0)
    with page.expect_download() as download:
        press(page, "Download all differences")
    assert ",missing,R1," in download.value.path().read_text()
    press(page, "Remove them")
    expect(page.get_by_role("button", name="Remove them")).to_have_attribute("aria-pressed", "true")
    check_looks(page, ("dark", "light"))
    press(page, "Add 2 rows, amend 1 row, remove 1 row and launch the correction")

    expect(page).to_have_title("Completed: M-r2 · batchadmin")
    expect(page.locator("#chain li")).to_have_text(["M abandoned", "M-r2 completed"])
    assert (status(old.instance), amounts()) == ("ABANDONED", {"R2": "9.99", "R3": "3.50", "R4": "4.50"})


def test_a_failed_load_is_abandoned_and_undone(page, failed, instance_url, bad_third):
    bad_third.unlink()
    page.goto(instance_url)
    press(page, "Abandon…")
    page.get_by_label("Reason").fill("The wrong day")
    press(page, "Abandon and undo…")
    expect(page.locator("#preview").get_by_label("Reason")).to_have_value("The wrong day")
    check_looks(page, ("dark", "light"))
    page.get_by_label("Remove them all the same").check()
    page.get_by_role("button", name="Abandon it, remove 2 rows and mark it as undone").dblclick()

    expect(page).to_have_title("Undone: M · batchadmin")
    check_looks(page, ("dark", "light"))
    press(page, "Open the undo")
    expect(page.locator("#undoes")).to_contain_text("2 rows archived and removed")
    check_looks(page, ("dark", "light"))
    assert (status(failed.instance), amounts()) == ("ABANDONED", {})


def test_a_run_is_watched_stopped_and_abandoned_and_an_expired_login_takes_the_whole_page(page, spawn, gate):
    gate.hold("read-5"), gate.hold("read-8")
    spawn("runjob", "count", gate.parameter)
    gate.wait_until_reached("read-5")
    page.reload()
    page.get_by_role("link", name="first").click()
    expect(page.locator(".headline")).to_contain_text("Committed: 3 records.")
    page.get_by_label("Note").fill("half a thought")
    press(page, "Stop…")
    (gate.folder / "hold-read-5").unlink()
    expect(page.locator(".headline")).to_contain_text("Committed: 6 records.")
    expect(page.get_by_label("Note")).to_have_value("half a thought")
    press(page, "Stop after this chunk")
    expect(page).to_have_title("Stopping: first · batchadmin")

    address, cookies = page.url, page.context.cookies()
    page.context.clear_cookies()
    expect(page).to_have_title("Log in · batchadmin")
    assert "/accounts/login/?next=/instances/" in page.url
    page.context.add_cookies(cookies)
    page.goto(address)
    gate.open()
    press(page, "Abandon…")
    page.get_by_label("Reason").fill("The supplier will resend")
    press(page, "Abandon for good")
    expect(page.locator("#timeline")).to_contain_text("The supplier will resend")
    expect(page).to_have_title("Abandoned: first · batchadmin")
    assert entries() == [1, 2, 3, 4, 5, 6]


def test_a_viewer_sees_every_page_and_can_do_nothing(visit, user_with, bad_third, tmp_path):
    parent = launch("close_day", manifest_id="M", source=bad_third, target=tmp_path / "out.csv", chunk_size=2)
    page = visit(user_with("view_jobinstance"))
    page.clock.install()
    for address in (
        "/jobs/",
        "/jobs/close_day/",
        "/manifests/?key=R1",
        "/audit/",
        f"/instances/{parent.instance}/",
        "/",
    ):
        page.goto(address)
        check_looks(page)
        expect(page.locator("main form[method=post], main .button.primary")).to_have_count(0)

    polls = []
    page.on("request", lambda request: polls.append(request.url))
    page.evaluate("Object.defineProperty(document, 'hidden', {value: true, configurable: true})")
    page.clock.run_for(60_000)
    assert polls == []
    page.evaluate("delete document.hidden")
    page.clock.run_for(15_000)
    expect(page.locator("#updated")).to_contain_text("Updated at")

    page.keyboard.type("/bad")
    page.keyboard.press("Enter")
    expect(page.locator("#tabs")).to_contain_text("Failed 2")
    check_looks(page)


def test_the_forms_work_without_javascript(visit, operator, bad_third):
    failed = launch("import_receipts", manifest_id="M", source=bad_third)
    page = visit(operator, java_script_enabled=False)
    page.goto("/instances/")
    page.get_by_label("Select import_receipts M").check()
    press(page, "Abandon…")
    page.get_by_label("Reason").fill("Not needed")
    press(page, "Abandon 1 instance")
    expect(page.get_by_role("heading", level=1)).to_have_text("1 abandoned, 0 refused")
    assert status(failed.instance) == "ABANDONED"
