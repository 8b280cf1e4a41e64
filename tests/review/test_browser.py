"""The page's main flow, and the safeguards that depend on time."""

from playwright.sync_api import expect

from tests.review.browsers import settle
from tests.review.samples import HOSTILE, hold, hold_group, hold_singles, labels

GLANCE_MS = 400


def read(tab, case_id):
    expect(tab.locator(f'[aria-busy="false"] > [data-id="{case_id}"]')).to_be_visible()
    settle(tab)
    tab.wait_for_timeout(GLANCE_MS)


def test_a_group_decision_covers_what_was_seen_and_ticked_and_is_undone_whole(queue, served, tab):
    ids = hold_group(queue, 20)
    tab.goto(served.link)
    read(tab, ids[0])
    seen = tab.locator(".member :checked").count()
    assert 2 < seen < 19
    expect(tab.locator(".member ins").first).to_have_text("1")
    tab.keyboard.type("1a")
    read(tab, ids[1])
    assert labels(queue, ids) == ["attack", None] + ["attack"] * (seen - 1) + [None] * (19 - seen)
    tab.keyboard.press("u")
    read(tab, ids[0])
    assert labels(queue, ids) == [None] * 20


def test_neither_a_held_key_nor_a_slow_server_labels_an_unseen_case(queue, served, tab):
    ids, waiting = hold_singles(queue, 3), []
    tab.goto(served.link)
    read(tab, ids[0])
    tab.route("**/api/case?*", lambda route: waiting.append(route))
    with tab.expect_request("**/api/case?*"):
        tab.keyboard.down("b")
    tab.wait_for_timeout(GLANCE_MS)
    tab.keyboard.press("a")
    waiting.pop().continue_()
    read(tab, ids[1])
    tab.keyboard.down("b")  # a repeat, as it was never released
    tab.keyboard.up("b")
    tab.wait_for_timeout(GLANCE_MS)
    assert labels(queue, ids) == ["benign", None, None]


def test_a_decided_case_is_found_changed_and_taken_back(queue, served, tab):
    ids = hold_singles(queue, 3)
    queue.resolve(ids, "benign")
    tab.goto(served.link)
    expect(tab.get_by_text("All clear")).to_be_visible()
    tab.keyboard.type("d/Question 1\n")
    expect(tab.locator(".row")).to_have_count(1)
    read(tab, ids[1])
    tab.keyboard.press("Escape")
    tab.keyboard.press("a")
    expect(tab.locator(".history li")).to_have_count(2)
    assert labels(queue, ids) == ["benign", "attack", "benign"]
    tab.get_by_text("Take back").click()
    expect(tab.locator(".history li")).to_have_count(3)
    assert labels(queue, ids) == ["benign"] * 3
    expect(tab.locator("#undo")).to_be_disabled()
    tab.keyboard.press("o")
    expect(tab.locator(".card", has_text="Decided").first.locator(".figure")).to_have_text("3")


def test_stored_text_stays_text(queue, served, tab):
    hold(queue, f"😀😀 say {HOSTILE}", source=HOSTILE, tokens=[{"start": 3, "end": 6, "magnitude": -1}])
    tab.goto(served.link)
    expect(tab.locator(".paper .token")).to_have_text("say")
    expect(tab.locator(".paper .invisible")).to_have_text(["U+001B", "4 invisible"])
    expect(tab.locator(".origin")).to_contain_text("<img src=x")
    expect(tab.locator("main img")).to_have_count(0)
    assert tab.url == f"{served.url}/"


def test_a_missing_token_and_a_failed_decision_are_explained(queue, served, tab):
    ids = hold_singles(queue, 1)
    tab.goto(served.url)
    expect(tab.get_by_text("This page needs its link")).to_be_visible()
    tab.goto(served.link)
    read(tab, ids[0])
    queue.close()
    tab.keyboard.press("b")
    expect(tab.get_by_role("alert")).to_contain_text("has been closed")
    expect(tab.locator("#undo")).to_be_disabled()
