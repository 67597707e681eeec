"""Fixtures and helpers for a real browser."""

import shutil
from contextlib import contextmanager

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.db import connection
from playwright.sync_api import expect, sync_playwright

from tests.missing import unavailable


@contextmanager
def chromium(monkeypatch):
    """Gives a function that opens a page. Any error in its console, as from the security policy, fails the test."""
    browser_path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser_path is None:
        unavailable("Chromium is not installed")
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "1")  # Playwright keeps an event loop in this thread
    expect.set_options(timeout=60_000)
    errors = []

    def new_page(**options):
        page = browser.new_page(**options)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        return page

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path) as browser:
        yield new_page
        connection.close()  # under the event loop, Django opened another one
    assert errors == []


@pytest.fixture
def visit(live_server, child_environment, monkeypatch):
    """Logs a user in, in a real browser."""

    def log_in(user, **options):
        page = new_page(base_url=live_server.url, **options)
        page.goto("/")
        page.get_by_label("Username").fill(user.username)
        page.get_by_label("Password").fill("a password")
        page.get_by_role("button", name="Log in").click()
        expect(page.get_by_role("heading", name="Attention")).to_be_visible()
        return page

    with chromium(monkeypatch) as new_page:
        yield log_in


@pytest.fixture
def page(visit, operator):
    return visit(operator)


def press(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).or_(
        page.locator("summary", has_text=name)
    ).first.click()


def check_looks(page, schemes=("light",)):
    """No serious accessibility finding, and nothing wider than a phone."""
    page.wait_for_load_state()
    for scheme in schemes:
        page.emulate_media(color_scheme=scheme)
        found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False}).response["violations"]
        serious = [
            (each["id"], each["nodes"][0]["html"]) for each in found if each["impact"] in ("serious", "critical")
        ]
        assert serious == [], page.url
    with phone(page):
        assert page.evaluate("document.documentElement.scrollWidth") == 390, page.url


@contextmanager
def phone(page):
    usual = page.viewport_size
    page.set_viewport_size({"width": 390, "height": 800})
    yield
    page.set_viewport_size(usual)
