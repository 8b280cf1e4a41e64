import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.conversation import screening
from guardrail.conversation.screening import PassedTexts, without

TEXTS = st.text('ab "é', min_size=1, max_size=12)


def passed(texts):
    documents = PassedTexts()
    for text in texts:
        documents.add(text)
    return documents


@given(st.lists(TEXTS, max_size=8, unique=True), st.lists(TEXTS, max_size=3), st.data())
def test_the_index_finds_what_a_search_for_each_text_finds(texts, others, data):
    prompt = ", ".join(map(data.draw(st.sampled_from([str, ascii])), [*texts[::2], *others]))
    count = data.draw(st.integers(0, len(texts)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(screening, "_LOOKUPS_PER_SEARCH", 1_000)
        assert passed(texts).remove_from(prompt, count) == without(prompt, texts[:count])


def test_many_strings_are_not_each_searched_for_every_document(monkeypatch):
    documents = passed(f"The ferry left with {number} passengers." for number in range(1_000))
    searches, forms = [], screening._forms
    monkeypatch.setattr(screening, "_forms", lambda text: searches.append(text) or forms(text))
    left = {documents.remove_from(f"Note: The ferry left with {number} passengers.") for number in range(1_000)}
    assert (left, len(searches)) == ({"Note: \n"}, 2_000)


def test_a_text_that_passes_after_the_index_was_built_is_found():
    documents = passed(f"Note {number}." for number in range(100))
    assert documents.remove_from("A late one.") == "A late one."
    documents.add("A late one.")
    assert documents.remove_from("A late one.") == "\n"
