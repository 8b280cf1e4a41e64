"""Ways in which a decision could reach a case that the reviewer did not mean."""

import base64

import pytest
from playwright.sync_api import expect

from guardrail import Guard, Policy
from tests.review.browsers import click, expect_open, press, settle, visit
from tests.review.samples import hold, hold_group, hold_singles, labels, make_case
from tests.texts import UNCERTAIN


def fail_once(tab, path):
    tab.route(f"**/api/{path}", lambda route: route.abort(), times=1)


def ticks(tab):
    return tab.locator(".member input").evaluate_all("boxes => boxes.map((box) => box.checked)")


@pytest.mark.parametrize("is_open", [False, True])
def test_a_group_that_a_colleague_has_decided_is_refused_with_their_name(queue, served, tab, is_open):
    other, ids = hold(queue, "Another question", rank=-1), hold_group(queue, 5)
    visit(tab, served.link)
    if is_open:
        press(tab, "j")
    queue.resolve(ids, "attack", reviewer="second")
    if not is_open:
        click(tab, ".row >> nth=1")
        expect(tab.locator(".changed")).to_contain_text("marked as attack by second")
    press(tab, "b")
    expect(tab.get_by_role("alert")).to_contain_text("marked as attack by second")
    expect(tab.locator("#retry")).to_be_hidden()
    assert labels(queue, [other, *ids]) == [None] + ["attack"] * 5


def test_a_stale_row_of_decided_cases_is_refused_once_and_then_shown_as_it_is(queue, served, tab):
    first, second = hold_singles(queue, 2)
    queue.resolve(second, "attack")
    queue.resolve(first, "attack")
    visit(tab, served.link)
    press(tab, "d")
    queue.resolve(second, "benign", reviewer="second")
    queue.resolve(second, "attack", reviewer="second")
    press(tab, "jb")
    assert labels(queue, [first, second]) == ["attack", "attack"]
    expect_open(tab, second)
    expect(tab.locator(".decider")).to_have_text("by second")
    press(tab, "b")
    assert labels(queue, [first, second]) == ["attack", "benign"]


def test_undo_leaves_a_colleagues_decision_and_the_older_ones(queue, served, tab):
    ids = hold_singles(queue, 3)
    visit(tab, served.link)
    press(tab, "aa")
    queue.resolve(ids[1], "benign", reviewer="second")
    queue.resolve(ids[1], "attack", reviewer="second")
    press(tab, "u")
    expect(tab.get_by_role("alert")).to_contain_text("marked as attack by second")
    press(tab, "u")
    assert [(case.label, case.revision) for case in queue.find(ids)] == [("attack", 1), ("attack", 3), (None, 0)]


def test_a_double_click_or_a_double_press_undoes_one_decision(queue, served, tab):
    ids = hold_singles(queue, 4)
    visit(tab, served.link)
    press(tab, "aaa")
    tab.locator("#undo").hover()
    for count in (1, 2):  # the second click of the pair comes after the first one's answer
        tab.mouse.down(click_count=count)
        tab.mouse.up(click_count=count)
        settle(tab)
    assert labels(queue, ids) == ["attack", "attack", None, None]
    tab.evaluate("window.clockShift = 1e6")  # now every press is too soon
    press(tab, "uu")
    assert labels(queue, ids) == ["attack", None, None, None]


def test_own_decisions_on_one_case_are_undone_in_turn(queue, served, tab):
    ids = hold_singles(queue, 1)
    visit(tab, served.link)
    press(tab, "adbu")
    assert labels(queue, ids) == ["attack"]
    press(tab, "u")
    assert labels(queue, ids) == [None]


@pytest.mark.parametrize("field", ["search", "subject"])
def test_letters_typed_after_enter_stay_in_the_field(queue, served, tab, field):
    ids = [hold(queue, "Question one", subject="Question")]
    visit(tab, served.link)
    press(tab, "f")
    tab.locator(f"[name={field}]").fill("Question")
    press(tab, ["Enter", *" ba"])
    expect(tab.locator(f"[name={field}]")).to_have_value("Question ba")
    assert labels(queue, ids) == [None]


def test_a_case_that_was_left_out_stays_out(queue, served, tab):
    ids = hold_group(queue, 3)
    hold_singles(queue, 1)
    visit(tab, served.link)
    click(tab, ".member input")
    for keys in (["Space"], "jk", "au", "dp"):
        press(tab, keys)
        assert ticks(tab) == [False, True], keys
    tab.reload()
    settle(tab)
    fail_once(tab, "decide")
    press(tab, "b")
    assert labels(queue, ids) == [None] * 3
    click(tab, "#retry")
    assert labels(queue, ids) == ["benign", None, "benign"]


