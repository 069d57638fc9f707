"""Fixtures that open a report in Chromium. A test fails on a console error, a dialog or a request."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import require

PHONE = {"width": 360, "height": 700}
_CHROMIUM_ARGUMENTS = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"
)
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser_page():
    """Not shared between modules: Playwright occupies the thread's event loop while it runs."""
    chromium = require(shutil.which("chromium"), "chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=_CHROMIUM_ARGUMENTS.split())
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        browser.close()


@pytest.fixture
def open_report(browser_page, tmp_path):
    page, file, unexpected_events = browser_page, tmp_path / "page.html", []
    listeners = {
        "console": lambda message: unexpected_events.append(message.text),
        "pageerror": lambda error: unexpected_events.append(error.stack),
        "dialog": lambda dialog: (unexpected_events.append(dialog.message), dialog.dismiss()),
        "request": lambda request: (
            request.url.startswith((file.as_uri(), "blob:")) or unexpected_events.append(request.url)
        ),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    page.set_viewport_size({"width": 1280, "height": 720})

    def open_page(html, fragment=""):
        file.write_text(html, encoding="utf-8")
        page.goto("about:blank")
        page.goto(file.as_uri() + fragment)
        page.wait_for_selector("main[data-view]")
        return page

    yield open_page
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert unexpected_events == []


def click_copy_button(page, button):
    """Return the text that `button` puts on the clipboard."""
    element = button.element_handle()
    element.click()
    page.wait_for_function("(button) => button.textContent === 'Copied'", arg=element)
    return page.evaluate("navigator.clipboard.readText()")
