from playwright.sync_api import expect

from tests.browser import check_looks
from tests.keyboard import Keyboard
from tests.schedules.support import june, states
from tests.support import receipt


def test_an_operator_skips_pauses_and_backfills_by_keyboard(visit, operator, tick, feed, deliver, settings):
    settings.SESSION_COOKIE_AGE = 100 * 365 * 86_400  # the browser has the true time
    job = feed()
    deliver(june(1), receipt(1)), deliver(june(2), receipt(2))
    tick("2026-06-01 12:00"), tick("2026-06-03 12:00")
    page = visit(operator)
    keyboard = Keyboard(page)
    check_looks(page)

    page.goto("/jobs/feed/")
    check_looks(page, ("dark", "light"))
    keyboard.press("3 June: missing")
    keyboard.press("Skip…")
    keyboard.type("Reason", "Closed")
    check_looks(page)
    keyboard.hit("Enter")
    expect(page.get_by_role("link", name="3 June: skipped")).to_be_visible()

    keyboard.press("Pause…")
    keyboard.type("Reason", "Audit", within="#pause")
    keyboard.hit("Enter")
    expect(page.get_by_role("button", name="Unpause")).to_be_visible()

    keyboard.press("1 June: not scheduled")
    keyboard.press("Backfill…")
    expect(page.get_by_text("a backfill waits until it is unpaused")).to_be_visible()
    check_looks(page)
    keyboard.press("Backfill 1 slot")
    expect(page.get_by_role("link", name="1 June: waiting")).to_be_visible()
    assert states(job, 1, 3) == ["waiting", "done", "skipped"]
