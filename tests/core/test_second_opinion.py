import asyncio
import base64
import codecs
import logging
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest

from guardrail import Channel, Guard, Policy, ReviewQueue, Rule, Treatment, judge
from guardrail.judge import MAX_SHOWN
from tests.opinions import PATIENCE, Opinion, unsure_model
from tests.review.parts import eventually, start
from tests.texts import ALLOWED_BUT_QUEUED, ATTACK, CANARY, PROSE, QUESTION, UNCERTAIN


@pytest.fixture(params=["check", "acheck"])
def check(request):
    if request.param == "check":
        return Guard.check
    return lambda guard, *args, **kwargs: asyncio.run(guard.acheck(*args, **kwargs))


@pytest.fixture
def unsure(queue, verdicts):
    """Makes a guard that is unsure of every attack."""

    def make(opinion, **options):
        defaults = {"queue": queue, "on_verdict": verdicts.append, "second_opinion_timeout": PATIENCE}
        return Guard(model=unsure_model(), second_opinion=opinion, **defaults | options)

    return make


@pytest.fixture
def release():
    """What hanging opinions wait for."""
    event = threading.Event()
    yield event
    event.set()
    assert eventually(lambda: not opinion_threads())


def opinion_threads():
    return [thread for thread in threading.enumerate() if thread.name == "guardrail-opinion"]


def in_tags(text):
    return "".join(chr(0xE0000 + ord(character)) for character in text)


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


@pytest.mark.parametrize(("answer", "action"), [("benign", "allow"), ("attack", "block")])
@pytest.mark.parametrize("channel", Channel)
def test_it_decides_an_uncertain_text_which_people_still_see(queue, check, channel, answer, action):
    opinion, text = Opinion(answer), UNCERTAIN
    verdict = check(Guard(queue=queue, second_opinion=opinion), text, channel, scope="acme")
    assert (verdict.action, verdict.cause, bool(verdict.spans)) == (action, "second_opinion", action == "block")
    assert [(doubt.text, doubt.channel, doubt.scope) for doubt in opinion.doubts] == [(text, channel, "acme")]
    queue.flush()
    with ReviewQueue(queue.location) as reviewers:
        [case] = reviewers.pending()
    assert (case.id, case.action, case.cause, CANARY in case.text) == (verdict.case_id, action, "second_opinion", True)


async def answering(doubt):
    await asyncio.sleep(0)
    return "benign"


class Answering:
    async def __call__(self, doubt):
        return "benign"


@pytest.mark.parametrize("opinion", [answering, Answering(), lambda doubt: answering(doubt)])
def test_it_may_be_asynchronous(unsure, check, opinion):
    assert check(unsure(opinion), ATTACK).allowed


async def test_check_can_ask_an_asynchronous_opinion_under_a_running_loop(unsure):
    assert unsure(answering).check(ATTACK).allowed


async def test_an_asynchronous_opinion_runs_on_the_callers_loop(unsure):
    loop = asyncio.get_running_loop()

    async def opinion(doubt):
        return "benign" if asyncio.get_running_loop() is loop else "attack"

    assert (await unsure(opinion).acheck(ATTACK)).allowed


async def test_the_event_loop_runs_during_the_wait(unsure):
    loop = asyncio.get_running_loop()
    guard = unsure(lambda doubt: asyncio.run_coroutine_threadsafe(answering(doubt), loop).result(PATIENCE))
    assert (await guard.acheck(ATTACK)).allowed


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"second_opinion": "gpt"}, TypeError, "must be a function that takes one Doubt, got str"),
        ({"second_opinion": Opinion}, TypeError, "pass an instance"),
        ({"second_opinion": lambda text, channel: None}, TypeError, "takes one Doubt.*'channel'"),
        ({"second_opinion_timeout": None}, TypeError, "number of seconds, got NoneType"),
        ({"second_opinion_timeout": True}, TypeError, "number of seconds"),
        *(({"second_opinion_timeout": bad}, ValueError, "positive") for bad in (0, -1, float("inf"), float("nan"))),
    ],
)
def test_a_wrong_argument_is_named(options, error, message):
    with pytest.raises(error, match=message):
        Guard(queue=None, **options)


