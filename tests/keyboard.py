"""Works a page as a person without a mouse does."""

import pytest
from playwright.sync_api import expect

MILLISECONDS_BETWEEN_KEYS = 40
MILLISECONDS_TO_THINK = 300
MOST_TABS = 80

HAS_FOCUS = "element => element === document.activeElement"
IS_BEFORE_FOCUS = """element =>
    Boolean(document.activeElement.compareDocumentPosition(element) & Node.DOCUMENT_POSITION_PRECEDING)"""
NEXT_LIVE_UPDATE = """() => new Promise((resolve, reject) => {
    if (!document.querySelector("[hx-trigger='every 1s'], [hx-trigger='every 2s'], [hx-trigger='every 3s']")) resolve();
    document.addEventListener("htmx:afterSettle", () => resolve(), {once: true});
    setTimeout(() => reject(new Error("The page does not update itself.")), 60_000);
})"""


class Keyboard:
    """It never clicks, and never moves the focus by script."""

    def __init__(self, page):
        self.page = page

    def hit(self, *keys):
        for key in keys:
            self.page.keyboard.press(key, delay=MILLISECONDS_BETWEEN_KEYS)

    def go_to(self, control):
        """Tabs to it, and stays there until a page that follows running work has updated itself."""
        expect(control).to_be_visible()
        self.page.wait_for_load_state()
        for _ in range(MOST_TABS):
            if control.evaluate(HAS_FOCUS):
                break
            self.hit("Shift+Tab" if control.evaluate(IS_BEFORE_FOCUS) else "Tab")
        else:
            pytest.fail(f"The keyboard does not reach {control}.")
        self.page.wait_for_timeout(MILLISECONDS_TO_THINK)
        self.page.evaluate(NEXT_LIVE_UPDATE)
        expect(control).to_be_focused()

    def press(self, name, within="main"):
        """The first button, link or summary that has this in its name."""
        part = self.page.locator(within)
        buttons, links = part.get_by_role("button", name=name), part.get_by_role("link", name=name)
        self.go_to(buttons.or_(links).or_(part.locator("summary", has_text=name)).first)
        self.hit("Enter")

    def type(self, label, text, within="main"):
        """In a list, this chooses the entry that begins with the text."""
        self.go_to(self.page.locator(within).get_by_label(label))
        self.page.keyboard.type(text, delay=MILLISECONDS_BETWEEN_KEYS)

    def tick(self, label):
        self.go_to(self.page.get_by_label(label))
        self.hit("Space")

    def choose_file(self, label, path):
        with self.page.expect_file_chooser() as dialog:
            self.go_to(self.page.get_by_label(label))
            self.hit("Space")
        dialog.value.set_files(path)

    def download(self, name, within="main"):
        with self.page.expect_download() as download:
            self.press(name, within)
        return download.value
