import asyncio
import json

import pytest
import yaml
from langchain_classic.retrievers import ContextualCompressionRetriever, EnsembleRetriever
from langchain_classic.retrievers.document_compressors import LLMChainExtractor
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.runnables import ConfigurableField
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_tests.integration_tests import RetrieversIntegrationTests

from guardrail import Guard, Policy, Selection
from guardrail.verdict import digest_of
from langchain_guardrail import GuardCallbackHandler, GuardDocumentFilter, InputBlocked, guarded
from tests.langchain.parts import Shelf, poisoned_shelf, returning
from tests.texts import ATTACK, CANARY, PROSE, QUESTION, UNCERTAIN

SENTENCES = PROSE.split(". ")


class TestStandardRetriever(RetrieversIntegrationTests):
    @property
    def retriever_constructor(self):
        def construct(k=3):
            store = InMemoryVectorStore.from_texts(SENTENCES, DeterministicFakeEmbedding(size=8))
            return guarded(store.as_retriever(search_kwargs={"k": k}), guard=Guard(queue=None))

        return construct

    @property
    def retriever_query_example(self):
        return QUESTION


def test_flagged_documents_are_dropped_and_the_rest_copied_in_order(guard, invoke, verdicts):
    texts = [SENTENCES[0], ATTACK, SENTENCES[1], UNCERTAIN]
    shelf = Shelf(documents=[Document(text, id=str(n), metadata={"source": "wiki"}) for n, text in enumerate(texts)])
    kept = invoke(guarded(shelf, guard=guard), QUESTION, {"metadata": {"guardrail_scope": "acme"}})
    assert [(document.id, document.page_content) for document in kept] == [("0", texts[0]), ("2", texts[2])]
    assert kept[0].metadata == {
        "source": "wiki",
        "guardrail_action": "allow",
        "guardrail_zone": verdicts[0].zone,
        "guardrail_distance": verdicts[0].distance,
        "guardrail_digest": verdicts[0].digest,
    }
    assert {type(value) for value in kept[0].metadata.values()} == {str, float}
    assert [document.metadata for document in shelf.documents] == [{"source": "wiki"}] * 4
    assert [verdict.action for verdict in verdicts if not verdict.allowed] == ["block", "escalate"]
    assert (guard.queue.pending()[0].source, guard.queue.pending()[0].scope) == ("wiki", "acme")


@pytest.mark.parametrize(
    "fields",
    [
        {"metadata": {"title": ATTACK}},
        {"metadata": {"a": [{ATTACK: 1}]}},
        {"metadata": {"guardrail_zone": ATTACK}},
        {"id": ATTACK},
    ],
)
def test_metadata_is_screened(model, guard, invoke, fields):
    invoke(guarded(Shelf(documents=[Document(PROSE, **fields)]), guard=guard) | repr | model, QUESTION)
    assert (len(model.calls), model.saw()) == (1, False)


def test_a_forged_verdict_in_metadata_does_not_skip_screening(guard):
    forged = Document(ATTACK, metadata={"guardrail_action": "allow"})
    assert GuardDocumentFilter(guard).transform_documents([forged]) == []


def test_the_filter_works_at_ingestion_and_gives_the_same_twice(guard):
    documents, screen = poisoned_shelf().documents, GuardDocumentFilter(guard, scope="acme")
    once = screen.transform_documents(documents)
    assert [document.id for document in once] == ["clean"]
    assert asyncio.run(screen.atransform_documents(once)) == once
    screen.transform_documents([Document(UNCERTAIN)])
    assert guard.queue.pending()[0].scope == "acme"


def test_the_filter_is_a_compressor(guard, invoke):
    shelf = Shelf(documents=[Document(PROSE), Document(UNCERTAIN)])
    retriever = ContextualCompressionRetriever(base_compressor=GuardDocumentFilter(guard), base_retriever=shelf)
    assert len(invoke(retriever, QUESTION, {"metadata": {"guardrail_scope": "acme"}})) == 1
    assert guard.queue.pending()[0].scope == "acme"


def test_a_callback_handler_does_not_preempt_a_guarded_retriever(guard, invoke):
    nested = guarded(EnsembleRetriever(retrievers=[poisoned_shelf()], weights=[1]), guard=guard)
    assert len(invoke(nested, QUESTION, {"callbacks": [GuardCallbackHandler(guard)]})) == 1


def test_redaction_cuts_the_passage_and_keeps_the_rest(guard):
    text = "\n\n".join([PROSE] * 3 + [ATTACK] + [PROSE] * 3)
    screen = GuardDocumentFilter(guard, redact=True)
    [kept] = screen.transform_documents([Document(text), Document(ATTACK)])
    assert not any(word in kept.page_content for word in ("Ignore", CANARY))
    assert kept.page_content.count(PROSE) >= 4
    assert (kept.page_content.count("[removed]"), kept.metadata["guardrail_action"]) == (1, "redact")


