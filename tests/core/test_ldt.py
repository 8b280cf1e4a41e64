import threading
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from joblib import Parallel, delayed
from langchain_core.embeddings import Embeddings
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from guardrail import LDT, Guard, Model, Zone
from guardrail.detectors.ldt.convolution.encoder import ConvolutionEncoder
from guardrail.detectors.ldt.convolution.pooling import Occlusion, Pooling
from guardrail.detectors.ldt.scorer import ConvolutionScorer
from guardrail.detectors.ldt.zones import zone_of
from guardrail.text import Tokens
from guardrail.training.estimators.svm import LinearSVM
from tests.core.test_cocoten import corpus
from tests.texts import ATTACK, PROSE

pytestmark = pytest.mark.noisy_model

WORDS = [*Tokens(f"{ATTACK} {PROSE}").words, "qwxzv", "ignroe"]


class HashedWords(Embeddings):
    def embed_documents(self, texts):
        return HashingVectorizer(n_features=64).transform(texts).toarray().tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


class Counted(HashedWords):
    """Holds a lock, as the client of a remote model does, so it cannot be copied."""

    def __init__(self):
        self.calls, self.lock = 0, threading.Lock()

    def embed_documents(self, texts):
        with self.lock:
            self.calls += 1
        return super().embed_documents(texts)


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
    scorer = Model.shipped().detectors["data"].fast
    words = np.random.RandomState(count).choice(WORDS, count).tolist()
    bounds, vectors, occlude = scorer.encoder.encode(Tokens(" ".join(words)))
    expected = [plain_distance(scorer, words, *passage) for passage in bounds]
    np.testing.assert_allclose(scorer.distances(vectors), expected, atol=1e-4)
    for passage in {0, len(bounds) // 2, len(bounds) - 1}:
        start, stop = bounds[passage]
        expected = [plain_distance(scorer, words[:z] + words[z + 1 :], start, stop - 1) for z in range(start, stop)]
        np.testing.assert_allclose(scorer.distances(occlude(passage)), expected, atol=1e-4)


def test_a_paragraph_scores_and_is_occluded_as_it_would_be_alone():
    scorer, random = Model.shipped().detectors["prompt"].fast, np.random.RandomState(0)
    paragraphs = [random.choice(WORDS, length).tolist() for length in [3, 4, 64, 65, *random.randint(1, 70, 80)]]
    tokens = Tokens("\n\n".join(map(" ".join, paragraphs)))
    bounds, vectors, occlude = replace(scorer.encoder, reads_paragraphs=True).encode(tokens)
    first = len(scorer.encoder.encode(tokens).bounds)
    read = [words for words in paragraphs if 4 <= len(words) <= 64]
    assert [tokens.words[start:stop] for start, stop in bounds[first:]] == read
    expected = [plain_distance(scorer, words, 0, len(words)) for words in read]
    np.testing.assert_allclose(scorer.distances(vectors[first:]), expected, atol=1e-4)
    expected = [plain_distance(scorer, read[0][:z] + read[0][z + 1 :], 0, 3) for z in range(4)]
    np.testing.assert_allclose(scorer.distances(occlude(first)), expected, atol=1e-4)


@pytest.mark.parametrize("scale", [0, 1e-9, 1e-2])
def test_leaving_out_units_with_no_effect_changes_no_distance(scale):
    scorer = Model.shipped().detectors["data"].fast
    scorer = replace(scorer, weights=scorer.weights * np.resize(np.float32([1, scale]), len(scorer.weights)))
    distance = scorer.diagnose(Tokens(" ".join(WORDS[:30]))).distance
    assert distance == pytest.approx(plain_distance(scorer, WORDS[:30], 0, 30), abs=1e-4)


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


def test_texts_are_embedded_together_and_each_keeps_its_own_passages():
    embeddings = Counted()
    texts, labels = corpus(600, 0)
    texts[1], texts[3] = " ".join(texts[1::2][:20]), ""
    model = LDT(embeddings, n_components=4).fit(texts, labels)
    assert embeddings.calls == 2
    assert model.decision_function(texts[:6]) == pytest.approx([one.distance for one in model.diagnose(texts[:6])])


def test_a_clone_has_the_settings_and_the_same_encoder_and_is_unfitted():
    model = LDT(Counted(), n_components=[2, 4], C=0.5, cv=2).fit(*corpus(20, 0))
    copy = clone(model)
    assert copy.get_params() == model.get_params()
    assert copy.encoder is model.encoder
    assert copy.n_components is not model.n_components
    with pytest.raises(NotFittedError):
        copy.predict(["a"])


@pytest.mark.shipped_model  # other processes have no other
def test_it_is_tuned_inside_a_pipeline_in_other_processes():
    texts, labels = corpus(40, 0)
    pipeline = make_pipeline(FunctionTransformer(np.strings.lower), LDT(cv=2))
    grid = {"ldt__C": [0.01, 1], "ldt__encoder": ["user", "tool"]}
    alone, parallel = (
        GridSearchCV(pipeline, grid, scoring="roc_auc", cv=2, n_jobs=jobs, error_score="raise").fit(texts, labels)
        for jobs in (1, 2)
    )
    assert parallel.cv_results_["mean_test_score"] == pytest.approx(alone.cv_results_["mean_test_score"])
    assert parallel.score(*corpus(20, 1)) == 1


@pytest.mark.parametrize(
    ("backend", "encoder"), [pytest.param("loky", "user", marks=pytest.mark.shipped_model), ("threading", Counted())]
)
def test_a_fit_by_joblib_comes_back_as_one_made_here(backend, encoder):
    samples = [corpus(20, seed) for seed in (0, 1)]
    models = Parallel(2, backend=backend)(delayed(LDT(encoder, cv=2).fit)(*sample) for sample in samples)
    for model, sample in zip(models, samples, strict=True):
        expected = LDT(encoder, cv=2).fit(*sample).decision_function([ATTACK, PROSE])
        assert model.decision_function([ATTACK, PROSE]) == pytest.approx(expected, abs=1e-4)


def overlapping(count):
    labels = (np.arange(count) % 4 == 0).astype(int)
    return np.random.RandomState(0).randn(count, 6) + labels[:, None], labels


@pytest.mark.parametrize(("C", "class_weight"), [(1, None), (0.05, "balanced"), (3, {0: 1, 1: 5})])
def test_the_svm_is_the_one_that_libsvm_finds(C, class_weight):
    rows, labels = overlapping(200)
    ours = LinearSVM(C, class_weight).fit(rows, labels)
    oracle = SVC(kernel="linear", C=C, class_weight=class_weight, tol=1e-8).fit(rows, labels)
    np.testing.assert_allclose(ours.decision_function(rows), oracle.decision_function(rows), atol=1e-3)
    assert ours.support_.tolist() == sorted(oracle.support_)


@pytest.mark.parametrize(("count", "scale", "C"), [(4_000, 1_000, 1), (40_000, 1, 1), (40_000, 1_000, 1e4), (50, 0, 1)])
def test_the_svm_takes_few_steps_on_data_that_stalls_libsvm(monkeypatch, count, scale, C):
    # Running out of steps warns, which fails a test.
    monkeypatch.setattr("guardrail.training.estimators.svm._MOST_STEPS", 80)
    rows, labels = overlapping(count)
    accuracy = LinearSVM(C).fit(rows * scale, labels).score(rows * scale, labels)
    assert accuracy == pytest.approx(0.91 if scale else 0.74, abs=0.015)


def test_an_svm_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr("guardrail.training.estimators.svm._MOST_STEPS", 2)
    with pytest.warns(ConvergenceWarning, match="2 steps"):
        LinearSVM().fit(*overlapping(50))


def giving(vectors):
    return SimpleNamespace(embed_documents=lambda texts: vectors)


@pytest.mark.parametrize(
    ("settings", "labels", "message"),
    [
        ({}, [0, 0, 0, 1], "at least 2"),
        ({"encoder": "email"}, [0, 0, 1, 1], "unknown channel"),
        ({"encoder": 3}, [0, 0, 1, 1], "got int"),
        ({"C": 0}, [0, 0, 1, 1], "must be positive"),
        ({"n_components": 3}, [0, 0, 1, 1], "from 1 to 2"),
        ({"encoder": giving([[1, 2]] * 4)}, [0, 0, 1, 1], "the same vector"),
        ({"encoder": giving([[1, 2]] * 3)}, [0, 0, 1, 1], "one finite vector for each text"),
        ({"encoder": giving([[1, np.nan]] * 4)}, [0, 0, 1, 1], "one finite vector for each text"),
    ],
)
def test_bad_input_names_its_cause(settings, labels, message):
    with pytest.raises((TypeError, ValueError), match=message):
        LDT(**settings).fit(["a", "b", "c", "d"], labels)


def test_a_batch_of_any_lengths_gives_each_texts_own_diagnosis_to_the_last_bit():
    scorer, random = Model.shipped().detectors["data"].fast, np.random.RandomState(0)
    texts = [Tokens(" ".join(random.choice(WORDS, length))) for length in random.randint(0, 70, 150)]
    assert scorer.diagnose_many(texts) == list(map(scorer.diagnose, texts))


@pytest.mark.parametrize(("filters", "summed", "length"), [(7, 0, 2), (7, 7, 10), (33, 5, 18), (1024, 500, 200)])
def test_fast_occlusion_holds_for_a_model_of_any_size(filters, summed, length):
    lexicon, random = Model.shipped().detectors["data"].fast.encoder.lexicon, np.random.RandomState(0)
    shapes = (5, 64, filters), (filters,), (filters, 3), (3,), (3,)
    *layers, weights = (random.randn(*shape).astype(np.float32) / 50 for shape in shapes)
    scorer = ConvolutionScorer(weights, 0.5, ConvolutionEncoder(lexicon, *layers, length, Pooling(summed)))
    words = random.choice(WORDS, length).tolist()
    [diagnosis, twin] = scorer.diagnose_many([Tokens(" ".join(words))] * 2)
    expected = [plain_distance(scorer, words[:z] + words[z + 1 :], 0, length - 1) for z in (0, length // 2, length - 1)]
    assert diagnosis == twin
    assert diagnosis.distance == pytest.approx(plain_distance(scorer, words, 0, length), abs=1e-3)
    assert np.take(diagnosis.occluded, [0, length // 2, -1]) == pytest.approx(expected, abs=1e-3)


def test_a_check_that_interrupts_another_disturbs_neither(monkeypatch):
    """As a signal handler or a finaliser can, in the same thread."""
    scorer, run = Model.shipped().detectors["data"].fast, Occlusion.run
    outer, inner = Tokens(ATTACK), Tokens(" ".join(reversed(Tokens(ATTACK).words)))
    expected, found = [scorer.diagnose(inner), scorer.diagnose(outer)], []

    def interrupted(occlusion):
        monkeypatch.setattr(Occlusion, "run", run)
        found.append(scorer.diagnose(inner))
        run(occlusion)

    monkeypatch.setattr(Occlusion, "run", interrupted)
    found.append(scorer.diagnose(outer))
    assert found == expected