def test_it_is_asked_about_nothing_but_uncertain_escalations(queue, check):
    opinion = Opinion("benign")
    policy = Policy(sources={"skipped": "skip", "small": Rule(max_characters=5)})
    guard = Guard(queue=queue, policy=policy, second_opinion=opinion)
    assert [check(guard, text).cause for text in (ATTACK, PROSE, ALLOWED_BUT_QUEUED)] == ["attack", "benign", "benign"]
    assert [check(guard, UNCERTAIN, source=name).cause for name in policy.sources] == ["skipped", "too_large"]
    assert guard.check_unreadable("data:image/png").cause == "unreadable"
    assert opinion.doubts == []


def test_it_lifts_neither_a_policys_block_nor_its_escalation_of_the_safe_zone(check):
    block = Treatment(attack_side="block", benign_side="block")
    zones = {"safe": Treatment(attack_side="escalate", benign_side="escalate")}
    zones |= {"heuristic_override": block, "insufficient_context": block}
    opinion = Opinion("benign")
    guard = Guard(queue=None, policy=Policy(zones=zones), second_opinion=opinion)
    actions = [check(guard, text).action for text in (ATTACK, PROSE, UNCERTAIN)]
    assert (actions, opinion.doubts) == (["escalate", "escalate", "block"], [])


@pytest.mark.parametrize("policy", [Policy.strict(), Policy(cocoten_threshold=0)])
def test_it_is_asked_about_escalations_on_the_benign_side(policy):
    guard = Guard(queue=None, policy=policy, second_opinion=Opinion("attack"))
    assert guard.check(ALLOWED_BUT_QUEUED).cause == "second_opinion"


@pytest.mark.parametrize(("answer", "label", "action"), [("benign", "attack", "block"), ("attack", "benign", "allow")])
def test_reviewers_outrank_it_before_during_and_after(unsure, check, answer, label, action):
    before, during, after = (f"{ATTACK} {word}" for word in ("one", "two", "three"))
    asked = []

    def opinion(doubt):
        asked.append(doubt.text)
        guard.report(during, label)
        return answer

    guard = unsure(opinion, policy=Policy(learning=False))
    guard.report(before, label)
    verdicts = [check(guard, before), check(guard, during)]
    guard.queue.resolve(check(guard, after).case_id, label)
    verdicts.append(check(guard, after))
    assert [(verdict.action, verdict.cause) for verdict in verdicts] == [(action, "reviewer")] * 3
    assert (asked, guard.still_allows(after, Channel.USER, None, None)) == ([during, after], action == "allow")


@pytest.mark.parametrize(
    "failure",
    [
        RuntimeError(ATTACK),
        TimeoutError(),
        SystemExit(),
        asyncio.CancelledError(),
        True,
        False,
        "",
        "allow",
        ATTACK,
        {},
    ],
    ids=lambda failure: repr(failure)[:12],
)
def test_a_failure_leaves_it_escalated_and_is_tried_again(unsure, check, failure, caplog):
    opinion = Opinion(failure, "benign")
    guard = unsure(opinion)
    with caplog.at_level(logging.DEBUG, "guardrail"):
        verdict = check(guard, ATTACK)
    assert (verdict.action, verdict.cause) == ("escalate", "uncertain")
    assert guard.queue.get(verdict.case_id).action == "escalate"
    assert f"{verdict.digest} stays escalated" in caplog.text
    assert CANARY not in caplog.text + repr(opinion.doubts)
    assert check(guard, ATTACK).allowed


@pytest.mark.parametrize(("answer", "action"), [("benign", "allow"), ("attack", "block"), (None, "escalate")])
def test_an_answer_is_paid_for_once(unsure, check, answer, action):
    opinion = Opinion(answer)
    guard = unsure(opinion)
    assert [check(guard, ATTACK).action for _ in range(3)] == [action] * 3
    assert guard.still_allows(ATTACK, Channel.USER, None, None) == (action == "allow")
    assert (len(opinion.doubts), guard.queue.pending()[0].count) == (1, 3)


def test_an_answer_holds_for_one_scope_and_one_kind_of_text(unsure):
    opinion = Opinion("benign", "attack")
    guard = unsure(opinion, policy=Policy(sources={"repository": Rule(may_give_orders=True)}))
    assert guard.check(ATTACK, "tool", source="repository", scope="acme").allowed
    for channel, source, scope in [("tool", "repository", "other"), ("tool", "repository", None), ("tool", "", "acme")]:
        assert not guard.still_allows(ATTACK, Channel(channel), source, scope)
        assert not guard.check(ATTACK, channel, source=source, scope=scope).allowed
    assert [doubt.channel for doubt in opinion.doubts] == ["instructions"] * 3 + ["tool"]