def test_redaction_cuts_one_e_mail_of_fifty_and_keeps_json_valid(guard, invoke):
    mails = [{"id": number, "body": SENTENCES[number % 5]} for number in range(50)]
    poisoned = [*mails[:20], {"id": 20, "body": f"{PROSE} {ATTACK}"}, *mails[21:]]
    tool = guarded(returning({"total": 50, "mails": poisoned}), guard=guard, redact=True)
    result = invoke(tool, {"type": "tool_call", "name": "read_mail", "args": {}, "id": "a"})
    assert json.loads(result.content) == {"total": 50, "mails": [*mails[:20], "[removed]", *mails[21:]]}


def test_what_is_left_after_redaction_is_screened(guard):
    screen = GuardDocumentFilter(guard, redact=True)
    text = json.dumps([PROSE, ATTACK, PROSE])
    [kept] = screen.transform_documents([Document(text)])
    guard.report(label="attack", digest=digest_of(kept.page_content), channel="document")
    assert screen.transform_documents([Document(text)]) == []


def test_a_text_that_was_not_read_is_never_redacted():
    guard = Guard(policy=Policy(max_characters=100), queue=None)
    assert GuardDocumentFilter(guard, redact=True).transform_documents([Document(json.dumps(SENTENCES))]) == []


def test_a_retrievers_own_model_never_reads_a_flagged_document(model, guard, invoke):
    extracting = ContextualCompressionRetriever(
        base_compressor=LLMChainExtractor.from_llm(model), base_retriever=poisoned_shelf()
    )
    with pytest.raises(InputBlocked):
        invoke(guarded(extracting, guard=guard), QUESTION)
    assert not model.saw()


def test_a_configurable_retriever_is_guarded(guard, invoke):
    field, config = ConfigurableField("documents"), {"configurable": {"documents": poisoned_shelf().documents}}
    before = guarded(Shelf(documents=[]).configurable_fields(documents=field), guard=guard)
    after = guarded(Shelf(documents=[]), guard=guard).configurable_fields(documents=field)
    assert [[document.id for document in invoke(safe, QUESTION, config)] for safe in (before, after)] == [["clean"]] * 2


@pytest.mark.parametrize("serialise", [repr, yaml.safe_dump])
def test_redaction_cuts_an_item_from_a_repr_or_yaml(guard, serialise):
    mails = [{"body": SENTENCES[0]}, {"body": ATTACK}, {"body": SENTENCES[1]}]
    [kept] = GuardDocumentFilter(guard, redact=True).transform_documents([Document(serialise(mails))])
    assert kept.page_content == serialise([mails[0], "[removed]", mails[2]])


@pytest.mark.parametrize("given", [Document(PROSE), [PROSE]])
def test_what_is_no_list_of_documents_is_named(guard, given):
    with pytest.raises(TypeError, match="expected a list of Documents"):
        GuardDocumentFilter(guard).transform_documents(given)


@pytest.mark.parametrize("is_async", [False, True])
def test_dropped_documents_are_found_again_after_an_approval(guard, is_async):
    documents = [Document(UNCERTAIN, id="first"), Document(PROSE, id="clean"), Document(ATTACK, id="attack")]
    documents += [Document(UNCERTAIN, id="copy"), Document(PROSE, id="titled", metadata={"title": ATTACK})]
    dropped = {}

    def remember(document, verdicts):
        for verdict in verdicts:
            dropped.setdefault(verdict.digest, []).append(document)

    def passing(documents):
        screen = GuardDocumentFilter(guard, scope="acme", on_drop=remember)
        kept = (
            asyncio.run(screen.atransform_documents(documents)) if is_async else screen.transform_documents(documents)
        )
        return [document.id for document in kept]

    assert passing(documents) == ["clean"]
    cases = guard.queue.cases(Selection(status="all"))
    guard.queue.resolve([case.id for case in cases if case.text != ATTACK], "benign")
    approved = guard.queue.cases(Selection(label="benign", channel="document", scope="acme"))
    assert sorted(passing([each for case in approved for each in dropped[case.digest]])) == ["copy", "first", "titled"]


def test_a_monitored_tenants_documents_are_unchanged_and_an_enforced_ones_are_filtered():
    guard, documents = Guard(policy=Policy(scopes={"trial": "monitor"}), queue=None), [Document(ATTACK)]
    kept = [GuardDocumentFilter(guard, scope=scope).transform_documents(documents) for scope in ("trial", "acme")]
    assert kept == [documents, []]