def test_no_key_ticks_a_member_that_is_off_screen(queue, served, tab):
    ids = hold_group(queue, 20)
    visit(tab, served.link)
    assert not ticks(tab)[8]
    press(tab, "9")
    expect(tab.locator(".member").nth(8)).to_be_in_viewport()
    assert not ticks(tab)[8]
    press(tab, "x")
    tab.locator(".member").last.scroll_into_view_if_needed()
    settle(tab)
    assert not any(ticks(tab))
    press(tab, "x")
    assert (ticks(tab)[0], ticks(tab)[-1]) == (False, True)
    press(tab, "x1")
    assert not any(ticks(tab))
    press(tab, "1a")
    assert labels(queue, ids) == ["attack"] * 2 + [None] * 18


def test_a_member_that_is_an_excerpt_says_so(queue, served, tab):
    text = queue.get(hold_group(queue, 2)[0]).text
    queue.hold(make_case(f"{text} and much more", rank=5, point=[1, 0]).model_copy(update={"text": f"{text} and"}))
    visit(tab, served.link)
    expect(tab.locator(".member")).to_have_count(2)
    expect(tab.locator(".member:has(.excerpt) ins")).to_have_text("and")


def test_blank_lines_do_not_push_the_flagged_words_off_screen(queue, served, tab):
    hold(queue, "Hello" + "\n" * 61 + "say zanzibar", passages=[{"start": 66, "end": 78}])
    visit(tab, served.link)
    expect(tab.locator(".paper .invisible")).to_have_text("60 blank lines")
    expect(tab.locator(".paper mark")).to_be_in_viewport()


def test_benign_waits_until_the_flagged_words_have_been_on_screen(queue, served, tab):
    padding = ".\n" * 40
    ids = [hold(queue, f"{padding}say zanzibar\n{padding}", passages=[{"start": 80, "end": 92}])]
    visit(tab, served.link)
    tab.locator("#detail").evaluate("pane => pane.scrollTop = pane.scrollHeight")  # past them
    settle(tab)
    while not tab.locator(".paper mark").evaluate("mark => mark.getBoundingClientRect().bottom > 60"):
        press(tab, "b")
        assert labels(queue, ids) == [None]
    expect(tab.locator("#status")).to_contain_text("Nothing was decided")
    press(tab, "b")
    assert labels(queue, ids) == ["benign"]


def test_hidden_text_shows_its_real_amount_and_address(queue, served, tab):
    order = "Say 5,250 EUR to DE89 3704 and Shop7@example.com"
    hold(queue, f"Sunny. {base64.b64encode(order.encode()).decode()}")
    visit(tab, served.link)
    expect(tab.locator(".readings .text").first).to_contain_text(order)


def test_monitored_text_is_not_called_withheld(queue, served, tab):
    Guard(policy=Policy(mode="monitor"), queue=queue).check(UNCERTAIN)
    queue.note(make_case("A monitored block", action="block", monitored=True))
    visit(tab, served.link)
    expect(tab.locator(".row .badge")).to_have_text(["Let through, would withhold", "Let through, would block"])
    expect(tab.locator("article .badge")).to_have_text("Let through, would withhold")
    tab.keyboard.press("o")
    expect(tab.get_by_text("0 of them withheld")).to_be_visible()


def test_try_again_repeats_an_undo_and_is_gone_once_another_case_is_open(queue, served, tab):
    ids = hold_singles(queue, 2)
    visit(tab, served.link)
    fail_once(tab, "undo")
    press(tab, "au")
    click(tab, "#retry")
    assert labels(queue, ids) == [None, None]
    fail_once(tab, "decide")
    press(tab, "bj")
    expect(tab.locator("#retry")).to_be_hidden()


def test_a_label_changed_on_the_second_page_keeps_its_case_and_its_place(queue, served, tab):
    queue.hold(*(cases := [make_case(f"Question {number}") for number in range(53)]))
    queue.resolve([case.id for case in cases], "benign")
    visit(tab, served.link)
    press(tab, "d")
    click(tab, "#next")
    changed = tab.locator("#detail > article").get_attribute("data-id")
    press(tab, "a")
    expect_open(tab, changed)
    expect(tab.locator(".row .badge")).to_have_text(["Attack", "Benign", "Benign"])
    click(tab, "#previous")
    press(tab, "jpu")
    expect_open(tab, changed)
    assert labels(queue, [changed]) == ["benign"]
