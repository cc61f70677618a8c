import os

import pytest
from playwright.sync_api import expect

from tests.support.browser import CHROMIUM, chromium

TIMEOUT_MS = int(
    os.environ.get("BROWSER_TIMEOUT_MS", "60000")
)  # shorten it to see a failure sooner
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def daemon_toml(module_provider):
    return module_provider.toml()


@pytest.fixture
def page(browser):
    """A tab on which no script may fail, break the page's policy or load from elsewhere."""
    faults = []
    with browser.new_context(locale="en-GB", timezone_id="Asia/Kolkata") as context:
        context.set_default_timeout(TIMEOUT_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: "//127.0.0.1:" in sent.url or faults.append(sent.url))
        yield page
    assert faults == []
