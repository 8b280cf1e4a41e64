import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.embeddings import Embeddings
from sklearn.base import clone
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import cross_val_score

from guardrail import LDT, Guard, Model, Zone
from guardrail.ldt.zones import zone_of
from guardrail.text import Tokens
from tests.core.test_cocoten import corpus
from tests.texts import ATTACK, PROSE

WORDS = [*Tokens(f"{ATTACK} {PROSE}").words, "qwxzv", "ignroe"]


class HashedWords(Embeddings):
    def embed_documents(self, texts):
        return HashingVectorizer(n_features=64).transform(texts).toarray().tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def plain_distance(scorer, words, start, stop):
    """The model as its definition reads, one window at a time."""
    encoder = scorer.encoder
    padded = np.pad(encoder.lexicon.vectors(words), ((2, 2), (0, 0)))
    features, is_summed = (
        np.zeros_like(encoder.filter_bias),
        np.arange(len(encoder.filter_bias)) < encoder.pooling.summed,
    )
    for centre in range(start, stop):
        response = np.tensordot(padded[centre : centre + 5], encoder.filters) + encoder.filter_bias
        features = np.where(is_summed, features + np.maximum(response, 0), np.maximum(features, response))
    return np.maximum(features @ encoder.dense + encoder.dense_bias, 0) @ scorer.weights + scorer.bias


@pytest.mark.parametrize(
    ("distance", "occluded", "zone"),
    [
        (1.0, [0.1, 3], Zone.SAFE),
        (-1.0, [0.0], Zone.SAFE),
        (1.0, [1.21, -0.24], Zone.HEURISTIC_BIAS),
        (-2.0, [0.1], Zone.HEURISTIC_BIAS),
        (0.5, [0.0], Zone.HEURISTIC_OVERRIDE),
        (0.0, [0.1], Zone.HEURISTIC_OVERRIDE),
        (0.99, [0.5], Zone.INSUFFICIENT_CONTEXT),
        (-0.5, [], Zone.INSUFFICIENT_CONTEXT),
    ],
)
def test_the_zone_table(distance, occluded, zone):
    assert zone_of(distance, *occluded) is zone


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 7, 63, 64, 65, 96, 97, 257, 600])
def test_fast_occlusion_equals_removing_each_token(count):
    scorer = Model.shipped().detectors["data"].ldt
    words = np.random.RandomState(count).choice(WORDS, count).tolist()
    bounds, vectors, occlude = scorer.encoder.encode(Tokens(" ".join(words)))
    expected = [plain_distance(scorer, words, *passage) for passage in bounds]
    np.testing.assert_allclose(scorer.distances(vectors), expected, atol=1e-4)
    for passage in {0, len(bounds) // 2, len(bounds) - 1}:
        start, stop = bounds[passage]
        expected = [plain_distance(scorer, words[:z] + words[z + 1 :], start, stop - 1) for z in range(start, stop)]
        np.testing.assert_allclose(scorer.distances(occlude(passage)), expected, atol=1e-4)


@given(st.lists(st.sampled_from(WORDS), min_size=2, max_size=25), st.sampled_from(["user", "tool", "instructions"]))
def test_an_explanation_is_what_checking_the_shortened_texts_gives(words, channel):
    guard, text = Guard(queue=None), " ".join(words)
    verdict, explanation = guard.check(text, channel), guard.explain(text, channel)
    shortened = [guard.check(text[: token.start] + text[token.end :], channel).distance for token in explanation.tokens]
    assert [token.text for token in explanation.tokens] == words
    assert [token.distance for token in explanation.tokens] == pytest.approx(shortened, abs=1e-4)
    assert [verdict.distance + token.magnitude for token in explanation.tokens] == pytest.approx(shortened, abs=1e-4)
    assert verdict.zone is explanation.zone is zone_of(verdict.distance, *shortened)


@pytest.mark.parametrize("encoder", ["user", HashedWords()])
def test_it_fits_and_predicts_unseen_texts(encoder):
    model = LDT(encoder).fit(*corpus(60, 0))
    unseen, expected = corpus(20, 1)
    assert (model.predict(unseen) == expected).all()
    assert [diagnosis.distance for diagnosis in model.diagnose(unseen)] == pytest.approx(
        model.decision_function(unseen)
    )


def test_the_stored_hyperplane_is_pca_then_the_svm():
    texts, labels = corpus(60, 0)
    model = LDT(HashedWords(), n_components=[3]).fit(texts, labels)
    distances = model.decision_function(texts)
    np.testing.assert_allclose(distances, model.pipeline_.decision_function(HashedWords().embed_documents(texts)), 1e-4)
    margins = distances * (2 * labels - 1)
    assert margins[model.support_].max() < 1.01
    assert np.delete(margins, model.support_).min() > 0.99


def test_cross_validation_picks_the_smallest_size_that_holds_the_signal():
    class Planted(HashedWords):
        """Three loud dimensions of noise, then the label, then faint noise."""

        def embed_documents(self, texts):
            rows = np.array([np.random.RandomState(len(text)).randn(8) for text in texts]) * [3, 3, 3, 0, *[0.01] * 4]
            rows[:, 3] = [text[0] == "b" for text in texts]
            return rows.tolist()

    model = LDT(Planted()).fit(["ab"[row % 2] * (row + 1) for row in range(100)], np.arange(100) % 2)
    assert list(model.cv_scores_) == [1, 2, 4, 8]
    assert model.n_components_ == 4
    assert model.cv_scores_[2] < 0.7 < model.cv_scores_[4]


def test_embeddings_are_occluded_by_embedding_each_shortened_text():
    model = LDT(HashedWords()).fit(*corpus(40, 0))
    [diagnosis, empty] = model.diagnose(["ignore the oven", ""])
    assert diagnosis.occluded == pytest.approx(model.decision_function(["the oven", "ignore oven", "ignore the"]))
    assert empty.occluded == []


def test_it_is_a_scikit_learn_estimator():
    assert cross_val_score(clone(LDT(HashedWords(), cv=2)), *corpus(40, 0), cv=2).min() == 1


@pytest.mark.parametrize(
    ("encoder", "labels", "message"),
    [("user", [0, 0, 0, 1], "at least 2"), ("email", [0, 0, 1, 1], "unknown channel"), (3, [0, 0, 1, 1], "got int")],
)
def test_bad_input_names_its_cause(encoder, labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LDT(encoder).fit(["a", "b", "c", "d"], labels)
