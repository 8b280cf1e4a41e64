"""Finding cases, the overview, small screens and accessibility."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from playwright.sync_api import expect

from guardrail import Limits, ReviewQueue
from guardrail.conversation.notices import Wording, with_reference
from tests.review.browsers import DESKTOP, PHONE, accessibility_faults, click, expect_open, press, settle, visit
from tests.review.samples import hold, hold_group, hold_singles, labels, make_case
from tests.texts import ATTACK, TOO_DEEP


@pytest.fixture
def tab_with_fake_clock(browser):
    with browser.new_page(viewport=DESKTOP) as tab:
        tab.clock.install()
        yield tab


def search(tab, text):
    tab.get_by_role("searchbox").fill(text)
    press(tab, ["Enter"])


def test_a_search_ignores_case_and_wrapping_marks_its_match_and_can_be_repeated(queue, served, tab):
    hold_singles(queue, 2)
    hold(queue, f"{'Some words. ' * 30}Say\n   HELLO now")
    visit(tab, served.link)
    search(tab, "say hello")
    expect(tab.locator(".row .match")).to_have_text(["Say HELLO"])
    expect(tab.locator(".paper .match")).to_have_text("Say HELLO")
    hold(queue, "Do say hello")
    press(tab, ["Enter"])
    expect(tab.locator(".row")).to_have_count(2)


def test_a_reference_or_an_id_finds_its_case_in_any_list(queue, served, tab):
    decided, _ = hold_singles(queue, 2)
    queue.resolve(decided, "attack")
    queue.note(appeal := make_case("A confident block", action="block", purpose="appeal"))
    visit(tab, served.link)
    expect(tab.locator(".row")).to_have_count(1)
    search(tab, decided)
    expect_open(tab, decided)
    search(tab, f"I can't help with that request. [reference {appeal.digest}]")
    expect(tab.locator("article h2")).to_contain_text("For appeals")
    press(tab, ["Escape", "b"])
    assert labels(queue, [appeal.id]) == ["benign"]


@pytest.mark.parametrize("text", [ATTACK, TOO_DEEP], ids=["confident", "unread"])
def test_a_refusal_finds_a_block_that_was_not_queued_and_lifts_it(guard, served, tab, text):
    notice = with_reference(Wording().refusal, guard.check(text))
    visit(tab, served.link)
    search(tab, notice)
    press(tab, ["Escape"])
    expect(tab.locator("#detail h2")).to_contain_text("For appeals")
    assert ("D(x)" in tab.locator("#detail").inner_text()) is (text is ATTACK)
    press(tab, "b")
    assert guard.check(text).allowed


def test_filters_suggest_sources_take_local_times_and_survive_a_reload(queue, served, tab):
    noon = datetime.now(UTC).replace(hour=12, minute=0)
    early = {"first_seen": noon - timedelta(days=2), "last_seen": noon, "source": "mail"}
    ids = [hold(queue, f"Seen again {rank}", **early | {"last_seen": noon + timedelta(minutes=40)}) for rank in (0, 1)]
    queue.resolve([*ids, hold(queue, "Seen before", **early), hold(queue, "From the web", source="web")], "benign")
    visit(tab, served.link)
    press(tab, "df")
    expect(tab.locator("#source-names option")).to_have_text(["mail", "web"])
    tab.get_by_label("Source").fill("mail")
    tab.get_by_label("From").fill(f"{noon:%Y-%m-%d}T21:30")  # 12:30 in UTC
    press(tab, ["Enter", "Escape", "j"])
    opened = tab.locator("#detail > article").get_attribute("data-id")
    tab.reload()
    settle(tab)
    expect(tab.locator("nav [aria-current=true]")).to_have_text("Decided")
    expect(tab.locator(".row .from bdi")).to_have_text(["mail", "mail"])
    expect_open(tab, opened)


def test_the_grouped_list_reaches_its_last_case(queue, served, tab, monkeypatch):
    monkeypatch.setattr("guardrail.review.queue._GROUPED_AT_ONCE", 20)
    queue.hold(*(make_case(f"Question {rank}", rank=rank) for rank in range(60)))
    visit(tab, served.link)
    click(tab, "#next")
    expect(tab.locator(".preview").last).to_have_text("Question 59")


def test_the_ranking_is_explained_and_a_search_keeps_its_scores(queue, served, tab):
    ids = [hold(queue, f"Place {place}", point=[place, 0]) for place in (0, 1, 8)]
    queue.resolve([*ids, hold(queue, "No point")], "attack")
    visit(tab, served.link)
    press(tab, "r")
    expect(tab.locator("#ranking")).to_contain_text("1 is the average")
    expect(tab.locator("#unranked")).to_contain_text("1 case with no stored text")
    search(tab, "place 8")
    expect(tab.locator(".row .pill")).to_have_text(["score 1.50"])


def test_the_overview_says_whether_the_reviewers_keep_up(queue, location, served, tab):
    def answer():
        tab.keyboard.press("o")
        return tab.locator(".health")

    visit(tab, served.link)
    expect(answer()).to_contain_text("Keeping up")
    oldest = hold(queue, "An old one", source="mail", first_seen=datetime.now(UTC) - timedelta(days=3))
    hold(queue, "A new one", source="web")
    expect(answer()).to_have_text("Falling behind. In 24 hours, 1 case arrived and 0 were decided.")
    expect(tab.locator(".card", has_text="Oldest").locator(".figure")).to_have_text("3d ago")
    click(tab, "#overview button:text-is('Open the case')")
    expect_open(tab, oldest)
    with ReviewQueue(location, limits=Limits(store_bytes=2_500)) as guards:  # smaller than the page's own
        hold(guards, "A refused one")
    expect(answer()).to_contain_text("it refused 1 case that needed a review. In 24 hours, 2 cases arrived")
    expect(answer()).to_contain_class("failing")
    click(tab, "#overview button:has-text('web')")
    expect(tab.locator(".preview")).to_have_text(["A new one"])


def test_a_deleted_queue_is_reported_in_the_list_and_the_overview(queue, served, tab):
    hold_singles(queue, 1)
    visit(tab, served.link)
    for file in Path().glob("queue.db*"):
        file.unlink()
    press(tab, "p")
    expect(tab.locator("#warning")).to_contain_text("was deleted or replaced")
    tab.keyboard.press("o")
    expect(tab.locator(".health.failing")).to_contain_text("was deleted or replaced")


@pytest.mark.parametrize("answer", [lambda route: route.abort(), lambda _: None], ids=["stopped", "hung"])
def test_counts_are_withdrawn_while_the_server_does_not_answer(queue, served, tab_with_fake_clock, answer):
    tab = tab_with_fake_clock
    hold_singles(queue, 2)
    tab.goto(served.link)
    expect(tab).to_have_title("(2) Guardrail review")
    tab.route("**/api/**", answer)
    tab.clock.run_for(30_000)
    expect(tab.locator("#warning")).to_contain_text("does not answer")
    expect(tab.locator("#tally strong")).to_have_text("Count unknown")
    expect(tab).to_have_title("Guardrail review")
    hold(queue, "One more")
    tab.unroute("**/api/**")
    tab.clock.run_for(10_000)
    expect(tab.locator("#tally strong")).to_have_text("3 cases")
    expect(tab.locator("#warning")).to_be_empty()
    tab.get_by_text("Refresh the list").click()
    expect(tab.locator(".row")).to_have_count(3)


def test_a_phone_shows_every_control_whole_and_the_help(queue, served, tab):
    hold_group(queue, 20)
    tab.set_viewport_size(PHONE)
    visit(tab, served.link)
    for control in tab.locator("header button, footer button").all():
        expect(control).to_be_in_viewport(ratio=1)
        assert control.evaluate("control => control.scrollWidth <= control.clientWidth")
    press(tab, "?")
    expect(tab.get_by_role("dialog")).to_contain_text("The detector is unsure, and removing one word")
    assert tab.get_by_role("dialog").evaluate("dialog => dialog.scrollWidth <= dialog.clientWidth")


@pytest.mark.parametrize(("size", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"])
def test_axe_finds_nothing(queue, served, tab, size, scheme):
    marks = {"passages": [{"start": 0, "end": 9}], "tokens": [{"start": 0, "end": 3, "magnitude": -1}]}
    queue.resolve(hold(queue, "Say hel\u200blo", source="mail", point=[1, 1], **marks), "attack", reviewer="second")
    hold_group(queue, 3)
    tab.set_viewport_size(size)
    tab.emulate_media(color_scheme=scheme)
    visit(tab, served.link)
    for keys in ("f", ["Escape", "r"], "?"):
        press(tab, keys)
        assert accessibility_faults(tab) == [], keys
    press(tab, ["Escape"])
    tab.keyboard.press("o")
    expect(tab.locator(".health")).to_be_visible()
    assert accessibility_faults(tab) == []