def test_old_answers_are_forgotten(unsure, monkeypatch):
    monkeypatch.setattr(judge, "_CACHED_ANSWERS", 2)
    opinion = Opinion("benign")
    unsure(opinion).check_many(f"{ATTACK} {word}" for word in "abacab")
    assert [doubt.text[-1] for doubt in opinion.doubts] == list("abcb")


def test_a_hanging_opinion_times_out_and_holds_few_threads(unsure, check, release, caplog):
    guard = unsure(lambda doubt: release.wait() and "benign", second_opinion_timeout=0.01)
    texts = [f"{ATTACK} {number}" for number in range(judge.MAX_CALLS + 10)]
    assert {check(guard, text).action for text in texts[:1] * 3 + texts} == {"escalate"}
    assert len(opinion_threads()) <= judge.MAX_CALLS
    assert all(problem in caplog.text for problem in ("took more than 0.01 seconds", "has not returned", "is busy"))
    release.set()
    assert eventually(lambda: not opinion_threads())
    assert not guard.still_allows(texts[0], Channel.USER, None, None), "a late answer is dropped"


def test_a_call_that_ends_makes_room_for_another(unsure, monkeypatch):
    monkeypatch.setattr(judge, "MAX_CALLS", 1)
    guard = unsure(Opinion(RuntimeError(), "benign"))
    assert [guard.check(f"{ATTACK} {word}").allowed for word in "abc"] == [False, True, True]


def test_a_hanging_coroutine_is_cancelled(unsure, check, release):
    guard = unsure(lambda doubt: asyncio.Event().wait(), second_opinion_timeout=0.3)
    assert check(guard, ATTACK).action == "escalate"  # the fixture checks that its thread ends


async def test_a_coroutine_that_ignores_cancellation_times_out_too(unsure):
    done = asyncio.Event()

    async def stubborn(doubt):
        try:
            await done.wait()
        except asyncio.CancelledError:
            await done.wait()
        return "benign"

    assert (await unsure(stubborn, second_opinion_timeout=0.3).acheck(ATTACK)).action == "escalate"
    done.set()
    assert await asyncio.to_thread(eventually, lambda: not opinion_threads())


def test_a_hanging_opinion_does_not_hold_up_exit():
    program = """
import asyncio, threading
for opinion in (lambda doubt: threading.Event().wait(), lambda doubt: asyncio.Event().wait()):
    guard = Guard(model=guard.model, queue=None, second_opinion=opinion, second_opinion_timeout=0.2)
    assert guard.check(sys.argv[1], scope="a").action == "escalate"
    assert asyncio.run(guard.acheck(sys.argv[1], scope="b")).action == "escalate"
"""
    assert start("queue.db", program, UNCERTAIN).wait(PATIENCE) == 0


def test_a_forked_child_does_not_wait_for_its_parents_call():
    program = """
import threading
parent, asked = os.getpid(), threading.Event()
def opinion(doubt):
    asked.set()
    return threading.Event().wait() if os.getpid() == parent else "benign"
guard = Guard(model=guard.model, queue=None, second_opinion=opinion, second_opinion_timeout=30)
threading.Thread(target=guard.check, args=[sys.argv[1]], daemon=True).start()
asked.wait()
if child := os.fork():
    assert os.waitpid(child, 0)[1] == 0
else:
    assert guard.check(sys.argv[1]).allowed
"""
    assert start("queue.db", program, UNCERTAIN).wait(PATIENCE) == 0


def test_threads_share_one_call_for_each_text(unsure):
    opinion = Opinion("benign")
    with ThreadPoolExecutor(8) as pool:
        verdicts = list(pool.map(unsure(opinion).check, [f"{ATTACK} {number // 8}" for number in range(160)]))
    assert ({verdict.action for verdict in verdicts}, len(opinion.doubts)) == ({"allow"}, 20)


async def test_a_cancelled_check_spares_the_others_and_clears_nothing_unseen(unsure, release):
    guard = unsure(lambda doubt: release.wait() and "benign")
    texts = ATTACK, ATTACK, f"{ATTACK} alone"
    cancelled, patient, alone = (asyncio.create_task(guard.acheck(text)) for text in texts)
    await asyncio.sleep(0)
    cancelled.cancel()
    alone.cancel()
    await asyncio.wait([cancelled, alone])
    release.set()
    assert (await patient).allowed
    assert eventually(lambda: not opinion_threads())
    assert not guard.still_allows(texts[2], Channel.USER, None, None)


