"""A shared page in several browsers."""

import socket
from collections import Counter
from contextlib import contextmanager
from random import Random

import pytest
from playwright.sync_api import expect

from guardrail.review.page import serving
from tests.review.browsers import DESKTOP, SETTLE, SHIFT_CLOCK, launch_chromium, launched_firefox, press, settle, visit
from tests.review.samples import hold, hold_group, hold_singles, labels

STEPS = 200
KEYS = "aaabbbuuujk1xppd"
# What the reviewer has in front of them, read from the page and not from its requests.
SCREEN = """() => {
  const article = document.querySelector("#detail > article");
  const isCurrent = article && !article.querySelector(".changed");
  return isCurrent ? [article.dataset.id, article.querySelectorAll(".history li").length] : null;
}"""
CLICK = """([selector, share]) => {
  const found = document.querySelectorAll(selector);
  found[Math.floor(share * found.length)]?.click();
}"""


@contextmanager
def sharing(queue, **options):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with serving(queue, port=port, url=f"http://127.0.0.1:{port}", **options) as page:
        yield page


@pytest.mark.parametrize("location", ["postgresql"], indirect=True)
def test_two_reviewers_acting_at_random_overwrite_no_decision_unseen(queue, playwright, browser):
    ids, random, seen = hold_group(queue, 4) + hold_singles(queue, 8), Random(0), Counter()
    with sharing(queue) as page, launch_chromium(playwright) as other:
        tabs = {
            name: each.new_page(viewport={"width": 900, "height": 700}, reduced_motion="reduce")
            for name, each in (("first", browser), ("second", other))
        }
        errors, logs = [], {id_: [] for id_ in ids}
        for name, tab in tabs.items():
            tab.on("pageerror", lambda error: errors.append(error))
            tab.on("response", lambda response: seen.update([response.status]))
            visit(tab, f"{page.url}/#{queue.reviewers.add(name, scopes='all')}")

        while seen["steps"] < STEPS:
            # Often both act before either has an answer.
            acting = random.sample(list(tabs), random.choice([1, 2]))
            screens = {name: tabs[name].evaluate(SCREEN) for name in acting}
            actions = {name: random.choice([*KEYS, ".row", ".row", ".history button"]) for name in acting}
            for name, action in actions.items():
                if len(action) == 1:
                    tabs[name].keyboard.press(action)
                else:
                    tabs[name].evaluate(CLICK, [action, random.random()])
            for name in acting:
                settle(tabs[name])
            seen["steps"] += len(acting)

            history = queue.history(ids)
            for id_, log in logs.items():
                for decision in [each for each in history if each.case_id == id_][len(log) :]:
                    name, current = decision.reviewer, current_decision(log)
                    if current and (current.reviewer, log[-1].reviewer) != (name, name):
                        assert actions[name] != "u", "undo took back a colleague's work"
                        assert screens[name] == [id_, len(log)], "a decision was overwritten unseen"
                        seen["overruled"] += 1
                    seen["undone" if decision.is_undo else "decided"] += 1
                    log.append(decision)
        tabs["first"].close()
    assert errors == []
    assert all(seen[outcome] > 0 for outcome in ("decided", "undone", "overruled", 409))
    assert {status for status in seen if isinstance(status, int)} == {200, 409}


def current_decision(log):
    stack = []
    for decision in log:
        stack = stack[:-1] if decision.is_undo else [*stack, decision]
    return stack[-1] if stack else None


def test_a_revoked_reviewer_loses_the_cases_on_screen(queue, browser):
    ids = [hold(queue, "For the shop", scope="shop"), hold(queue, "For the blog", scope="blog")]
    with sharing(queue) as page, browser.new_page(viewport=DESKTOP) as tab:
        visit(tab, f"{page.url}/#{queue.reviewers.add('first', scopes=['shop'])}")
        expect(tab.locator("header .reviewer")).to_have_text("Reviewing as first in shop")
        expect(tab.locator(".preview")).to_have_text(["For the shop"])
        queue.reviewers.revoke("first")
        press(tab, "b")
        expect(tab.get_by_text("if it has been revoked")).to_be_visible()
        assert "For the shop" not in tab.content()
    assert labels(queue, ids) == [None, None]


def test_the_page_works_under_a_prefix_of_a_proxy_that_signs_people_in(queue, browser):
    ids, url = hold_singles(queue, 2), "https://review.example.com/guard"
    queue.reviewers.add("first@example.com", scopes=[None])
    trust = {"identity_header": "X-Email", "trusted_proxies": ["127.0.0.1"]}
    with serving(queue, url=url, **trust) as page, browser.new_page(viewport=DESKTOP) as tab:

        def proxy(route):
            """Answers every request of the tab, so none leaves this machine."""
            if not route.request.url.startswith(url):
                return route.abort()
            headers = route.request.all_headers() | {"X-Email": "first@example.com"}
            return route.fulfill(response=route.fetch(url=route.request.url.replace(url, page.url), headers=headers))

        tab.route("**", proxy)
        visit(tab, f"{url}/")
        press(tab, "a")
        assert [case.reviewer for case in queue.find(ids)] == ["first@example.com", None]
        tab.route("**/api/decide", lambda route: route.fulfill(status=502, content_type="text/html", body="<h1>No"))
        press(tab, "a")
        expect(tab.get_by_role("alert")).to_contain_text("The server answered with status 502.")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::ResourceWarning")  # in Mozilla's driver
def test_the_main_flow_in_firefox(queue, tmp_path):
    ids = hold_group(queue, 3) + hold_singles(queue, 2)
    enter, escape = "\ue007", "\ue00c"  # WebDriver's names
    with sharing(queue) as page, launched_firefox(tmp_path) as firefox:

        def find(selector):
            return firefox.find_element("css selector", selector)

        def settle():
            firefox.execute_async_script(f"({SETTLE})().then(arguments[0])", sandbox=None)

        def type_keys(keys):
            for key in keys:
                firefox.actions.sequence("key", "keyboard").send_keys(key).perform()
                settle()

        firefox.timeout.implicit = 20
        firefox.navigate(f"{page.url}/#{queue.reviewers.add('first', scopes='all')}")
        firefox.execute_script(SHIFT_CLOCK, sandbox=None)
        settle()
        type_keys("p")
        find(".member :checked").click()
        type_keys(" aub")
        assert labels(queue, ids) == ["benign", None, "benign", None, None]
        type_keys(f"/N 1{enter}{escape}")
        assert find("#detail > article").get_attribute("data-id") == ids[4]
        queue.resolve(ids[4], "attack", reviewer="second")
        type_keys("b")
        assert "marked as attack by second" in find("#problem").text
        firefox.actions.sequence("key", "keyboard").send_keys("o").perform()
        assert "5 cases arrived and 3 were decided" in find(".health").text
