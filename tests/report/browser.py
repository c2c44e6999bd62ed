"""Real Chromium, with no network, for the report's tests and the README's picture."""

import os
import shutil
from contextlib import contextmanager


def find_chromium():
    """The browser that RACKSLICE_CHROMIUM names, or one on the PATH, or None."""
    names = [os.environ.get("RACKSLICE_CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def launch(executable):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-gpu"])
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_report(browser, path, width=1200):
    """The page with its charts drawn. A request, a script error or a dialog is a failure."""
    faults = []
    with browser.new_context(offline=True, viewport={"width": width, "height": 900}) as context:
        context.set_default_timeout(120_000)
        page, url = context.new_page(), path.resolve().as_uri()
        page.on("request", lambda request: request.url == url or faults.append(request.url))
        page.on("pageerror", faults.append)
        # What the page's own security policy blocks is reported here, and not as a request.
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        assert not faults, faults
        page.locator(".chart:not([data-drawn])").first.wait_for(state="detached")
        yield page
        assert not faults, faults
