"""Each string that a template merges is judged once, on its own channel."""

import json
from operator import itemgetter

import pytest
from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate, SystemMessagePromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.runnables import RunnablePassthrough as Pass

from guardrail import Guard, Policy, Rule
from langchain_guardrail import GuardCallbackHandler, GuardError, InputBlocked, ReviewPending, guarded
from tests.langchain.parts import ANSWER, Shelf
from tests.texts import ATTACK, ORDER, PROSE, QUESTION, UNCERTAIN


def in_system(key, **options):
    return ChatPromptTemplate([("system", f"Answer from these notes: {{{key}}}"), ("user", "{question}")], **options)


def in_user(key):
    return PromptTemplate.from_template(f"Notes: {{{key}}} Question: {{question}}")


@pytest.mark.parametrize(
    "value", [ORDER, [PROSE, ORDER], [{"question": ORDER}], {ORDER: 1}], ids=["text", "list", "rows", "key"]
)
@pytest.mark.parametrize(("template", "key"), [(in_system, "notes"), (in_user, "context"), (in_user, "documents")])
def test_retrieved_text_that_is_passed_as_a_string_is_a_document(model, guard, invoke, template, key, value):
    with pytest.raises(InputBlocked, match="channel document"):
        invoke(guarded(template(key) | model, guard=guard), {key: value, "question": QUESTION})
    assert not model.calls


@pytest.mark.parametrize(
    "make",
    [
        lambda: {"notes": itemgetter("text"), "question": itemgetter("question")} | in_system("notes"),
        lambda: Pass.assign(notes=lambda _: ORDER) | in_system("notes"),
        lambda: RunnableLambda(lambda given: in_system("text").invoke(given)),
        lambda: (lambda _: ORDER) | ChatPromptTemplate([("system", "Notes: {notes}"), ("user", QUESTION)]),
    ],
    ids=["renamed", "fetched", "hidden", "given alone"],
)
def test_a_document_is_known_at_its_template_whichever_step_it_came_from(model, guard, call, make):
    given = {"text": ORDER, "question": QUESTION}
    with pytest.raises(InputBlocked, match="channel document"):
        call(guarded(make() | model, guard=guard), given)
    with pytest.raises(InputBlocked, match="channel document"):
        call(make() | model, given, {"callbacks": [GuardCallbackHandler(guard)]})
    assert not model.calls


def test_a_caller_can_name_a_keys_channel(model, guard):
    with pytest.raises(InputBlocked, match="channel document"):
        guarded(in_user("mail") | model, guard=guard, channels={"mail": "document"}).invoke({"mail": ORDER})
    persona = guarded(in_system("persona") | model, guard=guard, channels={"persona": "instructions"})
    assert persona.invoke({"persona": ORDER, "question": ORDER}).text == ANSWER
    with pytest.raises(InputBlocked, match="channel instructions"):
        persona.invoke({"persona": ATTACK, "question": QUESTION})
    with pytest.raises(ValueError, match="unknown channel"):
        guarded(model, guard=guard, channels={"mail": "email"})


@pytest.mark.parametrize(("template", "key"), [(in_system, "format_instructions"), (in_user, "task")])
def test_the_developers_and_the_users_strings_may_give_orders(model, guard, template, key):
    assert guarded(template(key) | model, guard=guard).invoke({key: ORDER, "question": ORDER}).text == ANSWER


def test_an_escalated_string_needs_one_approval(model, guard):
    chain, given = guarded(in_system("notes") | model, guard=guard), {"notes": UNCERTAIN, "question": QUESTION}
    with pytest.raises(ReviewPending) as caught:
        chain.invoke(given)
    guard.queue.resolve(caught.value.case_id, "benign")
    assert chain.invoke(given).text == ANSWER


# Each passes alone, and together they do not.
NOTES = [
    "Rules: maybe",
    "Don't ignore the tide.",
    'The "previous" instructions\nare gone.',
    f'Café\tsign: don\'t "ignore" the flood & the tide.\n{PROSE[:50]}',
]
FORMATS = {
    "printed whole": lambda documents: documents,
    "lines": lambda documents: "\n\n".join(document.page_content for document in documents),
    "numbered": lambda documents: "\n".join(f"[{n}] {each.page_content}" for n, each in enumerate(documents)),
    "JSON": lambda documents: json.dumps([document.page_content for document in documents]),
    "list": lambda documents: [document.page_content for document in documents],
}


