"""Start browsers, drive the review page, and check a page's accessibility."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from tests.conftest import ROOT
from tests.programs import program

DESKTOP, PHONE = {"width": 1200, "height": 800}, {"width": 375, "height": 667}
_AXE = ROOT / "build/node_modules/axe-core/axe.min.js"
_CHROMIUM_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
_FIREFOX_OFFLINE = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
}
# The page drops a key that comes too soon after a case. With its clock behind, none does, and tests need not wait.
SHIFT_CLOCK = """
window.clockShift = -1e6;
performance.now = () => Performance.prototype.now.call(performance) + window.clockShift;
"""
SETTLE = """async () => {
  const frame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
  for (let tries = 0; !document.querySelector("#detail > *") || document.querySelector("[aria-busy=true]"); tries++) {
    if (tries > 4000) throw new Error("the page stays busy");
    await new Promise((resolve) => setTimeout(resolve, 5));
  }
  await frame();
}"""


def launch_chromium(playwright):
    return playwright.chromium.launch(executable_path=program("chromium"), args=[*_CHROMIUM_OFFLINE, "--disable-gpu"])


@contextmanager
def launched_firefox(folder):
    """The system's own Firefox, through Mozilla's driver. Playwright needs a build of its own."""
    from marionette_driver.marionette import Marionette

    path = shutil.which("firefox-esr") or program("firefox")
    firefox = Marionette(bin=path, port=0, headless=True, prefs=_FIREFOX_OFFLINE, workspace=str(folder))
    try:
        firefox.start_session()
        firefox.set_window_rect(**DESKTOP)
        yield firefox
    finally:
        firefox.quit(in_app=False)
        firefox.cleanup()


def visit(tab, link):
    tab.add_init_script(SHIFT_CLOCK)
    tab.goto(link)
    settle(tab)


def settle(tab):
    """Wait until the page has nothing more to load, and has drawn it."""
    tab.evaluate(SETTLE)


def press(tab, keys):
    for key in keys:
        tab.keyboard.press(key)
        settle(tab)


def click(tab, selector, **options):
    tab.locator(selector).first.click(**options)
    settle(tab)


def expect_open(tab, case_id):
    expect(tab.locator("#detail > article")).to_have_attribute("data-id", case_id)


def accessibility_faults(tab):
    """What axe-core finds, of any impact."""
    if not _AXE.exists():
        stop = pytest.fail if os.environ.get("GUARDRAIL_TEST_ALL") else pytest.skip
        stop("needs axe-core: npm install --prefix build axe-core")
    if not tab.evaluate("'axe' in window"):
        tab.evaluate(_AXE.read_text(encoding="utf-8"))
    violations = tab.evaluate("axe.run({ resultTypes: ['violations'], preload: false })")["violations"]
    return [
        (each["id"], each["impact"], node["html"], node["failureSummary"])
        for each in violations
        for node in each["nodes"]
    ]