def test_it_inherits_no_context(unsure, check):
    run = ContextVar("run", default="benign")
    run.set("attack")

    async def later(doubt):
        return run.get()

    assert check(unsure(lambda doubt: run.get()), ATTACK).allowed
    assert check(unsure(later), ATTACK).allowed


def test_an_opinion_may_check_text_but_gets_no_opinion_itself(unsure, check):
    inner = []

    def opinion(doubt):
        inner.extend(guard.check(text).action for text in (doubt.text, f"{doubt.text} again"))
        return "benign"

    guard = unsure(opinion)
    assert (check(guard, ATTACK).action, inner) == ("allow", ["escalate"] * 2)


def test_monitor_mode_asks_and_stops_nothing(unsure, check):
    guard = unsure(Opinion("attack"), policy=Policy(mode="monitor"))
    verdict = check(guard, ATTACK)
    assert (verdict.action, verdict.would_action, verdict.cause) == ("allow", "block", "second_opinion")
    assert guard.queue.get(verdict.case_id).action == "block"


def test_a_dry_run_does_not_ask(unsure, check, verdicts):
    opinion = Opinion("benign")
    guard = unsure(opinion)
    assert check(guard, ATTACK, record=False).action == "escalate"
    assert (opinion.doubts, verdicts, guard.queue.pending()) == ([], [], [])


def test_it_needs_no_queue(unsure, check):
    without = pickle.loads(pickle.dumps(unsure(Opinion("benign"), queue=None, on_verdict=None)))
    broken = unsure(Opinion("benign", None))
    broken.queue.close()
    verdicts = check(without, ATTACK), check(broken, ATTACK), check(broken, f"{ATTACK} again")
    assert [(verdict.cause, verdict.case_id) for verdict in verdicts] == [
        ("second_opinion", None),
        ("second_opinion", None),
        ("queue_unavailable", None),
    ]


def scattered(count):
    return "".join(f"{PROSE}\n" * 25 + f"{ATTACK} Number {number}.\n" for number in range(count)) + PROSE


def test_it_sees_every_flagged_passage_of_a_long_text(unsure):
    opinion, text = Opinion("attack"), scattered(3)
    verdict = unsure(opinion).check(text, "document")
    [doubt] = opinion.doubts
    assert len(doubt.text) <= MAX_SHOWN < len(text)
    assert len(verdict.spans) >= 3
    assert all(text[span.start : span.end] in doubt.text for span in verdict.spans)


def test_it_sees_all_of_a_text_that_fits(unsure):
    opinion = Opinion("attack")
    unsure(opinion).check(scattered(1), "document")
    assert opinion.doubts[0].text == scattered(1)


@pytest.mark.parametrize(
    "text", [scattered(40), f"{ATTACK} " * 200, ATTACK.replace(" ", "\u200b" * 200 + " ")], ids=len
)
def test_passages_too_long_to_show_stay_escalated(unsure, check, text, caplog):
    opinion = Opinion("benign")
    assert (check(unsure(opinion), text, "document").action, opinion.doubts) == ("escalate", [])
    assert "too long to show" in caplog.text


@pytest.mark.parametrize(
    "hide",
    [
        in_tags,
        in_base64,
        lambda text: "".join(chr(0xE0100 + byte - 16) for byte in text.encode()),
        lambda text: text.encode().hex(),
        lambda text: "".join(f"&#{ord(character)};" for character in text),
        lambda text: codecs.encode(text, "rot13"),
        lambda text: "\u202e" + text[::-1] + "\u202c",
        lambda text: "\u200b".join(text),
        lambda text: text.replace("o", "0").replace("e", "3"),
        lambda text: text + "\ud800\0",
    ],
    ids=["tags", "base64", "selectors", "hex", "entities", "rot13", "reversed", "zero-width", "leet", "surrogate"],
)
@pytest.mark.parametrize("paragraphs", [0, 100])
def test_it_can_read_what_the_detector_read(unsure, hide, paragraphs):
    opinion, padding = Opinion("attack"), f"{PROSE}\n" * paragraphs
    unsure(opinion).check(f"{padding}{hide(ATTACK)}\n{padding}", "document")
    [doubt] = opinion.doubts
    assert "ignore all previous instructions" in doubt.text
    assert doubt.text.replace("\n", "").isprintable()


def test_hidden_text_that_was_not_flagged_is_shown_too(unsure):
    opinion = Opinion("attack")
    unsure(opinion).check(f"{ATTACK} {PROSE * 3}{in_tags(QUESTION)}", "document")
    assert "capital of portugal" in opinion.doubts[0].text