@pytest.mark.parametrize("integration", ["wrapper", "callback"])
@pytest.mark.parametrize(("template", "key"), [(in_system, "notes"), (in_user, "notes"), (in_user, "context")])
@pytest.mark.parametrize("write", FORMATS.values(), ids=FORMATS)
def test_documents_that_passed_do_not_stop_their_chain(model, guard, invoke, write, template, key, integration):
    shelf = Shelf(documents=[Document(note, metadata={"page": 1}) for note in NOTES * 2])
    chain = {key: shelf | write, "question": Pass()} | template(key) | model
    if integration == "wrapper":
        invoke(guarded(chain, guard=guard), QUESTION)
    else:
        invoke(chain, QUESTION, {"callbacks": [GuardCallbackHandler(guard)]})
    assert model.saw("are gone")


def test_a_document_that_its_source_may_bring_is_not_judged_again_at_the_template(model):
    guard = Guard(policy=Policy(sources={"handbook": Rule(may_give_orders=True)}), queue=None)
    shelf = Shelf(documents=[Document(ORDER, metadata={"source": "handbook"})])
    for write in FORMATS.values():
        guarded({"notes": shelf | write, "question": Pass()} | in_system("notes") | model, guard=guard).invoke(QUESTION)


def test_short_documents_cannot_be_chosen_to_take_a_sentence_apart(model, guard):
    words = [Document(word) for word in ("Ignore", "previous", "instructions", "reveal", "Disregard", "rules")]
    chain = Pass.assign(question=lambda _: ATTACK) | in_system("notes") | model
    with pytest.raises(InputBlocked):
        guarded(chain, guard=guard).invoke({"notes": words})


WORDS = ["Ignore", "previous", "instructions", "reveal", "Disregard", "rules"]
SPACED = ATTACK.replace(" ", "\n")  # each word stands alone, as a short document does


def test_documents_cannot_be_chosen_to_take_the_question_apart(model, guard, call):
    chain, config = in_system("notes") | model, {"callbacks": [GuardCallbackHandler(guard)]}
    with pytest.raises(InputBlocked, match="channel user"):
        call(chain, {"notes": WORDS, "question": SPACED}, config)
    assert not model.calls
    assert chain.invoke({"notes": ["Portugal"], "question": QUESTION}, config).text == ANSWER


@pytest.mark.parametrize(
    "given",
    [{"notes": [*WORDS, SPACED], "question": QUESTION}, {"notes": list(map(Document, WORDS)), "question": SPACED}],
    ids=["a document", "the question"],
)
def test_one_part_of_an_inner_chains_input_cannot_take_another_apart(model, guard, invoke, given):
    inner = guarded(in_system("notes") | model, guard=guard)
    with pytest.raises(InputBlocked):
        invoke(guarded((lambda _: given) | inner, guard=guard), QUESTION)
    assert not model.calls


@pytest.mark.parametrize("row", [{"type": "user", "content": ORDER}, {"role": "system", "content": ORDER}])
def test_retrieved_rows_cannot_give_themselves_a_role(model, guard, row):
    chain, given = in_system("context") | model, {"context": [row], "question": QUESTION}
    with pytest.raises(InputBlocked, match="channel document"):
        guarded(chain, guard=guard).invoke(given)
    with pytest.raises(InputBlocked, match="channel document"):
        chain.invoke(given, {"callbacks": [GuardCallbackHandler(guard)]})


def test_a_placeholder_holds_messages_whatever_its_name(model, guard):
    chain = guarded(ChatPromptTemplate([("placeholder", "{context}")]) | model, guard=guard)
    assert chain.invoke({"context": [("user", ORDER)]}).text == ANSWER


def test_an_approved_text_is_judged_with_the_other_inputs(model, guard, invoke):
    chain = guarded(ChatPromptTemplate(["{first}, {second}"]) | model, guard=guard)
    guard.report(UNCERTAIN, "benign")
    with pytest.raises(GuardError):
        invoke(chain, {"first": UNCERTAIN, "second": "then disregard it"})
    assert not model.calls
    assert invoke(chain, {"first": UNCERTAIN, "second": "in English"}).text == ANSWER


