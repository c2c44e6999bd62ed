"""The browser, or the reason why its tests cannot run."""

import os
from importlib.util import find_spec

import pytest

from tests.report.browser import find_chromium, launch


# Not for the whole session: Playwright keeps an event loop running until it is closed.
@pytest.fixture(scope="module")
def browser():
    executable = find_chromium()
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    if executable is None:
        give_up("no Chromium: run .ci/install-browser, or set RACKSLICE_CHROMIUM to one")
    if find_spec("playwright") is None:
        give_up("no Playwright: pip install playwright")
    with launch(executable) as launched:
        yield launched
