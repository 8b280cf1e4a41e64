"""Fixtures for the tests that open the review page in a browser."""

import pytest
from playwright.sync_api import sync_playwright

from guardrail.review.page import serving
from tests.review.browsers import DESKTOP, launch_chromium


@pytest.fixture(scope="module")  # no longer: Playwright runs an event loop in this thread until it is stopped
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def browser(playwright):
    return launch_chromium(playwright)


@pytest.fixture
def served(queue):
    with serving(queue, reviewer="first") as page:
        yield page


@pytest.fixture(scope="module")
def _reused_tab(browser):
    return browser.new_page(reduced_motion="reduce", timezone_id="Asia/Tokyo")


@pytest.fixture
def tab(_reused_tab, served):
    """Opening a tab is slow, so a module's tests share one. Each has its own port, and so its own storage."""
    tab, errors, requests = _reused_tab, [], []
    listeners = {"pageerror": lambda error: errors.append(error), "request": lambda sent: requests.append(sent.url)}
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size(DESKTOP)
    tab.emulate_media(color_scheme="light")
    yield tab
    tab.goto("about:blank")
    tab.unroute_all()
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == []
    # Chromium draws the icon of a date field from a data: URL.
    foreign = [url for url in requests if not url.startswith((served.url, "data:"))]
    assert foreign + [url for url in requests if served.token in url.partition("#")[0]] == []