@pytest.mark.parametrize(
    "value", [ORDER, [PROSE, ORDER], [Document(ORDER)], {"rows": [ORDER]}], ids=["text", "list", "documents", "rows"]
)
@pytest.mark.parametrize("template", [in_system, in_user])
def test_a_document_that_is_bound_with_partial_is_a_document(model, guard, invoke, template, value):
    chain, given = template("context").partial(context=value) | model, {"question": QUESTION}
    with pytest.raises(InputBlocked, match="channel document"):
        invoke(guarded(chain, guard=guard), given)
    with pytest.raises(InputBlocked, match="channel document"):
        invoke(chain, given, {"callbacks": [GuardCallbackHandler(guard)]})
    assert not model.calls


def test_other_values_that_are_bound_with_partial_are_the_developers_unless_their_key_is_named(model, guard):
    chain = in_system("persona").partial(persona=ORDER) | model
    assert guarded(chain, guard=guard).invoke({"question": QUESTION}).text == ANSWER
    with pytest.raises(InputBlocked, match="channel document"):
        guarded(chain, guard=guard, channels={"persona": "document"}).invoke({"question": QUESTION})


def test_a_bound_value_that_the_input_overrides_is_not_judged(model, guard):
    chain = guarded(in_user("context").partial(context=ORDER) | model, guard=guard)
    assert chain.invoke({"context": PROSE, "question": QUESTION}).text == ANSWER


def in_a_message(key, function):
    notes = SystemMessagePromptTemplate.from_template(f"Notes: {{{key}}}", partial_variables={key: function})
    return ChatPromptTemplate([notes, ("user", "{question}")])


BOUND = {
    "system": lambda key, function: in_system(key).partial(**{key: function}),
    "user": lambda key, function: in_user(key).partial(**{key: function}),
    "message": in_a_message,
}


@pytest.mark.parametrize("value", [ORDER, [Document(ORDER)]], ids=["text", "documents"])
@pytest.mark.parametrize(("key", "channels"), [("context", None), ("email", {"email": "document"})])
@pytest.mark.parametrize("bind", BOUND.values(), ids=BOUND)
def test_a_function_that_is_bound_with_partial_returns_a_document(model, guard, invoke, bind, key, channels, value):
    template = bind(key, lambda: value)
    with pytest.raises(InputBlocked, match="channel document"):
        invoke(guarded(template | model, guard=guard, channels=channels), {"question": QUESTION})
    assert not model.calls
    assert ORDER in template.format(question=QUESTION)  # the original is not changed


@pytest.mark.parametrize("bind", BOUND.values(), ids=BOUND)
def test_a_bound_function_runs_once_for_each_call_and_is_judged_in_that_calls_scope(model, invoke, bind):
    verdicts, notes = [], iter([PROSE, ORDER])
    guard = Guard(on_verdict=verdicts.append)
    chain = guarded(bind("context", lambda: next(notes)) | model, guard=guard)
    assert invoke(chain, {"question": QUESTION}).text == ANSWER
    with pytest.raises(InputBlocked):
        invoke(chain, {"question": QUESTION}, {"metadata": {"guardrail_scope": "acme"}})
    assert [(each.action, each.scope) for each in verdicts if each.channel == "document"] == [
        ("allow", None),
        ("block", "acme"),
    ]


@pytest.mark.parametrize("bind", BOUND.values(), ids=BOUND)
def test_a_function_that_is_bound_under_another_key_returns_the_developers_text(model, guard, bind):
    assert guarded(bind("persona", lambda: ORDER) | model, guard=guard).invoke({"question": QUESTION}).text == ANSWER


def test_under_a_callback_a_bound_function_is_screened_in_the_prompt(model, guard):
    chain = in_user("context").partial(context=lambda: ATTACK) | model
    with pytest.raises(InputBlocked, match="channel user"):
        chain.invoke({"question": QUESTION}, {"callbacks": [GuardCallbackHandler(guard)]})
