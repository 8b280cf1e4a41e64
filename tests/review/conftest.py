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


@pytest.fixture
def tab(browser, served):
    errors, requests = [], []
    with browser.new_context(viewport=DESKTOP, reduced_motion="reduce", timezone_id="Asia/Tokyo") as context:
        tab = context.new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("request", lambda request: requests.append(request.url))
        yield tab
    assert errors == []
    # Chromium draws the icon of a date field from a data: URL.
    foreign = [url for url in requests if not url.startswith((served.url, "data:"))]
    assert foreign + [url for url in requests if served.token in url.partition("#")[0]] == []
