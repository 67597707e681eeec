"""On a small phone, and with large text, no page scrolls sideways and no number is cut."""

import pytest
from django.db.models import F
from playwright.sync_api import expect

from batchadmin import launch
from batchadmin.models import InstanceSummary, StepExecution
from tests.browser import phone, press
from tests.console.support import addresses
from tests.support import receipt

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.sqlite_only]

USUAL_TEXT = 16
WIDTHS_AND_TEXT_SIZES = [(320, USUAL_TEXT), (768, USUAL_TEXT), (320, 24), (390, 32), (768, 32), (1280, 32)]

# A number is cut if it is on two lines, or crosses a side of the page or of a box that clips it.
# Names, paths and raw text may break anywhere, so it looks only at numbers that stand as words outside code.
CUT_NUMBERS = r"""() => {
  const cut = [];
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const node = texts.currentNode;
    if (!node.parentElement.checkVisibility() || node.parentElement.closest("code, pre, svg, .unseen")) continue;
    for (const found of node.data.matchAll(/(?<=^|\s)[+-]?\d[\d,.:]*\d(?=$|\s)/g)) {
      const range = new Range();
      range.setStart(node, found.index);
      range.setEnd(node, found.index + found[0].length);
      const pieces = [...range.getClientRects()];
      const sides = [0, innerWidth];
      for (let box = node.parentElement; box; box = box.parentElement) {
        const { left, right } = box.getBoundingClientRect();
        if (getComputedStyle(box).overflowX !== "visible") sides.push(left, right);
      }
      const crosses = ({ left, right }) => sides.some((side) => left + 1 < side && side < right - 1);
      if (new Set(pieces.map((piece) => piece.top)).size > 1 || pieces.some(crosses)) cut.push(found[0]);
    }
  }
  return cut;
}"""


@pytest.fixture
def faults_of(page):
    """What is wrong with the page that is open, at each size."""
    browser = page.context.new_cdp_session(page)

    def resize(width, text_size):
        browser.send("Page.setFontSizes", {"fontSizes": {"standard": text_size}})
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def faults():
        found = []
        page.wait_for_load_state()
        page.evaluate("document.querySelectorAll('main details').forEach((each) => (each.open = true))")
        for width, text_size in WIDTHS_AND_TEXT_SIZES:
            resize(width, text_size)
            expect(page.locator("body")).to_have_css("font-size", f"{14 * text_size // USUAL_TEXT}px")
            if page.evaluate("document.documentElement.scrollWidth") > width:
                found.append((page.url, width, text_size, "scrolls sideways"))
            if cut := page.evaluate(CUT_NUMBERS):
                found.append((page.url, width, text_size, cut))
        resize(1280, USUAL_TEXT)
        return found

    return faults


def test_every_page_of_a_large_failed_run(page, faults_of, console, bad_third, csv_file, tmp_path):
    name = "A-very-long-name-without-any-space-in-it-2026-03-01"
    launch("import_receipts", manifest_id="done", source=csv_file(receipt(9), name="done.csv"))
    parent = launch("close_day", manifest_id=name, source=bad_third, target=tmp_path / "out.csv", chunk_size=2)
    StepExecution.objects.update(read_count=F("read_count") * 61_728_394, write_count=F("write_count") * 61_728_394)
    InstanceSummary.objects.update(records=123_456_788)
    pages = {"/manifests/?key=R3", f"/instances/bulk/?action=abandon&selected={parent.instance}:1"}
    for instance in (parent.instance, parent.steps[0].child):
        for address in addresses(instance).values():
            answer = console.get(address)
            if answer.status_code == 200 and not answer.streaming and "<html" in answer.text:
                pages.add(address)
    assert len(pages) > 15
    faults = []
    for address in sorted(pages):
        page.goto(address)
        faults += faults_of()
    assert not faults, "\n".join(map(str, faults))


def test_previews_of_large_sums_and_a_bulk_result(page, faults_of, failed, instance_url, csv_file):
    large = csv_file(*(receipt(number, "98765432.10") for number in range(11, 40)), name="large.csv")
    faults = []
    for address in ("/jobs/import_receipts/launch/", f"{instance_url}correct/"):
        page.goto(address)
        page.get_by_label("Import id").fill("LARGE")
        page.get_by_label("Upload the file").set_input_files(large)
        page.get_by_role("button", name="Preview", exact=True).click()
        expect(page.locator("main")).to_contain_text("2,864,197,530.90")
        faults += faults_of()
    page.goto(f"/instances/bulk/?action=restart&selected={failed.instance}:7")
    press(page, "Restart 1 instance")
    expect(page.locator("#results")).to_contain_text("Refused")
    faults += faults_of()
    assert not faults, "\n".join(map(str, faults))


def test_the_time_of_a_step_that_runs_a_child_is_listed_under_its_own_heading(page, failed_family):
    page.goto(f"/instances/{failed_family[0]}/")
    with phone(page):
        expect(page.locator("#totals table")).to_have_class("stacked")
        cells = page.locator("#totals tbody tr").first.locator("td:visible")
        assert [cell.get_attribute("data-label") for cell in cells.all()] == ["Status", "Time"]


def test_on_a_phone_a_link_leads_to_the_files(page, csv_file):
    done = launch("import_receipts", manifest_id="M", source=csv_file(receipt(1)), keep_source=True)
    page.goto(f"/instances/{done.instance}/")
    expect(page.get_by_role("link", name="Go to its files")).to_be_hidden()
    with phone(page):
        expect(page.locator("#files")).not_to_be_in_viewport()
        press(page, "Go to its files")
        expect(page.locator("#files")).to_be_in_viewport()
